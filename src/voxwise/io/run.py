"""A run's folder."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from voxwise.core.errors import InputError, some
from voxwise.core.files import write_text
from voxwise.core.predictions import Predictions
from voxwise.core.recipe import Recipe
from voxwise.io.text import read_csv
from voxwise.io.unfinished import locked

# What voxwise writes, and so all that --overwrite may remove.
_FIGURES: tuple[str, ...] = (
    "roc",
    "roc-by-class",
    "confusion",
    "reliability",
    "decision-curve",
    "loss",
    "held-out-auc",
)
_FIGURES += ("predicted", "bland-altman", "kaplan-meier", "held-out-concordance")
_OWN = (
    *("model/model.json", "model/fold-*.safetensors", "model/scans.safetensors", "model/encoder.safetensors"),
    *("recipe.toml", "predictions.csv", "baseline.csv", "cohort.csv"),
    *("metrics.json", "metrics-by-site.json", "metrics-by-expert.json", "expert-outputs.csv", "feature-importance.csv"),
    *("run.json", "report.html", "report-shareable.html"),
    *("medmnist/*mnist3d*@*.csv", *(f"figures/{name}.svg" for name in _FIGURES)),
)
_CASE_COLUMNS = ("case", "patient", "label", "split", "fold")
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

    def _damaged(self, name: str, finding: str) -> InputError:
        return InputError(f"{self.path / name} is damaged or was edited: {finding}. Restore it, or make the run again.")

    def _json(self, name: str) -> dict[str, Any]:
        try:
            return dict(json.loads(self._file(name).read_bytes()))
        except (ValueError, TypeError):
            raise self._damaged(name, "it is not whole JSON") from None

    def _table(self, name: str, columns: tuple[str, ...]) -> pd.DataFrame:
        table = read_csv(self._file(name))
        if missing := [column for column in columns if column not in table]:
            raise self._damaged(name, f"it has no column {some(missing)}")
        return table

    def _scored(self, name: str) -> pd.DataFrame:
        table = self._table(name, _CASE_COLUMNS)
        if not {"predicted", "risk"} & set(table):
            raise self._damaged(name, "it has no column predicted")
        try:
            scored = Predictions.of(table)
        except ValueError:
            raise self._damaged(name, "a prediction is not a number") from None
        named = not {"low", "risk"} & set(table)
        if not len(scored) or (named and ((scored.labels < 0).any() or (scored.predicted < 0).any())):
            raise self._damaged(name, "it has no rows, or a class with no probability")
        if named and not np.allclose(scored.probabilities.sum(axis=1), 1, atol=0.01):
            raise self._damaged(name, "a row's probabilities do not add up to 1")
        cohort = self.cohort
        if sorted(table["case"]) != sorted(cohort["case"][cohort["split"] != "train"]):
            raise self._damaged(name, "its cases are not the scored cases of cohort.csv")
        return scored.table

    @property
    def metrics(self) -> dict[str, Any]:
        return self._json("metrics.json")

    @property
    def metrics_by_expert(self) -> dict[str, Any]:
        """Each expert alone, in the form of `metrics`. Empty for a run from before there were experts."""
        return self._json("metrics-by-expert.json") if (self.path / "metrics-by-expert.json").is_file() else {}

    @property
    def predictions(self) -> pd.DataFrame:
        return self._scored("predictions.csv")

    @property
    def baseline(self) -> pd.DataFrame | None:
        """The plain baseline's predictions, in the same form; None where it could not be scored."""
        return self._scored("baseline.csv") if (self.path / "baseline.csv").is_file() else None

    @property
    def cohort(self) -> pd.DataFrame:
        """Every case that was used, those that only trained included."""
        return self._table("cohort.csv", _CASE_COLUMNS)

    @property
    def recipe(self) -> Recipe:
        return Recipe.read(self._file("recipe.toml"))

    @property
    def record(self) -> dict[str, Any]:
        """Exclusions, learning curves, time and hardware."""
        return self._json("run.json")

    @property
    def report(self) -> Path:
        return self.path / "report.html"

    def __fspath__(self) -> str:
        return str(self.path)


def is_run(path: Path) -> bool:
    record = path / "run.json"
    return record.is_file() and record.read_bytes().lstrip(b"{ \r\n").startswith(b'"voxwise"')


def own_files(path: Path) -> list[Path]:
    """What a new run in this folder would replace."""
    return [file for pattern in _OWN for file in path.glob(pattern)]


def run_of(path: Path) -> Path | None:
    """The run at `path`, or the one whose model folder that is; None for a model that has been moved."""
    path = path.resolve()
    return path if is_run(path) else path.parent if path.name == "model" and is_run(path.parent) else None


def files_of_run(path: Path) -> list[Path]:
    """Of a run, given as itself or as its model folder, or of a model that has been moved."""
    model = [*path.glob("model.json"), *path.glob("*.safetensors")]
    return model + own_files(run_of(path) or path)


@contextmanager
def claim(path: Path, overwrite: bool, wait: bool = False) -> Iterator[None]:
    """Holds a folder for one process, refusing it if results would be lost."""
    existed = path.exists()
    if existed and not path.is_dir():
        raise InputError(f"{path} is a file. Choose a folder for the run.")
    path.mkdir(parents=True, exist_ok=True)
    try:
        with locked(path / _LOCK, _PATIENCE_SECONDS if wait else 0, f"in {path}"):
            taken = own_files(path)
            if taken and not is_run(path):
                raise InputError(
                    f"{path} is not a run, and its {taken[0].name} would be overwritten. Choose another folder."
                )
            if taken and not overwrite:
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
    for file in own_files(path):
        if file.name != "run.json":
            file.unlink()
    # run.json marks the folder as a run, so it arrives first.
    for file in sorted(own_files(staging), key=lambda file: file.name != "run.json"):
        target = path / file.relative_to(staging)
        target.parent.mkdir(exist_ok=True)
        file.replace(target)
    shutil.rmtree(staging)
