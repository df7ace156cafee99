"""The accuracy tables: python benchmarks/accuracy.py RUNS LIDC.csv [VESSEL ADRENAL]

Trains whatever the folder RUNS lacks, and writes the tables into docs/results.md. Each run gets one thread, and as many
run at once as there are cores; all of them take about three core-hours with bf16, and seven without.
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from common import publish, timed_process

from voxwise.evaluation.metrics import with_interval
from voxwise.io.run import Run

SETS = {"vessel": "VesselMNIST3D 28", "adrenal": "AdrenalMNIST3D 64", "lidc": "LIDC"}
CD = "--model", "cdtransformer"
# For each arm: its seeds and flags.
ARMS = {
    "standard": ((0, 1, 2), ()),
    "best": ((0,), ("--effort", "best")),
    "plain": ((0,), CD),
    "CcCL": ((0,), (*CD, "--cccl", "pretrain")),
}
# For each table: its sets, arms and scores.
TABLES = {
    "medmnist": (("vessel", "adrenal"), ("standard", "best"), ("AUC", "accuracy")),
    "lidc": (("lidc",), ("standard", "best"), ("AUC",)),
    "cdtransformer": (("vessel", "lidc"), ("plain", "CcCL"), ("AUC",)),
}


def train_missing(folder, data):
    def train(name, arm, seed):
        if not ((out := folder / f"{name}-{arm}-{seed}") / "report.html").is_file():
            timed_process("-m", "voxwise", "train", data[name], "-o", out, "--seed", seed, *ARMS[arm][1])

    os.environ["OMP_NUM_THREADS"] = "1"
    arms = [(name, arm) for names, own, _ in TABLES.values() for name in names for arm in own]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(lambda job: train(*job), [(name, arm, seed) for name, arm in arms for seed in ARMS[arm][0]]))


def scores_of(run, wanted):
    """On the test split, where MedMNIST's accuracy calls the likeliest class; else on the cross-validation."""
    found = run.metrics.get("test") or run.metrics["cv"]
    return [found[{"AUC": "auc", "accuracy": "argmax_accuracy"}[name]] for name in wanted]


def cost_of(run):
    recipe, record = run.recipe, run.record
    epochs = f"({recipe.cccl_epochs} + {recipe.epochs})" if recipe.cccl_epochs else recipe.epochs
    return f"{recipe.folds * recipe.repeats} x {epochs}", f"{record['minutes']:.0f}, {record['hardware'].split()[-1]}"


def rows(folder, name, arm, wanted):
    runs = {seed: Run(folder / f"{name}-{arm}-{seed}") for seed in ARMS[arm][0]}
    scores = {seed: scores_of(run, wanted) for seed, run in runs.items()}
    for seed, run in runs.items():
        yield SETS[name], arm, seed, *map(with_interval, scores[seed]), *cost_of(run)
    if len(runs) > 1:
        means = np.mean([[own["value"] for own in found] for found in scores.values()], axis=0)
        yield SETS[name], arm, "mean", *(f"**{mean:.3f}**" for mean in means), "", ""


if __name__ == "__main__":
    runs_folder, lidc, *archives = sys.argv[1:]
    given = dict(zip(SETS, [*(archives or ["medmnist:vessel", "medmnist:adrenal-64"]), lidc], strict=True))
    train_missing(Path(runs_folder), given)
    for table, (names, arms, wanted) in TABLES.items():
        header = ["data", "run", "seed", *wanted, "networks x epochs", "core-minutes"]
        found = [row for name in names for arm in arms for row in rows(Path(runs_folder), name, arm, wanted)]
        publish(table, header, found, "results.md")
