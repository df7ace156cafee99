"""First-order statistics of a region's values, and what they mean in CT and PET."""

import numpy as np

from voxwise.radiomics import lattice
from voxwise.radiomics.patch import Patch
from voxwise.radiomics.summaries import at_most, entropy, mean_and_sd, percentiles

BINS = 32
# Hounsfield units, from the first up to but not including the second.
TISSUES = {
    "air": (-np.inf, -800),
    "ground_glass": (-800, -300),
    "fat": (-150, -30),
    "fluid": (-10, 20),
    "calcium": (200, np.inf),
}

_MOST_SORTED = 200_000
_PEAK_RADIUS = (3000 / 4 / np.pi) ** (1 / 3)  # mm, of a sphere of 1 ml
_MOST_PEAKS = 16


def grey_levels(values: np.ndarray) -> np.ndarray:
    """From 1 to `BINS`, in equal steps between the lowest value and the highest."""
    values = values.astype(float) - values.min()
    return np.minimum(values * BINS / (values.max() or 1), BINS - 1).astype(np.uint8) + 1


def first_order(values: np.ndarray, voxel_volume: float) -> dict[str, float]:
    low, high = float(values.min()), float(values.max())
    mean, sd = mean_and_sd(values)
    ordered = np.sort(at_most(values, _MOST_SORTED)).astype(float)
    p10, p25, median, p75, p90 = percentiles(ordered, [10, 25, 50, 75, 90])
    middle = ordered[ordered.searchsorted(p10) : ordered.searchsorted(p90, "right")]
    scores = (ordered - mean) / sd
    squares = scores * scores
    shares = np.bincount(grey_levels(ordered)) / len(ordered)
    power = mean**2 + sd**2
    return {
        "mean": mean,
        "sd": sd,
        "variance": sd**2,
        "skewness": squares @ scores / len(ordered),
        "kurtosis": squares @ squares / len(ordered) - 3,
        "minimum": low,
        "p10": p10,
        "median": median,
        "p90": p90,
        "maximum": high,
        "range": high - low,
        "interquartile_range": p75 - p25,
        "mean_deviation": np.abs(ordered - mean).mean(),
        "robust_mean_deviation": np.abs(middle - middle.mean()).mean() if len(middle) else np.nan,
        "median_deviation": np.abs(ordered - median).mean(),
        "variation": sd / mean,
        "quartile_dispersion": (p75 - p25) / (p75 + p25),
        "root_mean_square": np.sqrt(power),
        "entropy": float(entropy(shares)),
        "uniformity": shares @ shares,
        "energy": power * len(values),
        "total_energy": power * len(values) * voxel_volume,
    }


def tissue_fractions(hounsfield: np.ndarray) -> dict[str, float]:
    return {
        f"{tissue}_fraction": np.count_nonzero((hounsfield >= low) & (hounsfield < high)) / len(hounsfield)
        for tissue, (low, high) in TISSUES.items()
    }


def uptake(patch: Patch) -> dict[str, float]:
    millilitres, highest = patch.spacing.prod() / 1000, patch.own.max()
    hottest = np.argwhere(patch.inside & (patch.values == highest))
    return {
        "peak": max(_sphere_mean(patch, voxel) for voxel in at_most(hottest, _MOST_PEAKS)),
        "total_uptake": patch.own.sum(dtype=float) * millilitres,
        "metabolic_volume": np.count_nonzero(patch.own >= 0.4 * highest) * millilitres,
    }


def _sphere_mean(patch: Patch, voxel: np.ndarray) -> float:
    reach = (_PEAK_RADIUS / patch.spacing).astype(int)
    low, high = np.maximum(voxel - reach, 0), np.minimum(voxel + reach + 1, patch.values.shape)
    d, h, w = np.ix_(
        *((np.arange(*ends) - at) * size for *ends, at, size in zip(low, high, voxel, patch.spacing, strict=True))
    )
    return float(
        np.nanmean(patch.values[lattice.window(low, high)][d**2 + h**2 + w**2 <= _PEAK_RADIUS**2], dtype=float)
    )
