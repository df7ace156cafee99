"""All the measurements of one case, by name."""

import math
from dataclasses import dataclass

import numpy as np

from voxwise.core.scan import Scan
from voxwise.radiomics import glossary, intensity, regions, surroundings
from voxwise.radiomics.contrasts import WHOLE, Features, contrasts
from voxwise.radiomics.patch import Patch, read_patches, read_whole
from voxwise.radiomics.shape import box_shape, mask_shape
from voxwise.radiomics.texture import texture

_SPHERES = {WHOLE: 10.0, "within_5mm": 5.0, "within_20mm": 20.0}  # around a point, with their radii in mm


@dataclass(frozen=True)
class Marked:
    """One phase of one case, in that phase's own RAS millimetres."""

    scan: Scan  # upright; only a window around the lesion is read
    modality: str  # ct, mr, pet, adc or other
    mask: Scan | None  # boolean, on any grid
    segments: dict[str, Scan]  # the same, for each segment
    corners: np.ndarray | None  # (8, 3): the bounding box; all equal for a point; None for a whole scan


def measure(phases: dict[str, Marked]) -> dict[str, float]:
    """Features named `<phase>.<segment>.<feature>`, with NaN where one is undefined.

    `phases` is in the cohort's order, and an absent phase has no entry.
    """
    shapes: dict[object, Features] = {}
    # Odd lesions divide by zero. Whatever is not finite becomes NaN below.
    with np.errstate(all="ignore"):
        measured = {phase: _phase(marked, shapes) for phase, marked in phases.items()}
        places = [(f"{phase}.{name}", own) for phase, found in measured.items() for name, own in found.items()]
        places += contrasts(measured, {phase: marked.modality for phase, marked in phases.items()})
    return {
        f"{place}.{name}": float(value) if math.isfinite(value) else math.nan
        for place, features in places
        for name, value in features.items()
    }


def _phase(marked: Marked, shapes: dict[object, Features]) -> dict[str, Features]:
    """Features by segment. `shapes` remembers the masks that other phases had."""
    scan, corners = marked.scan, marked.corners
    found: dict[str, Features]
    if marked.mask is not None:
        kind = "mask"
        drawn = {WHOLE: marked.mask} | {name: mask for name, mask in marked.segments.items() if name != WHOLE}
        masks = {name: regions.tidied(mask) for name, mask in drawn.items()}
        found = {name: _shape(mask, shapes) for name, mask in masks.items()}
        placed = {name: regions.under_mask(mask, scan.grid) for name, mask in masks.items() if mask is not None}
    elif corners is None:
        kind, found, placed = "whole", {WHOLE: {}}, {}
    elif np.ptp(corners, axis=0).any():
        kind, found = "box", {WHOLE: box_shape(corners)}
        placed = {WHOLE: regions.in_ellipsoid(corners.mean(axis=0), (corners[[1, 2, 4]] - corners[0]) / 2, scan.grid)}
    else:
        kind, found = "point", {name: {} for name in _SPHERES}
        placed = {name: regions.in_ellipsoid(corners[0], np.eye(3) * mm, scan.grid) for name, mm in _SPHERES.items()}

    outlined = kind in ("mask", "box")
    in_scan = {name: region for name, region in placed.items() if region is not None}
    for name, patch in [(WHOLE, read_whole(scan))] if kind == "whole" else read_patches(scan, in_scan, outlined):
        found[name] = found[name] | _appearance(patch, marked.modality, outlined)
    names = glossary.features_of(kind, marked.modality)
    return {segment: {name: own.get(name, np.nan) for name in names} for segment, own in found.items()}


def _shape(mask: Scan | None, shapes: dict[object, Features]) -> Features:
    if mask is None:
        return {"volume": 0, "foci": 0}
    key = (mask.grid.shape, mask.affine[:3, :3].tobytes(), np.packbits(mask.array).tobytes())
    if key not in shapes:
        shapes[key] = mask_shape(mask)
    return shapes[key]


def _appearance(patch: Patch, modality: str, outlined: bool) -> Features:
    """Everything that the scan's values give. A region that is not `outlined` has no size, edge or surroundings."""
    if not len(patch.own):
        return {}
    features = intensity.first_order(patch.own, patch.spacing.prod())
    if modality == "ct":
        features |= intensity.tissue_fractions(patch.own)
    if modality == "pet":
        features |= intensity.uptake(patch)
    coarse = patch.coarsened()
    if features["range"] > 0 and len(coarse.own):
        levels = np.zeros(coarse.known.shape, np.uint8)
        levels[coarse.known] = intensity.grey_levels(coarse.own)
        features |= texture(levels, co_occurrences_only=not outlined)
    if outlined:
        features |= surroundings.rim_and_core(coarse) | surroundings.surroundings(coarse, features)
        features |= surroundings.edge(patch)
    return features
