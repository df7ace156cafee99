"""The task of telling classes apart."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from voxwise.core.cohort import Case
from voxwise.core.errors import InputError, some
from voxwise.core.labels import label_key
from voxwise.core.predictions import Predictions
from voxwise.core.recipe import Decision
from voxwise.statistics.metrics import Estimate, score_splits
from voxwise.tasks.calibration import Calibration, calibrated_loss


@dataclass(frozen=True)
class Classification:
    """A target is a class's index. An expert's outputs are logits, one for each class."""

    classes: tuple[str, ...]  # of two, the positive one is last
    decision: Decision

    @classmethod
    def of(cls, classes: tuple[str, ...], decision: Decision) -> Self:
        if len(classes) > 2 and (decision.positive or decision.sensitivity or decision.threshold == "youden"):
            raise InputError(
                f"An operating point needs two classes, and there are {len(classes)}. Group them with --classes."
            )
        if decision.positive is not None:
            positive = label_key(decision.positive)
            if positive not in map(label_key, classes):
                raise InputError(f"--positive {decision.positive} is not a class. The classes are {some(classes)}.")
            classes = tuple(sorted(classes, key=lambda name: label_key(name) == positive))
        return cls(classes, decision.filled(positive=classes[1] if len(classes) == 2 else None))

    @property
    def outputs(self) -> int:
        """The size of an expert's head."""
        return len(self.classes)

    def targets(self, cases: Sequence[Case]) -> np.ndarray:
        return np.array([self.classes.index(case.label) for case in cases])

    def loss(self, outputs: np.ndarray, targets: np.ndarray, training_targets: np.ndarray) -> float:
        """The summed log loss of held-out outputs, once they are calibrated as well as they can be."""
        return calibrated_loss(outputs, targets, self._prevalence(training_targets))[0]

    def calibrate(self, outputs: np.ndarray, targets: np.ndarray, training_targets: np.ndarray) -> Calibration:
        return Calibration.fit(outputs, targets, self._prevalence(training_targets), self.decision)

    def predictions(self, outputs: np.ndarray, calibration: Calibration) -> pd.DataFrame:
        """The columns `predicted, p_<class>...`."""
        probabilities = calibration.probabilities(outputs)
        table = pd.DataFrame(probabilities, columns=[f"p_{name}" for name in self.classes], dtype=float)
        table.insert(0, "predicted", [self.classes[index] for index in calibration.decide(probabilities)])
        return table

    def metrics(self, predictions: pd.DataFrame) -> dict[str, dict[str, Estimate]]:
        """By split, from a table in the form of `predictions.csv`."""
        return score_splits(Predictions(predictions, self.classes))

    def _prevalence(self, targets: np.ndarray) -> np.ndarray:
        return np.bincount(targets, minlength=self.outputs) / len(targets)
