"""A scan's fingerprint: hashes by which it is known again after resaving, rounding, trimming or resampling.

A landmark is a strong blob in the scan. Its hash says, for each of a fixed scatter of points around it, whether the
scan is brighter there than just beside it. That is mostly noise and fine texture, which copies share and patients do
not. Neither an intensity nor a landmark's position is kept, so a fingerprint is no picture of the patient.
"""

import hashlib
import math
from dataclasses import dataclass, field

import numpy as np
from scipy import ndimage

from voxwise.core.grid import NETWORK_AXES
from voxwise.core.sampling import block_means
from voxwise.core.scan import EVERYTHING, Scan

# Stored models hold fingerprints, so a change to anything in this file needs a new format.
POINTS = 1024
GRAIN_POINTS = 256
_LANDMARKS = 5
_LEVELS = 3
# In cells, along (D, H, W). Slices are often thick or few, so the scatter is flat.
_REACH = np.array([4, 12, 12])
_WINDOW = np.array([8, 24, 24])
_CELLS_ACROSS = 40  # in the overview of a large scan
_FEWEST_VALUES = 8  # with fewer, as in a segmentation, there is no texture to tell two patients apart by
_WHOLE_UP_TO = 2**21
_LATTICE = 8


def _scatter() -> np.ndarray:
    """Roberts' evenly spread sequence, nearest to the landmark first."""
    steps = 1.2207440846057595 ** -np.array([1.0, 2.0, 3.0])
    points = _REACH * (2 * ((0.5 + np.arange(1, POINTS + 1)[:, None] * steps) % 1) - 1)
    return points[np.argsort(np.linalg.norm(points * (2, 1, 1), axis=1))]


_SCATTER = _scatter()


@dataclass(frozen=True, eq=False)
class Fingerprint:
    digests: tuple[str, ...]  # equal for equal voxels
    spacing: np.ndarray = field(default_factory=lambda: np.ones(3))
    # Each landmark's level, whose cells measure 2^level mm, and its hash: 1 for brighter and -1 for darker, doubled
    # for the stronger half of the contrasts, and 0 where the scan is flat or has ended.
    levels: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int8))
    hashes: np.ndarray = field(default_factory=lambda: np.zeros((0, POINTS), np.int8))
    offsets: np.ndarray = field(default_factory=lambda: np.zeros((0, 3), np.float16))  # from the nearest voxel
    # The same kind of hash of single voxels' noise, which only a copy on the same lattice keeps.
    grain: np.ndarray = field(default_factory=lambda: np.zeros((0, GRAIN_POINTS), np.int8))
    whole_numbers: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))  # whether it lies among such values

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: array for name, array in vars(self).items() if name != "digests"}


def fingerprint(scan: Scan, lesion: np.ndarray | None = None) -> Fingerprint:
    """Of an upright scan. Fine levels are taken around the `lesion`'s centre, which any useful crop keeps."""
    finest = int(finest_level(scan.grid.spacing))
    centre = scan.grid.centre if lesion is None else lesion
    places = [(level, centre) for level in range(finest, finest + _LEVELS)]
    # An overview, by which the scan is known whichever lesion is marked, or none.
    overview = max(math.floor(math.log2(scan.grid.extent[1:].max() / _CELLS_ACROSS)), finest)
    off_centre = np.linalg.norm(centre - scan.grid.centre)
    for level in (overview, overview + 1):
        if level >= finest + _LEVELS or off_centre > 3 * 2.0**level:
            places.append((level, scan.grid.centre))
    found = [(level, own) for level, centre in places if (own := _hashes(scan, centre, 2.0**level)) is not None]
    if not found:
        return Fingerprint(_digests(scan), scan.grid.spacing)
    levels = np.concatenate([np.full(len(own[0]), level, np.int8) for level, own in found])
    hashes, offsets, grain, whole_numbers = map(np.concatenate, zip(*(own for _, own in found), strict=True))
    grain[levels != finest] = 0
    return Fingerprint(_digests(scan), scan.grid.spacing, levels, hashes, offsets, grain, whole_numbers)


def finest_level(spacing: np.ndarray) -> np.ndarray:
    """The level whose cells are about as large as the pixels of scans with these (..., 3) spacings."""
    return np.ceil(np.log2(0.7 * np.median(spacing, axis=-1)))


def sampled_values(scan: Scan) -> np.ndarray:
    """All of a small scan; a sparse lattice of a large one, which takes only a few slices of a DICOM series."""
    window = EVERYTHING
    if math.prod(scan.grid.shape) > _WHOLE_UP_TO:
        steps = [max(size // _LATTICE, 1) for size in scan.grid.shape]
        window = tuple(slice(step // 2, None, step) for step in steps)
    values = scan.read(window)
    if window != EVERYTHING and len(np.unique(values)) < 32:
        values = scan.array  # too empty for a lattice to tell it from another
    return _finite(values)


def _finite(values: np.ndarray) -> np.ndarray:
    return np.nan_to_num(np.ascontiguousarray(values, np.float32), posinf=0, neginf=0) + np.float32(0)


def _digests(scan: Scan) -> tuple[str, ...]:
    """One of the voxels in their order, and one that also holds where a copy has lost its header and orientation."""
    shape = scan.grid.shape
    digests = [_digest(shape, sampled_values(scan))]
    # The central block is the same set of voxels under every flip and swap of the axes.
    margins = [max((size - 8) // 2, 0) for size in shape]
    middle = _finite(
        scan.read(tuple(slice(margin, size - margin) for margin, size in zip(margins, shape, strict=True)))
    )
    if len(np.unique(middle)) >= 32:
        digests.append(_digest(sorted(shape), np.sort(middle, axis=None)))
    return tuple(digests)


def _digest(shape: object, values: np.ndarray) -> str:
    return hashlib.sha256(repr(shape).encode() + values.tobytes()).hexdigest()[:24]


def _hashes(scan: Scan, centre: np.ndarray, cell_mm: float) -> tuple[np.ndarray, ...] | None:
    """What a fingerprint keeps of each landmark, from the part of the scan around `centre`."""
    part = _around(scan, centre, cell_mm)
    if part is None:
        return None
    voxels, cell = part.array, cell_mm / part.grid.spacing
    landmarks = _landmarks(_band(voxels, 0.7 * cell, 1.2 * cell), part.grid.to_index(centre), cell)
    scatter = cell_mm * _SCATTER @ (np.linalg.inv(part.affine[:3, :3]) @ NETWORK_AXES).T
    flat, nearest = 1e-5 * np.abs(voxels).max(), landmarks.round()
    hashes = _signs(_band(voxels, 0.45 * cell, 0.6 * cell), landmarks[:, None] + scatter, flat)
    # A mixed difference is blind to anything smooth and to straight edges.
    noise = np.diff(np.diff(voxels, axis=1, append=0), axis=2, append=0)
    grain = _signs(noise, nearest[:, None] + scatter[:GRAIN_POINTS].round(), flat)
    return hashes, (landmarks - nearest).astype(np.float16), grain, np.full(len(grain), not (voxels % 1).any())


def _signs(contrasts: np.ndarray, points: np.ndarray, flat: float) -> np.ndarray:
    """The hashes of a map of contrasts at (landmarks, points, 3) indices."""
    values = ndimage.map_coordinates(contrasts, np.moveaxis(points, -1, 0), order=1, mode="nearest")
    # The outermost pixels are left out, since a trimmed copy has nothing beside them to compare with.
    inside = ((points >= (-0.5, 0.5, 0.5)) & (points <= np.subtract(contrasts.shape, (0.5, 1.5, 1.5)))).all(axis=-1)
    hashes = np.zeros(values.shape, np.int8)
    for own, contrast, known in zip(hashes, values, inside & (np.abs(values) > flat), strict=True):
        if known.any():
            strength = np.abs(contrast[known])
            own[known] = np.sign(contrast[known]) * np.where(strength > np.median(strength), 2, 1)
    return hashes


def _around(scan: Scan, centre: np.ndarray, cell_mm: float) -> Scan | None:
    """The window that one level looks at, in blocks where voxels are much smaller than a cell. None if it is bare."""
    at, cell, shape = scan.grid.to_index(centre), cell_mm / scan.grid.spacing, np.array(scan.grid.shape)
    low = np.clip(np.floor(at - _WINDOW * cell), 0, shape - 1).astype(int)
    high = np.clip(np.ceil(at + _WINDOW * cell) + 1, low + 1, shape).astype(int)
    block = np.clip(0.6 * cell, 1, high - low).astype(int)
    # A large block is averaged from a sample of its voxels, so that most slices of a long series stay unread.
    step = np.maximum(block // (2, 3, 3), 1)
    block //= step
    stored = scan.read(tuple(map(slice, low, high, step)))
    if len(np.unique(stored.flat[:: stored.size // 2000 | 1])) < _FEWEST_VALUES:
        return None
    voxels = block_means(_finite(stored), block)
    return Scan.of(voxels, scan.grid.window(low + step * (block - 1) / 2, voxels.shape, step * block).affine)


def _band(voxels: np.ndarray, blur: np.ndarray, surround: np.ndarray) -> np.ndarray:
    """A difference of Gaussians within each slice, which hardly changes when other slices are cut away."""
    blurred = ndimage.gaussian_filter(voxels, blur, mode="nearest", truncate=2.5)
    return blurred - ndimage.gaussian_filter(blurred, surround * (0, 1, 1), mode="nearest", truncate=2.5)


def _landmarks(blobs: np.ndarray, centre: np.ndarray, cell: np.ndarray) -> np.ndarray:
    """The strongest peaks and troughs near `centre`, as fractional indices."""
    strength, last = np.abs(blobs), np.array(blobs.shape) - 1
    peaks = np.argwhere((strength == ndimage.maximum_filter(strength, 3, mode="nearest")) & (strength > 0))
    room = np.minimum(peaks, last - peaks)
    weights = strength[tuple(peaks.T)] * np.exp(-(((peaks - centre) / cell / _REACH) ** 2).sum(axis=1))
    weights *= np.where(room[:, 0] > 0, 1, 0.5)  # the first and last slices are the first to be trimmed
    weights *= (room >= 1.5 * cell)[:, 1:].all(axis=1)
    chosen = np.argsort(-weights, kind="stable")[:_LANDMARKS]
    chosen = chosen[weights[chosen] > 0]
    peaks, refined = peaks[chosen], peaks[chosen].astype(float)
    for axis, step in enumerate(np.eye(3, dtype=int)):
        before, at, after = (blobs[tuple(np.clip(peaks + side * step, 0, last).T)] for side in (-1, 0, 1))
        bend = before + after - 2 * at
        movable = (room[chosen, axis] > 0) & (bend != 0)
        refined[movable, axis] += (before - after)[movable] / (2 * bend[movable])  # the top of a parabola
    return refined
