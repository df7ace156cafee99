"""The time that statistics and the report take for 5,000 synthetic cases, and that explaining one case takes."""

import tempfile
import time
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from unittest import mock

import numpy as np
from common import publish

import voxwise
from voxwise.datasets.synthetic import write_cohort


@contextmanager
def timed(module, name, seconds):
    real = getattr(module, name)

    def wrapper(*arguments, **options):
        started = time.perf_counter()
        result = real(*arguments, **options)
        seconds.append(time.perf_counter() - started)
        return result

    with mock.patch.object(module, name, wrapper):
        yield


def report(folder, classes):
    images = np.random.default_rng(0).integers(256, size=(5000, 8, 8, 8), dtype=np.uint8)
    np.savez(folder / "cases.npz", train_images=images, train_labels=np.arange(5000) % classes)
    train, seconds = import_module("voxwise.api.train.finish"), []
    with timed(train, "write_results", seconds), timed(train, "report", seconds):
        voxwise.train(folder / "cases.npz", folder / f"run{classes}", width=0.125, epochs=1, folds=2, batch=128)
    return f"statistics and report, 5,000 cases, {classes} classes", f"{sum(seconds):.1f}"


def explanation(folder):
    run = voxwise.train(write_cohort(folder / "training", 9), folder / "run", epochs=1)
    table = write_cohort(folder / "new", 4, seed=1)
    started = time.perf_counter()
    cases = len(voxwise.explain(run, table, folder / "maps"))
    return (
        "explaining a new three-phase case with the default five-fold model",
        f"{(time.perf_counter() - started) / cases:.2f}",
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        publish(
            "report",
            ["work", "seconds"],
            [report(Path(scratch), 2), report(Path(scratch), 7), explanation(Path(scratch))],
        )
