"""What is printed when a command is done."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from voxwise.cli.console import show, show_table
from voxwise.core.cohort import UNSETTLED
from voxwise.core.errors import Problem, by_cause

if TYPE_CHECKING:
    import pandas as pd

    from voxwise.api.check import Check
    from voxwise.io.run import Run
    from voxwise.tasks.task import Task


def scores(metrics: dict[str, Any], task: "Task", official: bool = False) -> None:
    from voxwise.statistics.bootstrap import SPLIT_NAMES, with_interval

    width = 2 + max(len(task.metric_names[name]) for name in task.leading_metrics)
    for split, results in metrics.items():
        show(f"\n{SPLIT_NAMES[split]}, with 95% intervals:")
        for name in task.leading_metrics:
            show(f"  {task.metric_names[name]:{width}}{with_interval(results[name])}")
        if official and "argmax_accuracy" in results:
            show(f"  Accuracy by MedMNIST's rule {with_interval(results['argmax_accuracy'])}")


def run(finished: "Run") -> None:
    from voxwise.api.results import task_of
    from voxwise.io.unfinished import is_unfinished
    from voxwise.reporting.experts_table import experts_table, gain_in_words

    if is_unfinished(finished.path):
        return
    task = task_of(finished)
    scores(finished.metrics, task, official=bool(finished.record["benchmark"]))
    if len(experts := finished.metrics_by_expert) > 1:
        split = next(name for name in ("test", "cv", "val") if name in finished.metrics)
        show("")
        show_table(experts_table(experts, split, task))
        show(gain_in_words(experts, split, task))
    show(f"\nReport: {finished.report}")


def rows(table: "pd.DataFrame", verb: str, out: Path | None) -> int:
    """Names each row that failed, and gives the exit status."""
    failed = table[table["error"] != ""]
    for line in by_cause(Problem(0, case, error) for case, error in zip(failed["case"], failed["error"], strict=True)):
        show(line, error=True)
    if out is not None:
        show(f"{verb} {len(table) - len(failed)} of {len(table)} cases: {out}")
    return int(len(failed) > 0)


def check(result: "Check") -> int:
    for finding in result.findings:
        show(finding)
    for warning in result.warnings:
        show(f"Warning: {warning}")
    show(f"{result.summary} See {result.page}")
    return int(len(result.problems) > 0)


def imported(table: "pd.DataFrame", out: Path) -> int:
    unsettled = [
        Problem(row, cells["case"], f"{column} is to be settled: {cell}")
        for row, cells in enumerate(table.to_dict("records"), 2)
        for column, cell in cells.items()
        if cell.startswith(UNSETTLED)
    ]
    for problem in unsettled:
        show(problem)
    show(
        f"Wrote {len(table)} rows to {out}."
        + f" Settle the {len(unsettled)} cells that begin with {UNSETTLED}." * bool(unsettled)
    )
    return int(bool(unsettled))
