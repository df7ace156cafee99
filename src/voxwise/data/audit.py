"""Reading a whole cohort before any training: every problem at once, and the inputs of the rows that have none."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np
import pandas as pd

from voxwise.core.cohort import Case, Cohort
from voxwise.core.crops import Crops
from voxwise.core.errors import InputError, Problem, refusal, some
from voxwise.core.facts import Facts
from voxwise.core.plan import InputPlan
from voxwise.core.progress import say
from voxwise.data.cache import Cache
from voxwise.data.prepare import Prepared, prepare
from voxwise.data.scales import scale_problems
from voxwise.data.split_problems import split_problems
from voxwise.data.survey import Geometry, Survey
from voxwise.data.workers import each_case
from voxwise.identity.patients import Identity, with_patients
from voxwise.io.arrays import forget_archive

Features = dict[str, float]


@dataclass(frozen=True)
class Audit:
    """The usable cases in the table's order, with `facts`, `identities`, `crops` and `measurements` in step."""

    cohort: Cohort
    plan: InputPlan
    problems: list[Problem]
    cases: list[Case]
    facts: list[Facts]
    identities: list[Identity]
    crops: Crops
    measurements: pd.DataFrame
    geometry: dict[str, Geometry]

    @property
    def classes(self) -> tuple[str, ...]:
        present = {case.label for case in self.cases}
        return tuple(name for name in self.cohort.classes if name in present)

    @property
    def aligned(self) -> bool:
        """Whether any phase was moved."""
        return any(any(phase.shift) for facts in self.facts for phase in facts.phases.values())

    def require_classes(self, all_named: bool) -> None:
        """With `all_named`, the user listed the classes, and each must have a case."""
        if all_named and (empty := set(self.cohort.classes) - set(self.classes)):
            raise InputError(f"No usable row has the class {some(sorted(empty))}. Check the values given to --classes.")
        if len(self.classes) < 2:
            found = f"only one class, {self.classes[0]}" if self.classes else "no labelled case"
            raise InputError(f"{self.cohort.name} has {found}. A classifier needs at least two classes.")


def require_readable(
    table: str, problems: list[Problem], cases: list[Case], skip_invalid: bool, fewest_classes: int = 1
) -> None:
    """Refuses all bad rows together, unless the user has chosen to skip them and enough `cases` are left."""
    enough_left = len({case.label for case in cases}) >= fewest_classes
    if problems and not (skip_invalid and enough_left):
        count = len({(problem.row, problem.case) for problem in problems})
        way_out = f"{count} of the rows cannot be used. Correct them, or leave them out with --skip-invalid."
        if not enough_left:
            way_out = f"{'Too few rows' if cases else 'No row'} can be used as the table stands."
        raise refusal(table, problems, way_out)
    if not cases:
        raise InputError(f"{table} has no row with a wanted label.")


def audit(
    surveyed: Survey,
    plan: InputPlan,
    cache: Cache,
    scratch: Path,
    distinct_patients: bool = False,
    measurements: Callable[[Prepared], Features] = lambda prepared: prepared.measurements,
) -> Audit:
    """The crops go to one memory-mapped file in `scratch`, which has no name and so vanishes with the process."""
    cohort, problems = surveyed.cohort, list(surveyed.problems)
    slots = {case.name: slot for slot, case in enumerate(surveyed.cases)}
    facts, identities, present, measured = {}, {}, {}, {}
    with tempfile.TemporaryFile(dir=scratch) as file:
        for case, result in each_case(surveyed.cases, partial(prepare, plan=plan), cache, "Preparing cases"):
            if isinstance(result, Problem):
                problems.append(result)
                continue
            file.seek(slots[case.name] * result.crops.voxels.nbytes)
            file.write(result.crops.voxels.data)
            facts[case.name], identities[case.name] = result.raw.facts, result.identity
            present[case.name], measured[case.name] = result.crops.present[0], measurements(result)
        forget_archive()

        cases = [case for case in surveyed.cases if case.name in facts]
        conflicts = scale_problems(cases, [facts[case.name] for case in cases], plan.phases)
        if cases and not cohort.benchmark:  # a benchmark's published split stands as it is
            cases, shared = with_patients(cases, [identities[case.name] for case in cases], distinct_patients)
            conflicts += shared
        conflicts += split_problems(cases + [case for case in cohort.cases if case.patient and case.name not in facts])
        failed = {problem.case for problem in conflicts}
        cases = [case for case in cases if case.name not in failed]
        names = [case.name for case in cases]
        voxels = _mapped(file, [slots[name] for name in names], (len(plan.phases), *plan.crop_shape))

    if noted := [name for name in names if facts[name].notes]:
        say(f"{len(noted)} cases were aligned or mended in reading ({some(noted, 3)}); `voxwise check` shows how.")
    return Audit(
        cohort,
        plan,
        problems + conflicts,
        cases,
        [facts[name] for name in names],
        [identities[name] for name in names],
        Crops(voxels, np.array([present[name] for name in names], bool)),
        pd.DataFrame([measured[name] for name in names], index=range(len(names)), dtype=float),
        surveyed.geometry,
    )


def _mapped(file: IO[bytes], slots: list[int], shape: tuple[int, ...]) -> np.ndarray:
    """The crops in these rising slots, after closing the gaps that unusable cases left."""
    if not slots:
        return np.zeros((0, *shape), np.float16)
    size = int(np.prod(shape)) * np.dtype(np.float16).itemsize
    for target, slot in enumerate(slots):
        if target != slot:
            file.seek(slot * size)
            crop = file.read(size)
            file.seek(target * size)
            file.write(crop)
    file.flush()
    return np.memmap(file, np.float16, "r", shape=(len(slots), *shape))
