"""Where a mask, box or point puts the lesion, in millimetres."""

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
from scipy import ndimage

from voxwise.core.cohort import Box, Frame, Point
from voxwise.core.errors import InputError
from voxwise.core.grid import LPS_TO_RAS, Grid, corners
from voxwise.core.sampling import resample
from voxwise.core.scan import Scan
from voxwise.io.slices import Patch

Foci = Literal["nearby", "all"]

_SAME_LESION_MM = 10.0
# A speck is smaller than a 3 mm ball or has a voxel or two, and is small beside the largest piece.
_SPECK_MM3, _SPECK_VOXELS, _SPECK_SHARE = 14.0, 2, 0.25


@dataclass(frozen=True, eq=False)
class Lesion:
    corners: np.ndarray  # (8, 3) in RAS mm; all the same for a point
    mask: Scan | None = None
    # Where several were asked for, by name or value. Each is on the mask's lattice, cut down to its own box.
    segments: dict[str, Scan] = field(default_factory=dict)

    @property
    def centre(self) -> np.ndarray:
        return self.corners.mean(axis=0)

    @property
    def edges(self) -> np.ndarray:
        """The box's three lengths in mm, shortest first, so that they survive flips and turns."""
        return np.sort(np.linalg.norm(self.corners[[1, 2, 4]] - self.corners[0], axis=1))

    @property
    def volume(self) -> float:
        """Of the mask, in cubic millimetres; 0 without one."""
        return 0.0 if self.mask is None else float(self.mask.array.sum() * abs(np.linalg.det(self.mask.affine[:3, :3])))

    def moved(self, shift: np.ndarray) -> "Lesion":
        def move(mask: Scan) -> Scan:
            return replace(mask, grid=mask.grid.moved(shift))

        segments = {name: move(segment) for name, segment in self.segments.items()}
        return Lesion(self.corners + shift, self.mask and move(self.mask), segments)


def outline_on(grid: Grid, lesion: Lesion | None) -> np.ndarray:
    """The mask or box on a grid; nothing for a point or a whole scan."""
    outline = np.zeros(grid.shape, bool)
    if lesion is None or not lesion.edges.any():
        return outline
    if lesion.mask is not None:
        return resample(lesion.mask, grid, as_stored=True)[0] > 0.499
    indices = grid.to_index(lesion.corners).round().astype(int)
    outline[tuple(map(slice, indices.min(axis=0).clip(0), (indices.max(axis=0) + 1).clip(0)))] = True
    return outline


def without_strays(mask: Scan, foci: Foci) -> tuple[Scan, int]:
    """The mask without the pieces that lie far from every focus, and the number of voxels left out.

    With `nearby` the only focus is the largest connected piece. With `all`, every piece but a speck is one.
    """
    mask = mask.upright()
    pieces, count = ndimage.label(mask.array, np.ones((3, 3, 3)))
    boxes = np.array([[(axis.start, axis.stop) for axis in box] for box in ndimage.find_objects(pieces)])
    sizes = np.bincount(pieces[mask.array], minlength=count + 1)[1:]
    if foci == "nearby":
        near = np.arange(count) == sizes.argmax()
    else:
        tiny = (sizes <= _SPECK_VOXELS) | (sizes * abs(np.linalg.det(mask.affine[:3, :3])) < _SPECK_MM3)
        near = ~tiny | (sizes >= _SPECK_SHARE * sizes.max())
    for focus in boxes[near]:
        rest = boxes[~near]
        apart = np.maximum(rest[..., 0] - focus[:, 1], focus[:, 0] - rest[..., 1]).clip(0) * mask.grid.spacing
        near[~near] = np.linalg.norm(apart, axis=1) <= _SAME_LESION_MM + 1e-3
    low, high = boxes[near, :, 0].min(axis=0), boxes[near, :, 1].max(axis=0)
    kept = np.append(False, near)[pieces[tuple(map(slice, low, high))]]
    return Scan.of(kept, mask.grid.window(low, kept.shape).affine), int(sizes[~near].sum())


def part_within(segment: Scan, region: Scan) -> Scan | None:
    """What an upright region keeps of a segment on its lattice, cut down to its own box; None if nothing."""
    segment = segment.upright()
    start = region.grid.to_index(segment.affine[:3, 3]).round().astype(int)
    low = start.clip(0)
    high = np.minimum(start + segment.grid.shape, region.grid.shape).clip(low)
    if (high == low).any():
        return None
    shared = region.array[tuple(map(slice, low, high))] & segment.array[tuple(map(slice, low - start, high - start))]
    kept = Patch.trimmed(shared, low)
    return None if kept is None else Scan.of(kept.voxels, region.grid.window(kept.start, kept.voxels.shape).affine)


def from_coordinates(region: Point | Box, grid: Grid, scan_name: object) -> Lesion:
    """Refuses a region whose centre is outside the scan, saying in which frame it would be inside."""
    lesion = _in_frame(region, region.frame, grid)
    if grid.contains(lesion.centre):
        return lesion
    kind = "point" if isinstance(region, Point) else "box"
    numbers = region.position if isinstance(region, Point) else region.first + region.second
    frames: tuple[Frame, ...] = ("lps", "ras", "voxel")
    hints = [
        f" Read as {frame.upper()} it lies inside; if that is what you meant, name the column {kind}_{frame}."
        for frame in frames
        if grid.contains(_in_frame(region, frame, grid).centre)
    ]
    raise InputError(
        f"{kind}_{region.frame} ({', '.join(f'{number:g}' for number in numbers)}) lies outside {scan_name}."
        + ("".join(hints) or " It does so in every frame; check that it belongs to this scan.")
    )


def _in_frame(region: Point | Box, frame: Frame, grid: Grid) -> Lesion:
    if isinstance(region, Point):
        box = corners(region.position, region.position)
    else:
        reach = 0.5 if frame == "voxel" else 0  # a voxel box includes both of its corner voxels
        box = corners(np.minimum(region.first, region.second) - reach, np.maximum(region.first, region.second) + reach)
    if frame == "voxel":
        return Lesion(grid.to_world(box))
    return Lesion(box @ LPS_TO_RAS[:3, :3] if frame == "lps" else box)
