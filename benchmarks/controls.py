"""Two controls that take a trained run or a table.

python benchmarks/controls.py shuffled TABLE RUN [EPOCHS]   labels shuffled by patient must score at chance
python benchmarks/controls.py blanked RUN                   a demo run on new synthetic patients, less each phase
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import print_table, with_absolute_paths

import voxwise
from voxwise.data.synthetic import PHASES, write_cohort
from voxwise.evaluation.metrics import with_interval


def shuffled(scratch, table, out, epochs=None):
    """Each patient's cases all get the first label of some other patient."""
    rows = with_absolute_paths(table)
    labels = rows.groupby("patient")["label"].first()
    rows["label"] = rows["patient"].map(pd.Series(np.random.default_rng(0).permutation(labels), labels.index))
    rows.to_csv(scratch / "cases.csv", index=False)
    yield (
        "shuffled by patient",
        with_interval(voxwise.train(scratch / "cases.csv", out, epochs=epochs).metrics["cv"]["auc"]),
    )


def blanked(scratch, run):
    rows = pd.read_csv(write_cohort(scratch, patients=45, seed=1), dtype=str)
    for phase in ("no phase", *PHASES):
        rows.assign(**{f"image_{phase}": ""} if phase in PHASES else {}).to_csv(scratch / "t.csv", index=False)
        result = voxwise.evaluate(run, scratch / "t.csv", scratch / phase, distinct_patients=True, cache=scratch)
        yield f"{phase} blank", with_interval(result.metrics["test"]["auc"])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        control = {"shuffled": shuffled, "blanked": blanked}[sys.argv[1]]
        print_table(["control", "AUC"], control(Path(folder), *sys.argv[2:]))
