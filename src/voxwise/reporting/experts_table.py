"""Each expert alone, in words, for the terminal and the report alike."""

from typing import Any

import pandas as pd

from voxwise.statistics.metrics import with_interval

ByExpert = dict[str, dict[str, Any]]  # the content of `metrics-by-expert.json`


def experts_table(experts: ByExpert, split: str) -> pd.DataFrame:
    rows = [
        [
            name,
            with_interval(own[split]["auc"]),
            with_interval(own[split]["accuracy"]),
            f"{own[split]['weight']['value']:.2f}",
        ]
        for name, own in experts.items()
    ]
    return pd.DataFrame(rows, columns=["Expert", "AUC alone", "Accuracy alone", "Weight"])


def gain_in_words(experts: ByExpert, split: str) -> str:
    best = max(experts, key=lambda name: experts[name][split]["auc"]["value"] or 0)
    gain = experts[best][split]["blend_gain"]
    return f"Against the best single expert ({best}), the blend's AUC differs by {with_interval(gain, signed=True)}."
