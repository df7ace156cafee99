"""From logits to probabilities and decisions: a temperature and, for two classes, an operating point."""

from typing import Self

import numpy as np
from pydantic import BaseModel, Field
from scipy.special import log_softmax, softmax

from voxwise.core.recipe import Decision


class Calibration(BaseModel):
    temperature: float = Field(1.0, gt=0)
    # On the probability of the second of two classes, the positive one.
    threshold: float | None = Field(default=None, ge=0, le=1)

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return softmax(logits / self.temperature, axis=1)

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        if self.threshold is not None:
            return (probabilities[:, 1] > self.threshold).astype(int)
        return probabilities.argmax(axis=1)

    @classmethod
    def fit(cls, logits: np.ndarray, labels: np.ndarray, prevalence: np.ndarray, rule: Decision) -> Self:
        """Fits on held-out `logits`. `prevalence` is each class's share of the training cases.

        Where the held-out cases do not have two classes, nothing is fitted on them.
        """
        informative = len(set(labels)) > 1
        fitted = cls(temperature=_temperature(logits, labels) if informative else 1.0)
        if len(prevalence) > 2:
            return fitted
        scores = fitted.probabilities(logits)[:, 1]
        if informative and rule.sensitivity:
            fitted.threshold = _for_sensitivity(scores, labels, rule.sensitivity)
        elif informative and rule.threshold == "youden":
            fitted.threshold = _youden(scores, labels)
        else:
            # For calibrated probabilities, the prevalence is the threshold with the best mean of
            # sensitivity and specificity, and it does not jump about as a searched one does.
            fitted.threshold = 0.5 if rule.threshold == "half" else float(prevalence[1])
        return fitted


def _temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """Minimises the log loss. Platt's softened targets keep the optimum finite when no case is wrong."""
    from scipy.optimize import minimize_scalar

    classes = logits.shape[1]
    doubt = 1 / (np.bincount(labels, minlength=classes)[labels, None] + 2)
    targets = np.where(np.eye(classes, dtype=bool)[labels], 1 - doubt, doubt / (classes - 1))
    best = minimize_scalar(
        lambda log_t: -(targets * log_softmax(logits / np.exp(log_t), axis=1)).sum(), bounds=np.log([0.2, 10])
    )
    return float(np.exp(best.x))


def _youden(scores: np.ndarray, labels: np.ndarray) -> float:
    candidates = np.unique(scores)
    below = [
        np.searchsorted(np.sort(scores[labels == side]), candidates, "right") / (labels == side).sum()
        for side in (0, 1)
    ]
    best = int((below[0] - below[1]).argmax())
    return float(candidates[best : best + 2].mean())


def _for_sensitivity(scores: np.ndarray, labels: np.ndarray, sensitivity: float) -> float:
    """Halfway between the last positive case that must be found and the next score below it."""
    positives = np.sort(scores[labels == 1])[::-1]
    last = positives[int(np.ceil(sensitivity * len(positives) - 1e-9)) - 1]
    return float((last + scores[scores < last].max(initial=0)) / 2)
