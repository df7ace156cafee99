"""The files that training and an external test both write."""

from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from voxwise.core.errors import by_cause
from voxwise.core.predictions import Predictions, scored
from voxwise.core.progress import say
from voxwise.data.audit import Audit
from voxwise.data.confounds import Caution
from voxwise.evaluation.metrics import score_splits
from voxwise.evaluation.report import scores_by_site
from voxwise.io.run import write_json
from voxwise.io.text import write_csv

Scores = tuple[np.ndarray, np.ndarray]  # every case's probabilities and predicted class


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
    classes: tuple[str, ...],
    network: Scores,
    baseline: Scores | None,
    warnings: list[Caution],
    **record: Any,
) -> None:
    def predictions(scores: Scores) -> Predictions:
        table = pd.concat([cohort.drop(columns="site"), scored(classes, *scores)], axis=1)
        return Predictions(table[table["split"] != "train"], classes)

    main = predictions(network)
    write_csv(cohort, folder / "cohort.csv")
    write_csv(main.table, folder / "predictions.csv")
    write_json(folder / "metrics.json", score_splits(main))
    if sites := scores_by_site(main.headline()[1], cohort):
        write_json(folder / "metrics-by-site.json", {site: results for site, (_, results) in sites.items()})
    if baseline is not None:
        write_csv(predictions(baseline).table, folder / "baseline.csv")
    account = {
        "benchmark": checked.cohort.benchmark,
        "invalid": [asdict(problem) for problem in checked.problems],
        "left_out": [asdict(problem) for problem in checked.cohort.left_out],
        "warnings": [asdict(warning) for warning in warnings],
        "notes": {
            case.name: facts.notes for case, facts in zip(checked.cases, checked.facts, strict=True) if facts.notes
        },
    }
    write_json(folder / "run.json", {"voxwise": version("voxwise")} | record | account)
