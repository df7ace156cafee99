"""The files of a few cases, each opened once, and the lesion that they put in each phase."""

from dataclasses import dataclass

import numpy as np

from voxwise.core.cohort import SHARED, Case, Mask, Source
from voxwise.core.errors import InputError
from voxwise.core.grid import Grid, as_shape
from voxwise.core.scan import Scan
from voxwise.data.cache import Cache, Entry
from voxwise.data.lesion import Lesion, from_coordinates, without_strays
from voxwise.io.masks import read_mask
from voxwise.io.scans import open_scan, stamp


@dataclass(frozen=True)
class Located:
    scan: Scan  # as stored
    lesion: Lesion | None
    reference: str  # the phase that the lesion was marked on


class Files:
    def __init__(self, cache: Cache) -> None:
        self.cache = cache
        self._scans: dict[Source, Scan] = {}

    def scan(self, source: Source) -> Scan:
        if source not in self._scans:
            self._scans[source] = open_scan(source)
        return self._scans[source]

    def locate(self, case: Case) -> dict[str, Located]:
        """Every phase's scan and lesion. Reports all of the case's faults together."""
        scans, masks, faults = {}, {}, []
        for phase, source in case.images.items():
            try:
                scans[phase] = self.scan(source)
            except InputError as error:
                faults.append(str(error))
        for phase, region in case.regions.items():
            try:
                if isinstance(region, Mask):
                    masks[phase] = self._mask(region, case, scans)
            except InputError as error:
                faults.append(str(error))
        if faults:
            raise InputError(" ".join(dict.fromkeys(faults)))
        if not case.regions:
            return {phase: Located(scan, None, phase) for phase, scan in scans.items()}

        marked = {key: _marked(case, key, scans, masks.get(key)) for key in case.regions}
        fallback = marked.get(SHARED) or next(iter(marked.values()))
        located = {phase: Located(scan, *marked.get(phase, fallback)) for phase, scan in scans.items()}
        for phase, place in located.items():
            if place.lesion is not None and not place.scan.grid.contains(place.lesion.centre):
                centre = ", ".join(f"{number:.1f}" for number in place.lesion.centre)
                raise InputError(
                    f"the lesion, at RAS ({centre}) mm, lies outside {case.images[phase]}. "
                    "Check that the region belongs to this scan and has kept its origin and orientation."
                )
        return located

    def _mask(self, region: Mask, case: Case, scans: dict[str, Scan]) -> Scan:
        def make() -> Entry:
            whole, grid = read_mask(region, self.scan)
            mask, strays = without_strays(whole)
            arrays = {"voxels": mask.array, "affine": mask.affine, "file_affine": grid.affine}
            return arrays, {"strays": strays, "file_shape": grid.shape}

        arrays, facts = self.cache.get(lambda: (stamp(region.source), region.value), make)
        _check_header(region, Grid(as_shape(facts["file_shape"]), arrays["file_affine"]), case, scans)
        note = f"{facts['strays']} mask voxels far from the main lesion were left out"
        return Scan.of(arrays["voxels"], arrays["affine"], notes=(note,) if facts["strays"] else ())


def case_stamp(case: Case) -> list[object]:
    """Changes whenever the case's regions or any of its files do."""
    return [list(case.images), case.regions, *map(stamp, case.sources)]


def _check_header(region: Mask, grid: Grid, case: Case, scans: dict[str, Scan]) -> None:
    """A mask of a scan's shape with a blank header can still fall inside that scan, in the wrong place."""
    alike = [phase for phase, scan in scans.items() if sorted(scan.grid.shape) == sorted(grid.shape)]
    if not alike or any(grid.upright()[0].matches(scans[phase].grid.upright()[0]) for phase in alike):
        return
    if "spacing" in case.images[alike[0]].select and "spacing" not in region.source.select:
        raise InputError(f"its scan is given a #spacing, but the mask {region.source} is not. Give it the same.")
    if np.allclose(grid.spacing, 1) and not grid.affine[:3, 3].any():
        raise InputError(
            f"the mask {region.source} has the scan's shape, but 1 mm voxels at the origin, so it lies outside the "
            "scan or in the wrong place. Save it with the scan's own header."
        )


def _marked(case: Case, key: str, scans: dict[str, Scan], mask: Scan | None) -> tuple[Lesion, str]:
    """A region as a lesion, and the phase that it was marked on."""
    region, phase = case.regions[key], key or next(iter(scans))
    if isinstance(region, Mask):
        assert mask is not None
        on_lattice = [name for name, scan in scans.items() if _shares_lattice(mask, scan)]
        return Lesion(mask.grid.corners, mask), key or (on_lattice or [phase])[0]
    grid = scans[phase].grid
    if key == SHARED and region.frame == "voxel" and not all(grid.matches(scan.grid) for scan in scans.values()):
        raise InputError(
            "its phases are on different grids, so voxel indices are ambiguous. "
            f"Say whose they are with a suffix on the column, such as _voxel_{phase}."
        )
    return from_coordinates(region, grid, case.images[phase]), phase


def _shares_lattice(mask: Scan, scan: Scan) -> bool:
    indices = scan.grid.to_index(mask.grid.to_world(np.vstack([np.zeros(3), np.eye(3)])))
    steps = np.abs(indices[1:] - indices[0]).sum(axis=1)
    return np.allclose(indices, indices.round(), atol=0.02) and np.allclose(steps, 1, atol=0.02)
