"""Which task is meant. It is never guessed, but a table that suggests another one is told the option."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import Field, TypeAdapter

from voxwise.core.cells import is_blank, read_quantity
from voxwise.core.errors import InputError
from voxwise.core.labels import LabelReader, Labels, TargetCells
from voxwise.core.predictions import Predictions
from voxwise.core.progress import say
from voxwise.core.recipe import Recipe
from voxwise.tasks.classification import Classification
from voxwise.tasks.ordinal import Grading, ProportionalOdds
from voxwise.tasks.quantity import Line, Regression
from voxwise.tasks.survival import ProportionalHazards, Survival
from voxwise.tasks.task import Task
from voxwise.tasks.temperature import Temperature

AnyTask = Annotated[Classification | Grading | Regression | Survival, Field(discriminator="kind")]
AnyCalibration = Annotated[Temperature | ProportionalOdds | Line | ProportionalHazards, Field(discriminator="kind")]

_TASKS: dict[str | None, type[Task]] = {
    None: Classification,
    "classes": Classification,
    "ordinal": Grading,
    "continuous": Regression,
    "survival": Survival,
}
_MOST_NUMBERED_CLASSES, _FEW_CASES = 10, 5
_TIME = re.compile(r"(?i)(^|[\W_])(time|days|weeks|months|years|survival|follow[\W_]?up)($|[\W_])")
_EVENT = re.compile(r"(?i)(^|[\W_])(event|status|died|dead|death|deceased|deadstatus)($|[\W_])")


def kind_of(request: Recipe) -> type[Task]:
    if (request.time or request.event) and request.task != "survival":
        raise InputError("--time and --event are for --task survival. Add that, or leave them out.")
    if request.label and request.task == "survival":
        raise InputError("--task survival reads --time and --event, so --label cannot apply.")
    return _TASKS[request.task]


def target_columns(request: Recipe) -> list[str]:
    return (
        [request.time or "time", request.event or "event"] if request.task == "survival" else [request.label or "label"]
    )


def reader_for(request: Recipe) -> LabelReader:
    kind = kind_of(request)
    return kind.read if request.task else _classes_unless_doubtful


def task_of_run(record: dict[str, Any], predictions: Predictions) -> Task:
    """`record` is the content of run.json, which names no task where classes were the only one."""
    stored = record.get("task", {"kind": "classes", "classes": predictions.classes})
    try:
        return TypeAdapter(AnyTask).validate_python(stored)
    except ValueError:
        raise InputError("A run's run.json is damaged or was edited: its task cannot be read.") from None


def common_task(tasks: Sequence[Task]) -> Task:
    """The one by which runs are compared. Grades that were learned as unordered classes are scored as grades."""
    ordered = [task for task in tasks if isinstance(task, Grading)]
    chosen = (ordered or tasks)[0]
    for task in tasks:
        if type(task) is not type(chosen) and not (ordered and isinstance(task, Classification)):
            raise InputError("These runs have different tasks, so their scores cannot be compared.")
        if getattr(task, "horizon", None) != getattr(chosen, "horizon", None):
            raise InputError("These runs have different horizons. Train them with the same --horizon.")
    return chosen


def _classes_unless_doubtful(cells: TargetCells) -> Labels:
    times = [name for name in cells.header if _TIME.search(name) and not _EVENT.search(name)]
    events = [name for name in cells.header if _EVENT.search(name)]
    survival = f"--task survival --time '{times[0]}' --event '{events[0]}'" if times and events else ""
    heading = cells.headings.get("label")
    if heading is None and survival:
        raise InputError(
            f"{cells.table} has no column 'label'. Name it with --label or, for survival, give {survival}."
        )
    labels = Classification.read(cells)
    counts = Counter(label for label in labels.by_row.values() if not is_blank(label))
    numbers = [] if cells.groups else [label for label in counts if read_quantity(label)]
    rare = sum(counts[label] < _FEW_CASES for label in numbers)
    if len(numbers) > max(_MOST_NUMBERED_CLASSES, 0.8 * len(counts)) and rare > len(numbers) / 2:
        other = f" For the time to an event, give {survival}." if survival and heading in times else ""
        raise InputError(
            f"{cells.table}: '{heading}' has {len(numbers)} different numbers, and looks like a quantity. Predict it "
            f"with --task continuous, or keep each number as a class with --task classes.{other}"
        )
    if len(numbers) == len(counts) > 2:
        say("The labels are taken as unordered classes. If they are ordered, give --task ordinal or continuous.")
    elif survival and heading in events:
        say(f"'{heading}' is taken as a class, whatever the follow-up. For the time to it, give {survival}.")
    return labels
