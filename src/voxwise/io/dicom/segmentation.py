"""DICOM SEG. Each frame is placed by its own position, since stated spacings and dimension indices are often wrong."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pydicom
from pydicom.pixels import iter_pixels

from voxwise.core import limits
from voxwise.core.cohort import Mask
from voxwise.core.errors import InputError
from voxwise.core.grid import LPS_TO_RAS, Grid
from voxwise.core.scan import Scan
from voxwise.io.dicom.planes import on_scan, on_their_own
from voxwise.io.placement import on_lattice
from voxwise.io.segments import Segment, choose
from voxwise.io.slices import Drawing, Patch, Slices

_BACKGROUND = "125040"  # DICOM's code for it


def read_segmentation(data: pydicom.Dataset, mask: Mask, scans: Mapping[str, Scan]) -> Drawing:
    """`scans` are tried in order for slices that lie under the frames."""
    limits.check_voxels((data.Columns, data.Rows), "a frame")
    label_map = data.SegmentationType == "LABELMAP"
    segments = [
        Segment(int(item.SegmentNumber), str(item.get("SegmentLabel") or ""))
        for item in data.SegmentSequence
        if not (label_map and _is_background(item, data))
    ]
    chosen, several = choose(mask, segments)
    wanted = {segments[index].value: title for title, index in chosen}

    frames = list(data.PerFrameFunctionalGroupsSequence)
    slices, starts = _geometry(data, frames, scans)
    held: dict[int, list[float]] = defaultdict(list)  # the wanted segments that each frame may show
    for index, frame in enumerate(frames):
        if label_map:
            held[index] += wanted
            continue
        named = _group(data, frame, "SegmentIdentificationSequence")
        number = segments[0].value if len(segments) == 1 and not named else named.ReferencedSegmentNumber
        if number in wanted:
            held[index].append(number)
    half = data.get("MaximumFractionalValue", 255) / 2 if data.SegmentationType == "FRACTIONAL" else 1
    parts = []
    for (index, numbers), pixels in zip(held.items(), _pixels(data, list(held)), strict=True):
        for number in numbers:
            marked = pixels == number if label_map else pixels >= half
            if patch := Patch.trimmed(marked.T[..., None], starts[index]):
                parts.append((wanted[number], patch))
    parts.sort(key=lambda part: list(wanted.values()).index(part[0]))
    return Drawing(parts, several, slices, on_lattice(slices.grid, scans))


def _pixels(data: pydicom.Dataset, indices: list[int]) -> Iterator[np.ndarray]:
    """One frame at a time, since a whole-body SEG has thousands."""
    if data.BitsAllocated == 1 and not data.file_meta.TransferSyntaxUID.is_compressed:
        # pydicom 3.0 fails on packed frames that begin in the middle of a byte.
        packed, count = np.frombuffer(data.PixelData, np.uint8), data.Rows * data.Columns
        for index in indices:
            byte, bit = divmod(index * count, 8)
            bits = np.unpackbits(packed[byte : byte + count // 8 + 2], bitorder="little")
            yield bits[bit : bit + count].reshape(data.Rows, data.Columns)
    elif indices:
        yield from iter_pixels(data, indices=indices)


def _is_background(segment: pydicom.Dataset, data: pydicom.Dataset) -> bool:
    codes = [code.get("CodeValue") for code in segment.get("SegmentedPropertyTypeCodeSequence") or []]
    return _BACKGROUND in codes or segment.SegmentNumber == data.get("PixelPaddingValue", 0)


def _group(data: pydicom.Dataset, frame: pydicom.Dataset, name: str) -> Any:
    """A frame's own functional group, else the shared one, else an empty one."""
    shared = data.get("SharedFunctionalGroupsSequence") or []
    return next((groups[name][0] for groups in (frame, *shared) if groups.get(name)), pydicom.Dataset())


def _geometry(
    data: pydicom.Dataset, frames: list[pydicom.Dataset], scans: Mapping[str, Scan]
) -> tuple[Slices, np.ndarray]:
    """Slices with the frames' own pixels, and the index of each frame's first pixel on them."""
    to_ras = LPS_TO_RAS[:3, :3]
    origins = np.array([_group(data, frame, "PlanePositionSequence").ImagePositionPatient for frame in frames], float)
    origins = origins @ to_ras
    measures = [_group(data, frame, "PixelMeasuresSequence") for frame in frames]
    directions = [_group(data, frame, "PlaneOrientationSequence").ImageOrientationPatient for frame in frames]
    sizes = np.array([item.PixelSpacing for item in measures], float)[:, ::-1, None]
    every = np.array(directions, float).reshape(-1, 2, 3) * sizes @ to_ras
    axes = every[0]
    if not np.allclose(every, axes, rtol=0, atol=1e-3):
        raise InputError("its frames differ in orientation or pixel size. Export it on the slices of one series")
    normal = np.cross(*axes)
    normal /= np.linalg.norm(normal)
    stated = [
        abs(float(size)) for name in ("SliceThickness", "SpacingBetweenSlices") if (size := measures[0].get(name))
    ]
    outlines = list(origins[:, None] + np.array([(0, 0), (data.Columns, 0), (0, data.Rows)]) @ axes)

    if found := on_scan(outlines, scans.values(), min(stated, default=0)):
        slices, numbers = found
        at, step = slices.at, slices.grid.affine[:3, 2]
        origin = origins[0] - slices.grid.to_index(origins[0])[2] * step
    else:
        positions, numbers = on_their_own(outlines, normal, max(stated, default=0))
        origin, last = origins[numbers.argmin()], origins[numbers.argmax()]
        if len(positions) == 1:
            at, step = np.zeros(1), normal * max(stated, default=1)
        else:
            at = (positions - positions[0]) / np.ptp(positions) * (len(positions) - 1)
            step = (last - origin) / (len(positions) - 1)
    affine = np.eye(4)
    affine[:3] = np.column_stack([*axes, step, origin])
    grid = Grid((data.Columns, data.Rows, len(at)), affine)
    return Slices(grid, at), np.column_stack([grid.to_index(origins)[:, :2].round().astype(int), numbers])
