"""From logits to probabilities and decisions: a temperature, and an operating point."""

from typing import Literal, Self

import numpy as np
from pydantic import Field
from scipy.special import log_softmax

from voxwise.core.arrays import Array, constant_like, library_of
from voxwise.core.recipe import Decision
from voxwise.tasks.calibration import Calibration, best_scale


class Temperature(Calibration):
    kind: Literal["temperature"] = "temperature"
    temperature: float = Field(default=1.0, gt=0)
    # The classes' shares of the training cases. The temperature scales only what a case adds to them.
    prevalence: list[float] | None = None
    # Of two classes, the second, positive one is predicted above this probability.
    threshold: float | None = Field(default=None, ge=0, le=1)
    # Of more, the class whose probability most exceeds its prevalence is predicted; else the likeliest.
    against_prevalence: bool = False

    @property
    def gain(self) -> float:
        return 1 / self.temperature

    @property
    def usual(self) -> np.ndarray:
        return np.log(self.prevalence or [1.0])

    def numbers(self, outputs: Array) -> Array:
        """Probabilities."""
        xp, logits = library_of(outputs), outputs * self.gain + constant_like(outputs, self.usual * (1 - self.gain))
        odds = xp.exp(logits - xp.amax(logits, -1)[..., None])
        return odds / odds.sum(-1)[..., None]

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        if self.threshold is not None:
            return (probabilities[:, 1] > self.threshold).astype(int)
        return (probabilities / np.array(self.prevalence if self.against_prevalence else 1)).argmax(axis=1)

    def in_words(self, classes: tuple[str, ...]) -> str:
        if self.threshold is not None:
            return f"The saved model predicts {classes[1]} above a probability of {self.threshold:.3f}."
        if self.against_prevalence:
            return "The class whose probability most exceeds its share of the training cases is predicted."
        return "The likeliest class is predicted."

    @classmethod
    def fit(cls, logits: np.ndarray, labels: np.ndarray, prevalence: np.ndarray, rule: Decision) -> Self:
        """Fits on held-out `logits`. Where those cases do not have two classes, nothing is fitted on them."""
        informative = len(set(labels)) > 1
        temperature = calibrated_loss(logits, labels, prevalence)[1] if informative else 1.0
        fitted = cls(temperature=temperature, prevalence=prevalence.tolist())
        if len(prevalence) > 2:
            fitted.against_prevalence = rule.threshold == "prevalence"
            return fitted
        scores = fitted.numbers(logits)[:, 1]
        if informative and rule.sensitivity:
            fitted.threshold = _for_sensitivity(scores, labels, rule.sensitivity)
        elif informative and rule.threshold == "youden":
            fitted.threshold = _youden(scores, labels)
        else:
            # For calibrated probabilities, the prevalence is the threshold with the best mean of
            # sensitivity and specificity, and it does not jump about as a searched one does.
            fitted.threshold = 0.5 if rule.threshold == "half" else float(prevalence[1])
        return fitted


def calibrated_loss(logits: np.ndarray, labels: np.ndarray, prevalence: np.ndarray) -> tuple[float, float]:
    """The least summed log loss, and the temperature that gives it.

    Platt's softened targets keep the optimum finite when no case is wrong.
    """
    classes, prior = logits.shape[1], np.log(prevalence)
    doubt = 1 / (np.bincount(labels, minlength=classes)[labels, None] + 2)
    targets = np.where(np.eye(classes, dtype=bool)[labels], 1 - doubt, doubt / (classes - 1))

    return best_scale(
        lambda temperature: -(targets * log_softmax(prior + (logits - prior) / temperature, axis=1)).sum()
    )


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
