"""Where voxels lie in the patient."""

import itertools
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from voxwise.core.errors import InputError

Shape = tuple[int, int, int]

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])

# Networks see (D, H, W) running to the patient's head, back and left: an axial DICOM stack, shown as
# radiologists read it. The columns are those three directions in RAS.
NETWORK_AXES = np.array([[0.0, 0.0, -1.0], [0.0, -1.0, 0.0], [1.0, 0.0, 0.0]])


def as_shape(sizes: ArrayLike) -> Shape:
    first, second, third = (int(size) for size in np.asarray(sizes))
    return first, second, third


def corners(low: ArrayLike, high: ArrayLike) -> np.ndarray:
    """The eight corners of a box, (8, 3)."""
    return np.array(list(itertools.product(*zip(np.asarray(low), np.asarray(high), strict=True))), float)


@dataclass(frozen=True, eq=False)
class Grid:
    """A lattice of voxels. `affine` maps an index (i, j, k) to its centre in RAS millimetres."""

    shape: Shape
    affine: np.ndarray

    def __post_init__(self) -> None:
        if min(self.shape) < 1:
            raise InputError(f"it has no voxels (shape {self.shape})")
        if not np.isfinite(self.affine).all() or abs(np.linalg.det(self.affine[:3, :3])) < 1e-12:
            raise InputError("its header gives no usable voxel size or orientation")

    @classmethod
    def around(cls, centre: ArrayLike, shape: Shape, spacing: ArrayLike) -> Self:
        """A grid on the network's axes, centred on a point."""
        affine = np.eye(4)
        affine[:3, :3] = NETWORK_AXES * np.asarray(spacing)
        affine[:3, 3] = np.asarray(centre) - affine[:3, :3] @ ((np.array(shape) - 1) / 2)
        return cls(shape, affine)

    @property
    def spacing(self) -> np.ndarray:
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    @property
    def extent(self) -> np.ndarray:
        """The length of each axis in millimetres, from face to face."""
        return self.spacing * self.shape

    @property
    def centre(self) -> np.ndarray:
        return self.to_world((np.array(self.shape) - 1) / 2)

    @property
    def corners(self) -> np.ndarray:
        return self.to_world(corners(np.full(3, -0.5), np.array(self.shape) - 0.5))

    def to_world(self, indices: ArrayLike) -> np.ndarray:
        return np.asarray(indices) @ self.affine[:3, :3].T + self.affine[:3, 3]

    def to_index(self, points: ArrayLike) -> np.ndarray:
        return (np.asarray(points) - self.affine[:3, 3]) @ np.linalg.inv(self.affine[:3, :3]).T

    def contains(self, point: ArrayLike) -> bool:
        index = self.to_index(point)
        return bool(((index >= -0.501) & (index <= np.array(self.shape) - 0.499)).all())

    def matches(self, other: "Grid") -> bool:
        """The same voxels in the same order, but for the rounding that headers bring."""
        tolerance = 0.01 * self.spacing.min()
        return self.shape == other.shape and np.allclose(self.corners, other.corners, rtol=0, atol=tolerance)

    def window(self, start: ArrayLike, shape: ArrayLike, step: ArrayLike = 1) -> "Grid":
        """The grid of `shape` voxels that begins at index `start` and moves `step` voxels at a time."""
        affine = self.affine.copy()
        affine[:3, 3] = self.to_world(start)
        affine[:3, :3] *= np.asarray(step)
        return Grid(as_shape(shape), affine)

    def moved(self, shift: ArrayLike) -> "Grid":
        affine = self.affine.copy()
        affine[:3, 3] += np.asarray(shift)
        return Grid(self.shape, affine)

    def upright(self) -> tuple["Grid", Shape, tuple[bool, ...]]:
        """These voxels, reordered to lie closest to the network's axes.

        Also gives, for each new axis, the old axis that it came from and whether it was reversed.
        """
        cosines = NETWORK_AXES.T @ (self.affine[:3, :3] / self.spacing)
        order = max(itertools.permutations(range(3)), key=lambda axes: np.abs(cosines[range(3), axes]).sum())
        flipped = cosines[range(3), order] < 0
        shape = np.array(self.shape)[list(order)]
        turned = Grid(as_shape(shape), self.affine[:, [*order, 3]])
        grid = turned.window((shape - 1) * flipped, shape, np.where(flipped, -1, 1))
        return grid, as_shape(order), tuple(flipped)
