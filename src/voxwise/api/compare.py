"""Paired tests between runs."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from voxwise.api.outputs import reading, renewed
from voxwise.api.results import task_of
from voxwise.core.errors import InputError, some
from voxwise.core.files import write_text
from voxwise.core.predictions import Predictions
from voxwise.core.progress import say
from voxwise.io.run import Run
from voxwise.io.text import write_csv
from voxwise.reporting.comparison_table import compare_pairs, readable
from voxwise.reporting.pages import write_page
from voxwise.statistics.bootstrap import SPLIT_NAMES
from voxwise.statistics.comparison import paired
from voxwise.tasks.choice import common_task


def compare(runs: Sequence[str | Path], out: str | Path, *, overwrite: bool = False) -> pd.DataFrame:
    """A row for each pair of runs or external tests, on their test cases or, lacking those, their cv cases.

    Writes `comparison.csv`, `comparison.html` and, for classes, `comparison-roc.svg` to `out`.
    """
    paths, out = [Path(run).resolve() for run in runs], Path(out)
    if len(set(paths)) < max(len(paths), 2):
        raise InputError("Give at least two runs, each once.")
    with renewed(out, ["comparison.csv", "comparison.html", "comparison-roc.svg"], reading(runs=paths), overwrite):
        return _compare(paths, out)


def _compare(paths: list[Path], out: Path) -> pd.DataFrame:
    # The shortest endings of the paths that tell them apart.
    endings = (
        ["/".join(path.parts[-depth:]) for path in paths]
        for depth in range(1, 1 + max(len(path.parts) for path in paths))
    )
    names = next(names for names in endings if len(set(names)) == len(names))
    scored = [Predictions.of(Run(path).predictions).headline() for path in paths]
    task = common_task([task_of(Run(path)) for path in paths])
    models = paired({name: predictions for name, (_, predictions) in zip(names, scored, strict=True)}, task.classes)
    splits = some(dict.fromkeys(SPLIT_NAMES[split] for split, _ in scored))
    say(f"Scores: {splits}.")
    table, first = compare_pairs(models, task), models[names[0]]
    write_csv(table, out / "comparison.csv")
    if roc := task.comparison_chart(models):
        write_text(out / "comparison-roc.svg", roc[0])
    metrics = {name: task.scores(model) for name, model in models.items()}
    test = table[f"{task.main_metric}_test"][0]
    write_page(
        out / "comparison.html",
        "comparison",
        metrics=metrics,
        cases=len(first),
        splits=splits,
        pairs=readable(table),
        test="DeLong's" if test == "DeLong" else f"a {test}",
        task=task,
        roc=roc,
    )
    return table
