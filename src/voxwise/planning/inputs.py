"""Planning how cases become inputs. This comes first, since the rest is planned from the cases that it gives."""

import math
from collections.abc import Sequence

import numpy as np

from voxwise.core.cohort import uniform_region
from voxwise.core.errors import InputError, some
from voxwise.core.grid import as_shape
from voxwise.core.labels import natural
from voxwise.core.plan import BOX_SPACING, InputPlan, Outline
from voxwise.core.recipe import Preparation
from voxwise.data.cropping import MOST_OF_THE_INPUT
from voxwise.data.scales import MODALITY_NAMES
from voxwise.data.survey import Geometry, Survey
from voxwise.planning.modalities import plan_phases

_POINT_FIELD_MM = 48.0
_WHOLE_SCAN_VOXELS = 64**3
_SMALL_SIDES = {2: 20, 3: 16}  # by the number of phases
_MOST_SEGMENT_CHANNELS = 8
_UNREAD = Geometry([1, 1, 1], [1, 1, 1], 0, [])  # where no row can be opened, so that the audit can still say why


def plan_inputs(request: Preparation, surveyed: Survey, small: bool = False) -> InputPlan:
    """From the training rows alone. With `small`, several phases of a lesion share the voxels of one small crop."""
    marked = [case for case in surveyed.training if case.regions]
    region = "foreground" if surveyed.cohort.foreground else request.region or ("lesion" if marked else "whole")
    geometry = [surveyed.geometry[case.name] for case in surveyed.training] or [_UNREAD]
    native = np.median([own.spacing for own in geometry], axis=0)
    phases = len(surveyed.cohort.phases)
    across = _SMALL_SIDES[min(phases, 3)] if small and phases > 1 else None
    field, spacing = _whole_field(geometry, native) if region == "whole" else _lesion_field(geometry, native, across)
    if request.spacing:
        spacing = np.array(request.spacing)
    elif request.shape:
        spacing = field / request.shape
    multiple = 1 if region == "whole" else 4
    shape = np.array(request.shape or np.maximum(np.ceil(field / spacing / multiple - 0.01) * multiple, 2), int)
    crop_shape = request.crop_shape or as_shape(shape if region == "whole" else shape + 2 * np.ceil(shape / 8))
    if (np.array(crop_shape) < shape).any():
        raise InputError(f"crop_shape {crop_shape} is smaller than shape {as_shape(shape)}. Set both.")

    # People segment the interesting cases, so what only some rows have would give their label away.
    common = uniform_region(marked)
    crop = request.crop or ("fitted" if common != "none" and not request.spacing else "fixed")
    radiomics = request.measurements == "radiomics"
    segments = (
        _shared_segments(geometry) if request.segment_channels and common == "mask" and region == "lesion" else ()
    )
    outline: Outline = (
        "whole" if region == "whole" else common if (radiomics or segments) and common != "none" else "point"
    )
    depth, height, width = (float(f"{step:.4g}") for step in spacing)
    return InputPlan(
        phases=plan_phases(request, surveyed.cohort.phases, surveyed.samples),
        region=region,
        outline=outline,
        segments=segments,
        crop=crop,
        shape=as_shape(shape),
        crop_shape=crop_shape,
        spacing=BOX_SPACING if crop == "box" else (depth, height, width),
        box_margin=request.box_margin,
        intensity_scale=request.intensity_scale,
        align=request.align,
        radiomics=radiomics,
    )


def _shared_segments(geometry: Sequence[Geometry]) -> tuple[str, ...]:
    """A lone outline is not shown, since a network that is given one stops looking at the voxels."""
    shared = sorted(set.intersection(*(set(own.segments) for own in geometry)), key=natural)
    return tuple(shared) if 2 <= len(shared) <= _MOST_SEGMENT_CHANNELS else ()


def _lesion_field(
    geometry: Sequence[Geometry], native: np.ndarray, across: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """A cube that holds most lesions with their surroundings, in steps that one changed mask seldom moves."""
    side = _POINT_FIELD_MM
    if diameters := [own.diameter for own in geometry if own.diameter]:
        # Larger lesions are seen through larger voxels, so they need not coarsen the small ones.
        small, usual = np.percentile(diameters, [10, 75])
        whole_scan = np.percentile([max(own.extent) for own in geometry], 95) / MOST_OF_THE_INPUT
        side = 8 * min(math.ceil((1.3 * min(usual, 4 * small) + 5) / 8), max(round(whole_scan / 8), 1))
    step = side / (across or (32 if side <= 64 else 48))
    # Slices much thicker than that step are kept as they are; resampling them finer would add only cost.
    return np.full(3, side), np.where(native > 1.7 * step, native, max(step, native.min()))


def _whole_field(geometry: Sequence[Geometry], native: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The extent of all but the largest scans, with the finest axes coarsened until it fits the budget."""
    field, spacing = np.percentile([own.extent for own in geometry], 95, axis=0), native
    while np.prod(field / spacing) > 1.001 * _WHOLE_SCAN_VOXELS:
        spacing = np.maximum(spacing, spacing.min() * 2 ** (1 / 8))
    return field, spacing


def describe_modalities(plan: InputPlan, with_scales: bool = True) -> str:
    scales = {
        "cohort": "on one scale for all cases",
        "zscore": "each crop standardised by itself",
        "minmax": "each crop scaled to [0, 1]",
        "fixed": "on a fixed scale",
    }
    kinds = {phase.name: MODALITY_NAMES[phase.modality] for phase in plan.phases}
    if with_scales:
        kinds = {phase.name: f"{kinds[phase.name]}, {scales[phase.intensity]}" for phase in plan.phases}
    if len(set(kinds.values())) == 1:
        return f"Modality: {kinds[plan.phases[0].name]} (set with --modality)."
    return f"Modality: {'; '.join(f'{name} is {kind}' for name, kind in kinds.items())} (set with --modality)."


def describe(plan: InputPlan) -> str:
    size = "" if plan.crop == "box" else f" of {' x '.join(f'{step:g}' for step in plan.spacing)} mm"
    places = {
        "lesion": "around each lesion",
        "whole": "of the whole scan",
        "foreground": "around each scan's foreground",
    }
    zoom = ", zoomed where a lesion is very large or small" if plan.crop == "fitted" else ""
    segments = f" A network also sees the segments {some(plan.segments)}." if plan.segments else ""
    return (
        f"{describe_modalities(plan)} "
        f"Input: {' x '.join(map(str, plan.shape))} voxels{size}, {places[plan.region]}{zoom}.{segments}"
    )
