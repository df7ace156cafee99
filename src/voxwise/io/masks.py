"""Reading one lesion out of a segmentation."""

import re
from collections.abc import Callable

import numpy as np

from voxwise.core.cohort import Mask, Source
from voxwise.core.errors import InputError, some
from voxwise.core.grid import Grid
from voxwise.core.scan import Scan
from voxwise.io.scans import file_format, open_scan, with_stated_spacing


def read_mask(mask: Mask, opener: Callable[[Source], Scan] = open_scan) -> tuple[Scan, Grid]:
    """The lesion's voxels as booleans, on the smallest part of the mask's own grid that holds them; and that grid."""
    scan, value = _layer(mask, opener)
    marked = bounded(scan, scan.array != 0)
    if marked is None:
        raise InputError(f"the mask {mask.source} is empty. Segment the lesion, or give a point or a box.")
    voxels = np.nan_to_num(marked.array)
    values = np.unique(voxels[voxels != 0])
    listed = some(f"{number:g}" for number in values)
    if value is None and len(values) > 1:
        raise InputError(f"the mask {mask.source} has the values {listed}. Say which is the lesion with mask_value.")
    chosen = voxels != 0 if value is None else voxels == value
    lesion = bounded(Scan.of(chosen, marked.affine), chosen) if value != 0 else None
    if lesion is None:
        raise InputError(f"the mask {mask.source} has no lesion of value {mask.value}; it has {listed}.")
    return lesion, scan.grid


def bounded(scan: Scan, marked: np.ndarray) -> Scan | None:
    """The bounding box of the marked voxels, or None if there are none."""
    footprint = np.asarray(marked.any(axis=2))
    if not footprint.any():
        return None
    i, j = (np.flatnonzero(footprint.any(axis=axis)) for axis in (1, 0))
    plane = (slice(i[0], i[-1] + 1), slice(j[0], j[-1] + 1))
    k = np.flatnonzero(marked[plane].any(axis=(0, 1)))
    voxels = scan.array[*plane, k[0] : k[-1] + 1].copy()
    return Scan.of(voxels, scan.grid.window((i[0], j[0], k[0]), voxels.shape).affine)


def choose_segment(mask: Mask, segments: list[tuple[str, int]]) -> int:
    """Which of a file's (name, value) segments is meant: by name, else by value, else the only one."""
    wanted = mask.value.casefold()
    found = [index for index, (name, _) in enumerate(segments) if not wanted or name.casefold() == wanted]
    found = found or [index for index, (_, value) in enumerate(segments) if value == _number(wanted)]
    if len(found) != 1:
        raise InputError(
            f"the mask {mask.source.path} has the segments {some(name for name, _ in segments)}"
            + (f", of which '{mask.value}' picks {len(found)}" if wanted else "")
            + ". Name one with mask_value."
        )
    return found[0]


def _number(text: str) -> float | None:
    return float(text.replace(",", ".")) if re.fullmatch(r"-?\d+([.,]\d+)?", text) else None


def _layer(mask: Mask, opener: Callable[[Source], Scan]) -> tuple[Scan, float | None]:
    """The volume that holds the lesion, and the lesion's value in it where that is known."""
    path = mask.source.path
    kind = file_format(path)
    if kind == "dicom":
        from voxwise.io.dicom.segmentation import Segmentation

        if (segmentation := Segmentation.find(mask.source)) is not None:
            segments = segmentation.segments
            return segmentation.scan(segments[choose_segment(mask, segments)][1]), None
    if kind == "itk":
        from voxwise.io.itk import ItkFile

        file = ItkFile(path)
        # 3D Slicer puts segments that overlap in separate layers, and numbers each layer from 1.
        prefixes = [name.removesuffix("Name") for name in file.fields if re.fullmatch(r"Segment\d+_Name", name)]
        if prefixes:
            segments = [(file.fields[f"{at}Name"], int(file.fields.get(f"{at}LabelValue", 1))) for at in prefixes]
            index = choose_segment(mask, segments)
            own_layer = prefixes[index].removeprefix("Segment").rstrip("_")
            layer = int(file.fields.get(f"{prefixes[index]}Layer", own_layer))
            return with_stated_spacing(file.scan(layer), mask.source), segments[index][1]
    if mask.value and _number(mask.value) is None:
        raise InputError(f"the mask {path} has no named segments, so mask_value '{mask.value}' must be a number.")
    return opener(mask.source), _number(mask.value)
