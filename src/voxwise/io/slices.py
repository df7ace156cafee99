"""Marked voxels by their indices, and the slices that turn those indices into millimetres."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from voxwise.core import limits
from voxwise.core.grid import Grid
from voxwise.core.scan import Scan, Window

_JITTER = 0.1  # of a step
_LAYERS_IN_THINNEST = 4


@dataclass(frozen=True, eq=False)
class Patch:
    """A block of voxels, of which the first has the index `start`."""

    start: np.ndarray
    voxels: np.ndarray

    @classmethod
    def trimmed(cls, voxels: np.ndarray, start: ArrayLike = 0) -> Self | None:
        """The bounding box of the voxels that are not zero, or None if all are."""
        footprint = np.asarray(voxels.any(axis=2))
        if not footprint.any():
            return None
        i, j = (np.flatnonzero(footprint.any(axis=axis)) for axis in (1, 0))
        columns = voxels[i[0] : i[-1] + 1, j[0] : j[-1] + 1]
        k = np.flatnonzero(columns.any(axis=(0, 1)))
        return cls(np.add(start, (i[0], j[0], k[0])), columns[..., k[0] : k[-1] + 1].copy())

    @property
    def stop(self) -> np.ndarray:
        return self.start + self.voxels.shape

    def within(self, start: np.ndarray) -> Window:
        """Its place in a block that begins at `start`."""
        return tuple(map(slice, self.start - start, self.stop - start))

    def turned(self, matrix: np.ndarray) -> "Patch":
        """The same voxels under the indices that `matrix` gives. It only swaps, reverses and shifts axes."""
        order = np.abs(matrix[:3, :3]).argmax(axis=1)
        voxels = np.flip(self.voxels.transpose(order), tuple(np.flatnonzero(matrix[range(3), order] < 0)))
        ends = np.array([self.start, self.stop - 1]) @ matrix[:3, :3].T + matrix[:3, 3]
        return Patch(ends.min(axis=0), voxels)


def union(patches: Sequence[Patch]) -> Patch:
    if len(patches) == 1:
        return patches[0]
    start = np.min([patch.start for patch in patches], axis=0)
    shape = np.max([patch.stop for patch in patches], axis=0) - start
    limits.check_voxels(shape, "the mask")
    voxels = np.zeros(shape, bool)
    for patch in patches:
        voxels[patch.within(start)] |= patch.voxels
    return Patch(start, voxels)


@dataclass(frozen=True, eq=False)
class Slices:
    """Parallel slices that need not be evenly spaced: slice `k` lies at the index `at[k]` of the grid's third axis."""

    grid: Grid
    at: np.ndarray

    @classmethod
    def even(cls, grid: Grid) -> Self:
        return cls(grid, np.arange(grid.shape[2], dtype=float))

    @classmethod
    def acquired(cls, scan: Scan) -> Self:
        """The slices that people draw on, which a scan with uneven steps has been resampled from."""
        even = cls.even(scan.grid)
        if scan.slice_origins is None or len(scan.slice_origins) == 1:
            return even
        along = np.linalg.norm(scan.slice_origins - scan.slice_origins[0], axis=1)
        slices = cls(scan.grid, along / along[-1] * even.at[-1])
        return even if slices.matches(even) else slices

    @property
    def shape(self) -> tuple[int, int, int]:
        return *self.grid.shape[:2], len(self.at)

    def matches(self, other: "Slices") -> bool:
        alike = self.shape == other.shape and self.grid.matches(other.grid)
        return alike and np.allclose(self.at, other.at, rtol=0, atol=_JITTER)

    def place(self, patches: Sequence[Patch]) -> list[Scan]:
        """The patches in millimetres, all on one lattice. A slice reaches half way to each of its neighbours.

        Where the marked slices differ in thickness, the lattice has thinner layers, of which each slice fills several.
        """
        first, stop = min(patch.start[2] for patch in patches), max(patch.stop[2] for patch in patches)
        if len(self.at) == 1:
            faces = self.at + np.array([-0.5, 0.5])
        else:
            padded = np.pad(self.at, 1, "reflect", reflect_type="odd")
            faces = ((padded[:-1] + padded[1:]) / 2)[first : stop + 1]
        count, depth, thinnest = stop - first, faces[-1] - faces[0], np.diff(faces).min()
        if np.abs(faces - np.linspace(faces[0], faces[-1], count + 1)).max() > _JITTER * thinnest:
            count = round(_LAYERS_IN_THINNEST * depth / max(thinnest, depth / count / 10))
        layers = faces[0] + (np.arange(count) + 0.5) * depth / count
        numbers = first + np.searchsorted(faces, layers) - 1

        placed = []
        for patch in patches:
            low, high = np.searchsorted(numbers, [patch.start[2], patch.stop[2]])
            wanted = np.clip(numbers[low : max(high, low + 1)], patch.start[2], patch.stop[2] - 1) - patch.start[2]
            limits.check_voxels((*patch.voxels.shape[:2], len(wanted)), "the mask")
            voxels = patch.voxels[..., wanted]
            grid = self.grid.window((*patch.start[:2], layers[low]), voxels.shape, (1, 1, depth / count))
            placed.append(Scan.of(voxels, grid.affine))
        return placed


@dataclass(frozen=True, eq=False)
class Drawing:
    """What was chosen from a segmentation file, and where it lies."""

    parts: list[tuple[str, Patch]]  # by the segment's name or value; a name may repeat
    several: bool  # whether more than one segment was asked for
    slices: Slices
    phases: list[str]  # those that it can have been drawn on, as far as the file shows
    notes: tuple[str, ...] = ()
