"""Refusing an output that would destroy something."""

from collections.abc import Sequence
from pathlib import Path

from voxwise.core.errors import InputError


def check_output(
    path: Path, overwrite: bool | None = None, inputs: Sequence[str | Path | None] = (), ours: tuple[str, ...] = ()
) -> None:
    """An existing file is replaced only if asked, or if it begins as one of `ours` does; an input never is.

    `overwrite` is None for a command that has no such option.
    """
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file to write.")
    if not path.exists():
        return
    if any(item and Path(item).exists() and path.samefile(item) for item in inputs):
        raise InputError(f"{path} is an input, and would be overwritten. Choose another name.")
    with path.open(errors="replace") as file:
        if not overwrite and not file.read(100).startswith(ours):
            way_out = "" if overwrite is None else ", or replace it with --overwrite"
            raise InputError(f"{path} already exists. Choose another name{way_out}.")
