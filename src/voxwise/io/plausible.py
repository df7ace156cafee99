"""What a header claims, held against what can be true, in every format."""

from pathlib import Path

import numpy as np

from voxwise.core import limits
from voxwise.core.grid import Grid
from voxwise.io.unreadable import damaged

LOST_HEADER = (
    "its header looks lost: it has the 1 mm voxels that programs write by default. "
    "If that is not their true size, give it after the path, as in #spacing=0.7 0.7 2.5"
)

_LARGEST_VOXEL_MM = 100
_LONGEST_SCAN_MM = 5000
_FARTHEST_ORIGIN_MM = 1e7
# A scan in metres that is read as millimetres falls below both of these. A whole micro-CT scan does not.
_SMALLEST_VOXEL_MM = 0.02
_SHORTEST_SCAN_MM = 2.5


def too_large(grid: Grid) -> str:
    """The finding, if no patient can be that large or that far away."""
    stepped = np.array(grid.shape) > 1  # programs write anything as the thickness of a lone slice
    if (grid.spacing[stepped] > _LARGEST_VOXEL_MM).any() or (grid.extent[stepped] > _LONGEST_SCAN_MM).any():
        return f"{_size(grid)}, which is too large for a patient"
    distance = np.linalg.norm(grid.affine[:3, 3])
    return f"it lies {distance:.3g} mm from the scanner's origin" if distance > _FARTHEST_ORIGIN_MM else ""


def too_small(grid: Grid) -> str:
    small = grid.spacing.min() < _SMALLEST_VOXEL_MM and np.median(grid.extent) < _SHORTEST_SCAN_MM
    return f"{_size(grid)}, which is too small for a patient" if small else ""


def _size(grid: Grid) -> str:
    voxel, whole = (" x ".join(f"{length:.5g}" for length in lengths) for lengths in (grid.spacing, grid.extent))
    return f"voxels of {voxel} mm make it {whole} mm across"


def is_placeholder(grid: Grid) -> bool:
    """1 mm voxels along the axes, from the origin: what an array gets when it is saved without its header."""
    directions = np.sort(np.abs(grid.affine[:3, :3]), axis=0)
    return np.allclose(directions, [[0], [0], [1]]) and not grid.affine[:3, 3].any()


def check_holds(files: list[Path], claimed: int, compressed: bool) -> None:
    """Refuses files too short for the bytes that their header claims, before memory is set aside for those."""
    size = sum(file.stat().st_size for file in files)
    if claimed > size * (limits.INFLATION if compressed else 1):
        raise damaged(files[0], f"its header claims {claimed:,} bytes, which {size:,} cannot hold")
