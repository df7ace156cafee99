"""Hiding where a scan ends.

Scans that were cropped beforehand show the lesion's size in their padding, and whole scans do not. A network that
learned from the padding would take every lesion in a whole scan for a large one.
"""

import numpy as np
import torch
from torch import Tensor

_MARGIN = 1  # voxels around a lesion that are not given to other cases


def filled(
    voxels: Tensor, present: Tensor, reach: np.ndarray, chosen: np.ndarray, random: np.random.Generator
) -> Tensor:
    """(B, P, D, H, W), with the `chosen` cases' NaN replaced by a patchwork of the lesions' surroundings."""
    shape = np.array(voxels.shape[2:])

    def moved(volume: Tensor) -> Tensor:
        return volume.roll(random.integers(shape).tolist(), (1, 2, 3))

    patchwork = torch.full_like(voxels[0], torch.nan)
    for case, phases, own in zip(voxels, present, reach, strict=True):
        low = np.ceil((shape - 1) / 2 - own - _MARGIN).clip(0).astype(int)
        tissue = case.masked_fill(~phases[:, None, None, None], torch.nan)
        tissue[(slice(None), *map(slice, low, shape - low))] = torch.nan
        patchwork = torch.where(patchwork.isnan(), moved(tissue), patchwork)
    cases = zip(voxels, chosen, strict=True)
    return torch.stack([torch.where(case.isnan(), moved(patchwork), case) if fill else case for case, fill in cases])
