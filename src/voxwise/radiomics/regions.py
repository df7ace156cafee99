"""Which of a scan's voxels a mask, a box or a point means."""

from dataclasses import dataclass

import numpy as np

from voxwise.core.grid import Grid, corners
from voxwise.core.sampling import resample
from voxwise.core.scan import Scan
from voxwise.radiomics import lattice


@dataclass(frozen=True, eq=False)
class Region:
    """Voxels of a scan: `inside` is their bounding box, whose first voxel has the index `low`."""

    low: np.ndarray
    inside: np.ndarray

    @property
    def high(self) -> np.ndarray:
        return self.low + self.inside.shape


def tidied(mask: Scan) -> Scan | None:
    """A mask upright and cropped to its voxels, or None if it has none."""
    mask = mask.upright()
    voxels = np.ascontiguousarray(mask.array, bool)
    if not voxels.any():
        return None
    low, high = lattice.bounds(voxels)
    return Scan.of(voxels[lattice.window(low, high)], mask.grid.window(low, high - low).affine)


def under_mask(mask: Scan, grid: Grid) -> Region | None:
    """The voxels that a tidied mask at least half covers. None if it lies outside the scan."""
    shape = np.array(mask.grid.shape)
    ends = corners(np.zeros(3), shape)
    placed = grid.to_index(mask.grid.to_world(ends))
    low = placed[0].round().astype(int)
    if np.abs(placed - ends - low).max() < 0.02:
        return _within(grid, low, mask.array)

    low, high = _span(grid, grid.to_index(mask.grid.corners))
    if (high <= low).any():
        return None
    bordered = Scan.of(lattice.padded(mask.array).view(np.uint8), mask.grid.window((-1, -1, -1), shape + 2).affine)
    covered = resample(bordered, grid.window(low, high - low))[0] >= 0.4999
    if not covered.any():
        # A lesion smaller than the scan's voxels is in those that hold its own.
        held = np.floor(grid.to_index(mask.grid.to_world(np.argwhere(mask.array))) + 0.5001).astype(int)
        covered[tuple((held[((held >= low) & (held < high)).all(axis=1)] - low).T)] = True
    return _within(grid, low, covered)


def in_ellipsoid(centre: np.ndarray, half_axes: np.ndarray, grid: Grid) -> Region | None:
    """The voxels whose centres lie in an ellipsoid, whose half axes are rows in mm. It is at least a voxel wide."""
    middle, axes = grid.to_index(centre), half_axes @ np.linalg.inv(grid.affine[:3, :3]).T
    squares, directions = np.linalg.eigh(axes.T @ axes)
    radii = np.sqrt(np.maximum(squares, 0.75))  # a voxel's half diagonal, so that some centre is inside
    reach = np.linalg.norm(directions * radii, axis=1)
    low, high = _span(grid, np.array([middle - reach, middle + reach]))
    if (high <= low).any():
        return None
    d, h, w = np.ix_(*(np.arange(*ends) - at for *ends, at in zip(low, high, middle, strict=True)))
    total = np.zeros(high - low, np.float32)
    for first, second, third in (directions / radii).T:
        total += ((first * d + second * h).astype(np.float32) + (third * w).astype(np.float32)) ** 2
    return _within(grid, low, total <= 1.0001)


def _span(grid: Grid, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The scan's voxels that the box around some fractional indices touches."""
    low, high = np.floor(indices.min(axis=0)), np.ceil(indices.max(axis=0)) + 1
    return np.clip(low, 0, grid.shape).astype(int), np.clip(high, 0, grid.shape).astype(int)


def _within(grid: Grid, low: np.ndarray, marked: np.ndarray) -> Region | None:
    first = np.maximum(low, 0)
    marked = marked[lattice.window(first - low, np.maximum(grid.shape - low, 0))]
    if not marked.any():
        return None
    start, stop = lattice.bounds(marked)
    return Region(first + start, marked[lattice.window(start, stop)])
