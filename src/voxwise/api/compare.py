"""Paired tests between runs."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from voxwise.api.outputs import reading, renewed
from voxwise.core.errors import InputError, some
from voxwise.core.files import write_text
from voxwise.core.predictions import Predictions
from voxwise.core.progress import say
from voxwise.io.run import Run
from voxwise.io.text import write_csv
from voxwise.reporting.figures import roc_of_models
from voxwise.reporting.pages import write_page
from voxwise.statistics.comparison import compare_pairs, p_text, paired
from voxwise.statistics.metrics import SPLIT_NAMES, Estimate, score, with_interval


def compare(runs: Sequence[str | Path], out: str | Path, *, overwrite: bool = False) -> pd.DataFrame:
    """A row for each pair of runs or external tests, on their test cases or, lacking those, their cv cases.

    Writes `comparison.csv`, `comparison.html` and `comparison-roc.svg` to `out`.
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
    models = paired({name: predictions for name, (_, predictions) in zip(names, scored, strict=True)})
    splits = some(dict.fromkeys(SPLIT_NAMES[split] for split, _ in scored))
    say(f"Scores: {splits}.")
    table, first = pd.DataFrame(compare_pairs(models)), models[names[0]]
    write_csv(table, out / "comparison.csv")
    roc = roc_of_models(models) if len(set(first.labels)) > 1 else ""
    if roc:
        write_text(out / "comparison-roc.svg", roc)
    metrics = {name: score(model) for name, model in models.items()}
    test = "DeLong's" if table["auc_test"][0] == "DeLong" else f"a {table['auc_test'][0]}"
    write_page(
        out / "comparison.html",
        "comparison",
        metrics=metrics,
        cases=len(first),
        splits=splits,
        pairs=readable(table),
        test=test,
        roc=roc,
    )
    return table


def readable(table: pd.DataFrame) -> pd.DataFrame:
    """`compare`'s table as text for people."""
    intervals = [Estimate(value=row.auc_difference, low=row.low, high=row.high) for row in table.itertuples()]
    return pd.DataFrame(
        {
            "First": table["first"],
            "Second": table["second"],
            "AUC difference": [with_interval(interval, signed=True) for interval in intervals],
            "p": table["p_auc_holm"].map(p_text),
            "Accuracy difference": table["accuracy_difference"].map("{:+.3f}".format),
            "p (McNemar)": table["p_mcnemar_holm"].map(p_text),
            "p (t, folds' AUC)": table["p_t_folds_holm"].map(p_text),
        }
    )
