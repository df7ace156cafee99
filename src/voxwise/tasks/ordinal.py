"""The task of grading: classes that have an order."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, Self

import numpy as np
from pydantic import Field
from scipy.optimize import minimize
from scipy.special import expit, logit

from voxwise.core.arrays import Array, constant_like, library_of
from voxwise.core.cells import is_blank, read_stage
from voxwise.core.cohort import Case, Cohort
from voxwise.core.errors import InputError, some
from voxwise.core.labels import Labels, TargetCells, is_number, read_classes
from voxwise.core.predictions import Predictions
from voxwise.core.recipe import Decision
from voxwise.statistics.grades import grade_metrics
from voxwise.tasks.calibration import Calibration
from voxwise.tasks.named import NamedLabels, present_classes
from voxwise.tasks.quantity import gaussian_loss
from voxwise.tasks.response import Gaussian
from voxwise.tasks.task import Chart, Words, learning_labels, refuse_horizon, refuse_operating_point

_MOST_GRADES = 20
_USUAL_SLOPE = 2.0  # in log odds for a standard deviation of the grade, where no held-out case says otherwise


def read_grades(cells: TargetCells) -> Labels:
    """`NA`, and a grade such as `GX` that was not assessed, are blanks."""

    def known(cell: str) -> str:
        return "" if is_blank(cell) or ((stage := read_stage(cell)) and math.isnan(stage.value)) else cell

    labels = cells.column("label")
    return read_classes(
        cells if cells.groups else replace(cells, rows={row: {"label": known(own)} for row, own in labels.items()})
    )


class ProportionalOdds(Calibration):
    """McCullagh (1980): the log odds of lying above each cut are the output times one slope, less that cut."""

    kind: Literal["proportional odds"] = "proportional odds"
    slope: float = Field(gt=0)
    cuts: list[float]
    # The expected grades at which the predicted one steps up. Without them, the median grade is predicted.
    steps: list[float] | None = None

    @property
    def gain(self) -> float:
        return self.slope

    def numbers(self, outputs: Array) -> Array:
        """Probabilities."""
        xp = library_of(outputs)
        above = (1 + xp.tanh((self.slope * outputs - constant_like(outputs, self.cuts)) / 2)) / 2
        return xp.concat([1 - above[..., :1], above[..., :-1] - above[..., 1:], above[..., -1:]], axis=-1)

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        if self.steps is None:
            return (probabilities.cumsum(axis=1)[:, :-1] < 0.5).sum(axis=1)
        return np.searchsorted(self.steps, probabilities @ np.arange(probabilities.shape[1]))

    @classmethod
    def fit(cls, outputs: np.ndarray, grades: np.ndarray, shares: np.ndarray) -> Self:
        """One imagined average case, spread over the grades by their `shares`, keeps a rare grade possible."""
        counts, scores = np.vstack([np.eye(len(shares))[grades], shares]), np.append(outputs, 0)[:, None]

        def unpacked(free: np.ndarray) -> tuple[float, np.ndarray]:
            return float(np.exp(free[0])), np.append(free[1], np.exp(free[2:])).cumsum()

        def loss(free: np.ndarray) -> float:
            slope, cuts = unpacked(free)
            probabilities = np.diff(expit(cuts - slope * scores), prepend=0, append=1)
            return -(counts * np.log(probabilities.clip(1e-12))).sum() + (free[0] - math.log(_USUAL_SLOPE)) ** 2

        even = logit(shares.cumsum()[:-1])
        start = [math.log(_USUAL_SLOPE), even[0], *np.log(np.diff(even))]
        slope, cuts = unpacked(minimize(loss, start, method="L-BFGS-B", bounds=[(-20, 20)] * len(start)).x)
        return cls(slope=slope, cuts=cuts.tolist())


class Grading(NamedLabels, frozen=True):
    """Experts learn a grade's standardised place in the order as a number, so that a near miss costs least."""

    metric_names = {
        "weighted_kappa": "Weighted kappa",
        "mae": "Mean error in grades",
        "accuracy": "Accuracy",
        "auc": "Mean AUC over cuts",
    }

    kind: Literal["ordinal"] = "ordinal"
    mean: float
    deviation: float = Field(gt=0)
    keeps_shares: bool = True  # whether each grade is predicted about as often as it occurs

    @staticmethod
    def read(cells: TargetCells, /) -> Labels:
        labels = read_grades(cells)
        if len(labels.classes) > _MOST_GRADES and not cells.groups:
            raise InputError(f"{cells.table} has {len(labels.classes)} grades. For a number, give --task continuous.")
        if cells.groups or all(map(is_number, labels.classes)):
            return labels
        places = {name: stage.value for name in labels.classes if (stage := read_stage(name))}
        if len(set(places.values())) < len(labels.classes):
            raise InputError(
                f"The order of the grades {some(labels.classes)} is not known. "
                "List them from the lowest to the highest, as in --classes poor,fair,good."
            )
        return replace(labels, classes=tuple(sorted(places, key=places.__getitem__)))

    def read_new(self, cells: TargetCells, /) -> Labels:
        return read_grades(cells)

    @classmethod
    def of(cls, cohort: Cohort, cases: Sequence[Case], request: Decision) -> Self:
        refuse_horizon(request)
        refuse_operating_point(request, "ordinal")
        classes = present_classes(cohort, cases)
        grades = [classes.index(label) for label in learning_labels(cases)]
        mean, deviation = float(np.mean(grades)), float(np.std(grades)) or 1.0
        return cls(
            classes=classes,
            mean=mean,
            deviation=deviation,
            keeps_shares=request.threshold == "prevalence",
            headings=cohort.headings,
        )

    def announcement(self) -> str:
        return f"The grades run {' < '.join(self.classes)} (set with --classes)."

    def lacking(self, targets: np.ndarray) -> str:
        return "" if len(set(targets)) > 1 else "only one grade. At least two need several patients each."

    def response(self, targets: np.ndarray, training: np.ndarray) -> Gaussian:
        return Gaussian((targets[:, None] - self.mean) / self.deviation)

    def loss(self, outputs: np.ndarray, targets: np.ndarray, training_targets: np.ndarray) -> float:
        return gaussian_loss(outputs[:, 0], (targets - self.mean) / self.deviation)[0]

    def calibrate(self, outputs: np.ndarray, targets: np.ndarray, training_targets: np.ndarray) -> ProportionalOdds:
        counts = np.bincount(training_targets, minlength=len(self.classes)).clip(0.5)
        shares = counts / counts.sum()
        fitted = ProportionalOdds.fit(outputs, targets, shares)
        if self.keeps_shares and len(set(targets)) > 1:
            # The likeliest or the median grade shuns both ends of the scale, which is what weighted kappa punishes.
            fitted.steps = np.quantile(self.tracked(fitted.numbers(outputs), ""), shares.cumsum()[:-1]).tolist()
        return fitted

    def rule_in_words(self, calibration: ProportionalOdds) -> str:
        if calibration.steps is None:
            return "The median grade is predicted."
        return "The expected grade is cut so that each grade is predicted about as often as it occurred in training."

    def tracked(self, numbers: np.ndarray, name: str) -> np.ndarray:
        """The expected grade, counting from 0."""
        return numbers @ np.arange(len(self.classes))

    @property
    def words(self) -> Words:
        loss = "the squared error in the grade"
        return Words(loss, "linear regression", "outputs", "a proportional-odds model", "log odds", "grade")

    def measure(self, predictions: Predictions, weights: np.ndarray) -> dict[str, np.ndarray]:
        return grade_metrics(predictions, weights)

    @property
    def achievement(self) -> str:
        return f"graded cases from {self.classes[0]} to {self.classes[-1]} with a quadratic weighted kappa"

    def charts(self, main: Predictions, baseline: Predictions | None) -> dict[str, Chart]:
        from voxwise.charts import classes

        charts = {"confusion": (classes.confusion_matrix(main), "Cases by true and predicted grade.")}
        if len(set(main.labels)) > 1:
            charts["roc"] = classes.roc_of_cuts(main), "ROC curves: each grade and those above it, against those below."
        return charts | {
            "reliability": (
                classes.reliability(main),
                "Calibration: well-calibrated probabilities lie on the diagonal.",
            )
        }

    def details(self) -> tuple[str, dict[str, dict[str, str]]]:
        return "Cut", {f"{name} or above": {"AUC": f"auc_from_{name}"} for name in self.classes[1:]}

    def methods(self, splits: set[str]) -> str:
        if self.keeps_shares and {"cv", "val"} & splits:
            return (
                "Grades were assigned by cutting the expected grade where the tuning cases fell in the training shares."
            )
        return "The median grade was predicted."

    def errors(self, predictions: Predictions) -> np.ndarray:
        distance = np.abs(self.tracked(predictions.probabilities, "") - predictions.labels)
        return distance * (predictions.predicted != predictions.labels)
