"""Weighing the experts by their held-out outputs."""

from collections.abc import Mapping

import numpy as np
from scipy.optimize import minimize

from voxwise.experts.blend import Blend
from voxwise.tasks.task import Task

# Times the squared distance from equal weights, beside the summed loss. A few cases then cannot crown one expert by
# luck, while many can.
_PULL_TO_EQUAL = 10.0


def fit_blend(
    outputs: Mapping[str, np.ndarray], targets: np.ndarray, training_targets: np.ndarray, task: Task
) -> Blend:
    """From held-out `outputs` by expert: weights that are not negative and add up to 1, and their calibration."""
    stacked = np.stack(list(outputs.values()), axis=-1)
    weights = equal = np.full(len(outputs), 1 / len(outputs))

    def cost(weights: np.ndarray) -> float:
        return task.loss(stacked @ weights, targets, training_targets) + _PULL_TO_EQUAL * ((weights - equal) ** 2).sum()

    if len(outputs) > 1 and len(np.unique(targets, axis=0)) > 1:
        add_up = {"type": "eq", "fun": lambda weights: weights.sum() - 1}
        found = minimize(
            cost, equal, method="SLSQP", bounds=[(0, 1)] * len(equal), constraints=add_up, options={"eps": 1e-5}
        )
        # Rounded, so that the last digits of an optimiser's path cannot show in a result.
        weights = found.x.clip(0, 1).round(3)
    calibration = task.calibrate(stacked @ weights, targets, training_targets)
    return Blend(weights=dict(zip(outputs, weights.tolist(), strict=True)), calibration=calibration)
