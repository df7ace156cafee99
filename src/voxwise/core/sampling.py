"""Sampling a scan onto another grid, reading only the voxels that the grid covers."""

import numpy as np
from scipy import ndimage

from voxwise.core.errors import InputError
from voxwise.core.grid import Grid, Shape, corners
from voxwise.core.scan import Scan


def resample(scan: Scan, grid: Grid, as_stored: bool = False) -> tuple[np.ndarray, int]:
    """The scan's values on `grid` as float32, and the number of non-finite voxels that were filled.

    Interpolation is trilinear, after averaging blocks where the grid is at least twice as coarse as the scan;
    voxels outside the scan are NaN. With `as_stored` nothing is averaged and the outside is zero.
    Non-finite voxels take the lowest finite value among those read.
    """
    size = np.array(scan.grid.shape)
    matrix = np.linalg.inv(scan.affine) @ grid.affine
    coarseness = np.linalg.norm(matrix[:3, :3], axis=1)
    block = np.ones(3, int) if as_stored else np.clip(coarseness + 0.01, 1, size).astype(int)
    reach = scan.grid.to_index(grid.to_world(corners(np.zeros(3), np.array(grid.shape) - 1)))
    # Blocks are counted from the scan's first voxel, so that the result does not depend on the window.
    low = np.clip(np.floor(reach.min(axis=0) / block) - 1, 0, (size - 1) // block).astype(int) * block
    high = np.clip((np.ceil(reach.max(axis=0) / block) + 2) * block, low + 1, size).astype(int)
    voxels = scan.read(tuple(map(slice, low, high)))

    filled = 0
    if voxels.dtype.kind == "f" and not (finite := np.isfinite(voxels)).all():
        if not finite.any():
            raise InputError("it has no finite voxel around the lesion")
        filled, voxels = int((~finite).sum()), np.where(finite, voxels, voxels[finite].min())
    voxels = block_means(voxels, block)
    source = scan.grid.window(low + (block - 1) / 2, voxels.shape, block)
    if source.matches(grid):
        return np.ascontiguousarray(voxels), filled

    to_source = np.linalg.inv(source.affine) @ grid.affine
    mode = "grid-constant" if as_stored else "nearest"
    values = ndimage.affine_transform(voxels, to_source, output_shape=grid.shape, order=1, mode=mode)
    if not as_stored and ((reach < -0.5) | (reach > size - 0.5)).any():
        values[_outside(matrix, grid.shape, size)] = np.nan
    return values, filled


def block_means(voxels: np.ndarray, block: np.ndarray) -> np.ndarray:
    for axis in map(int, np.flatnonzero(block > 1)):
        along, step = np.moveaxis(voxels, axis, 0), block[axis]
        total = along[::step].astype(np.float32)
        counts = np.ones((len(total), 1, 1), np.float32)
        for offset in range(1, step):
            part = along[offset::step]
            total[: len(part)] += part
            counts[: len(part)] += 1
        voxels = np.moveaxis(total / counts, 0, axis)
    return voxels.astype(np.float32, copy=False)


def _outside(matrix: np.ndarray, shape: Shape, size: np.ndarray) -> np.ndarray:
    d, h, w = np.ogrid[: shape[0], : shape[1], : shape[2]]
    outside = np.zeros(shape, bool)
    for row, length in zip(matrix[:3], size, strict=True):
        index = row[0] * d + row[1] * h + row[3] + row[2] * w
        # The slack keeps a voxel that lies exactly on the scan's face from depending on a header's rounding.
        outside |= (index < -0.5037) | (index > length - 0.4963)
    return outside


def box_grid(scan: Grid, box: np.ndarray | None, margin: tuple[float, float, float], shape: Shape) -> Grid:
    """The LLD-MMRI challenge's crop on an upright scan, as a grid.

    The box (eight corners in mm; None for the whole scan) grows by `margin` voxels, is clipped to the scan's
    slices but not in plane, and is stretched so that its corner voxels are the grid's.
    """
    low, high = np.zeros(3), np.array(scan.shape) - 1.0
    if box is not None:
        indices = scan.to_index(box)
        first = np.floor(indices.min(axis=0) + 0.51)
        low, high = first - margin, np.maximum(np.ceil(indices.max(axis=0) - 0.51), first) + margin
        low[0], high[0] = max(low[0], 0), min(high[0], scan.shape[0] - 1)
    return scan.window(low, shape, np.maximum(high - low, 1e-4) / np.maximum(np.array(shape) - 1, 1))


def check_no_gap(scan: Scan, grid: Grid) -> None:
    for gap in scan.gaps:
        along = grid.corners @ gap.normal
        if along.min() < gap.end and along.max() > gap.start:
            raise InputError(f"slices are missing {gap}, which the crop crosses. Export the series again")


def paint(heat: Scan, grid: Grid) -> np.ndarray:
    """A small map with values from 0 to 1 on a whole scan's grid, as bytes; zero beyond the map."""
    reach = grid.to_index(heat.grid.corners)
    low = np.clip(np.floor(reach.min(axis=0)), 0, np.array(grid.shape) - 1).astype(int)
    high = np.clip(np.ceil(reach.max(axis=0)) + 1, low + 1, grid.shape).astype(int)
    painted = np.zeros(grid.shape, np.uint8, order="F")
    values, _ = resample(heat, grid.window(low, high - low))
    painted[tuple(map(slice, low, high))] = (255 * np.nan_to_num(values)).round().clip(0, 255)
    return painted
