"""Neighbours, distances, smoothing and coarsening on an array of voxels."""

import itertools
from collections.abc import Sequence

import numpy as np

from voxwise.core.grid import Grid
from voxwise.core.scan import Window

# The steps to a voxel's 26 neighbours. The first 13 are the directions, and the rest their opposites in that order.
_DIRECTIONS = np.array(list(itertools.product((-1, 0, 1), repeat=3)))[14:]
STEPS = np.vstack([_DIRECTIONS, -_DIRECTIONS])
DIRECTIONS = len(_DIRECTIONS)

_MOST_BOX_VOXELS = 1_000_000


def spacing_of(grid: Grid) -> np.ndarray:
    """The voxel size to six digits, so that a header's rounding cannot move a voxel across a threshold."""
    return np.array([float(f"{size:.6g}") for size in grid.spacing])


def window(low: np.ndarray, high: np.ndarray) -> Window:
    return tuple(map(slice, low.tolist(), high.tolist()))


def bounds(marked: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first index and the one past the last, along each axis, of an array with some marked voxel."""
    footprint = np.asarray(marked.any(axis=0))
    used = [np.flatnonzero(line) for line in (marked.any(axis=(1, 2)), footprint.any(axis=1), footprint.any(axis=0))]
    return np.array([line[0] for line in used]), np.array([line[-1] + 1 for line in used])


def cut(array: np.ndarray, low: np.ndarray, high: np.ndarray, fill: float = 0) -> np.ndarray:
    """A window of an array, which may reach beyond it."""
    result = np.full(high - low, fill, np.result_type(array, np.float32) if np.isnan(fill) else array.dtype)
    first = np.maximum(low, 0)
    last = np.maximum(np.minimum(high, array.shape), first)
    if (last > first).all():
        result[window(first - low, last - low)] = array[window(first, last)]
    return result


def padded(array: np.ndarray) -> np.ndarray:
    """With a border of one zero, so that every marked voxel has all its neighbours."""
    return cut(array, np.full(3, -1), np.array(array.shape) + 1)


def flat_steps(shape: Sequence[int]) -> np.ndarray:
    """`STEPS` as offsets in a flattened array."""
    return STEPS @ (shape[1] * shape[2], shape[2], 1)


def neighbours(array: np.ndarray, voxels: np.ndarray) -> np.ndarray:
    """(26, voxels): the values around flat indices that do not lie on the array's border."""
    offsets = flat_steps(array.shape)
    flat, earliest = array.ravel(), voxels + offsets.min()
    around = np.empty((len(offsets), len(voxels)), array.dtype)
    for row, start in zip(around, (offsets - offsets.min()).tolist(), strict=True):
        flat[start:].take(earliest, out=row, mode="clip")
    return around


def distance_to(target: np.ndarray, spacing: np.ndarray, reach: float) -> np.ndarray:
    """Millimetres from each voxel's centre to the nearest point of any target voxel; exact up to `reach`.

    SciPy's transform measures to voxels' centres, which overstates distances by half a thick slice, and cannot stop
    at a reach, which is what makes this one several times quicker.
    """
    squared = np.where(target, np.float32(0), np.float32(np.inf))
    for size in spacing.tolist():
        nearest = squared.copy()
        furthest = min(reach, float(squared.max()) ** 0.5)
        for shift in range(1, min(len(squared), int(furthest / size + 1.501))):
            moved = squared + ((shift - 0.5) * size) ** 2
            np.minimum(nearest[shift:], moved[:-shift], out=nearest[shift:])
            np.minimum(nearest[:-shift], moved[shift:], out=nearest[:-shift])
        squared = np.ascontiguousarray(nearest.transpose(1, 2, 0))
    return np.sqrt(squared)


def depth_in(mask: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """Millimetres from each voxel of a padded mask to its surface; zero outside."""
    return distance_to(~mask, spacing, float((spacing * (np.array(mask.shape) - 2)).min()) / 2)


def filtered(array: np.ndarray, weights: Sequence[np.ndarray]) -> np.ndarray:
    """A separable filter, given as an (outputs, inputs) matrix for each axis."""
    first, second, third = (matrix.astype(np.float32) for matrix in weights)
    planes = second @ (array.astype(np.float32, copy=False) @ third.T)
    return (first @ planes.reshape(len(planes), -1)).reshape(-1, *planes.shape[1:])


def smoothed(array: np.ndarray, spacing: np.ndarray, sigma: float) -> np.ndarray:
    """A Gaussian blur of `sigma` millimetres, with zeros beyond the array."""
    weights = []
    for length, width in zip(array.shape, sigma / spacing, strict=True):
        reach = max(length, min(int(4 * width), 10_000))
        # The floor keeps subnormal numbers, which are slow, out of the products.
        kernel = np.exp(-np.minimum(0.5 * (np.arange(reach + 1) / width) ** 2, 20))
        index = np.arange(length)
        weights.append(kernel[np.abs(index[:, None] - index)] / (2 * kernel.sum() - 1))
    return filtered(array, weights)


def coarse_shape(mask: np.ndarray, spacing: np.ndarray, budget: int) -> np.ndarray:
    """The shape that leaves about `budget` voxels in a cropped mask, or its own if it has fewer.

    The finest axes give way first, and no axis is made finer than it is.
    """
    shape = np.array(mask.shape)
    excess = max(np.count_nonzero(mask) / budget, mask.size / _MOST_BOX_VOXELS)
    if excess <= 1:
        return shape
    # In logarithms, the saving is piecewise linear in the voxel size.
    sizes = np.sort(np.log([*spacing, *spacing * shape]))
    savings = np.clip(sizes[:, None] - np.log(spacing), 0, np.log(shape)).sum(axis=1)
    size = np.exp(np.interp(np.log(excess), savings, sizes))
    return np.clip(np.round(shape * spacing / size), 1, shape).astype(int)


def averaging(edges: np.ndarray, length: int) -> np.ndarray:
    """(cells, length): the share of each cell between `edges` that each voxel fills. Voxel 0 spans 0 to 1."""
    index = np.arange(length)
    overlap = np.minimum(edges[1:, None], index + 1) - np.maximum(edges[:-1, None], index)
    return np.where(overlap > 1e-6, overlap, 0) / np.diff(edges)[:, None]


def majority(share: np.ndarray) -> np.ndarray:
    """The voxels that are at least half filled, or the fullest if none is."""
    return share >= min(0.5, share.max()) * 0.9999
