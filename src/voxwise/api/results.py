"""The files that training and an external test both write."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from voxwise.core.errors import by_cause
from voxwise.core.predictions import Predictions
from voxwise.core.progress import say
from voxwise.data.audit import Audit
from voxwise.data.confounds import Caution
from voxwise.io.run import Run, write_json
from voxwise.io.text import write_csv
from voxwise.reporting.run_report import scores_by_site
from voxwise.statistics.bootstrap import Estimate
from voxwise.tasks.choice import task_of_run
from voxwise.tasks.task import Task


@dataclass(frozen=True)
class Scores:
    """Tables of the task's answers, and raw outputs, with a row for every case."""

    model: pd.DataFrame
    baseline: pd.DataFrame | None
    alone: Mapping[str, pd.DataFrame]  # by expert
    outputs: Mapping[str, np.ndarray]
    weights: Mapping[str, float]


def task_of(run: Run) -> Task:
    return task_of_run(run.record, Predictions.of(run.predictions))


def announce_exclusions(checked: Audit) -> None:
    for line in by_cause(checked.problems):
        say(f"Skipped {line}")
    if checked.cohort.left_out:
        say(f"{len(checked.cohort.left_out)} rows have no wanted label and are left out.")


def cohort_table(checked: Audit) -> pd.DataFrame:
    columns = ["patient", "label", "split", "fold", "site"]
    rows = [[case.name, *(getattr(case, name) for name in columns)] for case in checked.cases]
    return pd.DataFrame(rows, columns=["case", *columns])


def write_results(
    folder: Path,
    checked: Audit,
    cohort: pd.DataFrame,
    task: Task,
    scores: Scores,
    warnings: Sequence[Caution],
    **record: Any,
) -> None:
    def of_scored_cases(columns: pd.DataFrame) -> Predictions:
        table = task.scored(cohort.drop(columns="site"), columns).table
        return Predictions(table[table["split"] != "train"], task.classes)

    main = of_scored_cases(scores.model)
    write_csv(cohort, folder / "cohort.csv")
    write_csv(main.table, folder / "predictions.csv")
    write_json(folder / "metrics.json", task.metrics(main))
    if sites := scores_by_site(main.headline()[1], cohort, task):
        write_json(folder / "metrics-by-site.json", {site: results for site, (_, results) in sites.items()})
    if scores.baseline is not None:
        write_csv(of_scored_cases(scores.baseline).table, folder / "baseline.csv")
    by_expert = {
        name: _expert_metrics(of_scored_cases(own), main, scores.weights[name], task)
        for name, own in scores.alone.items()
    }
    write_json(folder / "metrics-by-expert.json", by_expert)
    logits = task.output_columns
    outputs = [
        pd.DataFrame(own, columns=logits).assign(expert=name)[["expert", *logits]]
        for name, own in scores.outputs.items()
    ]
    write_csv(pd.concat([of_scored_cases(own).table for own in outputs]), folder / "expert-outputs.csv")
    account = {
        "benchmark": checked.cohort.benchmark,
        "invalid": [asdict(problem) for problem in checked.problems],
        "left_out": [asdict(problem) for problem in checked.cohort.left_out],
        "warnings": [asdict(warning) for warning in warnings],
        "notes": {
            case.name: facts.notes for case, facts in zip(checked.cases, checked.facts, strict=True) if facts.notes
        },
    }
    write_json(
        folder / "run.json", {"voxwise": version("voxwise"), "task": task.model_dump(mode="json")} | record | account
    )


def _expert_metrics(
    alone: Predictions, blend: Predictions, weight: float, task: Task
) -> dict[str, dict[str, Estimate]]:
    """By split: the expert's own scores, its weight in the saved model, and the blend's paired gain over it."""
    metrics, own, blended = task.metrics(alone), alone.by("split"), blend.by("split")
    for split, results in metrics.items():
        results["weight"] = Estimate(value=weight, low=None, high=None)
        results["blend_gain"] = task.difference(blended[split], own[split]).estimate
    return metrics
