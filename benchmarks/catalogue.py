"""Every model's training step on 32x32x32 voxels, as a share of the machine's matrix-product rate."""

from common import publish
from steps import product_rate, ready, seconds, share, tuned_step

from voxwise.cli.main import keep_freed_memory
from voxwise.nets.catalogue import CATALOGUE, size

WORK = 1, (32, 32, 32), 8


def rows():
    rate, measured = product_rate("cpu"), []
    for name in CATALOGUE:
        step = ready(tuned_step, name, WORK, "cpu")
        milliseconds = 1000 * min(seconds(step) for _ in range(3)) / WORK[2]
        measured.append((share(name, WORK, milliseconds, rate), name, milliseconds))
    for used, name, milliseconds in sorted(measured):
        yield f"`{name}`", f"{size(name, 1, 2, WORK[1])[1] / 1e9:.2f}", f"{milliseconds:.1f}", f"{used:.0%}"


if __name__ == "__main__":
    keep_freed_memory()
    publish("catalogue", ["model", "G multiply-adds", "ms a case", "share"], rows())
