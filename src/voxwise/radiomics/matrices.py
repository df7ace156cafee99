"""IBSI's texture matrices in three dimensions, between voxels that touch at a face, an edge or a corner."""

import numpy as np
from skimage.measure import label

from voxwise.radiomics import lattice
from voxwise.radiomics.lattice import DIRECTIONS


class Matrices:
    """Of an array of grey levels from 1 to 255, with 0 outside the region. Row 0 of a matrix is grey level 1.

    Co-occurrences and runs have a matrix for each direction in which two of the region's voxels touch.
    """

    def __init__(self, levels: np.ndarray) -> None:
        self._array = lattice.padded(levels.astype(np.uint8, copy=False))
        self._voxels = np.flatnonzero(self._array != 0)
        self._own = self._array.take(self._voxels)
        self._around = lattice.neighbours(self._array, self._voxels)
        self._alike = self._around == self._own
        self._directions = np.flatnonzero(self._around[:DIRECTIONS].any(axis=1))
        self._rows = self._own.astype(np.intp) - 1
        self.levels = int(self._own.max())
        self.voxel_count = len(self._voxels)
        self.has_pairs = len(self._directions) > 0

    def co_occurrences(self) -> np.ndarray:
        """(directions, levels, levels), symmetric."""
        width = self.levels + 1
        starts = self._rows * width
        counts = [np.bincount(starts + self._around[way], minlength=self.levels * width) for way in self._directions]
        pairs = np.reshape(counts, (-1, self.levels, width))[:, :, 1:]
        return pairs + pairs.transpose(0, 2, 1)

    def runs(self) -> tuple[np.ndarray, np.ndarray]:
        """Counts as (directions, levels, lengths), and the lengths."""
        # Most runs are of one voxel, so only the longer ones are followed, all of them a step at a time.
        starts = self._alike[self._directions] & ~self._alike[self._directions + DIRECTIONS]
        way, voxel = np.divmod(np.flatnonzero(starts), self.voxel_count)
        step = lattice.flat_steps(self._array.shape)[self._directions][way]
        place, cell = self._voxels[voxel] + step, way * self.levels + self._rows[voxel]
        cells = len(self._directions) * self.levels
        at_least = [np.bincount(cell, minlength=cells)]
        while len(place):
            going = np.flatnonzero(self._array.take(place + step) == self._array.take(place))
            step, cell = step[going], cell[going]
            place = place[going] + step
            at_least.append(np.bincount(cell, minlength=cells))
        longer = -np.diff(at_least, axis=0).T.reshape(len(self._directions), self.levels, len(at_least) - 1)
        lengths = np.arange(1, len(at_least) + 1)
        single = np.bincount(self._rows) - longer @ lengths[1:]
        return np.concatenate([single[..., None], longer], axis=2), lengths

    def zones(self) -> tuple[np.ndarray, np.ndarray]:
        """Counts as (1, levels, sizes), and the sizes that occur."""
        zone = label(self._array[1:-1, 1:-1, 1:-1], connectivity=3)[self._array[1:-1, 1:-1, 1:-1] != 0] - 1
        rows = np.empty(zone.max() + 1, np.intp)
        rows[zone] = self._rows
        sizes = np.bincount(zone)
        occurring = np.flatnonzero(np.bincount(sizes))
        return self._tally(rows, occurring.searchsorted(sizes), len(occurring)), occurring

    def dependences(self) -> tuple[np.ndarray, np.ndarray]:
        """Counts as (1, levels, 27), by the number of voxels of the same level among a voxel and its neighbours."""
        return self._tally(self._rows, self._alike.view(np.uint8).sum(axis=0, dtype=np.uint8), 27), np.arange(1, 28)

    def tone_differences(self) -> tuple[np.ndarray, np.ndarray]:
        """For each level, its voxels that have a neighbour, and their summed distance from their neighbours' mean."""
        count = (self._around != 0).view(np.uint8).sum(axis=0, dtype=np.uint8)
        mean = self._around.sum(axis=0, dtype=np.uint16) / np.maximum(count, 1)
        return np.bincount(self._rows, count > 0), np.bincount(self._rows, np.abs(self._own - mean) * (count > 0))

    def _tally(self, rows: np.ndarray, columns: np.ndarray, width: int) -> np.ndarray:
        return np.bincount(rows * width + columns, minlength=self.levels * width).reshape(1, self.levels, width)
