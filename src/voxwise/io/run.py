"""A run's folder."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
import pandas as pd

from voxwise.core.errors import InputError
from voxwise.core.files import write_text
from voxwise.core.predictions import Predictions
from voxwise.core.recipe import Recipe
from voxwise.io.text import read_csv

# What training writes, and so all that --overwrite may remove.
_OWN = (
    *("model", "recipe.toml", "predictions.csv", "metrics.json", "cohort.csv", "run.json"),
    *("report.html", "report-shareable.html", "figures", "medmnist", "baseline.csv", "metrics-by-site.json"),
)
_LOCK, _STAGING = ".lock", ".staging"


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=1, ensure_ascii=False))


@dataclass(frozen=True)
class Run:
    """The results of training, read from their folder on demand."""

    path: Path

    def _file(self, name: str) -> Path:
        if not (self.path / name).is_file():
            raise InputError(f"{self.path} is not a finished run: it has no {name}.")
        return self.path / name

    @property
    def metrics(self) -> dict[str, Any]:
        return json.loads(self._file("metrics.json").read_bytes())

    @property
    def predictions(self) -> pd.DataFrame:
        return Predictions.of(read_csv(self._file("predictions.csv"))).table

    @property
    def baseline(self) -> pd.DataFrame | None:
        """The plain baseline's predictions, in the same form; None where it could not be scored."""
        file = self.path / "baseline.csv"
        return Predictions.of(read_csv(file)).table if file.is_file() else None

    @property
    def cohort(self) -> pd.DataFrame:
        """Every case that was used, those that only trained included."""
        return read_csv(self._file("cohort.csv"))

    @property
    def recipe(self) -> Recipe:
        return Recipe.read(self._file("recipe.toml"))

    @property
    def record(self) -> dict[str, Any]:
        """Exclusions, learning curves, time and hardware."""
        return json.loads(self._file("run.json").read_bytes())

    @property
    def report(self) -> Path:
        return self.path / "report.html"

    def __fspath__(self) -> str:
        return str(self.path)


@contextmanager
def claim(path: Path, overwrite: bool) -> Iterator[None]:
    """Holds a folder for one process, refusing it if results would be lost."""
    existed = path.exists()
    if existed and not path.is_dir():
        raise InputError(f"{path} is a file. Choose a folder for the run.")
    path.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(path / _LOCK, blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise InputError(f"Another process is training in {path}. Wait for it, or choose another folder.") from None
    try:
        taken = [name for name in _OWN if (path / name).exists()]
        if taken and not (path / "run.json").exists():
            raise InputError(f"{path} is not a run, and its {taken[0]} would be overwritten. Choose another folder.")
        if taken and not overwrite:
            raise InputError(f"{path} already holds a run. Choose another folder, or replace it with --overwrite.")
        yield
    finally:
        lock.release()
        (path / _LOCK).unlink(missing_ok=True)
        if not existed and not any(path.iterdir()):
            path.rmdir()


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """A folder to write results to. An earlier run is replaced only once they are all written."""
    staging = path / _STAGING
    shutil.rmtree(staging, ignore_errors=True)
    new, old = staging / "new", staging / "old"
    new.mkdir(parents=True)
    old.mkdir()
    yield new
    for name in _OWN:
        if (path / name).exists():
            (path / name).rename(old / name)
    # run.json marks the folder as a run, so it arrives first.
    for item in sorted(new.iterdir(), key=lambda item: item.name != "run.json"):
        item.rename(path / item.name)
    shutil.rmtree(staging)
