"""What every task can do. The rest of voxwise knows no more of one."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from pydantic import BaseModel

from voxwise.core.cohort import Case, Cohort
from voxwise.core.errors import InputError
from voxwise.core.labels import Labels, TargetCells
from voxwise.core.predictions import Predictions
from voxwise.core.recipe import Decision
from voxwise.statistics.bootstrap import Estimate, Resampled, bootstrap, estimate
from voxwise.statistics.comparison import Difference, paired_bootstrap
from voxwise.tasks.response import Response

Chart = tuple[str, str]  # its SVG, and its caption


@dataclass(frozen=True)
class Question:
    """What an explanation is evidence for."""

    contrast: np.ndarray  # the weights on an expert's outputs that give that evidence
    explained: str
    rival: str
    # The training cases that a value is set against when it speaks for, and against: a class's index and their name.
    references: tuple[tuple[int, str], tuple[int, str]] = ((0, "training cases"), (0, "training cases"))


@dataclass(frozen=True)
class Words:
    """How reports and methods speak of a task."""

    loss: str
    regression: str
    outputs: str
    calibration: str  # what is fitted on held-out outputs
    effect: str  # the unit of an explanation's amounts
    answer: str  # what `Task.tracked` gives
    trees: bool = True  # whether its `Response` grows any


class Task(BaseModel, ABC, frozen=True):
    """A label is a target as text, in one spelling. `targets` makes arrays of labels, with a row for each."""

    # By their keys in metrics.json. Models are compared by the first, of which more is better. The first four lead.
    metric_names: ClassVar[dict[str, str]]
    named_labels: ClassVar[bool] = False  # whether labels are names, which is all that an archive has

    classes: tuple[str, ...] = ()
    headings: dict[str, str] = {}  # by role, the columns in which a new table is expected to have the target

    # Reading

    @staticmethod
    @abstractmethod
    def read(cells: TargetCells, /) -> Labels: ...

    @classmethod
    @abstractmethod
    def of(cls, cohort: Cohort, cases: Sequence[Case], request: Decision) -> Self:
        """From the usable cases. Refuses those from which nothing can be learned."""

    def read_new(self, cells: TargetCells, /) -> Labels:
        """The labels of a table that this trained model is given."""
        return self.read(cells)

    def for_test(self, cohort: Cohort) -> Cohort:
        """A new cohort with its labels in this model's terms."""
        return cohort

    @abstractmethod
    def targets(self, labels: Sequence[str]) -> np.ndarray: ...

    def same_target(self, other: "Task") -> bool:
        """Whether a head that learned the one would serve the other."""
        return type(self) is type(other) and self.classes == other.classes and self.words == other.words

    def label_columns(self, labels: Sequence[str]) -> dict[str, np.ndarray]:
        """What predictions.csv says of the truth beside the label itself."""
        return {}

    def label_in_words(self, label: str) -> str:
        return label

    @abstractmethod
    def summary(self, labels: Sequence[str]) -> dict[str, Any]:
        """A few facts about these cases' targets, by name."""

    def announcement(self) -> str:
        """What was settled without being asked."""
        return ""

    @abstractmethod
    def strata(self, labels: Sequence[str]) -> list[str]:
        """The groups that each fold should have in like shares."""

    @abstractmethod
    def groupings(self, labels: Sequence[str]) -> list[list[str]]:
        """The targets as a few named groups, for finding what gives them away. A case that fits none is blank."""

    @abstractmethod
    def lacking(self, targets: np.ndarray) -> str:
        """Why these cases alone cannot be learned from, as the end of a sentence; blank if they can."""

    # Learning

    @property
    def outputs(self) -> int:
        return 1

    @property
    def settings(self) -> dict[str, Any]:
        """What the task settled or rules out, by the names of a recipe."""
        return {"balance": 0, "label_smoothing": 0}

    @abstractmethod
    def response(self, targets: np.ndarray, training: np.ndarray) -> Response:
        """Of all the targets, by what the rows `training` show."""

    @abstractmethod
    def loss(self, outputs: np.ndarray, targets: np.ndarray, training_targets: np.ndarray) -> float:
        """The negative log likelihood of held-out outputs, once they are calibrated as well as they can be."""

    @abstractmethod
    def calibrate(self, outputs: np.ndarray, targets: np.ndarray, training_targets: np.ndarray) -> Any:
        """This task's kind of `Calibration`, from held-out outputs. There may be none."""

    # Answering

    @property
    @abstractmethod
    def columns(self) -> list[str]:
        """The names of a calibration's numbers."""

    @property
    def answer_columns(self) -> list[str]:
        return self.columns

    @property
    def output_columns(self) -> list[str]:
        return ["output"]

    def predictions(self, outputs: np.ndarray, calibration: Any) -> pd.DataFrame:
        """The `answer_columns`."""
        return pd.DataFrame(calibration.numbers(outputs), columns=self.columns, dtype=float)

    @abstractmethod
    def answer_in_words(self, row: Any, calibration: Any = None) -> str:
        """Of one row of `predictions`, and the calibration that made it if that is known."""

    @abstractmethod
    def rule_in_words(self, calibration: Any) -> str: ...

    def tracked(self, numbers: np.ndarray, name: str) -> np.ndarray:
        """The one number that stands for an answer, where a class `name` is predicted or explained."""
        return numbers[..., 0]

    def question(self, outputs: np.ndarray, calibration: Any, target: str | None) -> Question:
        """For one case. Without a `target`, it is the side of the average on which the case was put."""
        sides = ["higher", "lower"]
        side = sides[bool(outputs[0] < calibration.usual[0])] if target is None else target.casefold()
        if side not in sides:
            raise InputError(
                f"This model's evidence is for a higher or a lower {self.words.answer}. Give --class higher or lower."
            )
        return Question(np.array([1.0 if side == "higher" else -1.0]), side, sides[side == "higher"])

    def evidence_in_words(self, explained: str, rival: str) -> str:
        return f"a {explained} {self.words.answer}"

    # Scoring

    @property
    @abstractmethod
    def words(self) -> Words: ...

    @property
    def main_metric(self) -> str:
        return next(iter(self.metric_names))

    @property
    def leading_metrics(self) -> list[str]:
        return list(self.metric_names)[:4]

    @abstractmethod
    def measure(self, predictions: Predictions, weights: np.ndarray) -> dict[str, np.ndarray]:
        """Each metric under each row of `weights` (R, N). NaN where it is undefined."""

    def value(self, predictions: Predictions) -> float:
        """Of the main metric."""
        return float(self.measure(predictions, np.ones((1, len(predictions))))[self.main_metric][0])

    def resampled(self, predictions: Predictions) -> dict[str, Resampled]:
        return bootstrap(predictions, self.measure)

    def scores(self, predictions: Predictions) -> dict[str, Estimate]:
        return {name: estimate(*values) for name, values in self.resampled(predictions).items()}

    def metrics(self, predictions: Predictions) -> dict[str, dict[str, Estimate]]:
        """The content of `metrics.json`."""
        splits = predictions.by("split")
        return {name: self.scores(splits[name]) for name in ("cv", "val", "test") if name in splits}

    def by_fold(self, predictions: Predictions) -> list[float]:
        return [self.value(fold) for fold in predictions.by("fold").values()]

    def difference(self, first: Predictions, second: Predictions) -> Difference:
        """In the main metric, on the same cases."""
        return paired_bootstrap(*(self.resampled(own)[self.main_metric] for own in (first, second)))

    def scored(self, cohort: pd.DataFrame, answers: pd.DataFrame) -> Predictions:
        """From a table of cases with their labels, and their `predictions`."""
        truth = pd.DataFrame(self.label_columns(list(cohort["label"])), index=cohort.index)
        return Predictions(pd.concat([cohort, truth, answers], axis=1), self.classes)

    # Reporting

    @property
    @abstractmethod
    def achievement(self) -> str:
        """What the model did, to stand before 'with an AUC of' or the like."""

    @abstractmethod
    def charts(self, main: Predictions, baseline: Predictions | None) -> dict[str, Chart]:
        """By file name."""

    def comparison_chart(self, models: dict[str, Predictions]) -> Chart | None:
        return None

    def details(self) -> tuple[str, dict[str, dict[str, str]]]:
        """A further table of scores: its first heading, and for each row the metrics' keys by their headings."""
        return "", {}

    def methods(self, splits: set[str]) -> str:
        return ""

    @abstractmethod
    def errors(self, predictions: Predictions) -> np.ndarray:
        """How bad each case's answer is; 0 for a right one."""

    def mistaken_for(self, row: Any) -> str | None:
        """The `target` of the question that explains a wrong answer."""
        return None

    def towards_truth(self, predictions: Predictions) -> np.ndarray:
        """For each case, the weights on the outputs that measure a push towards its true target."""
        targets = self.targets(list(predictions.table["label"]))
        residuals = self.response(targets, np.arange(len(targets))).residuals()
        return residuals / (np.abs(residuals).mean() or 1)

    @property
    def phase_effect_name(self) -> str:
        return self.metric_names[self.main_metric]

    def phase_effect(self, whole: Predictions, without: Predictions) -> float:
        """How much worse the answers are without a phase."""
        return self.value(whole) - self.value(without)


def refuse_operating_point(request: Decision, task: str) -> None:
    if request.positive or request.sensitivity or request.threshold == "youden":
        raise InputError(
            f"--positive, --sensitivity and --threshold youden are for two classes, not for --task {task}."
        )


def refuse_horizon(request: Decision) -> None:
    if request.horizon is not None:
        raise InputError("--horizon is for --task survival.")


def bins(values: np.ndarray, count: int) -> np.ndarray:
    """Each value's place among up to `count` groups of about equal size. Equal values stay together."""
    return np.searchsorted(np.quantile(values, np.arange(1, count) / count), values) if len(values) else values


def learning_labels(cases: Sequence[Case]) -> list[str]:
    """A task's scales come from the rows that are not test rows."""
    return [case.label for case in cases if case.split != "test"] or [case.label for case in cases]
