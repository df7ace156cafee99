"""A run's folder."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from voxwise.core.errors import InputError
from voxwise.core.files import write_text
from voxwise.core.predictions import Predictions
from voxwise.core.recipe import Recipe
from voxwise.io.text import read_csv
from voxwise.io.unfinished import is_unfinished, locked

# What voxwise writes, and so all that --overwrite may remove.
_FIGURES = ("roc", "roc-by-class", "confusion", "reliability", "decision-curve", "loss", "held-out-auc")
_OWN = (
    *("model/model.json", "model/fold-*.safetensors", "recipe.toml", "predictions.csv", "baseline.csv", "cohort.csv"),
    *("metrics.json", "metrics-by-site.json", "run.json", "report.html", "report-shareable.html"),
    *("medmnist/*mnist3d*@*.csv", *(f"figures/{name}.svg" for name in _FIGURES)),
)
_LOCK, _STAGING = ".lock", ".staging"
_PATIENCE_SECONDS = 1800  # for another fold to complete the run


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


def is_run(path: Path) -> bool:
    record = path / "run.json"
    return record.is_file() and record.read_bytes().lstrip(b"{ \r\n").startswith(b'"voxwise"')


def _own_files(path: Path) -> list[Path]:
    return [file for pattern in _OWN for file in path.glob(pattern)]


@contextmanager
def claim(path: Path, overwrite: bool, wait: bool = False) -> Iterator[None]:
    """Holds a folder for one process, refusing it if results would be lost."""
    existed = path.exists()
    if existed and not path.is_dir():
        raise InputError(f"{path} is a file. Choose a folder for the run.")
    path.mkdir(parents=True, exist_ok=True)
    try:
        with locked(path / _LOCK, _PATIENCE_SECONDS if wait else 0, f"in {path}"):
            taken = _own_files(path)
            if taken and not is_run(path):
                raise InputError(
                    f"{path} is not a run, and its {taken[0].name} would be overwritten. Choose another folder."
                )
            if taken and not overwrite and not is_unfinished(path):
                raise InputError(f"{path} already holds a run. Choose another folder, or replace it with --overwrite.")
            yield
    finally:
        if not existed and {item.name for item in path.iterdir()} <= {_LOCK}:
            shutil.rmtree(path, ignore_errors=True)  # a refusal leaves nothing behind


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """A folder to write results to. An earlier run is replaced only once they are all written."""
    staging = path / _STAGING
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir()
    yield staging
    for file in _own_files(path):
        if file.name != "run.json":
            file.unlink()
    # run.json marks the folder as a run, so it arrives first.
    for file in sorted(_own_files(staging), key=lambda file: file.name != "run.json"):
        target = path / file.relative_to(staging)
        target.parent.mkdir(exist_ok=True)
        file.replace(target)
    shutil.rmtree(staging)
