"""The part of intensity scaling that each crop can do alone. A cohort's scale is fitted in each fold."""

import numpy as np

from voxwise.core.errors import InputError
from voxwise.core.recipe import Preparation

AIR = -1024.0


def scaled(crop: np.ndarray, settings: Preparation) -> np.ndarray:
    """One phase's crop as float16. NaN marks what lies outside the scan; only `cohort` leaves it so."""
    if settings.modality == "ct":
        crop = np.maximum(crop, AIR)  # scanners fill the corners of the image with values far below air
    if settings.intensity == "zscore":
        inside = crop[~np.isnan(crop)]
        low, high = np.percentile(inside, [0.05, 99.95])
        inside = inside.clip(low, high) if high > low else inside
        crop = np.nan_to_num((crop - inside.mean()) / max(inside.std(), 1e-30)).clip(-10, 10)
    elif settings.intensity == "minmax":
        low, high = np.nanmin(crop), np.nanmax(crop)
        crop = np.nan_to_num((crop - low) / max(high - low, 1e-30))
    elif settings.intensity == "fixed":
        offset, divisor = settings.intensity_scale
        crop = (np.nan_to_num(crop, nan=AIR if settings.modality == "ct" else offset) - offset) / divisor
    if (largest := np.nanmax(np.abs(crop))) > np.finfo(np.float16).max:
        raise InputError(f"its values reach {largest:g}, too much for a shared scale. Use --intensity zscore.")
    return crop.astype(np.float16)
