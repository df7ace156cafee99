"""Grades, quantities and survival on real cohorts: python benchmarks/tasks.py RUNS DATA

DATA is as for cohorts.py, with LIDC's `nodules.csv` too. The script trains whatever the folder RUNS lacks, and writes
the table into docs/tasks.md. The controls deal the targets out to other cases, and train a short network.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from common import publish, train_missing, with_absolute_paths

from voxwise.api.results import task_of
from voxwise.core.predictions import Predictions
from voxwise.io.run import Run
from voxwise.statistics.bootstrap import with_interval
from voxwise.statistics.comparison import paired

SHUFFLES = 3
SHORT = ("--epochs", 3, "--shape", 16, 16, 16)
# The columns that hold each cohort's target, and its flags.
TASKS = {
    "survival": (["days", "died"], "--task survival --time days --event died --clinical age,t_stage,n_stage,m_stage"),
    "ordinal": (["Malignancy_value"], "--task ordinal --label Malignancy_value --skip-invalid"),
    "continuous": (["ejection_fraction"], "--task continuous --label ejection_fraction --mask-value all"),
}
TITLES = {
    "survival": "`nsclc`: survival, with age and stages; C-index",
    "ordinal": "`lidc`: malignancy from 1 to 5; weighted kappa",
    "continuous": "`acdc`: ejection fraction; R²",
}


def tables(data):
    nodules = pd.read_csv(data / "lidc/nodules.csv", dtype=str)
    names = nodules["patient_id"] + "_R_" + nodules["nodule_id"]
    files = {kind: [data.resolve() / "lidc" / kind / f"{name}.nii.gz" for name in names] for kind in ("image", "mask")}
    return {
        "survival": with_absolute_paths(data / "nsclc/cases.csv"),
        "ordinal": nodules[["Malignancy_value"]].assign(case=names, patient=nodules["patient_id"], **files),
        "continuous": with_absolute_paths(data / "acdc/cases.csv"),
    }


def jobs(folder, data):
    for name, table in tables(data).items():
        columns, flags = TASKS[name]
        table.to_csv(folder / f"{name}.csv", index=False)
        yield folder / name, (folder / f"{name}.csv", *flags.split())
        for seed in range(SHUFFLES):
            # Rows that show one scan must agree, so each patient keeps one row.
            shuffled, path = table.drop_duplicates("patient").copy(), folder / f"{name}-shuffled-{seed}"
            shuffled[columns] = np.random.default_rng(seed).permutation(shuffled[columns].to_numpy())
            shuffled.to_csv(path.with_suffix(".csv"), index=False)
            yield path, (path.with_suffix(".csv"), *flags.split(), *SHORT)
    yield folder / "unordered", (folder / "ordinal.csv", *TASKS["ordinal"][1].replace("ordinal", "classes").split())


def rows(folder):
    for name, title in TITLES.items():
        run = Run(folder / name)
        task = task_of(run)
        main, alone = task.main_metric, run.metrics_by_expert
        experts = ", ".join(f"{expert} {own['cv'][main]['value']:.3f}" for expert, own in alone.items())
        shuffled = (Run(folder / f"{name}-shuffled-{seed}").metrics["cv"][main]["value"] for seed in range(SHUFFLES))
        baseline = f"{task.value(Predictions.of(run.baseline)):.3f}"
        yield (
            title,
            with_interval(run.metrics["cv"][main]),
            experts,
            baseline,
            ", ".join(map("{:.3f}".format, shuffled)),
        )


def remarks(folder):
    by_site = json.loads((folder / "survival/metrics-by-site.json").read_bytes())
    sites = " and ".join(f"{with_interval(own['c_index'])} in {site}" for site, own in by_site.items())
    runs = paired({name: Predictions.of(Run(folder / name).predictions) for name in ("ordinal", "unordered")})
    task = task_of(Run(folder / "ordinal"))
    gain = with_interval(task.difference(*runs.values()).estimate, signed=True)
    coverage = Run(folder / "continuous").metrics["cv"]["coverage"]["value"]
    return (
        f"The site predicts death in `nsclc`. Within each site, the C-index is {sites}. "
        f"Learned as unordered classes, the nodules' grades reach a kappa of {task.value(runs['unordered']):.3f}, so "
        f"their order gains {gain}. The prediction intervals hold {coverage:.0%} of the ejection fractions."
    )


if __name__ == "__main__":
    runs, data = map(Path, sys.argv[1:])
    runs.mkdir(parents=True, exist_ok=True)
    train_missing(dict(jobs(runs, data)))
    header = ["question and score", "voxwise", "each expert alone", "baseline", "shuffled targets"]
    publish("tasks", header, rows(runs), "tasks.md", after=remarks(runs))
