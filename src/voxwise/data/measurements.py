"""What is measured in each phase's crop, for the regression that stands beside the network."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage


def contents(crop: np.ndarray, inside: np.ndarray) -> list[float]:
    """The mean, standard deviation and maximum of the marked voxels that lie in the scan."""
    values = crop[inside & ~np.isnan(crop)].astype(np.float32)
    return [float(measure(values)) if values.size else np.nan for measure in (np.mean, np.std, np.max)]


def thickness(crop: np.ndarray, spacing: Sequence[float] | None) -> list[float]:
    """Over a silhouette's voxels, the `contents` of their depth below its surface, and of how full the space within
    one and two voxels of them is. A bulge raises the spread and the maximum of each.
    """
    low, high = np.nanmin(crop), np.nanmax(crop)
    filled = np.nan_to_num((crop - low) / (high - low))
    inside = filled > 0.5
    maps = (
        ndimage.distance_transform_edt(inside, spacing),
        *(ndimage.gaussian_filter(filled, sigma) for sigma in (1, 2)),
    )
    return [value for values in maps for value in contents(values, inside)]
