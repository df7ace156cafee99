"""`voxwise train` on 500 and 5,000 synthetic lesions, from an empty cache to the report.

One epoch of a quarter-width network in two folds, so that everything but training shows. Memory is the peak of what
the process holds beyond mapped files.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from common import publish

from voxwise.io.nifti import write_nifti


def measure(count):
    with tempfile.TemporaryDirectory() as scratch:
        folder, random, lines = Path(scratch), np.random.default_rng(0), ["case,patient,label,image,box_voxel"]
        for index in range(count):
            write_nifti(folder / f"{index}.nii.gz", random.integers(-200, 200, (40, 40, 40), np.int16), np.eye(4))
            lines.append(f"{index},{index // 2},{'ab'[index % 2]},{index}.nii.gz,10 10 10 29 29 29")
        (folder / "cases.csv").write_text("\n".join(lines))
        command = "-m voxwise train cases.csv -o run --cache cache --epochs 1 --folds 2 --width 0.25"
        started, peak = time.perf_counter(), 0
        process = psutil.Popen([sys.executable, *command.split()], cwd=folder, stdout=subprocess.DEVNULL)
        while process.poll() is None:
            held = process.memory_info()
            peak = max(peak, held.rss - getattr(held, "shared", 0))
            time.sleep(0.05)
        seconds = time.perf_counter() - started
        assert process.returncode == 0
    return f"{count:,}", f"{seconds:.0f}", f"{1000 * seconds / count:.0f}", f"{peak / 2**20:.0f}"


if __name__ == "__main__":
    publish("scaling", ["cases", "seconds", "ms a case", "memory, MB"], map(measure, (500, 5000)))
