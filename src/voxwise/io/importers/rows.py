"""Cells of a table that an importer writes."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from voxwise.core.errors import InputError

Row = dict[str, str]


def path_from(folder: Path, path: Path) -> str:
    """Relative to `folder`; absolute where it is on another of Windows' drives."""
    absolute = path.parent.resolve() / path.name
    try:
        return Path(os.path.relpath(absolute, folder.resolve())).as_posix()
    except ValueError:
        return absolute.as_posix()


def is_text(name: str) -> bool:
    """A file name on Linux is any bytes. Python keeps those that are not UTF-8 as lone surrogates."""
    return not re.search("[\ud800-\udfff]", name)


def relative(path: Path, folder: Path) -> str:
    """The cell that names `path` in a table in `folder`."""
    cell = path_from(folder, path)
    if not is_text(cell):
        shown = os.fsencode(path).decode(errors="backslashreplace")
        raise InputError(f"{shown} has a name that is not UTF-8, so a table cannot hold it. Rename it.")
    return cell


def numbers(values: Iterable[float]) -> str:
    return " ".join(f"{float(value):.7g}" for value in values)
