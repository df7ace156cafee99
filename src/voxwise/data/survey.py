"""A first look at a cohort, from which its crops are planned: every header and region, and a few scans' voxels."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np

from voxwise.core import limits
from voxwise.core.cohort import Case, Cohort, with_foreground_masks
from voxwise.core.errors import InputError, Problem
from voxwise.core.facts import Values
from voxwise.data.cache import Cache, Entry
from voxwise.data.files import Files, case_stamp
from voxwise.data.scales import in_suv, values_of
from voxwise.data.workers import each_case
from voxwise.identity.fingerprint import sampled_values

_SAMPLED_CASES = 16


@dataclass(frozen=True)
class Geometry:
    """A case's, from its headers and regions alone. Triples are on the network's axes."""

    spacing: list[float]  # the finest among its phases
    extent: list[float]  # of its first phase, in mm
    diameter: float  # the lesion's longest edge; 0 where that is unknown
    segments: list[str]  # those that each of its phases has


@dataclass(frozen=True)
class Sample:
    """One scan whose voxels were looked at."""

    phase: str
    values: Values
    width: float  # in mm, in plane
    two_valued: bool


@dataclass(frozen=True)
class Survey:
    cohort: Cohort
    problems: list[Problem]
    cases: list[Case]  # those that could be opened, in the table's order
    geometry: dict[str, Geometry]  # by case
    samples: Sequence[Sample] = ()  # of training cases

    @property
    def training(self) -> list[Case]:
        return [case for case in self.cases if case.split not in ("val", "test")] or self.cases


def survey(cohort: Cohort, cache: Cache) -> Survey:
    if len(cohort.classes) > limits.CLASSES:
        raise InputError(
            f"{cohort.name} has {len(cohort.classes)} different labels; the limit is {limits.CLASSES}. "
            "Is that the label column? For a quantity, give --task continuous."
        )
    problems, geometry = list(cohort.problems), {}
    for case, result in each_case(cohort.cases, _geometry, cache, "Reading headers"):
        if isinstance(result, Problem):
            problems.append(result)
        else:
            geometry[case.name] = result
    return Survey(cohort, problems, [case for case in cohort.cases if case.name in geometry], geometry)


def with_samples(surveyed: Survey, cache: Cache, find_foreground: bool) -> Survey:
    """With `find_foreground`, scans that have no region and only two values become their own masks."""
    training = surveyed.training
    sampled = training[:: -(-len(training) // _SAMPLED_CASES) or 1]
    # A phase that few cases have must be seen too.
    for phase in surveyed.cohort.phases:
        if sum(phase in case.images for case in sampled) < 4:
            sampled += [case for case in training if phase in case.images and case not in sampled][:4]
    # A scan that cannot be read is left for the audit to report.
    looked_at = [own for _, own in each_case(sampled, _samples, cache, "Sampling scans")]
    samples = [sample for own in looked_at if not isinstance(own, Problem) for sample in own]
    unmarked = not any(case.regions for case in surveyed.cohort.cases)
    if find_foreground and unmarked and samples and all(sample.two_valued for sample in samples):
        surveyed = survey(with_foreground_masks(surveyed.cohort), cache)
    return replace(surveyed, samples=samples)


def _geometry(case: Case, files: Files) -> Geometry:
    def make() -> Entry:
        places = files.locate(case).values()
        grids = [place.scan.grid.upright()[0] for place in places]
        diameter = max(float(place.lesion.edges.max()) if place.lesion else 0.0 for place in places)
        finest = np.min([grid.spacing for grid in grids], axis=0)
        segments = set.intersection(*(set(place.lesion.segments if place.lesion else ()) for place in places))
        return {}, vars(Geometry(finest.tolist(), grids[0].extent.tolist(), diameter, sorted(segments)))

    return Geometry(**files.cache.get(lambda: ("geometry", case_stamp(case)), make)[1])


def _samples(case: Case, files: Files) -> list[Sample]:
    def make() -> Entry:
        samples = []
        for phase, source in case.images.items():
            scan = in_suv(files.scan(source)).upright()
            voxels = sampled_values(scan)
            two_valued = bool(((voxels == voxels.min()) | (voxels == voxels.max())).all())
            samples.append(asdict(Sample(phase, values_of(scan), float(scan.grid.extent[1:].min()), two_valued)))
        return {}, {"samples": samples}

    stored = files.cache.get(lambda: ("samples", case_stamp(case)), make)[1]["samples"]
    return [Sample(**own | {"values": Values(**own["values"])}) for own in stored]
