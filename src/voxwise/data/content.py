"""What a scan's voxels say about it: which scan it is, and whether it is CT."""

import hashlib
import math

import numpy as np

from voxwise.core.scan import EVERYTHING, Scan

_WHOLE_UP_TO = 2**21
_LATTICE = 8


def inspect(scan: Scan) -> tuple[str, str]:
    """A digest of an upright scan that is the same in any format and layout, and its likely modality.

    A large scan is known by a sparse lattice of its voxels, which takes only a few slices of a DICOM series.
    """
    window = EVERYTHING
    if math.prod(scan.grid.shape) > _WHOLE_UP_TO:
        steps = [max(size // _LATTICE, 1) for size in scan.grid.shape]
        window = tuple(slice(step // 2, None, step) for step in steps)
    values = scan.read(window)
    if window != EVERYTHING and len(np.unique(values)) < 32:
        values = scan.array  # too empty for a lattice to tell it from another
    values = np.nan_to_num(np.ascontiguousarray(values, np.float32), posinf=0, neginf=0) + np.float32(0)
    digest = hashlib.sha256(repr(scan.grid.shape).encode() + values.tobytes()).hexdigest()[:24]
    return digest, declared_modality(scan) or _modality(values)


def declared_modality(scan: Scan) -> str:
    """`ct` or `mr` where the file says so. Crops have no scale of their own for PET or ADC."""
    return {"pet": "", "adc": "mr"}.get(scan.modality, scan.modality)


def _modality(values: np.ndarray) -> str:
    """Fat and air are well below zero in Hounsfield units. MR is not negative, or only a little once scaled."""
    low, high = np.percentile(values.reshape(-1)[:: values.size // 4000 | 1], [1, 99])
    return "ct" if -4100 < low < -30 and high < 4100 else "mr"
