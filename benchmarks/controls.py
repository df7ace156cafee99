"""Controls that must score at chance, and one that must not: python benchmarks/controls.py TABLE

Sixty patients of the table, with one case each, get labels at random. The synthetic demo's network is scored alone.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from common import publish, with_absolute_paths

import voxwise
from voxwise.statistics.bootstrap import with_interval

PATIENTS = 60


def random_labels(scratch, table, count, **settings):
    rows, areas = with_absolute_paths(table).drop_duplicates("patient")[:PATIENTS], []
    for seed in range(count):
        rows["label"] = np.random.default_rng(seed).permutation(np.arange(PATIENTS) % 2)
        rows.to_csv(scratch / "cases.csv", index=False)
        run = voxwise.train(scratch / "cases.csv", scratch / "run", overwrite=True, cache=scratch, **settings)
        areas.append(run.metrics["cv"]["auc"]["value"])
    return f"{np.mean(areas):.3f}, from {min(areas):.2f} to {max(areas):.2f}"


def rows(scratch, table):
    yield "20 random labellings, `--model none`", random_labels(scratch, table, 20, model="none")
    yield "5 random labellings, with a network of 5 epochs too", random_labels(scratch, table, 5, epochs=5)
    untrained = {"epochs": 1, "learning_rate": 1e-9}
    for name, settings in (("trained", {}), ("not trained", untrained)):
        experts = voxwise.demo(scratch / name, cache=scratch, **settings).metrics_by_expert
        yield f"the synthetic demo's network alone, {name}", with_interval(experts["network"]["cv"]["auc"])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        publish("controls", ["control", "AUC"], rows(Path(folder), sys.argv[1]), "results.md")
