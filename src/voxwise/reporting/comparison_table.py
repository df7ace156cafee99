"""Paired tests between runs, as one table."""

import itertools

import numpy as np
import pandas as pd

from voxwise.core.predictions import Predictions
from voxwise.statistics.bootstrap import Estimate, with_interval
from voxwise.statistics.comparison import holm, mcnemar, p_text, paired_t
from voxwise.tasks.task import Task

_TITLES = {"auc": "AUC", "weighted_kappa": "Weighted kappa", "r2": "R²", "c_index": "C-index"}


def compare_pairs(runs: dict[str, Predictions], task: Task) -> pd.DataFrame:
    """A row for each pair of `paired` runs, with Holm's correction over the pairs for each test."""
    metric, rows = task.main_metric, []
    for (name, first), (other, second) in itertools.combinations(runs.items(), 2):
        difference = task.difference(first, second)
        row: dict[str, object] = {"first": name, "second": other, f"{metric}_difference": difference.estimate["value"]}
        row |= {
            "low": difference.estimate["low"],
            "high": difference.estimate["high"],
            f"{metric}_test": difference.test,
        }
        row[f"p_{metric}"] = difference.p
        if task.classes:
            right = [run.predicted == run.labels for run in (first, second)]
            row["accuracy_difference"] = float(right[0].mean() - right[1].mean())
            row["p_mcnemar"] = mcnemar(right[0], right[1], first.patients)
        same_folds = first.table["fold"].equals(second.table["fold"])
        rows.append(row | {"p_t_folds": paired_t(task.by_fold(first), task.by_fold(second)) if same_folds else np.nan})
    table = pd.DataFrame(rows)
    for test in [name for name in table.columns if name.startswith("p_")]:
        table[test] = table.pop(test)
        table[f"{test}_holm"] = holm(table[test].tolist())
    return table


def readable(table: pd.DataFrame) -> pd.DataFrame:
    """`compare_pairs`' table as text for people."""
    metric = str(table.columns[2]).removesuffix("_difference")
    ends = table[[f"{metric}_difference", "low", "high"]].astype(object).where(table.notna(), None)
    intervals = [Estimate(value=value, low=low, high=high) for value, low, high in ends.itertuples(index=False)]
    text = {
        "First": table["first"],
        "Second": table["second"],
        f"{_TITLES[metric]} difference": [with_interval(interval, signed=True) for interval in intervals],
        "p": table[f"p_{metric}_holm"].map(p_text),
    }
    if "accuracy_difference" in table:
        text["Accuracy difference"] = table["accuracy_difference"].map("{:+.3f}".format)
        text["p (McNemar)"] = table["p_mcnemar_holm"].map(p_text)
    return pd.DataFrame(text | {f"p (t, folds' {_TITLES[metric]})": table["p_t_folds_holm"].map(p_text)})
