"""The one function that turns a case into a tensor, for training and prediction alike."""

from dataclasses import dataclass

import numpy as np

from voxwise.core.cohort import Case
from voxwise.core.crops import COUNT_A_PHASE, SIZE_COUNT, Crops
from voxwise.core.errors import InputError
from voxwise.core.facts import Facts, PhaseFacts
from voxwise.core.grid import Grid
from voxwise.core.recipe import Preparation
from voxwise.core.sampling import box_grid, check_no_gap, resample
from voxwise.core.scan import Scan
from voxwise.data import content, intensity
from voxwise.data.cache import Entry
from voxwise.data.files import Files, Located, case_stamp
from voxwise.data.measurements import contents, thickness
from voxwise.identity.fingerprint import Fingerprint, fingerprint
from voxwise.identity.patients import Identity, dicom_ids

_SHAPING = {"crop", "crop_shape", "spacing", "box_margin", "align"}
_BASELINE_RADIUS_MM = 5.0


@dataclass(frozen=True)
class Cut:
    """A case's crops in their stored intensities."""

    voxels: dict[str, np.ndarray]
    outlines: dict[str, np.ndarray]  # the mask or box on each crop
    facts: Facts
    identity: Identity

    def tensor(self, settings: Preparation) -> Crops:
        """This case alone, scaled, with a zero volume for each absent phase."""
        assert settings.phases and settings.crop_shape and settings.measurements
        blank = np.zeros(settings.crop_shape, np.float16)
        voxels = [
            intensity.scaled(self.voxels[name], settings) if name in self.voxels else blank for name in settings.phases
        ]
        present = [name in self.voxels for name in settings.phases]
        measurements = self.facts.sizes[: SIZE_COUNT[settings.measurements]]
        for name, crop in zip(settings.phases, voxels, strict=True):
            if name not in self.voxels:
                measurements += [np.nan] * COUNT_A_PHASE.get(settings.measurements, 0)
            elif settings.measurements == "contents":
                measurements += contents(crop, self.outlines[name])
            elif settings.measurements == "thickness":
                measurements += thickness(self.voxels[name], settings.spacing)
        return Crops(np.stack(voxels)[None], np.array([present]), np.array([measurements], np.float32))


def cut(case: Case, files: Files, settings: Preparation) -> Cut:
    _check_region(case, settings)
    arrays, facts = files.cache.get(
        lambda: (case_stamp(case), settings.model_dump(include=_SHAPING)), lambda: _cut(case, files, settings)
    )
    phases = {phase: PhaseFacts(**values) for phase, values in facts["phases"].items()}
    prints = [
        Fingerprint(tuple(digests), *(arrays[f"{name}{index}"] for name in ("spacing", "levels", "hashes", "offsets")))
        for index, digests in enumerate(facts["digests"])
    ]
    return Cut(
        {phase: arrays[f"voxels{index}"] for index, phase in enumerate(phases)},
        {phase: arrays[f"outline{index}"] for index, phase in enumerate(phases)},
        Facts(phases, facts["sizes"]),
        Identity(tuple(prints), frozenset(facts["dicom_ids"]), arrays["region"]),
    )


def _check_region(case: Case, settings: Preparation) -> None:
    kind = case.region_kind
    if settings.region == "lesion" and kind == "whole":
        raise InputError("it has no mask, box or point, and lesions are being classified. Give it one.")
    if SIZE_COUNT.get(kind, 0) < SIZE_COUNT[settings.measurements or "none"]:
        raise InputError(
            f"it has a {kind}, but the model measures each lesion's {settings.measured_region}. "
            f"Give it a {settings.measured_region}, or train with --measurements none."
        )
    if settings.crop == "box" and kind == "point":
        raise InputError("it has only a point, but crop = box stretches each lesion's mask or box.")


def _cut(case: Case, files: Files, settings: Preparation) -> Entry:
    located = files.locate(case)
    scans = {phase: place.scan.upright() for phase, place in located.items()}
    arrays: dict[str, np.ndarray] = {}
    phases, digests = {}, []
    for index, (phase, place) in enumerate(located.items()):
        scan, notes = scans[phase], list(place.scan.notes)
        try:
            shift = np.zeros(3)
            if settings.align and place.lesion is not None and place.reference != phase:
                from voxwise.data.align import breathing_shift  # SimpleITK is slow to import

                shift = breathing_shift(scans[place.reference], scan, place.lesion)
            grid = _crop_grid(place, scan, shift, next(iter(scans.values())), settings)
            check_no_gap(scan, grid)
            voxels, filled = resample(scan, grid, as_stored=settings.crop == "box")
            if np.isnan(voxels).all():
                raise InputError("it does not overlap the first phase. Give each phase its own region")
            if np.nanmin(voxels) == np.nanmax(voxels):
                raise InputError(f"every voxel of the crop is {np.nanmin(voxels):g}, so there is nothing to see")
        except InputError as error:
            named = str(case.images[phase].path) in str(error)
            raise (error if named else InputError(f"{case.images[phase]}: {error}.")) from None
        if filled:
            notes.append(f"{filled} NaN or infinite voxels were set to the lowest value around the lesion")
        if shift.any():
            notes.append(f"aligned to {place.reference} by {np.linalg.norm(shift):.1f} mm")
        mask = place.lesion.mask if place.lesion else None
        outline = _outline(place, grid.moved(-shift))
        centre_mean = _mean_in(voxels, _sphere(grid) if place.lesion else outline)
        mean = _mean_in(voxels, outline) if mask is not None else centre_mean
        own = fingerprint(scan, place.lesion.centre if place.lesion else None)
        digests.append(own.digests)
        arrays |= {f"spacing{index}": own.spacing, f"levels{index}": own.levels, f"hashes{index}": own.hashes}
        arrays[f"offsets{index}"] = own.offsets
        notes += mask.notes if mask is not None and place.reference == phase else ()
        arrays |= {f"voxels{index}": voxels, f"outline{index}": outline}
        phases[phase] = vars(
            PhaseFacts(
                grid.affine.tolist(),
                content.modality(scan),
                scan.modality not in ("", "pet"),
                scan.acquired,
                shift.tolist(),
                mean,
                centre_mean,
                float(np.nanmean(voxels)),
                float(np.nanstd(voxels)),
                notes,
            )
        )
    count = SIZE_COUNT.get(case.region_kind, 0)
    sizes = [place.lesion.measurements()[:count] for place in located.values() if place.lesion]
    first = next(iter(located.values()))
    arrays["region"] = np.zeros((3, 3))
    if first.lesion:
        arrays["region"][:] = first.lesion.centre - first.scan.grid.centre, first.lesion.centre, first.lesion.edges
    return arrays, {
        "phases": phases,
        "digests": digests,
        "dicom_ids": sorted(dicom_ids(scan.patient for scan in scans.values())),
        "sizes": np.median(sizes, axis=0).tolist() if count else [],
    }


def _crop_grid(place: Located, scan: Scan, shift: np.ndarray, first: Scan, settings: Preparation) -> Grid:
    assert settings.crop_shape
    if settings.crop == "box":
        box = place.lesion.corners + shift if place.lesion else None
        return box_grid(scan.grid, box, settings.box_margin, settings.crop_shape)
    assert settings.spacing
    centre = place.lesion.centre + shift if place.lesion else first.grid.centre
    return Grid.around(centre, settings.crop_shape, settings.spacing)


def _outline(place: Located, grid: Grid) -> np.ndarray:
    """The mask or box on the crop's grid; nothing for a point or a whole scan."""
    lesion = place.lesion
    if lesion is None or not lesion.edges.any():
        return np.zeros(grid.shape, bool)
    if lesion.mask is not None:
        return resample(lesion.mask, grid, as_stored=True)[0] > 0.499
    outline = np.zeros(grid.shape, bool)
    indices = grid.to_index(lesion.corners).round().astype(int)
    outline[tuple(map(slice, indices.min(axis=0).clip(0), indices.max(axis=0).clip(0) + 1))] = True
    return outline


def _sphere(grid: Grid) -> np.ndarray:
    d, h, w = (
        (np.arange(size) - (size - 1) / 2) ** 2 * step**2 for size, step in zip(grid.shape, grid.spacing, strict=True)
    )
    squared = d[:, None, None] + h[:, None] + w
    return squared <= max(_BASELINE_RADIUS_MM**2, squared.min() * 1.01)


def _mean_in(voxels: np.ndarray, where: np.ndarray) -> float:
    """The mean of the marked voxels that lie in the scan; of the whole crop if there are none."""
    values = voxels[where]
    return float(np.nanmean(voxels if np.isnan(values).all() else values))
