"""The defaults on two MedMNIST3D sets: python benchmarks/accuracy.py RUNS [VESSEL ADRENAL]

Trains whatever the folder RUNS lacks, and writes the table into docs/results.md.
"""

import sys
from pathlib import Path

from common import publish, train_missing

from voxwise.io.run import Run
from voxwise.statistics.bootstrap import with_interval

SETS = {"vessel": "VesselMNIST3D 28", "adrenal": "AdrenalMNIST3D 64"}


def row(name, run):
    """On the test split, where MedMNIST's accuracy calls the likeliest class."""
    scores = (with_interval(run.metrics["test"][metric]) for metric in ("auc", "argmax_accuracy"))
    alone = (own["test"] for own in run.metrics_by_expert.values())
    return name, *scores, *(f"{own['auc']['value']:.3f} ({own['weight']['value']:.2f})" for own in alone)


if __name__ == "__main__":
    folder, *archives = sys.argv[1:]
    paths = [Path(folder) / f"{name}-standard-0" for name in SETS]
    given = archives or ["medmnist:vessel", "medmnist:adrenal-64"]
    train_missing({path: [data] for path, data in zip(paths, given, strict=True)})
    header = ["data", "AUC", "accuracy", "network alone (weight)", "measurements alone (weight)"]
    publish("medmnist", header, map(row, SETS.values(), map(Run, paths)), "results.md")
