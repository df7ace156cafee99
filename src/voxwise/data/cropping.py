"""Cutting each phase's crop around the lesion."""

from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from voxwise.core.cohort import Case
from voxwise.core.crops import FULL, Crops, centre
from voxwise.core.errors import InputError
from voxwise.core.facts import Facts, PhaseFacts, Values
from voxwise.core.grid import NETWORK_AXES, Grid
from voxwise.core.plan import InputPlan
from voxwise.core.sampling import box_grid, check_no_gap, resample
from voxwise.core.windows import fitting_preset
from voxwise.data import intensity
from voxwise.data.cache import Entry
from voxwise.data.lesion import Lesion, outline_on
from voxwise.data.placing import Placed
from voxwise.data.scales import values_of

CROPPING = {"crop", "shape", "crop_shape", "spacing", "box_margin", "segments"}  # what `cut_crops` reads of a plan
# In a fitted crop, the most and the least of the network's input that a lesion may span.
MOST_OF_THE_INPUT, _LEAST_OF_THE_INPUT = 1 / 1.15, 1 / 8
_BASELINE_RADIUS_MM = 5.0


@dataclass(frozen=True)
class RawCrops:
    """A case's crops in the scans' own units."""

    voxels: dict[str, np.ndarray]
    outlines: dict[str, np.ndarray]  # the mask or box on each crop
    segments: dict[str, np.ndarray]  # as in `Crops`
    facts: Facts

    @classmethod
    def from_entry(cls, arrays: dict[str, np.ndarray], facts: dict[str, Any]) -> Self:
        phases = {
            name: PhaseFacts(**own | {"values": Values(**own["values"])}) for name, own in facts["phases"].items()
        }
        voxels, outlines, segments = (
            {phase: arrays[f"{kind}{index}"] for index, phase in enumerate(phases)}
            for kind in ("voxels", "outline", "segments")
        )
        return cls(voxels, outlines, segments, Facts(phases, facts["log_edges"], facts["log_volume"]))

    def scaled(self, plan: InputPlan) -> Crops:
        """This case alone, with a zero volume for each absent phase."""
        voxels = np.zeros((1, len(plan.phases), *plan.crop_shape), np.float16)
        segments = np.zeros((1, len(plan.phases), len(plan.segments), *plan.crop_shape), np.uint8)
        outlines = np.zeros(voxels.shape, bool)
        for index, phase in enumerate(plan.phases):
            if phase.name in self.voxels:
                outlines[0, index] = self.outlines[phase.name]
                voxels[0, index] = intensity.scaled(self.voxels[phase.name], phase, plan.intensity_scale)
                segments[0, index] = self.segments[phase.name]
        present = np.array([[name in self.voxels for name in plan.phase_names]])
        return Crops(voxels, present, segments if plan.segments else None, outlines, self._reach(plan)[None])

    def _reach(self, plan: InputPlan) -> np.ndarray:
        """A point's lesion is taken to fill the middle half of the input."""
        marked = np.argwhere(np.any(list(self.outlines.values()), axis=0))
        middle = (np.array(plan.crop_shape) - 1) / 2
        return np.abs(marked - middle).max(axis=0) if len(marked) else np.array(plan.shape) / 4


def cut_crops(case: Case, placed: dict[str, Placed], plan: InputPlan) -> Entry:
    arrays: dict[str, np.ndarray] = {}
    phases = {}
    for index, ((phase, own), grid) in enumerate(zip(placed.items(), _grids(placed, plan), strict=True)):
        try:
            check_no_gap(own.scan, grid)
            voxels, filled = resample(own.scan, grid, as_stored=plan.crop == "box")
            if np.isnan(voxels).all():
                raise InputError("it does not overlap the first phase. Give each phase its own region")
            if np.nanmin(voxels) == np.nanmax(voxels):
                raise InputError(f"every voxel of the crop is {np.nanmin(voxels):g}, so there is nothing to see")
        except InputError as error:
            named = str(case.images[phase].path) in str(error)
            raise (error if named else InputError(f"{case.images[phase]}: {error}.")) from None
        notes = list(own.notes)
        if filled:
            notes.append(f"{filled} NaN or infinite voxels were set to the lowest value around the lesion")
        outline = outline_on(grid, own.lesion)
        centre_mean = _mean_in(voxels, _sphere(grid) if own.lesion else outline)
        arrays |= {f"voxels{index}": voxels, f"outline{index}": outline}
        arrays[f"segments{index}"] = _segments(own.lesion, grid, plan.segments)
        phases[phase] = PhaseFacts(
            affine=grid.affine.tolist(),
            values=values_of(own.scan),
            acquired=own.scan.acquired,
            shift=own.shift.tolist(),
            mean=_mean_in(voxels, outline) if own.lesion and own.lesion.mask else centre_mean,
            centre_mean=centre_mean,
            level=float(np.nanmean(voxels)),
            spread=float(np.nanstd(voxels)),
            window=fitting_preset(centre(voxels, tuple(-(-size // 2) for size in voxels.shape))),
            segments=sorted(own.lesion.segments) if own.lesion else [],
            notes=notes,
        )
    lesions = [own.lesion for own in placed.values() if own.lesion]
    log_edges, log_volume = [], None
    if case.region_kind in ("box", "mask"):
        log_edges = np.median(np.log1p([lesion.edges for lesion in lesions]), axis=0).tolist()
    if case.region_kind == "mask":
        log_volume = float(np.median(np.log1p([lesion.volume for lesion in lesions])))
    return arrays, asdict(Facts(phases, log_edges, log_volume))


def _grids(placed: dict[str, Placed], plan: InputPlan) -> list[Grid]:
    if plan.crop == "box":
        return [
            box_grid(own.scan.grid, own.lesion.corners if own.lesion else None, plan.box_margin, plan.crop_shape)
            for own in placed.values()
        ]
    spacing = np.array(plan.spacing)
    if plan.crop == "fitted":
        spacing = spacing * _zoom([own.lesion for own in placed.values() if own.lesion], spacing * plan.shape)
    middle = next(iter(placed.values())).scan.grid.centre
    return [
        Grid.around(own.lesion.centre if own.lesion else middle, plan.crop_shape, spacing) for own in placed.values()
    ]


def _zoom(lesions: list[Lesion], field: np.ndarray) -> float:
    """The factor on the voxel size at which the lesion is neither cut off nor a speck; 1 for most lesions."""
    share = max((float((np.ptp(lesion.corners @ NETWORK_AXES, axis=0) / field).max()) for lesion in lesions), default=0)
    return share / float(np.clip(share, _LEAST_OF_THE_INPUT, MOST_OF_THE_INPUT)) if share else 1.0


def _segments(lesion: Lesion | None, grid: Grid, names: tuple[str, ...]) -> np.ndarray:
    """Partly filled voxels keep a thin wall's thickness on a coarse grid."""
    filled = np.zeros((len(names), *grid.shape), np.uint8)
    for target, name in zip(filled, names, strict=True):
        if lesion and name in lesion.segments:
            target[:] = (FULL * resample(lesion.segments[name], grid, as_stored=True)[0]).round()
    return filled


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
