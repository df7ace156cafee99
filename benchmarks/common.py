"""What the benchmarks share."""

import os
import platform
import re
from pathlib import Path

import torch

from voxwise.inference.device import has_bf16


def hardware():
    info = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    precision = "with" if has_bf16(torch.device("cpu")) else "without"
    processor = name[1] if name else platform.processor()
    return f"{processor}, {os.cpu_count()} cores, {precision} bf16; torch {torch.__version__}"


def print_table(header, rows):
    """Prints each row as it is measured."""
    print(f"\n{hardware()}\n\n| {' | '.join(header)} |\n|{' --- |' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
