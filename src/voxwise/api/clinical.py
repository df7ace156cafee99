"""From the `--clinical` option and a table's cells to each case's clinical values."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from voxwise.core.cohort import Case
from voxwise.core.errors import InputError, plural, some
from voxwise.core.recipe import Columns, Recipe
from voxwise.data.confounds import Caution
from voxwise.experts.clinical_columns import Coding
from voxwise.experts.giveaways import giveaways
from voxwise.io.header import key
from voxwise.tasks.choice import target_columns
from voxwise.tasks.task import Task

Cells = dict[str, str]  # by the name of the clinical value


@dataclass(frozen=True)
class Clinical:
    coding: Coding | None = None
    values: Sequence[np.ndarray] = ()  # for each case
    cautions: Sequence[Caution] = ()


def cells_of(cases: Sequence[Case], options: Recipe) -> list[Cells]:
    """Each case's cells in the columns that the option names; nothing if it names none."""
    if not options.clinical or not cases:
        return []
    header = cases[0].cells
    sources = _sources(options, header)
    if missing := [column for column in sources.values() if key(column) not in map(key, header)]:
        raise InputError(f"There is no column {some(missing)} for --clinical. The columns are: {some(header, 40)}.")
    for target in target_columns(options):
        if key(target) in map(key, sources.values()):
            raise InputError(f"{target} is the label, so it cannot be a --clinical column too.")
    return [_cells(case, sources) for case in cases]


def for_training(cases: Sequence[Case], options: Recipe, task: Task) -> Clinical:
    """The coding comes from the rows that train. Test rows are read as new cases are."""
    if not (cells := cells_of(cases, options)):
        return Clinical()
    rows = [row for row, case in enumerate(cases) if case.split != "test"] or range(len(cases))
    training, own = [cases[row] for row in rows], [cells[row] for row in rows]
    coding = Coding.fit({name: [row[name] for row in own] for name in own[0]})
    given_away: dict[str, str] = {}
    for groups in task.groupings([case.label for case in training]):
        known = [at for at, group in enumerate(groups) if group]
        found = giveaways(
            coding, [own[at] for at in known], [groups[at] for at in known], [training[at].patient for at in known]
        )
        given_away = {sentence.partition(" alone ")[0]: sentence for sentence in found} | given_away
    values, remarks = zip(*map(coding.encode, cells), strict=True)
    return Clinical(coding, values, [*map(Caution, given_away.values()), *remarks_as_cautions(cases, remarks)])


def check_option(coding: Coding | None, options: Columns) -> tuple[list[str], dict[str, str]]:
    """The model's clinical values, and what the option says of some of them."""
    names = [column.column for column in coding.columns] if coding else []
    given = {key(name): source for name, source in _sources(options, names).items()}
    if unknown := given.keys() - set(map(key, names)):
        known = f"Its clinical values are {some(names)}." if names else "It was trained without --clinical."
        raise InputError(f"The model has no clinical value {some(sorted(unknown))}. {known}")
    return names, given


def for_prediction(case: Case, coding: Coding | None, options: Columns) -> tuple[np.ndarray, list[str]]:
    """The case's values under the coding's names, and a sentence for each that had to be taken as blank."""
    names, given = check_option(coding, options)
    if coding is None:
        return np.zeros(0), []
    if case.cells:
        return coding.encode(_cells(case, {name: given.get(key(name), name) for name in names}))
    # One case on the command line has no table, so the option holds the values themselves.
    return coding.encode({name: given[key(name)] for name in names if key(name) in given})


def remarks_as_cautions(cases: Sequence[Case], remarks: Sequence[Sequence[str]]) -> list[Caution]:
    """The remarks quote cells, so they go where a report for sharing does not show them."""
    by_remark = defaultdict(list)
    for case, own in zip(cases, remarks, strict=True):
        for remark in own:
            by_remark[remark].append(case.name)
    if not by_remark:
        return []
    count = plural(sum(map(bool, remarks)), "case")
    details = some((f"{remark} ({some(names, 3)})" for remark, names in by_remark.items()), 6)
    return [Caution(f"A clinical value could not be used as it stood in {count}.", f" {details}")]


def _sources(options: Columns, known: Iterable[str]) -> dict[str, str]:
    """Each value's column: its own name, or what follows `=`.

    The option was split at its commas, so a decimal comma, or one in a `known` name, is put back.
    """
    items: list[str] = []
    names = {key(name).replace(",_", ","): name for name in known}
    for item in options.clinical:
        joined = f"{items[-1]},{item}" if items else ""
        if (joined and key(joined) in names) or re.fullmatch(r".*=\D*\d+,\d[^=]*", joined):
            items[-1] = names.get(key(joined), joined)
        else:
            items.append(item)
    pairs = (item.partition("=") for item in items)
    return {name.strip(): source.strip() if equals else name.strip() for name, equals, source in pairs}


def _cells(case: Case, sources: dict[str, str]) -> Cells:
    row = {key(column): cell for column, cell in case.cells.items()}
    return {name: row[key(column)] for name, column in sources.items() if key(column) in row}
