"""Three planes through a lesion, from the scan's own voxels."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import ndimage

from voxwise.core.grid import Grid
from voxwise.core.sampling import resample
from voxwise.core.scan import Scan
from voxwise.data.lesion import Lesion, outline_on


@dataclass(frozen=True)
class Planes:
    """The axial, coronal and sagittal slice that meet in one voxel. Each keeps three axes, one of length 1."""

    grids: list[Grid]
    voxels: list[np.ndarray]
    outlines: list[np.ndarray]

    @classmethod
    def through(cls, point: np.ndarray, scan: Scan, lesion: Lesion | None, field: Grid) -> Self:
        """Of an upright scan, as far as it lies within `field`."""
        size, reach = np.array(scan.grid.shape), scan.grid.to_index(field.corners)
        low = np.ceil(reach.min(axis=0) - 0.01).clip(0, size - 1).astype(int)
        high = (np.floor(reach.max(axis=0) + 0.01) + 1).clip(low + 1, size).astype(int)
        block = scan.read(tuple(map(slice, low, high)))
        at = (scan.grid.to_index(point).round() - low).clip(0, high - low - 1).astype(int)
        grids = [
            scan.grid.window(low + across * at, np.where(across, 1, high - low)) for across in np.eye(3, dtype=int)
        ]
        voxels = [block.take([index], axis).astype(np.float32) for axis, index in enumerate(at)]
        return cls(grids, voxels, [outline_on(grid, lesion) for grid in grids])

    def sampled(self, volume: Scan) -> list[np.ndarray]:
        """Another volume's values on these planes; zero beyond it."""
        return [np.nan_to_num(resample(volume, grid)[0]) for grid in self.grids]


def inside(lesion: Lesion) -> np.ndarray:
    """The centre or, where that misses the mask, as between two kidneys, the mask's deepest voxel."""
    mask = lesion.mask
    if mask is None or outline_on(Grid.around(lesion.centre, (1, 1, 1), np.ones(3)), lesion).all():
        return lesion.centre
    depth = ndimage.distance_transform_edt(np.pad(mask.array, 1), mask.grid.spacing)
    return mask.grid.to_world(np.subtract(np.unravel_index(depth.argmax(), depth.shape), 1))
