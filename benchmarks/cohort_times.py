"""What a whole `voxwise train` costs on each real cohort: python benchmarks/cohort_times.py DATA [RUNS]

Each run is a new process with an empty cache and all the cores. Memory is its peak resident size. With RUNS, the
default runs are kept there, where cohorts.py takes them for its last seed.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from cohorts import COHORTS, SEEDS
from common import publish


def cost(table, out, *flags):
    with tempfile.TemporaryDirectory() as scratch:
        command = [
            sys.executable,
            "-m",
            "voxwise",
            "train",
            table,
            "-o",
            out,
            "--overwrite",
            "--cache",
            "cache",
            *flags,
        ]
        started = time.perf_counter()
        _, status, usage = os.wait4(subprocess.Popen(command, cwd=scratch, stdout=subprocess.DEVNULL).pid, 0)
        assert status == 0
        return f"{time.perf_counter() - started:.0f}", f"{usage.ru_maxrss / 2**20:.1f}"


def rows(data, runs):
    for cohort, flags in COHORTS.items():
        table = data.resolve() / cohort / "cases.csv"
        flags = [*flags, "--split-seed", str(SEEDS[-1])]
        out = runs[0].resolve() / f"{cohort}-standard-{SEEDS[-1]}" if runs else "run"
        yield cohort, *cost(table, out, *flags), *cost(table, "run", *flags, "--model", "none")


if __name__ == "__main__":
    header = ["cohort", "default, seconds", "GB", "`--model none`, seconds", "GB"]
    publish("cohort-times", header, rows(Path(sys.argv[1]), list(map(Path, sys.argv[2:]))))
