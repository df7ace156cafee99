"""The files of a few cases, each opened once, and the lesion that they put in each phase."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from voxwise.core.cohort import SHARED, Box, Case, Mask, Point, Source
from voxwise.core.errors import InputError
from voxwise.core.scan import Scan
from voxwise.data.cache import Cache, Entry
from voxwise.data.lesion import Foci, Lesion, from_coordinates, part_within, without_strays
from voxwise.io.masks import foreground, read_mask
from voxwise.io.scans import file_format, open_scan, stamp


@dataclass(frozen=True)
class Located:
    scan: Scan  # as stored
    lesion: Lesion | None
    reference: str  # the phase to align it to: the one that the lesion was marked on, or itself where that is unknown


class Files:
    def __init__(self, cache: Cache) -> None:
        self.cache = cache
        self._scans: dict[Source, Scan] = {}

    def scan(self, source: Source) -> Scan:
        if source not in self._scans:
            self._scans[source] = open_scan(source)
        return self._scans[source]

    def locate(self, case: Case, foci: Foci = "all") -> dict[str, Located]:
        """Every phase's scan and lesion. Reports all of the case's faults together.

        Of a mask in pieces, `nearby` keeps the largest and those close to it, and `all` everything but far specks.
        """
        scans, marked, faults = {}, {}, []
        for phase, source in case.images.items():
            try:
                scans[phase] = self.scan(source)
            except InputError as error:
                faults.append(str(error))
        complete = not faults
        for key, region in case.regions.items():
            try:
                if isinstance(region, Mask):
                    marked[key] = self._from_mask(region, key, case, scans if complete else {}, foci)
                elif complete:
                    marked[key] = _from_coordinates(region, key, case, scans), key
            except InputError as error:
                faults.append(str(error))
        if faults:
            raise InputError(" ".join(dict.fromkeys(faults)))
        if not marked:
            return {phase: Located(scan, None, phase) for phase, scan in scans.items()}

        fallback = marked.get(SHARED) or next(iter(marked.values()))
        located = {}
        for phase, scan in scans.items():
            lesion, drawn_on = marked.get(phase, fallback)
            if not scan.grid.contains(lesion.centre):
                centre = ", ".join(f"{number:.1f}" for number in lesion.centre)
                raise InputError(
                    f"the lesion, at RAS ({centre}) mm, lies outside {case.images[phase]}. "
                    "Check that the region belongs to this scan and has kept its origin and orientation."
                )
            located[phase] = Located(scan, lesion, drawn_on if drawn_on in scans else phase)
        return located

    def _from_mask(self, region: Mask, key: str, case: Case, scans: dict[str, Scan], foci: Foci) -> tuple[Lesion, str]:
        """The lesion, and the phase that it was drawn on where that is known."""

        def make() -> Entry:
            _check_spacing(region, [case.images[key]] if key else list(case.images.values()))
            unused = self._unused(case) if scans else {}
            if region.foreground:
                whole, segments, phases = foreground(self.scan(region.source), region.source)
            else:
                whole, segments, phases = read_mask(region, scans | unused, key)
            mask, strays = without_strays(whole, foci)
            parts = {title: part for title, segment in segments.items() if (part := part_within(segment, mask))}
            arrays: dict[str, np.ndarray] = {}
            for index, part in enumerate([mask, *parts.values()]):
                arrays |= {f"voxels{index}": part.array, f"affine{index}": part.affine}
            notes = list(whole.notes)
            if strays:
                notes.append(f"{strays} mask voxels far from the main lesion were left out")
            # A phase that cannot be opened may be the one that the mask was drawn on.
            known = len(phases) == 1 and len(unused) == len(case.unused)
            return arrays, {"segments": list(parts), "notes": notes, "drawn_on": key or (phases[0] if known else "")}

        arrays, facts = self.cache.get(
            lambda: (stamp(region.source), region, key, foci, list(scans), _scans_stamp(case)), make
        )
        mask = Scan.of(arrays["voxels0"], arrays["affine0"], notes=tuple(facts["notes"]))
        # People spell one structure in many ways.
        segments = {
            " ".join(title.casefold().split()): Scan.of(arrays[f"voxels{index}"], arrays[f"affine{index}"])
            for index, title in enumerate(facts["segments"], 1)
        }
        return Lesion(mask.grid.corners, mask, segments), facts["drawn_on"]

    def _unused(self, case: Case) -> dict[str, Scan]:
        scans = {}
        for phase, source in case.unused.items():
            with suppress(InputError):  # it may have been left out for that very reason
                scans[phase] = self.scan(source)
        return scans


def case_stamp(case: Case) -> list[object]:
    """Changes whenever the case's regions or any of its files do."""
    masks = [stamp(region.source) for region in case.regions.values() if isinstance(region, Mask)]
    return [list(case.images), case.regions, masks, _scans_stamp(case)]


def _scans_stamp(case: Case) -> list[object]:
    stamps: list[object] = [(phase, stamp(source)) for phase, source in case.images.items()]
    for phase, source in case.unused.items():
        with suppress(InputError, OSError):
            stamps.append((phase, stamp(source)))
    return stamps


def _check_spacing(region: Mask, images: list[Source]) -> None:
    """A SEG or RTSTRUCT holds positions on the scan as its header had it, which `#spacing` has stretched since."""
    stretched = [source for source in images if "spacing" in source.select and file_format(source.path) == "dicom"]
    settled = {"spacing", "place"} & set(region.source.select)
    if stretched and not settled and file_format(region.source.path) == "dicom":
        raise InputError(
            f"its scan is given a #spacing, but the mask {region.source} is not. Give it the same; "
            "a SEG or RTSTRUCT has to be converted to NIfTI first."
        )


def _from_coordinates(region: Point | Box, key: str, case: Case, scans: dict[str, Scan]) -> Lesion:
    phase = key or next(iter(scans))
    grid = scans[phase].grid
    if key == SHARED and region.frame == "voxel" and not all(grid.matches(scan.grid) for scan in scans.values()):
        raise InputError(
            "its phases are on different grids, so voxel indices are ambiguous. "
            f"Say whose they are with a suffix on the column, such as _voxel_{phase}."
        )
    return from_coordinates(region, grid, case.images[phase])
