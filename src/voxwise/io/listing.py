"""The files behind a path: the file itself, those below a folder, or those named in a `.files` list."""

import os
from pathlib import Path

from voxwise.core import limits
from voxwise.core.errors import InputError

LIST_ENDING = ".files"


def is_collection(path: Path) -> bool:
    return path.is_dir() or (path.suffix == LIST_ENDING and path.is_file())


def files_in(path: Path, limit: int = limits.SERIES_FILES) -> list[Path]:
    """Hidden files, such as the `._` copies that macOS leaves, are left out."""
    if not is_collection(path):
        return [path]
    if path.is_file():
        return [path.parent / line for line in path.read_text(encoding="utf-8").splitlines() if line]
    files: list[Path] = []
    visited = set()
    for folder, folders, names in os.walk(path, followlinks=True):
        real = os.path.realpath(folder)
        folders[:] = [] if real in visited else sorted(name for name in folders if not name.startswith("."))
        files += [] if real in visited else [Path(folder, name) for name in names if not name.startswith(".")]
        visited.add(real)
        if len(files) > limit:
            raise InputError(f"{path} holds more than the limit of {limit:,} files. Name a folder within it.")
    return sorted(files)
