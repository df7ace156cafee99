"""The part of a run's folder that exists only until the run is complete."""

import hashlib
import json
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import filelock

from voxwise.core.errors import InputError, some
from voxwise.core.files import write_text

_REQUEST = ".unfinished/request.json"


def is_unfinished(run: Path) -> bool:
    return (run / _REQUEST).is_file()


@contextmanager
def locked(file: Path, seconds: float, busy: str) -> Iterator[None]:
    """The operating system drops the lock of a killed process, so none is ever stale."""
    lock = filelock.FileLock(file, timeout=seconds)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise InputError(f"Another process is training {busy}. Wait for it, or choose another folder.") from None
    try:
        yield
    finally:
        lock.release()


class Unfinished:
    """Saved work on one request: the settings, and a digest for each case."""

    def __init__(self, run: Path, settings: dict[str, Any], cases: dict[str, str]) -> None:
        self._run, self._file = run, run / _REQUEST
        self._request: dict[str, dict[str, Any]] = {"cases": cases, "settings": settings}
        self._text = json.dumps(self._request)

    def is_current(self) -> bool:
        return self._file.is_file() and self._file.read_text() == self._text

    def checkpoint(self, fold: int, repeat: int) -> Path:
        """Named for the request too, so that a process that was started for another cannot pass its work off."""
        request = hashlib.sha256(self._text.encode()).hexdigest()[:12]
        return self._file.with_name(f"fold-{fold}-{repeat}-{request}.safetensors")

    def mark_done(self, fold: int) -> None:
        self._mark(fold).touch()

    def is_done(self, fold: int) -> bool:
        return self._mark(fold).exists()

    def _mark(self, fold: int) -> Path:
        return self.checkpoint(fold, 0).with_suffix(".done")

    def hold(self, fold: int) -> AbstractContextManager[None]:
        return locked(self._file.with_name(f"fold-{fold}.lock"), 0, f"this fold in {self._run}")

    def begin(self, overwrite: bool) -> None:
        """Work that was saved for another request is refused or, with `overwrite`, dropped."""
        if self.is_current():
            return
        if self._file.is_file() and any(self._file.parent.glob("fold-*-*")) and not overwrite:
            before = json.loads(self._file.read_bytes())
            changes = []
            for kind, new in self._request.items():
                if names := sorted(name for name in new | before[kind] if new.get(name) != before[kind].get(name)):
                    changes.append(f"the {kind} {some(names)}")
            raise InputError(
                f"{self._run} holds an unfinished run, and {' and '.join(changes)} have changed since. "
                "Change them back to resume it, or start again with --overwrite."
            )
        self.discard()
        write_text(self._file, self._text)

    def discard(self) -> None:
        # The request goes first, so that a kill in between leaves nothing that looks resumable.
        self._file.unlink(missing_ok=True)
        shutil.rmtree(self._file.parent, ignore_errors=True)
