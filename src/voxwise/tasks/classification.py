"""The task of telling classes apart."""

from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np

from voxwise.core.cohort import Case, Cohort
from voxwise.core.errors import InputError, some
from voxwise.core.labels import Labels, TargetCells, label_key, read_classes
from voxwise.core.predictions import Predictions
from voxwise.core.recipe import Decision
from voxwise.statistics.bootstrap import Estimate
from voxwise.statistics.comparison import Difference, auc_difference
from voxwise.statistics.metrics import METRIC_NAMES, score, weighted_metrics
from voxwise.tasks.named import NamedLabels, present_classes
from voxwise.tasks.response import Categorical
from voxwise.tasks.task import Chart, Question, Words, refuse_horizon
from voxwise.tasks.temperature import Temperature, calibrated_loss


class Classification(NamedLabels, frozen=True):
    """An expert's outputs are logits, one for each class. Of two classes, the positive one is last."""

    metric_names = METRIC_NAMES

    kind: Literal["classes"] = "classes"
    decision: Decision = Decision()

    @staticmethod
    def read(cells: TargetCells, /) -> Labels:
        return read_classes(cells)

    @classmethod
    def of(cls, cohort: Cohort, cases: Sequence[Case], request: Decision) -> Self:
        refuse_horizon(request)
        classes = present_classes(cohort, cases)
        if len(classes) > 2 and (request.positive or request.sensitivity or request.threshold == "youden"):
            raise InputError(
                f"An operating point needs two classes, and there are {len(classes)}. Group them with --classes."
            )
        if request.positive is not None:
            positive = label_key(request.positive)
            if positive not in map(label_key, classes):
                raise InputError(f"--positive {request.positive} is not a class. The classes are {some(classes)}.")
            classes = tuple(sorted(classes, key=lambda name: label_key(name) == positive))
        return cls(classes=classes, decision=request.filled(positive=classes[1] if len(classes) == 2 else None))

    def announcement(self) -> str:
        positive = self.decision.positive
        return f"The positive class is {positive} (set with --positive)." if positive else ""

    def lacking(self, targets: np.ndarray) -> str:
        absent = sorted(name for index, name in enumerate(self.classes) if index not in targets)
        way_out = "A class needs training patients in two folds; merge or leave out rare classes with --classes."
        return f"no case of {some(absent)}. {way_out}" if absent else ""

    @property
    def outputs(self) -> int:
        return len(self.classes)

    @property
    def settings(self) -> dict[str, Any]:
        return {"positive": self.decision.positive}

    def response(self, targets: np.ndarray, training: np.ndarray) -> Categorical:
        return Categorical.of(targets, self.outputs)

    def loss(self, outputs: np.ndarray, targets: np.ndarray, training_targets: np.ndarray) -> float:
        return calibrated_loss(outputs, targets, self._prevalence(training_targets))[0]

    def calibrate(self, outputs: np.ndarray, targets: np.ndarray, training_targets: np.ndarray) -> Temperature:
        return Temperature.fit(outputs, targets, self._prevalence(training_targets), self.decision)

    def _prevalence(self, targets: np.ndarray) -> np.ndarray:
        return np.bincount(targets, minlength=self.outputs) / len(targets)

    @property
    def output_columns(self) -> list[str]:
        return [f"logit_{name}" for name in self.classes]

    def answer_in_words(self, row: Any, calibration: Any = None) -> str:
        words = super().answer_in_words(row)
        if calibration is None or calibration.threshold is None:
            return words
        threshold = calibration.threshold if row["predicted"] == self.classes[1] else 1 - calibration.threshold
        return f"{words} (threshold {threshold:.2f})"

    def rule_in_words(self, calibration: Temperature) -> str:
        return calibration.in_words(self.classes)

    def tracked(self, numbers: np.ndarray, name: str) -> np.ndarray:
        return numbers[..., self.classes.index(name)]

    def question(self, outputs: np.ndarray, calibration: Temperature, target: str | None) -> Question:
        """The log odds of the predicted class, or of `target`, against the likeliest other one."""
        keys, probabilities = list(map(label_key, self.classes)), calibration.numbers(outputs)
        if target is not None and label_key(target) not in keys:
            raise InputError(f"{target} is not a class. The classes are {some(self.classes)}.")
        index = int(calibration.decide(probabilities[None])[0]) if target is None else keys.index(label_key(target))
        contrast = _against_rival(probabilities, index)
        rival = int(contrast.argmin())
        references = (rival, f"{self.classes[rival]} cases"), (index, f"{self.classes[index]} cases")
        return Question(contrast, self.classes[index], self.classes[rival], references)

    def evidence_in_words(self, explained: str, rival: str) -> str:
        return f"{explained} rather than {rival}"

    @property
    def words(self) -> Words:
        return Words("cross-entropy", "logistic regression", "logits", "a temperature", "log odds", "probability")

    @property
    def leading_metrics(self) -> list[str]:
        return ["auc", "accuracy", "f1", "kappa"]

    def measure(self, predictions: Predictions, weights: np.ndarray) -> dict[str, np.ndarray]:
        return weighted_metrics(predictions, weights)

    def scores(self, predictions: Predictions) -> dict[str, Estimate]:
        return score(predictions)

    def difference(self, first: Predictions, second: Predictions) -> Difference:
        return auc_difference(first, second)

    @property
    def achievement(self) -> str:
        names = self.classes
        told = f"told {names[1]} from {names[0]}" if len(names) == 2 else f"told {len(names)} classes apart"
        return f"{told} with an AUC"

    def charts(self, main: Predictions, baseline: Predictions | None) -> dict[str, Chart]:
        from voxwise.charts import classes

        models, charts = {"Model": main} | ({"Baseline": baseline} if baseline else {}), {}
        if roc := self.comparison_chart(models):
            charts["roc"] = roc
        if roc and len(self.classes) > 2:
            charts["roc-by-class"] = classes.roc_of_classes(main), "Each class against the rest."
        charts["confusion"] = classes.confusion_matrix(main), "Cases by true and predicted class."
        charts["reliability"] = (
            classes.reliability(main),
            "Calibration: well-calibrated probabilities lie on the diagonal.",
        )
        if roc and len(self.classes) == 2:
            charts["decision-curve"] = (
                classes.decision_curve(models),
                "Decision curve: the gain from acting at each threshold.",
            )
        return charts

    def comparison_chart(self, models: dict[str, Predictions]) -> Chart | None:
        from voxwise.charts.classes import roc_of_models

        if len(set(next(iter(models.values())).labels)) < 2:
            return None
        return roc_of_models(
            models
        ), f"ROC curves{', averaged over classes' if len(self.classes) > 2 else ''}, with each AUC."

    def details(self) -> tuple[str, dict[str, dict[str, str]]]:
        metrics = {"Sensitivity": "sensitivity", "Specificity": "specificity", "Precision": "precision"}
        metrics |= {"AUC": "auc"} if len(self.classes) > 2 else {}
        return "Class", {name: {title: f"{key}_{name}" for title, key in metrics.items()} for name in self.classes}

    def methods(self, splits: set[str]) -> str:
        decision = self.decision
        if decision.positive:
            rules = {
                "prevalence": "the positive class's share of the training cases",
                "youden": "the maximum of Youden's index",
            }
            rule = (
                f"a sensitivity of {decision.sensitivity:.0%}"
                if decision.sensitivity
                else rules.get(decision.threshold, "0.5")
            )
            apart = ", without the cases being scored" if {"cv", "test"} & splits else ""
            return f"The operating point was set at {rule}{apart}."
        if decision.threshold == "prevalence":
            return "The class whose probability most exceeded its share of the training cases was predicted."
        return ""

    def errors(self, predictions: Predictions) -> np.ndarray:
        confidence = predictions.probabilities[range(len(predictions)), predictions.predicted]
        return confidence * (predictions.predicted != predictions.labels)

    def mistaken_for(self, row: Any) -> str:
        return row["predicted"]

    def towards_truth(self, predictions: Predictions) -> np.ndarray:
        return np.array(list(map(_against_rival, predictions.probabilities, predictions.labels)))

    @property
    def phase_effect_name(self) -> str:
        return "Probability of the true class"

    def phase_effect(self, whole: Predictions, without: Predictions) -> float:
        return float((whole.probabilities - without.probabilities)[range(len(whole)), whole.labels].mean())


def _against_rival(probabilities: np.ndarray, explained: int) -> np.ndarray:
    classes = np.eye(len(probabilities))
    return classes[explained] - classes[np.where(classes[explained], -1, probabilities).argmax()]
