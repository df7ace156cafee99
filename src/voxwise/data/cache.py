"""Arrays kept between runs, each under a hash of everything that it was made from."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
import safetensors.numpy

from voxwise.core.files import atomic

# Raise this with any change to what a case's arrays would be.
_REVISION = 5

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
        # Not .npz: NumPy parses its headers with `ast`, which in Python 3.11 fails when two threads do it at once.
        path = self.folder / "crops" / name[:2] / f"{name}.safetensors"
        try:
            arrays = safetensors.numpy.load(path.read_bytes())
            return arrays, json.loads(arrays.pop("facts").tobytes())
        except (OSError, ValueError, KeyError, safetensors.SafetensorError):
            pass  # not there yet, or damaged: either way it is made again
        arrays, facts = make()
        stored = arrays | {"facts": np.frombuffer(json.dumps(facts).encode(), np.uint8)}
        with atomic(path) as scratch:
            scratch.write_bytes(
                safetensors.numpy.save({key: np.ascontiguousarray(array) for key, array in stored.items()})
            )
        return arrays, facts
