"""Reading everything, and showing what training would see."""

from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from voxwise.api import clinical
from voxwise.api.cohorts import cache_for, open_cohort, read_for_training, settle_task
from voxwise.api.outputs import reading, renewed
from voxwise.api.results import cohort_table
from voxwise.core.cohort import Case
from voxwise.core.errors import InputError, Problem, by_cause, plural
from voxwise.core.grid import Grid
from voxwise.core.plan import InputPlan
from voxwise.core.recipe import Recipe
from voxwise.core.sampling import resample
from voxwise.data.audit import Audit
from voxwise.data.cache import Cache
from voxwise.data.confounds import warnings_about
from voxwise.data.files import Files
from voxwise.data.prepare import prepare
from voxwise.data.workers import each_case
from voxwise.io.text import write_csv
from voxwise.planning.inputs import describe
from voxwise.reporting.pages import write_page
from voxwise.reporting.pictures import Picture, axial_views, grey_window, seen, shaded
from voxwise.reporting.run_report import cohort_counts
from voxwise.tasks.task import Task
from voxwise.validation.splits import DEFAULT_FOLDS, make_splits

_OVERVIEW_PIXELS = 128


@dataclass(frozen=True)
class Check:
    problems: pd.DataFrame  # row, case, cause; a fault of the whole cohort has no row or case
    findings: list[str]  # the same in words, with each cause said once
    warnings: list[str]
    summary: str
    page: Path


def check(
    data: str | Path,
    out: str | Path,
    *,
    recipe: str | Path | None = None,
    overwrite: bool = False,
    cache: str | Path | None = None,
    **settings: Any,
) -> Check:
    """Runs training's own audit, and writes `check.html` and `check-problems.csv` to `out`."""
    chosen, out = Recipe.read(recipe, **settings), Path(out)
    cohort = open_cohort(data, chosen, chosen, cache=cache)
    with renewed(out, ["check.html", "check-problems.csv"], reading(recipe, cohorts=[cohort]), overwrite):
        return _write(read_for_training(cohort, chosen, cache), chosen, out, cache_for(cohort, cache))


def _write(checked: Audit, chosen: Recipe, out: Path, cache: Cache) -> Check:
    findings = by_cause(checked.problems)
    rows = [asdict(problem) for problem in sorted(checked.problems, key=lambda problem: problem.row)]
    task: Task | None = None
    cautions: list[str] = []
    clinical.cells_of(checked.cases, chosen)  # a mistyped column is a mistake in the command, not in the table
    try:
        if checked.cases or not rows:
            task = settle_task(checked, chosen)
            make_splits(checked.cases, task, chosen.folds, chosen.split_seed)
            cautions += map(str, clinical.for_training(checked.cases, chosen, task).cautions)
    except InputError as error:
        # With so few patients, the user is trying out their files and is not about to train.
        if 0 < len({case.patient for case in checked.cases}) < DEFAULT_FOLDS:
            cautions.append(f"These rows alone could not be trained on. {error}")
        else:
            rows.append({"row": "", "case": "", "cause": str(error)})
            findings.append(str(error))
    groups = task.groupings(checked.labels)[0] if task else [""] * len(checked.cases)
    warnings = [*map(str, warnings_about(checked, groups)), *cautions]
    problems = pd.DataFrame(rows, columns=["row", "case", "cause"])
    usable = plural(len(checked.cases), "synthetic case" if checked.cohort.synthetic else "case")
    found = {0: "no problems were", 1: "1 problem was"}.get(len(problems), f"{len(problems)} problems were")
    summary = f"{usable} can be used; {found} found."

    job = partial(_pictures, plan=checked.plan.model_copy(update={"radiomics": False}))
    drawn = each_case(checked.cases, job, cache, "Drawing crops")
    pictures = {case.name: result for case, result in drawn if not isinstance(result, Problem)}
    write_csv(problems, out / "check-problems.csv")
    write_page(
        out / "check.html",
        "check",
        headline=summary,
        plan=describe(checked.plan) if checked.cases else "",
        problems=findings,
        warnings=warnings,
        cohort=cohort_counts(cohort_table(checked), task),
        left_out=len(checked.cohort.left_out),
        sizes=_sizes(checked),
        sheet=[
            (case, pictures.get(case.name, []), facts.notes)
            for case, facts in zip(checked.cases, checked.facts, strict=True)
        ],
    )
    return Check(problems, findings, warnings, summary, out / "check.html")


def _sizes(checked: Audit) -> pd.DataFrame:
    geometry = [checked.geometry[case.name] for case in checked.cases]
    measures = {"Lesion diameter": [item.diameter for item in geometry if item.diameter]}
    for axis, name in enumerate(("head to foot", "front to back", "left to right")):
        measures[f"Voxel spacing, {name}"] = [item.spacing[axis] for item in geometry]
        measures[f"Scan size, {name}"] = [item.extent[axis] for item in geometry]
    rows = [
        [name, *(f"{value:.3g}" for value in np.percentile(values, [0, 5, 50, 95, 100]))]
        for name, values in sorted(measures.items())
        if values
    ]
    return pd.DataFrame(rows, columns=["In mm", "Least", "5%", "Median", "95%", "Most"])


def _pictures(case: Case, files: Files, plan: InputPlan) -> list[Picture]:
    prepared = prepare(case, files, plan)
    crops, spacing = prepared.crops, plan.spacing
    outlines = {phase: seen(outline, plan) for phase, outline in prepared.raw.outlines.items()}
    first = next(iter(outlines))
    volume = seen(crops.voxels[0][crops.present[0]][0], plan)
    depth, row = volume.shape[0] // 2, volume.shape[1] // 2
    pictures = [replace(view, outline=outlines[phase][depth]) for phase, view in axial_views(crops, plan).items()]
    coronal = shaded(volume[::-1, row], grey_window(volume))
    pictures.append(Picture("coronal", coronal, spacing[0] / spacing[2], outlines[first][::-1, row]))
    return pictures + (_points_on_slices(case, files) if case.region_kind == "point" else [])


def _points_on_slices(case: Case, files: Files) -> list[Picture]:
    """A point in the wrong frame can still lie inside the scan; only its whole slice shows that."""
    pictures = []
    for phase, place in files.locate(case).items():
        if place.lesion is not None and place.reference == phase:
            scan, point = place.scan.upright(), place.lesion.centre
            step = scan.grid.extent[1:].max() / _OVERVIEW_PIXELS
            grid = Grid.around(
                [*scan.grid.centre[:2], point[2]], (1, _OVERVIEW_PIXELS, _OVERVIEW_PIXELS), (0.1, step, step)
            )
            whole = resample(scan, grid)[0][0]
            _, row, column = grid.to_index(point)
            pictures.append(Picture("whole slice", shaded(whole, grey_window(whole)), mark=(row, column)))
    return pictures
