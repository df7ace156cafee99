"""The part of intensity scaling that each crop can do alone. A cohort's scale is fitted in each fold."""

import numpy as np

from voxwise.core.plan import PhasePlan

AIR = -1024.0
_LARGEST = float(np.finfo(np.float16).max)


def scaled(crop: np.ndarray, phase: PhasePlan, fixed: tuple[float, float]) -> np.ndarray:
    """One phase's crop as float16. NaN marks what lies outside the scan; `cohort` and `zscore` leave it so."""
    if phase.modality == "ct":
        crop = np.maximum(crop, AIR)  # scanners fill the corners of the image with values far below air
    if phase.intensity == "zscore":
        inside = crop[~np.isnan(crop)]
        low, high = np.percentile(inside, [0.05, 99.95])
        inside = inside.clip(low, high) if high > low else inside
        crop = ((crop - inside.mean()) / max(inside.std(), 1e-30)).clip(-10, 10)
    elif phase.intensity == "minmax":
        low, high = np.nanmin(crop), np.nanmax(crop)
        crop = np.nan_to_num((crop - low) / max(high - low, 1e-30))
    elif phase.intensity == "fixed":
        offset, divisor = fixed
        crop = (np.nan_to_num(crop, nan=AIR if phase.modality == "ct" else offset) - offset) / divisor
    # What is too large for half precision is far beyond the range that a network looks at.
    return (crop / phase.unit).clip(-_LARGEST, _LARGEST).astype(np.float16)
