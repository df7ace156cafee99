"""What unordered and ordered classes have in common."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from voxwise.core.cohort import Case, Cohort
from voxwise.core.errors import InputError, some
from voxwise.core.labels import Labels, TargetCells, label_key, read_classes
from voxwise.tasks.task import Task


class NamedLabels(Task, frozen=True):
    """A target is a class's index, and an answer is each class's probability and a predicted class."""

    named_labels = True

    def read_new(self, cells: TargetCells, /) -> Labels:
        return read_classes(cells)

    def for_test(self, cohort: Cohort) -> Cohort:
        names = {label_key(name): name for name in self.classes}
        cause = f"is not one of the model's: {some(self.classes)}. Map labels with --classes."
        unknown = [
            case.problem(f"its label {case.label} {cause}")
            for case in cohort.cases
            if label_key(case.label) not in names
        ]
        known = [
            replace(case, label=names[label_key(case.label)]) for case in cohort.cases if label_key(case.label) in names
        ]
        return replace(cohort, classes=self.classes, cases=tuple(known), problems=(*cohort.problems, *unknown))

    def targets(self, labels: Sequence[str]) -> np.ndarray:
        return np.array([self.classes.index(label) for label in labels])

    def summary(self, labels: Sequence[str]) -> dict[str, Any]:
        return {name: list(labels).count(name) for name in self.classes}

    def strata(self, labels: Sequence[str]) -> list[str]:
        return list(labels)

    def groupings(self, labels: Sequence[str]) -> list[list[str]]:
        return [list(labels)]

    @property
    def columns(self) -> list[str]:
        return [f"p_{name}" for name in self.classes]

    @property
    def answer_columns(self) -> list[str]:
        return ["predicted", *self.columns]

    def predictions(self, outputs: np.ndarray, calibration: Any) -> pd.DataFrame:
        table = super().predictions(outputs, calibration)
        table.insert(0, "predicted", [self.classes[index] for index in calibration.decide(table.to_numpy())])
        return table

    def answer_in_words(self, row: Any, calibration: Any = None) -> str:
        return f"{row['predicted']}, with a probability of {row['p_' + row['predicted']]:.2f}"


def present_classes(cohort: Cohort, cases: Sequence[Case]) -> tuple[str, ...]:
    """In the cohort's order. Refuses fewer than two."""
    classes = tuple(name for name in cohort.classes if name in {case.label for case in cases})
    if len(classes) < 2:
        found = f"only one class, {classes[0]}" if classes else "no labelled case"
        raise InputError(f"{cohort.name} has {found}. A classifier needs at least two classes.")
    return classes
