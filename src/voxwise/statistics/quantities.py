"""Metrics of a predicted number, each for many weightings of the cases at once."""

import numpy as np

from voxwise.core.predictions import Predictions
from voxwise.statistics.bootstrap import ratio


def _mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return weights @ values / weights.sum(axis=1)


def _variance(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    centred = values - np.median(values)
    variance = _mean(centred**2, weights) - _mean(centred, weights) ** 2
    return np.where(variance > 1e-12 * _mean(centred**2, weights), variance, 0)


def lins_concordance(true: np.ndarray, predicted: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Lin (1989): 1 less the squared error over what it would be between unrelated cases."""
    unrelated = _variance(true, weights) + _variance(predicted, weights) + _mean(predicted - true, weights) ** 2
    return 1 - ratio(_mean((predicted - true) ** 2, weights), unrelated)


def limits_of_agreement(errors: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Bland and Altman's (1986) lower limit, bias and upper limit."""
    bias, count = _mean(errors, weights), weights.sum(axis=1)
    reach = 1.96 * np.sqrt(ratio(_variance(errors, weights) * count, count - 1))
    return bias - reach, bias, bias + reach


def true_and_predicted(predictions: Predictions) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Also whether each true value lies in its prediction interval."""
    true, predicted, low, high = predictions.table[["label", "predicted", "low", "high"]].to_numpy(float).T
    return true, predicted, (low <= true) & (true <= high)


def quantity_metrics(predictions: Predictions, weights: np.ndarray) -> dict[str, np.ndarray]:
    true, predicted, covered = true_and_predicted(predictions)
    squared = _mean((predicted - true) ** 2, weights)
    lower, bias, upper = limits_of_agreement(predicted - true, weights)
    return {
        "r2": 1 - ratio(squared, _variance(true, weights)),
        "mae": _mean(np.abs(predicted - true), weights),
        "rmse": np.sqrt(squared),
        "concordance": lins_concordance(true, predicted, weights),
        "bias": bias,
        "lower_limit": lower,
        "upper_limit": upper,
        "coverage": _mean(covered, weights),
    }
