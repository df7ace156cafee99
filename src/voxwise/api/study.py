"""A grid of runs on shared folds, as one table."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from voxwise.api import clinical
from voxwise.api.cohorts import open_cohort
from voxwise.api.outputs import check_outputs, reading, renewed
from voxwise.api.results import task_of
from voxwise.api.train import train
from voxwise.core.cohort import Cohort
from voxwise.core.errors import InputError, some
from voxwise.core.files import file_names, write_text
from voxwise.core.predictions import Predictions
from voxwise.core.progress import say
from voxwise.core.recipe import Recipe
from voxwise.core.study import Study
from voxwise.data.files import case_stamp
from voxwise.io.run import Run, own_files, write_json
from voxwise.io.text import write_csv
from voxwise.planning.run import plan_architecture
from voxwise.reporting import study_table
from voxwise.statistics.bootstrap import SPLIT_NAMES
from voxwise.tasks.choice import common_task

_TABLES = ("study.csv", "study.md", "study.tex")


def study(
    name: str | Path,
    data: str | Path,
    out: str | Path,
    *,
    recipe: str | Path | None = None,
    seeds: list[int] | None = None,
    overwrite: bool = False,
    device: str | None = None,
    cache: str | Path | None = None,
    **settings: Any,
) -> pd.DataFrame:
    """Trains every arm of a shipped study or a TOML file, and writes `study.csv`, `.md` and `.tex` to `out`.

    `settings` apply to every arm that does not set them itself. Run again, it skips the runs that are finished.
    """
    design, out = Study.read(name), Path(out)
    shared = design.settings | settings
    recipe = recipe or shared.pop("recipe", design.recipe)
    seeds = list(dict.fromkeys(seeds or ([shared["seed"]] if "seed" in shared else design.seeds)))
    base = Recipe.read(recipe, **shared)
    cohort = open_cohort(data, base, base, cache=cache)
    arms = design.expanded(cohort.phases)
    inputs, folders = reading(name, recipe, cohorts=[cohort]), file_names(arms)
    check_outputs([out / file for file in _TABLES], inputs, overwrite, unchanged=out)
    if unpaired := {key for own in arms.values() for key in own} & {"seed", "split_seed", "folds"}:
        raise InputError(
            f"The arms of a study share their seeds and folds, so they cannot set {some(sorted(unpaired))}."
        )

    # Every run is checked before the first one starts.
    runs, data_digest = {}, _digest(cohort)
    for arm, own in arms.items():
        own = dict(own)
        start = Recipe.read(own.pop("recipe", recipe), **shared | own)
        plan_architecture(start)
        if start.phases != base.phases:
            _check_same_cases(arm, cohort, open_cohort(data, start, start, cache=cache))
        for seed in seeds:
            chosen = Recipe.checked(**start.given() | {"seed": seed})
            folder = out / "runs" / folders[arm] / f"seed-{seed}"
            asked = json.loads(chosen.model_dump_json()) | {"the data": data_digest, **_clinical_digest(cohort, chosen)}
            runs[arm, seed] = folder, chosen, asked, _is_finished(folder, asked)
    for number, ((arm, seed), (folder, chosen, asked, finished)) in enumerate(runs.items(), 1):
        say(f"Run {number} of {len(runs)}: {arm}, seed {seed}{' (already finished)' * finished}")
        if not finished:
            with renewed(folder.parent, [f"{folder.name}.json"], inputs, overwrite):
                write_json(folder.with_suffix(".json"), asked)
            # Where nothing is finished, only the saved work on an earlier request can be replaced.
            replaceable = overwrite or not own_files(folder)
            train(data, folder, overwrite=replaceable, device=device, cache=cache, **chosen.given())

    results, task = {}, common_task([task_of(Run(folder)) for folder, *_ in runs.values()])
    for arm in arms:
        done = [Run(runs[arm, seed][0]) for seed in seeds]
        splits, predictions = zip(*(Predictions.of(run.predictions).headline() for run in done), strict=True)
        minutes = float(np.mean([run.record["minutes"] for run in done]))
        results[arm] = study_table.Arm(list(predictions), done[0].record["parameters"], minutes)
    table = study_table.tabulate(results, task)
    text = study_table.readable(table, task)
    caption = (
        f"{design.title} {'Synthetic data. ' * cohort.synthetic}{SPLIT_NAMES[splits[0]]}: "
        f"means over the seeds {some(seeds)}, with 95% "
        f"intervals. Each arm's {task.metric_names[task.main_metric]} is set against the first's, and tested by a "
        "paired bootstrap over patients (p) and by a "
        f"paired t-test across {'seeds' if len(seeds) > 1 else 'folds'}, with Holm's correction. "
        "Minutes are for one run."
    )
    with renewed(out, _TABLES, inputs, overwrite):
        write_csv(table, out / "study.csv")
        write_text(out / "study.md", f"{study_table.markdown(text)}\n{caption.strip()}\n")
        write_text(out / "study.tex", study_table.latex(text))
    return table


def _check_same_cases(arm: str, cohort: Cohort, own: Cohort) -> None:
    if lost := sorted({case.name for case in cohort.cases} - {case.name for case in own.cases}):
        raise InputError(
            f"The arm '{arm}' cannot use the cases {some(lost)}, which lack its phases. "
            "Arms are compared on the same cases, so remove those rows."
        )


def _digest(cohort: Cohort) -> str:
    return hashlib.sha256(repr([(case, case_stamp(case)) for case in cohort.cases]).encode()).hexdigest()


def _clinical_digest(cohort: Cohort, request: Recipe) -> dict[str, str]:
    cells = clinical.cells_of(cohort.cases, request)
    return {"the clinical values": hashlib.sha256(repr(cells).encode()).hexdigest()} if cells else {}


def _is_finished(folder: Path, asked: dict[str, Any]) -> bool:
    """A finished run that was asked for something else is refused: it is neither reused nor lost."""
    if not (folder / "report.html").is_file():
        return False
    file = folder.with_suffix(".json")
    before = json.loads(file.read_bytes()) if file.is_file() else {}
    if (
        changed := [name for name in asked | before if asked.get(name) != before.get(name)]
        if before
        else ["its origin"]
    ):
        raise InputError(
            f"{folder} is finished, but {some(changed)} changed since. Choose another folder for the study."
        )
    return True
