"""The accuracy tables: python benchmarks/accuracy.py RUNS LIDC.csv [VESSEL ADRENAL]

Trains whatever the folder RUNS lacks, which takes hours on two cores, and writes the tables into docs/results.md.
"""

import sys
from pathlib import Path

import numpy as np
from common import publish, timed_process

from voxwise.core.predictions import Predictions
from voxwise.evaluation.metrics import with_interval
from voxwise.evaluation.study_table import Arm, tabulate
from voxwise.io.run import Run

SETS = {"vessel": "VesselMNIST3D 28", "adrenal": "AdrenalMNIST3D 64", "lidc": "LIDC"}
CD = "--model", "cdtransformer"
# For each table: the sets, and each arm's flags and seeds.
TABLES = {
    "defaults": (SETS, {"standard": ((), (0, 1, 2)), "best": (("--effort", "best"), (0,))}),
    "cdtransformer": (["vessel", "lidc"], {"plain": (CD, (0,)), "CcCL": ((*CD, "--cccl", "pretrain"), (0,))}),
}


def trained(out, data, flags, seed):
    if not (out / "report.html").is_file():
        timed_process("-m", "voxwise", "train", data, "-o", out, "--seed", seed, *flags)
    return Run(out)


def scored(table, official):
    """MedMNIST's accuracy calls the likeliest class."""
    _, own = Predictions.of(table).headline()
    if official:
        own = Predictions(own.table.assign(predicted=np.array(own.classes)[own.probabilities.argmax(1)]), own.classes)
    return own


def cells(tables, official):
    row = tabulate({"": Arm([scored(table, official) for table in tables], 0, 0)}).iloc[0]
    scores = [
        with_interval({"value": row[name], "low": row[f"{name}_low"], "high": row[f"{name}_high"]})
        for name in ("auc", "accuracy")
    ]
    return *scores, ", ".join(f"{float(area):.3f}" for area in row["auc_by_seed"].split())


def rows(folder, data, sets, arms):
    for name in sets:
        for arm, (flags, seeds) in arms.items():
            runs = [trained(folder / f"{name}-{arm}-{seed}", data[name], flags, seed) for seed in seeds]
            recipe, minutes = runs[0].recipe, np.mean([run.record["minutes"] for run in runs])
            epochs = f"{recipe.cccl_epochs} + " * bool(recipe.cccl_epochs) + str(recipe.epochs)
            work = (
                f"{recipe.folds * recipe.repeats} x ({epochs})"
                if recipe.cccl_epochs
                else f"{recipe.folds * recipe.repeats} x {epochs}"
            )
            yield SETS[name], arm, *cells([run.predictions for run in runs], name != "lidc"), work, f"{minutes:.0f}"
        if name == "lidc" and "standard" in arms:
            yield SETS[name], "the report's baseline", *cells([runs[0].baseline], False)[:2], "", "", ""


if __name__ == "__main__":
    runs_folder, lidc, *archives = sys.argv[1:]
    given = dict(zip(SETS, [*(archives or ["medmnist:vessel", "medmnist:adrenal-64"]), lidc], strict=True))
    header = ["data", "run", "AUC", "accuracy", "AUC by seed", "networks x epochs", "minutes"]
    for table, design in TABLES.items():
        publish(table, header, rows(Path(runs_folder), given, *design), "results.md")
