"""LIDC-IDRI (Armato et al., Medical Physics 2011; CC BY 3.0) as TCIA ships it: DICOM, and the readers' XML.

The usual protocol: nodules of 3 to 30 mm that at least three readers outlined, labelled by the median of their
malignancy scores, without those whose median is 3.
"""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from scipy import ndimage, sparse
from scipy.spatial.distance import pdist

from voxwise.core.cohort import Source
from voxwise.core.errors import InputError
from voxwise.core.files import file_name
from voxwise.core.grid import Grid
from voxwise.core.progress import say, track
from voxwise.io.importers.pacs import Found, find_series
from voxwise.io.importers.rows import Row, relative
from voxwise.io.nifti import write_nifti
from voxwise.io.scans import open_scan

_CORRECTION = re.compile("resubmit|correct", re.IGNORECASE)
_READERS = 3
_DIAMETER_MM = (3, 30)


@dataclass(frozen=True, eq=False)
class Outline:
    """One reader's nodule."""

    reader: int
    malignancy: int
    voxels: set[tuple[int, ...]]


def read_lidc(root: Path, table_folder: Path, mask_folder: Path) -> list[Row]:
    scans = {item.series.uid: item for item in find_series(root, mask_folder) if item.series.modality == "CT"}
    readings = {}
    # TCIA ships a correction beside the file that it corrects: 161-resubmitted-correction-3-9-12.xml. The last counts.
    for path in sorted(root.rglob("*.xml"), key=lambda path: (bool(_CORRECTION.search(path.name)), path)):
        message = _parse(path)
        # The radiographs' files are IdriReadMessage.
        if message is not None and message.tag.endswith("LidcReadMessage"):
            readings[(message.findtext(".//{*}SeriesInstanceUid") or "").strip()] = path
    read = [uid for uid in scans if uid in readings]
    if not read:
        raise InputError(f"{root} holds no CT series with its LIDC XML file. Put TCIA's annotation files under it too.")

    rows, dropped, numbers = [], Counter({"scans with no XML file": len(scans) - len(read)}), Counter[str]()
    with track("Building consensus masks", len(read)) as advance:
        for uid in read:
            patient = scans[uid].series.patient
            try:
                image, grid = _open(scans[uid], table_folder)
                nodules = _nodules(_outlines(ElementTree.parse(readings[uid]).getroot(), grid))
            except (InputError, ValueError, TypeError) as error:
                say(f"Skipped {patient}: {error}")
                nodules = []
            for nodule in nodules:
                voxels, score = (
                    _consensus(nodule),
                    float(np.median([outline.malignancy for outline in nodule])),
                )
                diameter = _diameter(np.array(sorted(voxels)), grid) if voxels else 0
                if reason := _exclusion(nodule, score, diameter):
                    dropped[reason] += 1
                    continue
                numbers[patient] += 1
                case = f"{patient}-{numbers[patient]}"
                mask = mask_folder / f"{file_name(case)}.nii.gz"
                _write_mask(mask, np.array(sorted(voxels)), grid)
                rows.append(
                    {"case": case, "patient": patient, "label": "malignant" if score > 3 else "benign"}
                    | {"image": image, "mask": relative(mask, table_folder), "malignancy": f"{score:g}"}
                    | {
                        "readers": str(len({outline.reader for outline in nodule})),
                        "diameter_mm": f"{diameter:.1f}",
                    }
                )
            advance()
    for reason, count in (+dropped).items():
        say(f"Left out: {count} {reason}.")
    return rows


def _parse(path: Path) -> ElementTree.Element | None:
    try:
        return ElementTree.parse(path).getroot()
    except ElementTree.ParseError as error:
        say(f"Skipped {path}: {error}")
        return None


def _open(found: Found, folder: Path) -> tuple[str, Grid]:
    if len(found.parts) != 1:
        raise InputError(found.fault or "its series holds several volumes")
    cell = found.cells(folder)[0]
    return cell, open_scan(Source.parse(cell, folder)).grid


def _exclusion(nodule: list[Outline], score: float, diameter: float) -> str:
    readers = len({outline.reader for outline in nodule})
    if readers < _READERS:
        return "nodules outlined by fewer than three readers"
    if len(nodule) > readers:
        return "nodules that one reader saw as several"
    if not _DIAMETER_MM[0] <= diameter <= _DIAMETER_MM[1]:
        return "nodules outside 3 to 30 mm"
    return "nodules with a median score of 3" if score == 3 else ""


def _outlines(message: ElementTree.Element, grid: Grid) -> list[Outline]:
    """Marks with no malignancy score are nodules under 3 mm, which have only a centre."""
    heights = grid.to_world([(0, 0, k) for k in range(grid.shape[2])])[:, 2]
    outlines = []
    for reader, session in enumerate(message.findall("{*}readingSession")):
        for nodule in session.findall("{*}unblindedReadNodule"):
            score = int((nodule.findtext("{*}characteristics/{*}malignancy") or "").strip() or 0)
            parts: dict[bool, set[tuple[int, ...]]] = {True: set(), False: set()}
            for roi in nodule.findall("{*}roi") if score else ():
                distance = np.abs(heights - float(roi.findtext("{*}imageZposition", "nan")))
                if not distance.min() <= grid.spacing[2]:
                    raise InputError("an outline lies on no slice of its series")
                edge = [
                    [int(point.findtext(f"{{*}}{axis}Coord", "")) for axis in "xy"]
                    for point in roi.findall("{*}edgeMap")
                ]
                included = roi.findtext("{*}inclusion", "TRUE").strip().upper() == "TRUE"
                parts[included] |= {
                    (i, j, int(distance.argmin())) for i, j in _enclosed(np.array(edge), grid, not included)
                }
            if voxels := parts[True] - parts[False]:
                outlines.append(Outline(reader, score, voxels))
    return outlines


def _enclosed(edge: np.ndarray, grid: Grid, with_edge: bool) -> list[list[int]]:
    """The pixels within an outline. The readers drew on the first pixels outside the nodule."""
    if edge.ndim != 2 or (edge < 0).any() or (edge > grid.shape[:2]).any():
        raise InputError("an outline lies outside its slice")
    low = edge.min(axis=0)
    drawn = np.zeros(edge.max(axis=0) - low + 1, bool)
    for start, end in zip(edge, np.roll(edge, -1, axis=0), strict=True):
        drawn[tuple((np.linspace(start, end, np.abs(end - start).max() + 1).round().astype(int) - low).T)] = True
    return (np.argwhere(ndimage.binary_fill_holes(drawn) & (with_edge | ~drawn)) + low).tolist()


def _nodules(outlines: list[Outline]) -> list[list[Outline]]:
    """The XML does not link the readers' outlines. Those that share a voxel are taken as one nodule."""
    if not outlines:
        return []
    overlap = np.array([[not first.voxels.isdisjoint(second.voxels) for second in outlines] for first in outlines])
    count, nodule = sparse.csgraph.connected_components(overlap)
    return [[outlines[index] for index in np.flatnonzero(nodule == number)] for number in range(count)]


def _consensus(nodule: list[Outline]) -> list[tuple[int, ...]]:
    """The voxels that at least half of the readers included."""
    votes = Counter(voxel for outline in nodule for voxel in outline.voxels)
    return [voxel for voxel, count in votes.items() if 2 * count >= len(nodule)]


def _diameter(voxels: np.ndarray, grid: Grid) -> float:
    """The longest axial diameter."""
    slices = (voxels[voxels[:, 2] == k, :2] * grid.spacing[:2] for k in np.unique(voxels[:, 2]))
    return float(max(pdist(pixels).max(initial=0) for pixels in slices) + grid.spacing[:2].mean())


def _write_mask(path: Path, voxels: np.ndarray, grid: Grid) -> None:
    low = voxels.min(axis=0) - 1
    mask = np.zeros(voxels.max(axis=0) - low + 2, np.uint8)
    mask[tuple((voxels - low).T)] = 1
    write_nifti(path, mask, grid.window(low, mask.shape).affine, "consensus of the LIDC readers")
