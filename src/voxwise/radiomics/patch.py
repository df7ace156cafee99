"""A region's voxels and those around it, read once and coarsened where there are too many."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from voxwise.core.scan import Scan, Window
from voxwise.radiomics import lattice
from voxwise.radiomics.regions import Region

_SHELL_MM = 3.0
_MOST_VOXELS = 20_000
_MOST_READ = 4_000_000  # of a whole scan


@dataclass(frozen=True, eq=False)
class Patch:
    values: np.ndarray  # NaN where the scan ends or is not finite
    inside: np.ndarray  # the region, whose bounding box lies `margin` voxels from each side
    margin: np.ndarray
    spacing: np.ndarray

    @property
    def box(self) -> Window:
        return lattice.window(self.margin, self.inside.shape - self.margin)

    @cached_property
    def known(self) -> np.ndarray:
        """The region's voxels that have a value, within its bounding box."""
        return self.inside[self.box] & ~np.isnan(self.values[self.box])

    @cached_property
    def own(self) -> np.ndarray:
        """Their values."""
        return self.values[self.box][self.known]

    def coarsened(self) -> "Patch":
        """This patch, or one with fewer voxels. Values inside and outside the region are averaged apart."""
        before = np.array(self.known.shape)
        after = lattice.coarse_shape(self.inside[self.box], self.spacing, _MOST_VOXELS)
        if (after == before).all():
            return self
        step = before / after
        margin = np.ceil(self.margin / step - 1e-6).astype(int)
        weights = [
            lattice.averaging(start + size * np.arange(-extra, cells + extra + 1), length)
            for start, size, extra, cells, length in zip(
                self.margin, step, margin, after, self.inside.shape, strict=True
            )
        ]
        present = ~np.isnan(self.values)
        inner, outer = (_averaged(self.values, present & part, weights) for part in (self.inside, ~self.inside))
        inside = lattice.majority(lattice.filtered(self.inside, weights))
        return Patch(np.where(inside, inner, outer), inside, margin, self.spacing * step)


def _averaged(values: np.ndarray, chosen: np.ndarray, weights: list[np.ndarray]) -> np.ndarray:
    """Each cell's mean of the chosen values; NaN where it has none."""
    # Counting from one of them keeps equal values equal, where rounding would give them a texture.
    origin = values.flat[int(chosen.argmax())]
    share = lattice.filtered(chosen, weights)
    offsets = np.subtract(values, origin, out=np.zeros(values.shape, np.float32), where=chosen)
    return origin + lattice.filtered(offsets, weights) / share


def shell_width(spacing: np.ndarray) -> float:
    """The near surroundings reach this many mm from a region, and the far ones three times as many."""
    return float(np.clip(_SHELL_MM, spacing.min(), 8 * spacing.min()))


def read_patches(scan: Scan, regions: dict[str, Region], surroundings: bool) -> Iterator[tuple[str, Patch]]:
    """Reads one window of the scan for all of its regions."""
    if not regions:
        return
    spacing = lattice.spacing_of(scan.grid)
    margin = np.maximum(3 * shell_width(spacing) / spacing + 0.501, 1).astype(int) if surroundings else np.zeros(3, int)
    low = np.maximum(np.min([region.low for region in regions.values()], axis=0) - margin, 0)
    high = np.minimum(np.max([region.high for region in regions.values()], axis=0) + margin, scan.grid.shape)
    voxels = _without_infinities(scan.read(lattice.window(low, high)))
    for name, region in regions.items():
        values = lattice.cut(voxels, region.low - margin - low, region.high + margin - low, np.nan)
        inside = lattice.cut(region.inside, -margin, region.inside.shape + margin)
        yield name, Patch(values, inside, margin, spacing)


def read_whole(scan: Scan) -> Patch:
    """A whole scan as one region. Of a large scan it has every second voxel, or every third, and so on."""
    shape, spacing, step = np.array(scan.grid.shape), lattice.spacing_of(scan.grid), np.ones(3, int)
    while np.ceil(shape / step).prod() > _MOST_READ:
        step[np.where(step < shape, step * spacing, np.inf).argmin()] += 1
    voxels = _without_infinities(
        scan.read(tuple(slice(0, *ends) for ends in zip(scan.grid.shape, step.tolist(), strict=True)))
    )
    values = np.ascontiguousarray(voxels, np.result_type(voxels, np.float32))
    return Patch(values, np.ones(values.shape, bool), np.zeros(3, int), spacing * step)


def _without_infinities(voxels: np.ndarray) -> np.ndarray:
    return np.where(np.isinf(voxels), np.nan, voxels) if voxels.dtype.kind == "f" and np.isinf(voxels).any() else voxels
