"""The slices on which a SEG's frames or an RTSTRUCT's contours lie. Each outline is (points, 3) in RAS mm."""

from collections.abc import Iterable, Sequence

import numpy as np

from voxwise.core import limits
from voxwise.core.errors import InputError
from voxwise.core.grid import Grid
from voxwise.core.scan import Scan
from voxwise.io.slices import Slices

_ON_SLICE = 0.2  # of a step
_SAME_PLANE_MM = 0.11  # some programs write positions with one decimal
_SOLID = 0.7  # planes whose thickness is this share of their distance have no empty slice between them


def on_scan(
    outlines: Sequence[np.ndarray], scans: Iterable[Scan], thickness: float
) -> tuple[Slices, np.ndarray] | None:
    """The slices of the first scan that has one under every outline, and each outline's slice number.

    A scan with thinner slices may have one under each by chance, and would leave the lesion in stripes.
    The `thickness` that the file states tells that from slices on which nothing was drawn.
    """
    for scan in scans:
        for slices in _slicings(scan):
            along = [slices.grid.to_index(outline)[:, 2] for outline in outlines]
            ends = np.array([(values.min(), values.max()) for values in along])
            numbers = np.interp(ends.mean(axis=1), slices.at, np.arange(len(slices.at))).round().astype(int)
            if np.abs(ends - slices.at[numbers, None]).max() > _ON_SLICE:
                continue
            used = np.unique(numbers)
            if len(used) == 1 or np.diff(used).min() == 1:
                return slices, numbers
            if thickness < _SOLID * np.diff(slices.at[used]).min() * slices.grid.spacing[2]:
                return slices, numbers
    return None


def on_their_own(outlines: Sequence[np.ndarray], normal: np.ndarray, thickness: float) -> tuple[np.ndarray, np.ndarray]:
    """For outlines that lie on no scan's slices: rising positions along `normal` in mm, and each outline's number.

    Files leave out the slices on which nothing was drawn, so these are put back. `thickness` is 0 where unknown.
    """
    heights = [outline @ normal for outline in outlines]
    if max(np.ptp(values) for values in heights) > 0.5:
        raise InputError("its outlines do not lie on parallel slices. Export it on the slices of one series")
    along = np.array([values.mean() for values in heights])
    ordered = np.sort(along)
    planes = ordered[np.append(True, np.diff(ordered) > _SAME_PLANE_MM)]
    gaps = np.diff(planes)
    positions = [planes[:1]]
    for start, gap in zip(planes, gaps, strict=False):
        if 0 < thickness < _SOLID * gaps.min():
            step = thickness
        else:  # a step that recurs is the protocol's, and not a hole
            step = gap if np.isclose(gaps, gap, rtol=0.05).sum() >= 3 else gaps.min()
        count = round(gap / step)
        if count > limits.SERIES_FILES:
            raise InputError(f"its outlines lie {gap:.0f} mm apart on slices of {step:g} mm, which cannot be true")
        positions.append(np.linspace(start, start + gap, count + 1)[1:])
    at = np.concatenate(positions)
    return at, np.interp(along, at, np.arange(len(at))).round().astype(int)


def _slicings(scan: Scan) -> list[Slices]:
    """A converted scan may have its slices along any axis."""
    shape = scan.grid.shape
    turned = [Grid((shape[i], shape[j], shape[k]), scan.affine[:, [i, j, k, 3]]) for i, j, k in ((0, 2, 1), (1, 2, 0))]
    return [Slices.acquired(scan), *map(Slices.even, turned)]
