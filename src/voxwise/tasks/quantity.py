"""The task of predicting a number."""

import math
from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field

from voxwise.core.arrays import Array, constant_like
from voxwise.core.cohort import Case, Cohort
from voxwise.core.errors import InputError, number
from voxwise.core.labels import Labels, TargetCells
from voxwise.core.predictions import Predictions
from voxwise.core.recipe import Decision
from voxwise.statistics.quantities import quantity_metrics, true_and_predicted
from voxwise.tasks.calibration import Calibration, best_scale
from voxwise.tasks.numbers import check_same_unit, read_numbers, spelled
from voxwise.tasks.response import Gaussian
from voxwise.tasks.task import Chart, Task, Words, bins, learning_labels, refuse_horizon, refuse_operating_point

COVERAGE = 0.95
_CASES_A_STRATUM, _MOST_STRATA = 10, 10


class Line(Calibration):
    kind: Literal["line"] = "line"
    mean: float
    slope: float = Field(gt=0)
    reach: float = Field(ge=0)  # of the prediction interval, to each side

    @property
    def gain(self) -> float:
        return self.slope

    def numbers(self, outputs: Array) -> Array:
        return self.slope * outputs + constant_like(outputs, self.mean + self.reach * np.array([0, -1, 1]))


def gaussian_loss(outputs: np.ndarray, values: np.ndarray) -> tuple[float, float]:
    """The least negative log likelihood of standardised values, whatever their noise, and the slope that gives it."""
    return best_scale(lambda slope: len(values) / 2 * math.log(np.mean((values - slope * outputs) ** 2) + 1e-9))


class Regression(Task, frozen=True):
    """An expert's one output is the number in standard deviations from its mean."""

    metric_names = {
        "r2": "R²",
        "mae": "Mean absolute error",
        "rmse": "RMSE",
        "concordance": "Lin's concordance",
        "bias": "Bias",
        "lower_limit": "Lower limit of agreement",
        "upper_limit": "Upper limit of agreement",
        "coverage": f"Share in their {COVERAGE:.0%} prediction interval",
    }

    kind: Literal["continuous"] = "continuous"
    name: str
    unit: str
    mean: float
    deviation: float = Field(gt=0)

    @staticmethod
    def read(cells: TargetCells, /) -> Labels:
        if cells.groups:
            raise InputError("--classes groups labels, and --task continuous has none. Leave it out.")
        found = read_numbers(cells.column("label"), cells.headings.get("label", ""), cells.table)
        blank = {row: "no label" for row in cells.rows if row not in found.values and row not in found.faults}
        by_row = {row: spelled(value) for row, value in found.values.items()}
        return Labels(by_row, blank, found.faults, name=found.name, unit=found.unit)

    @classmethod
    def of(cls, cohort: Cohort, cases: Sequence[Case], request: Decision) -> Self:
        refuse_horizon(request)
        refuse_operating_point(request, "continuous")
        values = np.array(learning_labels(cases), float)
        if len(set(values)) < 2:
            found = (
                f"the same {cohort.quantity}, {values[0]:g}, in every training row"
                if len(values)
                else "no labelled case"
            )
            raise InputError(f"{cohort.name} has {found}, so there is nothing to predict.")
        return cls(
            name=cohort.quantity, unit=cohort.unit, mean=values.mean(), deviation=values.std(), headings=cohort.headings
        )

    def for_test(self, cohort: Cohort) -> Cohort:
        check_same_unit(self.unit, cohort.unit, cohort.name)
        return cohort

    def targets(self, labels: Sequence[str]) -> np.ndarray:
        return np.array(labels, float)

    def label_in_words(self, label: str) -> str:
        return f"{number(float(label))} {self.unit}".strip()

    def summary(self, labels: Sequence[str]) -> dict[str, Any]:
        low, median, high = map(number, np.percentile(self.targets(labels), [0, 50, 100]))
        return {f"median {self._title}": median, "range": f"{low} to {high}"}

    def strata(self, labels: Sequence[str]) -> list[str]:
        count = int(np.clip(len(labels) // _CASES_A_STRATUM, 2, _MOST_STRATA))
        return list(map(str, bins(self.targets(labels), count)))

    def groupings(self, labels: Sequence[str]) -> list[list[str]]:
        values = self.targets(labels)
        middle = number(np.median(values))
        return [[f"above {middle}" if half else f"up to {middle}" for half in bins(values, 2)]]

    def lacking(self, targets: np.ndarray) -> str:
        return "" if len(set(targets)) > 1 else "only one value. Several patients must differ from the rest."

    def response(self, targets: np.ndarray, training: np.ndarray) -> Gaussian:
        return Gaussian((targets[:, None] - self.mean) / self.deviation)

    def loss(self, outputs: np.ndarray, targets: np.ndarray, training_targets: np.ndarray) -> float:
        return self._fit(outputs, targets, training_targets.mean())[0]

    def calibrate(self, outputs: np.ndarray, targets: np.ndarray, training_targets: np.ndarray) -> Line:
        """The interval is conformal (Lei et al., 2018): it reaches as far as that share of the held-out errors did."""
        usual = training_targets.mean()
        slope = self._fit(outputs, targets, usual)[1] if len(targets) else 1.0
        line = Line(mean=usual + slope * (self.mean - usual), slope=slope * self.deviation, reach=0)
        errors = np.abs(targets - line.numbers(outputs)[:, 0] if len(targets) else training_targets - usual)
        line.reach = float(np.sort(errors)[min(math.ceil(COVERAGE * (len(errors) + 1)), len(errors)) - 1])
        return line

    def _fit(self, outputs: np.ndarray, targets: np.ndarray, usual: float) -> tuple[float, float]:
        """The slope turns about the training mean `usual`, since `self.mean` knows the cases being scored."""
        return gaussian_loss(outputs[:, 0] - (usual - self.mean) / self.deviation, (targets - usual) / self.deviation)

    @property
    def columns(self) -> list[str]:
        return ["predicted", "low", "high"]

    def answer_in_words(self, row: Any, calibration: Any = None) -> str:
        interval = f"{COVERAGE:.0%} interval {number(row['low'])} to {number(row['high'])}"
        return f"{self.label_in_words(row['predicted'])} ({interval})"

    def rule_in_words(self, calibration: Line) -> str:
        reach = self.label_in_words(str(calibration.reach))
        return f"The saved model's {COVERAGE:.0%} prediction interval reaches {reach} to each side."

    @property
    def _title(self) -> str:
        return f"{self.name} ({self.unit})" if self.unit else self.name

    @property
    def words(self) -> Words:
        effect = self.unit or f"units of {self.name}"
        return Words("the squared error", "linear regression", "outputs", "a slope", effect, self.name)

    def measure(self, predictions: Predictions, weights: np.ndarray) -> dict[str, np.ndarray]:
        return quantity_metrics(predictions, weights)

    @property
    def achievement(self) -> str:
        return f"predicted {self._title} with an R²"

    def charts(self, main: Predictions, baseline: Predictions | None) -> dict[str, Chart]:
        from voxwise.charts.quantities import against_truth, bland_altman

        true, predicted, covered = true_and_predicted(main)
        inside = f"{covered.sum()} of {len(covered)} cases lie in their {COVERAGE:.0%} prediction interval."
        return {
            "predicted": (against_truth(true, predicted, ~covered, self._title), f"Predicted against true. {inside}"),
            "bland-altman": (
                bland_altman(true, predicted),
                "Bland-Altman plot, with the bias and the 95% limits of agreement.",
            ),
        }

    def methods(self, splits: set[str]) -> str:
        if {"cv", "val"} & splits:
            return f"{COVERAGE:.0%} prediction intervals were conformal, from the errors of held-out outputs."
        return f"{COVERAGE:.0%} prediction intervals came from the spread of the training targets."

    def errors(self, predictions: Predictions) -> np.ndarray:
        true, predicted, _ = true_and_predicted(predictions)
        return np.abs(predicted - true)
