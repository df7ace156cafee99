"""Arrays kept between runs, each under a hash of everything that it was made from."""

import hashlib
import json
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

from voxwise.core.files import atomic

# Raise this with any change to what a case's arrays would be.
_REVISION = 2

Entry = tuple[dict[str, np.ndarray], dict[str, Any]]  # arrays, and facts that JSON can hold


def cache_folder(chosen: str | Path | None = None) -> Path:
    """Created for its owner alone, since crops are patient data."""
    folder = Path(chosen) if chosen else platformdirs.user_cache_path("voxwise")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


@dataclass(frozen=True)
class Cache:
    folder: Path | None  # None keeps nothing

    def get(self, inputs: Callable[[], object], make: Callable[[], Entry]) -> Entry:
        if self.folder is None:
            return make()
        name = hashlib.sha256(repr((_REVISION, inputs())).encode()).hexdigest()[:32]
        path = self.folder / "crops" / name[:2] / f"{name}.npz"
        try:
            with np.load(path) as stored:
                arrays = dict(stored)
            return arrays, json.loads(arrays.pop("facts").tobytes())
        except (OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile):
            pass  # not there yet, or damaged: either way it is made again
        arrays, facts = make()
        with atomic(path) as scratch:
            np.savez(
                scratch,
                facts=np.frombuffer(json.dumps(facts).encode(), np.uint8),
                allow_pickle=False,
                **arrays,
            )
        return arrays, facts
