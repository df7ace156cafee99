"""Settings that configure themselves from the training rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from voxwise.core.cohort import Case, Cohort, uniform_region
from voxwise.core.errors import InputError
from voxwise.core.grid import as_shape
from voxwise.core.recipe import Recipe
from voxwise.data.cache import Cache, Entry
from voxwise.data.files import Files, case_stamp

_POINT_FIELD_MM = 48.0
_WHOLE_SCAN_VOXELS = 64**3
# A silhouette has no texture to lose, and coarser voxels that are partly filled show its thickness directly.
_SILHOUETTE_VOXELS = 32**3


@dataclass(frozen=True)
class Survey:
    """A case's geometry, from its headers and regions alone. Triples are on the network's axes."""

    spacing: list[float]  # the finest among its phases
    extent: list[float]  # of its first phase, in mm
    diameter: float  # the lesion's longest edge; 0 where that is unknown


def survey(case: Case, files: Files) -> Survey:
    def make() -> Entry:
        places = files.locate(case).values()
        grids = [place.scan.grid.upright()[0] for place in places]
        diameter = max(float(place.lesion.edges.max()) if place.lesion else 0.0 for place in places)
        finest = np.min([grid.spacing for grid in grids], axis=0)
        return {}, vars(Survey(finest.tolist(), grids[0].extent.tolist(), diameter))

    return Survey(**files.cache.get(lambda: ("survey", case_stamp(case)), make)[1])


def is_silhouette(case: Case, files: Files) -> bool | None:
    """Whether the scans have only two values each, as segmentations do; None if they cannot be read."""

    def make() -> Entry:
        arrays = (place.scan.array for place in files.locate(case).values())
        return {}, {"is": all(((array == array.min()) | (array == array.max())).all() for array in arrays)}

    try:
        return files.cache.get(lambda: ("silhouette", case_stamp(case)), make)[1]["is"]
    except InputError:
        return None  # cutting the case will report the cause


def plan_geometry(
    recipe: Recipe, cohort: Cohort, cases: Sequence[Case], surveys: Sequence[Survey], cache: Cache
) -> Recipe:
    """Resolves the region, measurements and crop."""
    kinds = {case.region_kind for case in cases} - {"whole"}
    uniform = uniform_region(case for case in cases if case.regions)
    recipe = recipe.filled(phases=list(cohort.phases), region="lesion" if kinds else "whole")
    lesions = recipe.region == "lesion"
    silhouettes = not lesions and all(is_silhouette(case, Files(cache)) is not False for case in cases[:10])
    recipe = recipe.filled(measurements="thickness" if silhouettes else "contents" if uniform == "mask" else uniform)
    if recipe.measurements == "box" and "mask" in kinds and "box" in kinds:
        raise InputError(
            "Some rows have masks and some boxes, whose sizes would tell them apart. Use --measurements none."
        )

    native = np.median([item.spacing for item in surveys], axis=0)
    if lesions:
        field, spacing = _lesion_field(surveys, native)
    else:
        budget = _SILHOUETTE_VOXELS if recipe.measurements == "thickness" else _WHOLE_SCAN_VOXELS
        field, spacing = _whole_field(surveys, native, budget)
    if recipe.spacing:
        spacing = np.array(recipe.spacing)
    elif recipe.shape:
        spacing = field / recipe.shape
    multiple = 4 if lesions else 1
    shape = np.array(recipe.shape or np.maximum(np.ceil(field / spacing / multiple - 0.01) * multiple, 2), int)
    border = 2 * np.ceil(shape / 8) if lesions else 0
    fixed = recipe.crop == "fixed"
    recipe = recipe.filled(
        shape=as_shape(shape),
        crop_shape=as_shape(shape + border),
        spacing=tuple(float(f"{step:.4g}") for step in spacing) if fixed else None,
    )
    if (np.array(recipe.crop_shape) < shape).any():
        raise InputError(f"crop_shape {recipe.crop_shape} is smaller than shape {recipe.shape}. Set both.")

    return recipe


def _lesion_field(surveys: Sequence[Survey], native: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A cube that holds most lesions with their surroundings, in steps that one changed mask seldom moves."""
    diameters = [item.diameter for item in surveys if item.diameter]
    side = 8 * math.ceil((1.3 * np.percentile(diameters, 75) + 5) / 8) if diameters else _POINT_FIELD_MM
    step = side / (32 if side <= 64 else 48)
    # Slices much thicker than that step are kept as they are; resampling them finer would add only cost.
    return np.full(3, side), np.where(native > 1.7 * step, native, max(step, native.min()))


def _whole_field(surveys: Sequence[Survey], native: np.ndarray, budget: int) -> tuple[np.ndarray, np.ndarray]:
    """The extent of all but the largest scans, with the finest axes coarsened until it fits the budget."""
    field, spacing = np.percentile([item.extent for item in surveys], 95, axis=0), native
    while np.prod(field / spacing) > 1.001 * budget:
        spacing = np.maximum(spacing, spacing.min() * 2 ** (1 / 8))
    return field, spacing


def plan_intensity(recipe: Recipe, modalities: Sequence[str]) -> Recipe:
    """One modality for the cohort, by vote. Only MR, which has no units, is scaled crop by crop."""
    recipe = recipe.filled(modality=max(sorted(set(modalities)), key=modalities.count))
    return recipe.filled(intensity="zscore" if recipe.modality == "mr" else "cohort")


def plan_schedule(recipe: Recipe, cases_per_fold: int, processes: int, length: float) -> Recipe:
    """Resolves batch, epochs and repeats from counts alone, never from a clock, so that a seed fixes the result.

    `length` is the model's own factor on the epochs.
    """
    batch = 16 if cases_per_fold >= 256 else 8 if cases_per_fold >= 32 else 4
    batch = processes * max(math.ceil(batch / processes), 2)
    cases_shown, most = (40_000, 60) if recipe.folds == 1 else (8_000, 40)
    epochs = length * min(max(cases_shown / cases_per_fold, 20), most) / (3 if recipe.effort == "quick" else 1)
    # Folds are an ensemble already. Without them, a network as cheap as the default is worth training twice.
    standard = 2 if recipe.folds == 1 and recipe.model == "auto" else 1
    repeats = {"quick": 1, "standard": standard, "best": 3 * standard}[recipe.effort]
    recipe = recipe.filled(batch=batch, epochs=round(epochs), repeats=repeats)
    assert recipe.epochs
    return recipe.filled(cccl_epochs=max(recipe.epochs // 4, 1) if recipe.cccl == "pretrain" else None)
