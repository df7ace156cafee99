"""A study's one table, and its forms for a manuscript."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from voxwise.core.predictions import Predictions
from voxwise.statistics.bootstrap import Estimate, estimate, with_interval
from voxwise.statistics.comparison import holm, p_text, paired, paired_bootstrap, paired_t
from voxwise.tasks.task import Task

_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": "$<$",
    ">": "$>$",
    "|": "$|$",
    "[": "{[}",
}


@dataclass(frozen=True)
class Arm:
    seeds: list[Predictions]
    parameters: int
    minutes: float


def tabulate(arms: dict[str, Arm], task: Task) -> pd.DataFrame:
    """Scores are means over seeds, resampled by patient. Each arm's main metric is tested against the first arm's."""
    runs = paired(
        {f"{name}, run {index}": run for name, arm in arms.items() for index, run in enumerate(arm.seeds)}, task.classes
    )
    main, rows, mains, repeats = task.main_metric, [], [], []
    for name, arm in arms.items():
        seeds = [runs[f"{name}, run {index}"] for index in range(len(arm.seeds))]
        resampled = list(map(task.resampled, seeds))
        means = {
            metric: (
                float(np.mean([own[metric][0] for own in resampled])),
                np.mean([own[metric][1] for own in resampled], axis=0),
            )
            for metric in task.leading_metrics
        }
        row: dict[str, object] = {"arm": name}
        for metric, values in means.items():
            result = estimate(*values)
            if result["low"] == result["high"]:  # every seed is perfect, and `scores` knows the bound for that
                result = task.scores(seeds[0])[metric]
            row |= {metric: result["value"], f"{metric}_low": result["low"], f"{metric}_high": result["high"]}
        by_seed = list(map(task.value, seeds))
        mains.append(means[main])
        repeats.append(by_seed if len(seeds) > 1 else task.by_fold(seeds[0]))
        rows.append(
            row
            | {
                f"{main}_by_seed": " ".join(f"{value:.4f}" for value in by_seed),
                "parameters": arm.parameters,
                "minutes": arm.minutes,
            }
        )
    table = pd.DataFrame(rows)
    differences = [paired_bootstrap(value, mains[0]) for value in mains[1:]]
    for suffix, part in (("", "value"), ("_low", "low"), ("_high", "high")):
        table[f"{main}_difference{suffix}"] = np.array(
            [None, *(dict(own.estimate)[part] for own in differences)], float
        )
    table["p_holm"] = holm([np.nan, *(own.p for own in differences)])
    table["p_t_holm"] = holm([np.nan, *(paired_t(own, repeats[0]) for own in repeats[1:])])
    return table


def intervals(table: pd.DataFrame, column: str, signed: bool = False) -> list[str]:
    ends = table[[column, f"{column}_low", f"{column}_high"]].astype(object).where(table.notna(), None)
    return [with_interval(Estimate(value=a, low=b, high=c), signed) for a, b, c in ends.itertuples(index=False)]


def readable(table: pd.DataFrame, task: Task) -> pd.DataFrame:
    text: dict[str, object] = {"Arm": table["arm"]}
    text |= {task.metric_names[metric]: intervals(table, metric) for metric in task.leading_metrics}
    text["Less the first"] = ["", *intervals(table, f"{task.main_metric}_difference", signed=True)[1:]]
    text |= {"p": table["p_holm"].map(p_text), "p (t-test)": table["p_t_holm"].map(p_text)}
    text |= {
        "Parameters (M)": (table["parameters"] / 1e6).map("{:.2f}".format),
        "Minutes": table["minutes"].map("{:.1f}".format),
    }
    return pd.DataFrame(text)


def _lines(text: pd.DataFrame) -> list[list[str]]:
    return [[" ".join(cell.split()) for cell in row] for row in [text.columns, *text.itertuples(index=False)]]


def markdown(text: pd.DataFrame) -> str:
    head, *body = (
        " | ".join(re.sub(r"[\\`*_\[\]|&]|<(?!\d)", r"\\\g<0>", cell) for cell in row) for row in _lines(text)
    )
    return "".join(f"| {line} |\n" for line in [head, " | ".join(["---"] * text.shape[1]), *body])


def latex(text: pd.DataFrame) -> str:
    def escaped(cell: str) -> str:
        return re.sub(r"[\\~^<>|\[&%$#_{}]", lambda found: _LATEX.get(found[0], f"\\{found[0]}"), cell)

    head, *body = (" & ".join(map(escaped, row)) + r" \\" for row in _lines(text))
    begin = rf"\begin{{tabular}}{{l{'r' * (text.shape[1] - 1)}}}"
    return "\n".join([begin, r"\toprule", head, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", ""])
