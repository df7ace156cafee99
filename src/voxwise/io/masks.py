"""Reading a lesion out of a segmentation in any format."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from voxwise.core.cohort import SHARED, Mask, Source
from voxwise.core.errors import InputError
from voxwise.core.grid import Grid
from voxwise.core.scan import Scan
from voxwise.io.placement import place_mask
from voxwise.io.scans import file_format, open_scan, with_stated_spacing
from voxwise.io.segments import Segment, by_value, choose, empty
from voxwise.io.slices import Drawing, Patch, union


class Marked(NamedTuple):
    """Boolean scans on one lattice, each cut down to its own bounding box."""

    region: Scan
    segments: dict[str, Scan]  # by name or value; empty unless several were asked for
    phases: list[str]  # those that it can have been drawn on, as far as the file shows


def read_mask(mask: Mask, scans: Mapping[str, Scan] | None = None, own: str = SHARED) -> Marked:
    """Places the mask on a case's `scans`, by phase. `own` is the phase that the mask's column names."""
    drawing = _drawing(mask, scans or {}, own)
    if not drawing.parts:
        raise empty(mask)
    by_title = defaultdict(list)
    for title, patch in drawing.parts if drawing.several else []:
        by_title[title].append(patch)
    whole = union([patch for _, patch in drawing.parts])
    region, *segments = drawing.slices.place([whole, *map(union, by_title.values())])
    return Marked(replace(region, notes=drawing.notes), dict(zip(by_title, segments, strict=True)), drawing.phases)


def foreground(scan: Scan, source: Source) -> Marked:
    """The higher of a scan's two values."""
    voxels = scan.array
    marked = voxels > voxels.min()
    if not marked.any() or (voxels[marked] != voxels.max()).any():
        raise InputError(f"{source} does not have two values, so it cannot be its own mask as the other scans are.")
    return Marked(Scan.of(marked, scan.affine), {}, [])


def _drawing(mask: Mask, scans: Mapping[str, Scan], own: str) -> Drawing:
    kind = file_format(mask.source.path)
    if kind == "dicom":
        from voxwise.io.dicom.drawings import read_drawing

        if (drawing := read_drawing(mask, scans, own)) is not None:
            return drawing
    notes: tuple[str, ...] = ()
    if kind == "itk" and (named := _slicer_segments(mask)):
        grid, parts, several = named
    else:
        volume = open_scan(mask.source)
        grid, (parts, several, notes) = volume.grid, by_value(mask, volume.array)
    marked = [(title, patch) for title, patch in parts if patch is not None]
    placement = place_mask(mask.source, grid, scans, own)
    if placement.turn is not None:
        marked = [(title, patch.turned(placement.turn)) for title, patch in marked]
        notes += ("the mask's header differs from the scan's, and it was placed voxel for voxel",)
    return Drawing(marked, several, placement.slices, placement.phases, notes)


def _slicer_segments(mask: Mask) -> tuple[Grid, list[tuple[str, Patch | None]], bool] | None:
    """3D Slicer names its segments, puts those that overlap in separate layers, and numbers each layer from 1."""
    from voxwise.io.itk import ItkFile

    file = ItkFile(mask.source.path)
    fields = file.fields
    numbers = sorted(int(found[1]) for name in fields if (found := re.fullmatch(r"Segment(\d+)_Name", name)))
    if not numbers:
        return None
    segments = [Segment(int(fields.get(f"Segment{n}_LabelValue", 1)), fields[f"Segment{n}_Name"]) for n in numbers]
    layers = [int(fields.get(f"Segment{n}_Layer", n)) for n in numbers]
    chosen, several = choose(mask, segments)
    volumes = {layers[index]: with_stated_spacing(file.scan(layers[index]), mask.source) for _, index in chosen}
    parts = [(title, Patch.trimmed(volumes[layers[index]].array == segments[index].value)) for title, index in chosen]
    return next(iter(volumes.values())).grid, parts, several
