"""Each expert alone, in words, for the terminal and the report alike."""

from typing import Any

import pandas as pd

from voxwise.statistics.bootstrap import with_interval
from voxwise.tasks.task import Task

ByExpert = dict[str, dict[str, Any]]  # the content of `metrics-by-expert.json`


def experts_table(experts: ByExpert, split: str, task: Task) -> pd.DataFrame:
    metrics = task.leading_metrics[:2]
    rows = [
        [
            name,
            *(with_interval(own[split][metric]) for metric in metrics),
            f"{own[split]['weight']['value']:.2f}",
        ]
        for name, own in experts.items()
    ]
    return pd.DataFrame(
        rows, columns=["Expert", *(f"{task.metric_names[metric]} alone" for metric in metrics), "Weight"]
    )


def gain_in_words(experts: ByExpert, split: str, task: Task) -> str:
    best = max(experts, key=lambda name: experts[name][split][task.main_metric]["value"] or 0)
    gain = experts[best][split]["blend_gain"]
    if gain["value"] is None:
        return "These cases cannot tell the experts apart."
    metric = task.metric_names[task.main_metric]
    return (
        f"Against the best single expert ({best}), the blend's {metric} differs by {with_interval(gain, signed=True)}."
    )
