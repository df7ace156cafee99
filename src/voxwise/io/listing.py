"""The files behind a path: the file itself, those below a folder, or those named in a `.files` list."""

import os
from collections.abc import Iterable
from pathlib import Path

from voxwise.core import limits
from voxwise.core.errors import InputError
from voxwise.core.files import atomic
from voxwise.io.unreadable import reading
from voxwise.io.zips import is_zip

LIST_ENDING = ".files"


def is_collection(path: Path) -> bool:
    return os.path.isdir(path) or (path.suffix == LIST_ENDING and path.is_file()) or is_zip(path)


def files_in(path: Path, limit: int = limits.SERIES_FILES) -> list[Path]:
    """Hidden files, such as the `._` copies that macOS leaves, are left out.

    A folder that cannot be listed is given in place of its files, so that reading it says why.
    """
    if not is_collection(path) or is_zip(path):
        return [path]
    if path.is_file():
        with reading(path):
            text = path.read_text(encoding="utf-8", errors="surrogateescape")
        return [path.parent / line for line in text.splitlines() if line]
    files: list[Path] = []
    visited = set()
    walk = os.walk(path, onerror=lambda error: files.append(Path(error.filename)), followlinks=True)
    for folder, folders, names in walk:
        real = os.path.realpath(folder)
        folders[:] = [] if real in visited else sorted(name for name in folders if not name.startswith("."))
        files += [] if real in visited else [Path(folder, name) for name in names if not name.startswith(".")]
        visited.add(real)
        if len(files) > limit:
            raise InputError(f"{path} holds more than the limit of {limit:,} files. Name a folder within it.")
    return sorted(files)


def write_list(path: Path, names: Iterable[str]) -> None:
    """Unlike a table, a list keeps the bytes of a name that is not UTF-8."""
    with atomic(path) as scratch:
        scratch.write_text("".join(f"{name}\n" for name in names), encoding="utf-8", errors="surrogateescape")
