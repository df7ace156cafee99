"""Small statistics that are quick on few values, and NaN on none."""

import numpy as np
from numpy.typing import ArrayLike


def mean_and_sd(values: np.ndarray) -> tuple[float, float]:
    if not len(values):
        return np.nan, np.nan
    # Counting from the first value leaves equal values with no spread at all, where rounding would give them some.
    deviations = np.subtract(values, values[0], dtype=float)
    shift = deviations.sum() / len(values)
    deviations -= shift
    return values[0] + shift, np.sqrt(deviations @ deviations / len(values))


def percentiles(ordered: np.ndarray, percents: ArrayLike) -> np.ndarray:
    """As `np.percentile`, of values that are already sorted."""
    place = np.asarray(percents) / 100 * (len(ordered) - 1)
    below = place.astype(int)
    low, high = ordered[below].astype(float), ordered[np.minimum(below + 1, len(ordered) - 1)]
    return low + (high - low) * (place - below)


def entropy(shares: np.ndarray) -> np.ndarray:
    """In bits, along the last axis."""
    return -(shares * np.log2(np.where(shares > 0, shares, 1))).sum(axis=-1)


def at_most(values: np.ndarray, count: int) -> np.ndarray:
    """An evenly spread sample."""
    return values if len(values) <= count else values[np.linspace(0, len(values) - 1, count).astype(int)]
