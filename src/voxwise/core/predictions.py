"""Scored cases: what every statistic is computed from."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

_NUMBERS = ("predicted", "low", "high", "time", "event", "risk", "survival")  # in a table without classes


@dataclass(frozen=True)
class Predictions:
    """A table of `case, patient, label, split, fold` and a task's answers, with the order of its classes, if any."""

    table: pd.DataFrame
    classes: tuple[str, ...]

    @classmethod
    def of(cls, table: pd.DataFrame) -> Self:
        columns = [name for name in table.columns if name.startswith("p_")]
        numbers = columns or [name for name in _NUMBERS if name in table]
        return cls(table.astype(dict.fromkeys(numbers, float)), tuple(name[2:] for name in columns))

    def __len__(self) -> int:
        return len(self.table)

    @property
    def probabilities(self) -> np.ndarray:
        return self.table[[f"p_{name}" for name in self.classes]].to_numpy(float)

    @property
    def labels(self) -> np.ndarray:
        return pd.Index(self.classes).get_indexer(self.table["label"])

    @property
    def predicted(self) -> np.ndarray:
        return pd.Index(self.classes).get_indexer(self.table["predicted"])

    @property
    def patients(self) -> np.ndarray:
        """Each case's patient, numbered from 0."""
        return pd.factorize(self.table["patient"], sort=True)[0]

    def by(self, column: str) -> dict[str, "Predictions"]:
        groups = self.table.groupby(column, sort=True)
        return {str(key): Predictions(rows.reset_index(drop=True), self.classes) for key, rows in groups}

    def headline(self) -> tuple[str, "Predictions"]:
        """The split whose score speaks for the run: test, else cross-validation, else the tuning data."""
        splits = self.by("split")
        name = next(name for name in ("test", "cv", "val") if name in splits)
        return name, splits[name]
