"""Intervals from a bootstrap over patients.

Every metric is computed for many weightings of the cases at once; a resample is one weighting.
"""

import math
from collections.abc import Callable, Iterator
from typing import TypedDict

import numpy as np

from voxwise.core.predictions import Predictions

RESAMPLES = 2000
_CHUNK_CELLS = 2_000_000

SPLIT_NAMES = {"cv": "Cross-validation", "val": "Validation (tuning data)", "test": "Test"}

Measure = Callable[[Predictions, np.ndarray], dict[str, np.ndarray]]  # metrics under each row of weights (R, N)
Resampled = tuple[float, np.ndarray]  # a metric's value, and its value in each resample


class Estimate(TypedDict):
    """A value and its 95% interval. None means undefined."""

    value: float | None
    low: float | None
    high: float | None


def resamples(patients: np.ndarray, count: int) -> Iterator[np.ndarray]:
    """Chunks (R, N) of how often each case is drawn when whole patients are drawn with replacement."""
    random, size = np.random.default_rng(0), patients.max() + 1
    rows = max(_CHUNK_CELLS // len(patients), 1)
    for start in range(0, count, rows):
        drawn = random.integers(size, size=(min(rows, count - start), size))
        yield np.stack([np.bincount(row, minlength=size) for row in drawn])[:, patients].astype(float)


def ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return np.divide(top, bottom, out=np.full(np.shape(top), np.nan), where=bottom > 0)


def bootstrap(predictions: Predictions, measure: Measure, count: int = RESAMPLES) -> dict[str, Resampled]:
    """Each metric's value, and its value in every resample. The same patients give the same resamples."""
    values = measure(predictions, np.ones((1, len(predictions))))
    chunks = [measure(predictions, weights) for weights in resamples(predictions.patients, count)]
    return {
        name: (float(value[0]), np.concatenate([chunk[name] for chunk in chunks])) for name, value in values.items()
    }


def estimate(value: float, resampled: np.ndarray) -> Estimate:
    """The percentile interval."""
    if np.isnan(value) or np.isnan(resampled).all():
        return Estimate(value=None if np.isnan(value) else value, low=None, high=None)
    low, high = np.nanpercentile(resampled, [2.5, 97.5])
    return Estimate(value=value, low=float(low), high=float(high))


def with_interval(result: Estimate, signed: bool = False) -> str:
    if result["value"] is None:
        return "undefined"
    # An error in the target's own unit may be far larger or smaller than a share.
    size = max(abs(end) for end in (result["value"], result["low"], result["high"]) if end is not None)
    decimals = 0 if size >= 1000 else 1 if size >= 100 else 2 if size >= 10 else 3
    if 1e-12 < size < 0.01 and not signed:
        decimals = 2 - math.floor(math.log10(size))
    style = f"{'+' if signed else ''}.{decimals}f"
    interval = "" if result["low"] is None else f" ({result['low']:{style}} to {result['high']:{style}})"
    return f"{result['value']:{style}}{interval}"
