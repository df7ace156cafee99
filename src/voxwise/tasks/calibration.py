"""From a blend's outputs to the numbers that users see. Each task has its own kind."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
from pydantic import BaseModel

from voxwise.core.arrays import Array

_SCALES = (0.1, 10)
# The weight of a normal prior on the logarithm of a scale. It matters only where a few cases say little about it.
_STEADINESS = 2.0


class Calibration(BaseModel, ABC):
    @abstractmethod
    def numbers(self, outputs: Array) -> Array:
        """(..., outputs) -> (..., the task's columns), for arrays and tensors alike."""

    @property
    @abstractmethod
    def gain(self) -> float:
        """What a unit of output is worth in the task's own effects: log odds, the target's unit, or log hazard."""

    @property
    def usual(self) -> np.ndarray:
        """The outputs for a case of which nothing is known."""
        return np.zeros(1)


def best_scale(loss: Callable[[float], float]) -> tuple[float, float]:
    """The least negative log likelihood over a positive scale, and that scale."""
    from scipy.optimize import minimize_scalar

    best = minimize_scalar(
        lambda log: loss(np.exp(log)) + _STEADINESS * log**2, bounds=np.log(_SCALES), options={"xatol": 1e-7}
    )
    return float(best.fun), float(np.exp(best.x))
