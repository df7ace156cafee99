"""What `DATA` can be: a table, an archive, a MedMNIST name, or one case given by options. And reading all of it."""

from dataclasses import replace
from pathlib import Path

from voxwise.core.cohort import Cohort, with_foreground_masks
from voxwise.core.errors import InputError, some
from voxwise.core.plan import InputPlan
from voxwise.core.progress import say
from voxwise.core.recipe import Columns, Decision, Preparation, Recipe
from voxwise.data.audit import Audit, audit
from voxwise.data.cache import Cache, cache_folder
from voxwise.data.survey import Survey, survey, with_samples
from voxwise.datasets import medmnist
from voxwise.io.table import read_table, single_case
from voxwise.planning.inputs import describe, plan_inputs
from voxwise.tasks.choice import kind_of, reader_for
from voxwise.tasks.classification import Classification
from voxwise.tasks.task import Task

_NOT_COLUMNS = {"skip_invalid", "distinct_patients"}


def open_cohort(
    data: str | Path | None,
    columns: Columns,
    wanted: Preparation | InputPlan,
    labelled: bool = True,
    cache: str | Path | None = None,
    task: Task | None = None,
) -> Cohort:
    """`wanted` is a request or a model's plan, and says which phases and regions are read. `task` is that model's."""
    kind = kind_of(wanted) if isinstance(wanted, Recipe) else type(task) if task else Classification
    reader = reader_for(wanted) if isinstance(wanted, Recipe) and labelled else task.read_new if task else kind.read
    phases = wanted.phase_names if isinstance(wanted, InputPlan) else wanted.phases
    unmarked = wanted.region in ("whole", "foreground")
    if data is None:
        if not columns.image or not phases:
            raise InputError("Give a table, or one case with --image.")
        cohort = single_case(columns, phases)
    elif str(data).startswith(medmnist.PREFIX) or str(data).lower().endswith(".npz"):
        if named := set(columns.part(Columns).model_dump(exclude_defaults=True)) - _NOT_COLUMNS:
            raise InputError(f"{data} has no columns, so {some(sorted(named))} cannot apply.")
        if labelled and not kind.named_labels:
            raise InputError(f"{data} holds classes. Other targets need a table.")
        name = str(data).removeprefix(medmnist.PREFIX)
        path = Path(data) if name == str(data) else medmnist.download(name, cache_folder(cache))
        cohort = medmnist.read_cohort(path, phases)
    else:
        cohort = read_table(data, columns, phases, labelled, unmarked, reader, task.headings if task else {})
    if wanted.region == "foreground":
        return with_foreground_masks(cohort)
    return replace(cohort, cases=tuple(replace(case, regions={}) for case in cohort.cases)) if unmarked else cohort


def cache_for(cohort: Cohort, cache: str | Path | None) -> Cache:
    """An archive's volumes are small and already in memory, so keeping their crops would gain nothing."""
    return Cache(None if cohort.arrays else cache_folder(cache))


def planned(cohort: Cohort, request: Preparation, cache: Cache, small: bool = False) -> tuple[Survey, InputPlan]:
    surveyed = with_samples(survey(cohort, cache), cache, find_foreground=request.region is None)
    return surveyed, plan_inputs(request, surveyed, small)


def read_for_training(cohort: Cohort, request: Recipe, cache: str | Path | None, small: bool = False) -> Audit:
    """The one reading that `check` shows and `train` learns from."""
    kept = cache_for(cohort, cache)
    surveyed, plan = planned(cohort, request, kept, small)
    if surveyed.cases:
        say(describe(plan))
    return audit(surveyed, plan, kept, cache_folder(cache), request.distinct_patients)


def settle_task(checked: Audit, request: Recipe) -> Task:
    if request.classes:
        checked.require_named_classes()
    return kind_of(request).of(checked.cohort, checked.cases, request.part(Decision))
