"""Reading a whole cohort before any training: every problem at once, and the inputs of the rows that have none."""

import tempfile
from collections.abc import Callable
from contextlib import ExitStack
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

    @property
    def labels(self) -> list[str]:
        return [case.label for case in self.cases]

    def require_named_classes(self) -> None:
        """Where the user listed the classes, each must have a case."""
        if empty := set(self.cohort.classes) - set(self.classes):
            raise InputError(f"No usable row has the class {some(sorted(empty))}. Check the values given to --classes.")


def require_readable(
    table: str, problems: list[Problem], cases: list[Case], skip_invalid: bool, fewest_labels: int = 1
) -> None:
    """Refuses all bad rows together, unless the user has chosen to skip them and enough `cases` are left."""
    enough_left = len({case.label for case in cases}) >= fewest_labels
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
    """The crops go to memory-mapped files in `scratch`, which have no name and so vanish with the process."""
    cohort, problems = surveyed.cohort, list(surveyed.problems)
    slots = {case.name: slot for slot, case in enumerate(surveyed.cases)}
    facts, identities, present, reach, measured = {}, {}, {}, {}, {}
    volume = (len(plan.phases), *plan.crop_shape)
    layouts: dict[str, tuple[tuple[int, ...], type[np.generic]]] = {
        "voxels": (volume, np.float16),
        "outlines": (volume, np.bool_),
    }
    if plan.segments:
        layouts["segments"] = (len(plan.phases), len(plan.segments), *plan.crop_shape), np.uint8
    with ExitStack() as stack:
        files = {kind: stack.enter_context(tempfile.TemporaryFile(dir=scratch)) for kind in layouts}
        for case, result in each_case(surveyed.cases, partial(prepare, plan=plan), cache, "Preparing cases"):
            if isinstance(result, Problem):
                problems.append(result)
                continue
            for kind, file in files.items():
                array = getattr(result.crops, kind)
                file.seek(slots[case.name] * array.nbytes)
                file.write(array.data)
            reach[case.name] = result.crops.reach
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
        crops = Crops(
            present=np.array([present[name] for name in names], bool),
            reach=np.array([reach[name] for name in names]).reshape(-1, 3),
            **{kind: _mapped(file, [slots[name] for name in names], *layouts[kind]) for kind, file in files.items()},
        )

    if noted := [name for name in names if facts[name].notes]:
        say(f"{len(noted)} cases were aligned or mended in reading ({some(noted, 3)}); `voxwise check` shows how.")
    return Audit(
        cohort,
        plan,
        problems + conflicts,
        cases,
        [facts[name] for name in names],
        [identities[name] for name in names],
        crops,
        pd.DataFrame([measured[name] for name in names], index=range(len(names)), dtype=float),
        surveyed.geometry,
    )


def _mapped(file: IO[bytes], slots: list[int], shape: tuple[int, ...], dtype: type[np.generic]) -> np.ndarray:
    """The crops in these rising slots, after closing the gaps that unusable cases left."""
    if not slots:
        return np.zeros((0, *shape), dtype)
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    for target, slot in enumerate(slots):
        if target != slot:
            file.seek(slot * size)
            crop = file.read(size)
            file.seek(target * size)
            file.write(crop)
    file.flush()
    return np.memmap(file, dtype, "r", shape=(len(slots), *shape))
