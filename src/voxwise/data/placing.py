"""A case's scans in their units, each with its lesion where that phase has it."""

from dataclasses import dataclass

import numpy as np

from voxwise.core.cohort import Case
from voxwise.core.errors import InputError
from voxwise.core.plan import OUTLINES, InputPlan
from voxwise.core.scan import Scan
from voxwise.data.files import Files
from voxwise.data.lesion import Lesion
from voxwise.data.scales import in_suv

PLACING = {"align", "foci", "suv"}  # the parts of a plan that `place` reads


@dataclass(frozen=True)
class Placed:
    scan: Scan  # upright
    stored: Scan  # the same in the file's own units
    lesion: Lesion | None  # moved by `shift`
    shift: np.ndarray  # the correction for breathing, in RAS mm
    notes: list[str]


def check_outline(case: Case, plan: InputPlan) -> None:
    kind = case.region_kind
    if plan.region == "lesion" and kind == "whole":
        raise InputError("it has no mask, box or point, and lesions are being classified. Give it one.")
    if plan.crop == "box" and kind == "point":
        raise InputError("it has only a point, but crop = box stretches each lesion's mask or box.")
    if OUTLINES.index(kind) < OUTLINES.index(plan.outline):
        flags = "--measurements none --no-segment-channels" if plan.segments else "--measurements none"
        raise InputError(
            f"it has a {kind}, but the model measures each lesion's {plan.outline}. "
            f"Give it a {plan.outline}, or train with {flags}."
        )


def place(case: Case, files: Files, plan: InputPlan) -> dict[str, Placed]:
    located = files.locate(case, plan.foci)
    stored = {phase: own.scan.upright() for phase, own in located.items()}
    placed = {}
    for phase, own in located.items():
        shift, lesion, notes = np.zeros(3), own.lesion, list(own.scan.notes)
        if lesion is not None and own.reference == phase:
            notes += lesion.mask.notes if lesion.mask is not None else ()
        elif lesion is not None and plan.align:
            from voxwise.data.align import breathing_shift  # SimpleITK is slow to import

            shift = breathing_shift(stored[own.reference], stored[phase], lesion)
            if shift.any():
                lesion = lesion.moved(shift)
                notes.append(f"aligned to {own.reference} by {np.linalg.norm(shift):.1f} mm")
        scan = in_suv(stored[phase]) if plan.suv else stored[phase]
        placed[phase] = Placed(scan, stored[phase], lesion, shift, notes)
    return placed
