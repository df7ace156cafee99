"""DICOM RTSTRUCT. A voxel belongs to a structure if its centre lies inside the contours on its slice."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pydicom
from skimage.draw import polygon

from voxwise.core.cohort import Mask
from voxwise.core.errors import InputError
from voxwise.core.grid import LPS_TO_RAS, Grid
from voxwise.core.scan import Scan
from voxwise.io.dicom.planes import on_scan, on_their_own
from voxwise.io.segments import Segment, choose
from voxwise.io.slices import Drawing, Patch, Slices

_XOR = "CLOSEDPLANAR_XOR"
_CLOSED = ("CLOSED_PLANAR", _XOR)
_WIDEST_MM = 2000
_NESTED = 0.95  # the share of a hole that lies in the contour around it; the two may touch
# In pixels. It keeps centres off the edges, where they would count for both sides and fill a keyhole's channel.
_NUDGE = np.array([0.0013, 0.0031])


@dataclass(frozen=True, eq=False)
class _Contour:
    title: str
    points: np.ndarray  # in RAS mm
    exclusive: bool


def read_structures(data: pydicom.Dataset, mask: Mask, scans: Mapping[str, Scan], drawn_here: bool) -> Drawing:
    """`scans` are tried in order for slices under the contours; `drawn_here` if the file names the first of them."""
    closed = defaultdict(list)
    for structure in data.ROIContourSequence:
        for item in structure.get("ContourSequence") or []:
            if item.get("ContourGeometricType") in _CLOSED:
                closed[int(structure.ReferencedROINumber)].append(item)
    segments = [
        Segment(int(item.ROINumber), str(item.get("ROIName") or ""))
        for item in data.StructureSetROISequence
        if int(item.ROINumber) in closed
    ]
    if not segments:
        raise InputError("it has no closed contour. Outline the lesion, or give a point or a box")
    chosen, several = choose(mask, segments)
    contours = [
        _Contour(title, points @ LPS_TO_RAS[:3, :3], item.ContourGeometricType == _XOR)
        for title, index in chosen
        for item in closed[int(segments[index].value)]
        if len(points := np.array(item.get("ContourData") or [], float).reshape(-1, 3)) >= 3
    ]
    outlines = [contour.points for contour in contours]
    if not outlines:
        raise InputError("its contours have fewer than three points. Outline the lesion, or give a point or a box")
    if not np.ptp(np.concatenate(outlines), axis=0).max() <= _WIDEST_MM:
        raise InputError(f"its contours span more than {_WIDEST_MM} mm, which cannot be true. Export it again")

    # Contours state no thickness. Those of another series are taken to be solid, unless they are too few to tell.
    thickness = 0 if drawn_here or len(outlines) < 3 else np.inf
    slices, numbers = on_scan(outlines, scans.values(), thickness) or _own_slices(outlines, scans)
    planes = defaultdict(list)
    for contour, number in zip(contours, numbers, strict=True):
        planes[contour.title, number].append(contour)
    filled = [(title, _filled(plane, slices.grid, number)) for (title, number), plane in planes.items()]
    return Drawing([(title, patch) for title, patch in filled if patch], several, slices, [])


def _own_slices(outlines: list[np.ndarray], scans: Mapping[str, Scan]) -> tuple[Slices, np.ndarray]:
    """Slices through contours that were drawn on another series, with pixels no coarser than the scans'."""
    flat = np.concatenate([outline - outline.mean(axis=0) for outline in outlines])
    normal = np.linalg.eigh(flat.T @ flat).eigenvectors[:, 0]
    across = np.cross(normal, np.eye(3)[np.abs(normal).round(3).argmin()])
    across /= np.linalg.norm(across)
    pixel = min([1, *(scan.grid.spacing.min() for scan in scans.values())])
    positions, numbers = on_their_own(outlines, normal, 0)
    step = min((scan.grid.spacing.max() for scan in scans.values()), default=1)  # the thickness of a lone plane
    affine = np.eye(4)
    affine[:3] = np.column_stack([across * pixel, np.cross(normal, across) * pixel, normal * step, np.zeros(3)])
    return Slices(Grid((1, 1, len(positions)), affine), positions / step), numbers


def _filled(contours: list[_Contour], grid: Grid, number: int) -> Patch | None:
    """One structure on one slice. A contour inside another is a hole; those that merely overlap are joined."""
    distinct = list({contour.points.tobytes(): contour for contour in contours}.values())
    outlines = [grid.to_index(contour.points)[:, :2] + _NUDGE for contour in distinct]
    every = np.concatenate(outlines)
    start = np.floor(every.min(axis=0)).astype(int)
    inside = np.zeros(np.ceil(every.max(axis=0)).astype(int) - start + 1, bool)
    areas = [polygon(*(outline - start).T) for outline in outlines]
    for contour, area in sorted(zip(distinct, areas, strict=True), key=lambda pair: -len(pair[1][0])):
        covered = inside[area]
        inside[area] = ~covered if contour.exclusive else covered.sum() < _NESTED * len(covered)
    return Patch.trimmed(inside[..., None], (*start, number))
