"""The part of a run's folder that exists only until the run is complete."""

import json
import shutil
from pathlib import Path
from typing import Any

from voxwise.core.errors import InputError, some
from voxwise.core.files import write_text


class Unfinished:
    def __init__(self, run: Path) -> None:
        self.folder = run / ".unfinished"
        self._request = self.folder / "request.json"

    def exists(self) -> bool:
        return self._request.is_file()

    def checkpoint(self, fold: int) -> Path:
        return self.folder / f"fold-{fold}.safetensors"

    def begin(self, settings: dict[str, Any], cases: dict[str, str], overwrite: bool) -> bool:
        """Records what is being trained, and says whether that continues earlier work.

        `cases` has a digest for each. Work saved for anything else is refused or, with `overwrite`, dropped.
        """
        if any(self.folder.glob("fold-*")) and self.exists():
            before = json.loads(self._request.read_bytes())
            changes = [
                f"{kind} {some(names)}"
                for kind, old, new in (
                    ("the cases", before["cases"], cases),
                    ("the settings", before["settings"], settings),
                )
                if (names := sorted(name for name in old.keys() | new.keys() if old.get(name) != new.get(name)))
            ]
            if not changes:
                return True
            if not overwrite:
                raise InputError(
                    f"{self.folder.parent} holds an unfinished run, and {' and '.join(changes)} have changed since. "
                    "Change them back to resume it, or start again with --overwrite."
                )
        self.discard()
        write_text(self._request, json.dumps({"settings": settings, "cases": cases}))
        return False

    def discard(self) -> None:
        # The request goes first, so that a kill in between leaves nothing that looks resumable.
        self._request.unlink(missing_ok=True)
        shutil.rmtree(self.folder, ignore_errors=True)
