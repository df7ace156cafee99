"""The one function that turns a case into a model's inputs, for training and prediction alike."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from voxwise.core.cohort import Case
from voxwise.core.crops import Crops
from voxwise.core.errors import InputError
from voxwise.core.grid import Grid, corners
from voxwise.core.plan import InputPlan, Outline
from voxwise.core.sampling import check_no_gap
from voxwise.data.cache import Entry
from voxwise.data.cropping import CROPPING, RawCrops, cut_crops
from voxwise.data.files import Files, case_stamp
from voxwise.data.placing import PLACING, Placed, check_outline, place
from voxwise.identity.fingerprint import Fingerprint, fingerprint
from voxwise.identity.patients import Identity, dicom_ids

Step = Callable[[dict[str, Placed]], Entry]
Cached = Callable[[object, Step], Entry]


@dataclass(frozen=True)
class Prepared:
    raw: RawCrops
    crops: Crops
    identity: Identity
    measurements: dict[str, float]  # empty unless the plan asks for radiomics


def prepare(case: Case, files: Files, plan: InputPlan) -> Prepared:
    check_outline(case, plan)
    cached = _cached(case, files, plan)
    shaping = ("crops", plan.model_dump(include=CROPPING))
    raw = RawCrops.from_entry(*cached(shaping, lambda placed: cut_crops(case, placed, plan)))
    measurements = _measurements(cached, plan, plan.outline) if plan.radiomics else {}
    return Prepared(raw, raw.scaled(plan), _identity(cached), measurements)


def measure_alone(case: Case, files: Files, plan: InputPlan) -> dict[str, float]:
    """All that the case's own region allows, whatever the other cases have."""
    if plan.region == "lesion" and not case.regions:
        check_outline(case, plan)
    return _measurements(_cached(case, files, plan), plan, case.region_kind)


def _cached(case: Case, files: Files, plan: InputPlan) -> Cached:
    """Each step is kept apart, so that a change of crop does not measure the case again. All share one reading."""
    placed, stamp = cache(lambda: place(case, files, plan)), cache(lambda: case_stamp(case))
    placing = plan.model_dump(include=PLACING)
    return lambda key, step: files.cache.get(lambda: (key, stamp(), placing), lambda: step(placed()))


def _identity(cached: Cached) -> Identity:
    def step(placed: dict[str, Placed]) -> Entry:
        prints = [fingerprint(own.stored, own.lesion.centre if own.lesion else None) for own in placed.values()]
        arrays = {"region": np.zeros((3, 3))}
        first = next(iter(placed.values()))
        if first.lesion:
            arrays["region"][:] = first.lesion.centre - first.scan.grid.centre, first.lesion.centre, first.lesion.edges
        for index, own in enumerate(prints):
            arrays |= {f"{index}.{name}": array for name, array in own.arrays().items()}
        ids = sorted(dicom_ids(own.scan.patient for own in placed.values()))
        return arrays, {"digests": [own.digests for own in prints], "dicom_ids": ids}

    arrays, facts = cached("identity", step)
    prints = [
        Fingerprint(tuple(digests), **{name: arrays[f"{index}.{name}"] for name in Fingerprint(()).arrays()})
        for index, digests in enumerate(facts["digests"])
    ]
    return Identity(tuple(prints), frozenset(facts["dicom_ids"]), arrays["region"])


def _measurements(cached: Cached, plan: InputPlan, outline: Outline) -> dict[str, float]:
    from voxwise.radiomics.case import Marked, measure

    modalities = {phase.name: phase.modality for phase in plan.phases}

    def marked(phase: str, own: Placed) -> Marked:
        lesion = own.lesion
        if lesion is None:
            return Marked(own.scan, modalities[phase], None, {}, None)
        try:
            check_no_gap(own.scan, Grid.around(lesion.centre, (1, 1, 1), np.ptp(lesion.corners, axis=0)[::-1].clip(1)))
        except InputError as error:
            raise InputError(f"{phase}: {error}.") from None
        if outline == "mask":
            return Marked(own.scan, modalities[phase], lesion.mask, lesion.segments, lesion.corners)
        box = lesion.corners if outline == "box" else corners(lesion.centre, lesion.centre)
        return Marked(own.scan, modalities[phase], None, {}, box)

    def step(placed: dict[str, Placed]) -> Entry:
        found = measure({phase: marked(phase, own) for phase, own in placed.items()})
        return {"values": np.array(list(found.values()))}, {"names": list(found)}

    arrays, facts = cached(("measurements", outline, modalities), step)
    return dict(zip(facts["names"], arrays["values"].tolist(), strict=True))
