"""Scoring held-out cases, so that nothing is fitted on the cases whose score it affects."""

from collections.abc import Sequence

import numpy as np

from voxwise.core.recipe import Decision
from voxwise.evaluation.calibration import Calibration


def calibrate(
    logits: np.ndarray, labels: np.ndarray, split: np.ndarray, fold: np.ndarray, rule: Decision
) -> tuple[Calibration, tuple[np.ndarray, np.ndarray]]:
    """The model's calibration, and every case's probabilities and predicted class.

    A fold's cases are scored with a calibration fitted on the other folds. The model's own is fitted on all
    folds or, without folds, on the val rows; it scores val and test.
    """
    classes = logits.shape[1]

    def fitted(tuning: np.ndarray, training: np.ndarray) -> Calibration:
        prevalence = np.bincount(labels[training], minlength=classes) / training.sum()
        return Calibration.fit(logits[tuning], labels[tuning], prevalence, rule)

    cv = split == "cv"
    final = fitted(cv, cv) if cv.any() else fitted(split == "val", split == "train")
    parts: Sequence[tuple[np.ndarray, Calibration]] = [
        (~cv, final),
        *((fold == index, fitted(cv & (fold != index), cv & (fold != index))) for index in np.unique(fold[cv])),
    ]
    probabilities, predicted = np.zeros_like(logits), np.zeros(len(logits), int)
    for rows, calibration in parts:
        probabilities[rows] = calibration.probabilities(logits[rows])
        predicted[rows] = calibration.decide(probabilities[rows])
    return final, (probabilities, predicted)
