"""The one rule for what a command may replace.

A file that the command reads, or that belongs to a run which it reads, is never replaced. Any other file is replaced
only with `overwrite`, unless it is an earlier output that nobody has changed since.
"""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from voxwise.core.cohort import Cohort
from voxwise.core.errors import InputError
from voxwise.io.run import files_of_run
from voxwise.io.scans import files_of

# In each output folder: a checksum for every file written there, by which an unchanged output is known.
_LEDGER = ".voxwise-outputs"

Inputs = Callable[[], Iterable[Path]]  # listed only if something is in the way, since a cohort may have many files


def reading(
    *files: str | Path | None, cohorts: Sequence[Cohort] = (), runs: Sequence[str | Path | None] = ()
) -> Inputs:
    def listed() -> Iterator[Path]:
        yield from (Path(file) for file in files if file)
        for source in {source for cohort in cohorts for source in cohort.sources}:
            yield from files_of(source)
        for run in filter(None, runs):
            yield from files_of_run(Path(run))

    return listed


def refuse_inputs(paths: Iterable[Path], inputs: Inputs) -> None:
    """Files are compared by what they are, not by name, so links and letter case hide nothing."""
    existing = {_inode(path): path for path in paths if path.exists()}
    for file in inputs() if existing else ():
        if os.path.exists(file) and _inode(file) in existing:
            raise InputError(
                f"{existing[_inode(file)]} is an input of this command, or part of a run that it reads, and is never "
                "overwritten. Write the output elsewhere."
            )


def check_outputs(paths: Sequence[Path], inputs: Inputs, overwrite: bool, unchanged: Path | None = None) -> None:
    """Refuses paths that may not be written. Files that the ledger in the folder `unchanged` knows may be."""
    refuse_inputs(paths, inputs)
    known = set()
    if unchanged and (unchanged / _LEDGER).is_file():
        known = set((unchanged / _LEDGER).read_bytes().split())
    for path in paths:
        if path.is_dir():
            raise InputError(f"{path} is a folder, where a file is to be written. Write the output elsewhere.")
        if blocking := next((parent for parent in path.parents if parent.is_file()), None):
            raise InputError(f"{blocking} is a file, where a folder is needed. Write the output elsewhere.")
        if path.exists() and not overwrite and not (known and _checksum(path) in known):
            doubt = ", and is not an unchanged output of voxwise" if unchanged else ""
            raise InputError(f"{path} already exists{doubt}. Choose another name, or replace it with --overwrite.")


@contextmanager
def renewed(folder: Path, names: Sequence[str] | None, inputs: Inputs, overwrite: bool) -> Iterator[None]:
    """For a command that may be run again: its own earlier output is replaced unasked, if it is unchanged.

    Without `names`, any file in the folder may be written.
    """

    def paths() -> list[Path]:
        return sorted(folder.glob("[!.]*")) if names is None else [folder / name for name in names]

    check_outputs(paths(), inputs, overwrite, unchanged=folder)
    before = {path: _inode(path) for path in paths() if path.is_file()}
    try:
        yield
    finally:
        # An output is moved into place, and so is a new file. A user's file that is still there is not ours.
        if written := [path for path in paths() if path.is_file() and _inode(path) != before.get(path)]:
            # Appended in one write, so that commands which share a folder do not lose each other's lines.
            with (folder / _LEDGER).open("ab") as ledger:
                ledger.write(b"".join(_checksum(path) + b"\n" for path in written))


def _inode(path: Path) -> tuple[int, int]:
    state = path.stat()
    return state.st_dev, state.st_ino


def _checksum(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.sha256(os.fsencode(path.name))).hexdigest().encode()
