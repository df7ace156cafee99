"""Reading a whole cohort before any training: every problem at once, and the crops of the rows that have none."""

import itertools
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

from voxwise.core import limits
from voxwise.core.cohort import Case, Cohort
from voxwise.core.crops import Crops
from voxwise.core.errors import InputError, Problem, refusal, some
from voxwise.core.facts import Facts
from voxwise.core.progress import say
from voxwise.core.recipe import Preparation, Recipe
from voxwise.data import plan
from voxwise.data.cache import Cache
from voxwise.data.prepare import Cut, cut
from voxwise.data.splits import split_problems
from voxwise.data.workers import each_case
from voxwise.identity.patients import Identity, with_patients
from voxwise.io.arrays import forget_archive

_MODALITY_VOTERS = 25


@dataclass(frozen=True)
class Audit:
    """`cases`, `facts`, `identities` and `rows` run in step; `crops` is indexed by `rows`."""

    cohort: Cohort
    recipe: Recipe  # with its preparation resolved
    problems: list[Problem]
    cases: list[Case] = field(default_factory=list)
    facts: list[Facts] = field(default_factory=list)
    identities: list[Identity] = field(default_factory=list)
    crops: Crops | None = None
    rows: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    surveys: dict[str, plan.Survey] = field(default_factory=dict)

    @property
    def classes(self) -> tuple[str, ...]:
        present = {case.label for case in self.cases}
        return tuple(name for name in self.cohort.classes if name in present)

    @property
    def as_tabled(self) -> list[Case]:
        """`cases` with only the patient ids that the table gave, and none of those made up for them."""
        tabled = {case.name: case for case in self.cohort.cases}
        return [
            replace(tabled[case.name], patient="") if self.cohort.arrays else tabled[case.name] for case in self.cases
        ]

    def require_readable(self, fewest_classes: int = 1) -> Crops:
        """Refuses all bad rows together, unless the user has chosen to skip them."""
        enough_left = len(self.classes) >= fewest_classes
        if self.problems and not (self.recipe.skip_invalid and enough_left):
            count = len({(problem.row, problem.case) for problem in self.problems})
            way_out = f"{count} of the rows cannot be used. Correct them, or leave them out with --skip-invalid."
            if not enough_left:
                way_out = f"{'Too few rows' if self.cases else 'No row'} can be used as the table stands."
            raise refusal(self.cohort.name, self.problems, way_out)
        if self.crops is None or not self.cases:
            raise InputError(f"{self.cohort.name} has no row with a wanted label.")
        return self.crops

    def require_classes(self) -> None:
        if self.recipe.classes and (empty := set(self.cohort.classes) - set(self.classes)):
            raise InputError(f"No usable row has the class {some(sorted(empty))}. Check the values given to --classes.")
        if len(self.classes) < 2:
            found = f"only one class, {self.classes[0]}" if self.classes else "no labelled case"
            raise InputError(f"{self.cohort.name} has {found}. A classifier needs at least two classes.")


def audit(cohort: Cohort, recipe: Recipe, cache: Path) -> Audit:
    kept = Cache(None if cohort.arrays else cache)
    if len(cohort.classes) > limits.CLASSES:
        raise InputError(
            f"{cohort.name} has {len(cohort.classes)} different labels; the limit is {limits.CLASSES}. "
            "Is that the label column?"
        )
    problems, surveys, readable = list(cohort.problems), {}, []
    for case, result in each_case(cohort.cases, plan.survey, kept, "Reading headers"):
        if isinstance(result, Problem):
            problems.append(result)
        else:
            surveys[case.name] = result
            readable.append(case)
    if not readable:
        return Audit(cohort, recipe, problems)

    # Training rows go first, so that they alone decide the modality.
    training = [case for case in readable if case.split not in ("val", "test")] or readable
    readable.sort(key=lambda case: case.split in ("val", "test"))
    recipe = plan.plan_geometry(recipe, cohort, training, [surveys[case.name] for case in training], kept)
    cuts = _cuts(readable, recipe, kept, problems)
    voters = list(itertools.islice(cuts, min(_MODALITY_VOTERS, len(training))))
    if not voters:
        return Audit(cohort, recipe, problems, surveys=surveys)
    recipe = plan.plan_intensity(recipe, [phase.modality for _, item in voters for phase in item.facts.phases.values()])
    cases, facts, identities, crops = _store(itertools.chain(voters, cuts), recipe, cache, problems)
    forget_archive()

    shared: list[Problem] = []
    if not cohort.benchmark:  # a benchmark's published split stands as it is
        cases, shared = with_patients(cases, identities, recipe.distinct_patients)
    read = {case.name for case in cases}
    conflicts = shared + split_problems(
        cases + [case for case in cohort.cases if case.patient and case.name not in read]
    )
    problems += conflicts
    failed = {problem.case for problem in conflicts}
    order = {case.name: index for index, case in enumerate(cohort.cases)}
    rows = sorted(
        (row for row, case in enumerate(cases) if case.name not in failed),
        key=lambda row: order[cases[row].name],
    )
    say(describe(recipe))
    if noted := [cases[row].name for row in rows if facts[row].notes]:
        say(f"{len(noted)} cases were aligned or mended in reading ({some(noted, 3)}); `voxwise check` shows how.")
    return Audit(
        cohort,
        recipe,
        problems,
        [cases[row] for row in rows],
        [facts[row] for row in rows],
        [identities[row] for row in rows],
        crops,
        np.array(rows, int),
        surveys,
    )


def describe(settings: Preparation) -> str:
    modality = {"ct": "CT", "mr": "MR", "other": "not CT or MR"}[str(settings.modality)]
    scale = {
        "cohort": "one intensity scale for all cases and phases",
        "zscore": "each crop standardised by itself",
        "minmax": "each crop scaled to [0, 1]",
        "fixed": "a fixed intensity scale",
    }[str(settings.intensity)]
    size = f" of {' x '.join(f'{step:g}' for step in settings.spacing)} mm" if settings.spacing else ""
    return (
        f"Modality: {modality} (set with --modality); {scale}. "
        f"Input: {' x '.join(map(str, settings.shape or ()))} voxels{size}, "
        f"{'around each lesion' if settings.region == 'lesion' else 'of the whole scan'}."
    )


def _cuts(cases: list[Case], recipe: Recipe, cache: Cache, problems: list[Problem]) -> Iterator[tuple[Case, Cut]]:
    for case, result in each_case(cases, partial(cut, settings=recipe.part(Preparation)), cache, "Cutting crops"):
        if isinstance(result, Problem):
            problems.append(result)
        else:
            yield case, result


def _check_modality(facts: Facts, settings: Preparation) -> None:
    for name, phase in facts.phases.items():
        if settings.modality == "ct" and phase.declared and phase.modality == "mr":
            raise InputError(f"its {name} scan is MR, but the cohort is CT. For a mixed cohort use --modality mr.")


def _store(
    cuts: Iterator[tuple[Case, Cut]], settings: Preparation, folder: Path, problems: list[Problem]
) -> tuple[list[Case], list[Facts], list[Identity], Crops | None]:
    """Streams the crops into one memory-mapped file, which has no name and so vanishes with the process."""
    cases, facts, identities, present, measurements = [], [], [], [], []
    with tempfile.TemporaryFile(dir=folder) as file:
        for case, item in cuts:
            try:
                _check_modality(item.facts, settings)
                crop = item.tensor(settings)
            except InputError as error:
                problems.append(case.problem(error))
                continue
            file.write(crop.voxels.data)
            cases.append(case)
            facts.append(item.facts)
            identities.append(item.identity)
            present.append(crop.present)
            measurements.append(crop.measurements)
        if not cases:
            return [], [], [], None
        file.flush()
        voxels = np.memmap(file, np.float16, "r", shape=(len(cases), *crop.voxels.shape[1:]))
    return cases, facts, identities, Crops(voxels, np.concatenate(present), np.concatenate(measurements))
