"""The measurements as a table."""

from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from voxwise.api.cohorts import cache_for, open_cohort, planned
from voxwise.api.outputs import reading, renewed
from voxwise.core.cohort import Cohort
from voxwise.core.errors import Problem, by_cause
from voxwise.core.progress import say
from voxwise.core.recipe import Recipe
from voxwise.data.audit import require_readable
from voxwise.data.prepare import measure_alone
from voxwise.data.workers import each_case
from voxwise.io.text import write_csv
from voxwise.planning.inputs import describe_modalities
from voxwise.radiomics.table import with_columns


def features(
    data: str | Path,
    out: str | Path | None = None,
    *,
    overwrite: bool = False,
    cache: str | Path | None = None,
    **settings: Any,
) -> pd.DataFrame:
    """A row for each case: `case`, then a column `<phase>.<segment>.<feature>` for each measurement.

    No label is needed. `settings` are the table's options, `phases`, `modality`, `region` and `align`. With `out`,
    the table is also written there as CSV.
    """
    request = Recipe.checked(**settings)
    cohort = open_cohort(data, request, request, labelled=False, cache=cache)
    if out is None:
        return _measured(cohort, request, cache)
    with renewed(Path(out).parent, [Path(out).name], reading(cohorts=[cohort]), overwrite):
        table = _measured(cohort, request, cache)
        write_csv(table, Path(out))
    return table


def _measured(cohort: Cohort, request: Recipe, cache: str | Path | None) -> pd.DataFrame:
    kept = cache_for(cohort, cache)
    surveyed, plan = planned(cohort, request, kept)
    problems, measured = list(surveyed.problems), {}
    for case, result in each_case(surveyed.cases, partial(measure_alone, plan=plan), kept, "Measuring"):
        if isinstance(result, Problem):
            problems.append(result)
        else:
            measured[case.name] = result
    cases = [case for case in surveyed.cases if case.name in measured]
    require_readable(cohort.name, problems, cases, request.skip_invalid)
    say(describe_modalities(plan, with_scales=False))
    for line in by_cause(problems):
        say(f"Skipped {line}")
    if len({case.region_kind for case in cases}) > 1:
        say("The rows have different kinds of region, and so different columns. A model could learn from the blanks.")
    table = pd.DataFrame([measured[case.name] for case in cases], dtype=float)
    return pd.concat(
        [pd.DataFrame({"case": [case.name for case in cases]}), with_columns(table, list(table.columns))], axis=1
    )
