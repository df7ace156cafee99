"""The accuracy tables: python benchmarks/accuracy.py RUNS LIDC.csv [VESSEL ADRENAL]

Trains whatever the folder RUNS lacks, and writes the tables into docs/results.md. Each run gets one thread, and as many
run at once as there are cores; all of them take about three core-hours.
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
from common import publish, timed_process
from sklearn.metrics import roc_auc_score

import voxwise
from voxwise.core.predictions import Predictions
from voxwise.data.cohorts import open_cohort
from voxwise.evaluation.comparison import paired_bootstrap
from voxwise.evaluation.metrics import bootstrap, with_interval
from voxwise.evaluation.study_table import Arm, tabulate
from voxwise.io.run import Run

SETS = {"vessel": "VesselMNIST3D 28", "adrenal": "AdrenalMNIST3D 64", "lidc": "LIDC"}
CD = "--model", "cdtransformer"
# For each arm: its sets, seeds and flags.
ARMS = {
    "standard": (SETS, (0, 1, 2), ()),
    "best": (SETS, (0,), ("--effort", "best")),
    "plain": (["vessel", "lidc"], (0,), CD),
    "CcCL": (["vessel", "lidc"], (0,), (*CD, "--cccl", "pretrain")),
}
TABLES = {"defaults": ("standard", "best"), "cdtransformer": ("plain", "CcCL")}


def train_missing(folder, data):
    def train(name, arm, seed, flags):
        if not ((out := folder / f"{name}-{arm}-{seed}") / "report.html").is_file():
            timed_process("-m", "voxwise", "train", data[name], "-o", out, "--seed", seed, *flags)

    os.environ["OMP_NUM_THREADS"] = "1"
    work = [(name, arm, seed, flags) for arm, (sets, seeds, flags) in ARMS.items() for name in sets for seed in seeds]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(train, *zip(*work, strict=True)))


def runs_of(folder, name, arm):
    return [Run(folder / f"{name}-{arm}-{seed}") for seed in ARMS[arm][1]]


def scored(table):
    """The test split, where MedMNIST's accuracy calls the likeliest class; else the cross-validation."""
    split, own = Predictions.of(table).headline()
    if split == "test":
        own = Predictions(own.table.assign(predicted=np.array(own.classes)[own.probabilities.argmax(1)]), own.classes)
    return own


def auc_without_regression(run, data):
    """Each scored case again, by the networks that scored it before."""
    model, table = voxwise.load(run.path), scored(run.predictions).table
    for member in model.ensemble.members:
        member.alone = True
    cohort, labels, odds = open_cohort(data, run.recipe, run.recipe), dict(table[["case", "label"]].values), {}
    wanted = replace(cohort, cases=tuple(case for case in cohort.cases if case.name in labels))
    for case, cut, crops in model.prepared(wanted, []):
        members = model.ensemble.held_out(cut.facts.digests)
        odds[case.name] = np.mean([np.diff(member.logits(crops, np.arange(1))) for member in members])
    return roc_auc_score([labels[name] == model.classes[1] for name in odds], list(odds.values()))


def score_rows(folder, data, arms):
    for name in ARMS[arms[0]][0]:
        for arm in arms:
            runs = runs_of(folder, name, arm)
            row = tabulate({"": Arm([scored(run.predictions) for run in runs], 0, 0)}).iloc[0]
            scores = (
                with_interval({"value": row[own], "low": row[f"{own}_low"], "high": row[f"{own}_high"]})
                for own in ("auc", "accuracy")
            )
            by_seed = ", ".join(f"{float(area):.3f}" for area in row["auc_by_seed"].split())
            alone = np.mean([auc_without_regression(run, data[name]) for run in runs])
            recipe, minutes = runs[0].recipe, np.mean([run.record["minutes"] for run in runs])
            epochs = f"({recipe.cccl_epochs} + {recipe.epochs})" if recipe.cccl_epochs else recipe.epochs
            work = f"{recipe.folds * recipe.repeats} x {epochs}"
            yield SETS[name], arm, *scores, by_seed, f"{alone:.3f}", work, f"{minutes:.0f}"


def difference_rows(folder):
    """Each side's mean AUC over its seeds, resampled by patient alike."""

    def resampled(tables):
        areas = [bootstrap(scored(table))["auc"] for table in tables]
        return tuple(np.mean(part, axis=0) for part in zip(*areas, strict=True))

    def row(name, what, first, second):
        found = paired_bootstrap(first, second).estimate
        return SETS[name], what, "{value:+.3f} ({low:+.3f} to {high:+.3f})".format(**found)

    for name in SETS:
        runs = runs_of(folder, name, "standard")
        baseline = resampled([runs[0].baseline])
        what = f"`standard` over the report's baseline, {baseline[0]:.3f}"
        yield row(name, what, resampled([run.predictions for run in runs]), baseline)
    for name in ARMS["CcCL"][0]:
        sides = (resampled([run.predictions for run in runs_of(folder, name, arm)]) for arm in ("CcCL", "plain"))
        yield row(name, "CdTransformer with CcCL over without", *sides)


if __name__ == "__main__":
    runs_folder, lidc, *archives = sys.argv[1:]
    given = dict(zip(SETS, [*(archives or ["medmnist:vessel", "medmnist:adrenal-64"]), lidc], strict=True))
    train_missing(Path(runs_folder), given)
    header = ["data", "run", "AUC", "accuracy", "AUC by seed", "networks alone", "networks x epochs", "core-minutes"]
    for table, compared in TABLES.items():
        publish(table, header, score_rows(Path(runs_folder), given, compared), "results.md")
    publish("differences", ["data", "gain in AUC of", "paired"], difference_rows(Path(runs_folder)), "results.md")
