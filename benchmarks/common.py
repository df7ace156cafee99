"""What the benchmarks share."""

import os
import platform
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import torch

from voxwise.nets.device import training_precision

DOCS = Path(__file__).parents[1] / "docs"


def hardware():
    info = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    precision = "with" if training_precision(torch.device("cpu")) == torch.bfloat16 else "without"
    processor = name[1] if name else platform.processor()
    return f"{processor}, {os.cpu_count()} cores, {precision} bf16; torch {torch.__version__}"


def print_table(header, rows):
    """Prints each row as it is measured, and gives the whole as Markdown."""
    lines = [f"| {' | '.join(header)} |", f"|{' --- |' * len(header)}"]
    print("", *lines, sep="\n")
    for row in rows:
        lines.append(f"| {' | '.join(map(str, row))} |")
        print(lines[-1], flush=True)
    return "\n".join(lines)


def publish(name, header, rows, page="benchmarks.md", note="", after=""):
    """Prints a table, and writes it with the hardware between the page's `<!-- name -->` and `<!-- end -->`."""
    paragraphs = [print_table(header, rows), *filter(None, [after]), f"*{hardware()}{note}*"]
    block = "\n".join([f"<!-- {name} -->", "\n\n".join(paragraphs), "<!-- end -->"])
    text, count = re.subn(f"(?s)<!-- {name} -->.*?<!-- end -->", lambda _: block, (DOCS / page).read_text("utf-8"))
    assert count == 1, f"{page} has no place for {name}"
    (DOCS / page).write_text(text, "utf-8")


def timed_process(*arguments):
    """The seconds that a new Python process takes, imports and all, and what it prints."""
    started = time.perf_counter()
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return time.perf_counter() - started, done.stdout


def train_missing(runs):
    """Trains each run that its folder lacks, from its arguments. Each gets one thread, and a core of its own."""

    def train(out):
        if not (out / "report.html").is_file():
            timed_process("-m", "voxwise", "train", *runs[out], "-o", out)

    os.environ["OMP_NUM_THREADS"] = "1"
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(train, runs))


def with_absolute_paths(table):
    rows = pd.read_csv(table, dtype=str)
    for column in rows.filter(regex="^image|^mask"):
        rows[column] = [Path(table).resolve().parent / cell if isinstance(cell, str) else "" for cell in rows[column]]
    return rows
