"""Cells of a table that an importer writes."""

import os
from collections.abc import Iterable
from pathlib import Path

Row = dict[str, str]


def relative(path: Path, folder: Path) -> str:
    return Path(os.path.relpath(path.parent.resolve() / path.name, folder.resolve())).as_posix()


def numbers(values: Iterable[float]) -> str:
    return " ".join(f"{float(value):.7g}" for value in values)
