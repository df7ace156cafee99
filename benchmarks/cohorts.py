"""The defaults beside PyRadiomics on five real cohorts: python benchmarks/cohorts.py RUNS DATA PEER_PYTHON

DATA holds a folder with a `cases.csv` for each cohort. PEER_PYTHON is the Python of PyRadiomics' own environment; see
pyradiomics_features.py. The script trains whatever the folder RUNS lacks, scores the peer on each run's own folds, and
writes the tables into docs/results.md. It takes about two core-hours without bf16.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from common import publish, train_missing
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from voxwise.io.run import Run
from voxwise.statistics.metrics import auc

SEEDS = (0, 1, 2)
COHORTS = {"acdc": ("--mask-value", "all"), "glioma": (), "sarcoma": (), "nsclc": (), "lidc": ()}
# Runs beside the default: the cohort, the flags and the seeds.
ARMS = {"clinical": ("glioma", ("--clinical", "age,sex"), SEEDS), "best": ("lidc", ("--effort", "best"), SEEDS[:1])}
PEERS = {
    "forest": lambda: RandomForestClassifier(500, random_state=0, n_jobs=-1),
    "regression": lambda: make_pipeline(StandardScaler(), LogisticRegression(max_iter=5000)),
}


def peer_features(runs, data, python, cohort):
    if not (file := runs / f"{cohort}-pyradiomics.csv").is_file():
        script = Path(__file__).with_name("pyradiomics_features.py")
        segments = ["--segments"] if "all" in COHORTS[cohort] else []
        subprocess.run([python, script, data / cohort / "cases.csv", "-o", file, *segments], check=True)
    return pd.read_csv(file, index_col="case")


def peer_scores(features, run):
    """Each peer's AUC and accuracy, on the folds of our own run."""
    table = run.predictions
    labels, folds = pd.factorize(table["label"], sort=True)[0], PredefinedSplit(table["fold"].astype(int))
    scores = {}
    for name, learner in PEERS.items():
        pipeline = make_pipeline(SimpleImputer(strategy="median"), learner())
        found = cross_val_predict(pipeline, features.loc[table["case"]], labels, cv=folds, method="predict_proba")
        scores[name] = auc(labels, found), (found.argmax(axis=1) == labels).mean()
    return scores


def value(metrics, name="auc"):
    return metrics["cv"][name]["value"]


def by_seed(values):
    return f"**{np.mean(values):.3f}** ({', '.join(f'{own:.3f}' for own in values)})"


def against_the_peer(runs, peers):
    means = []
    for cohort in COHORTS:
        ours = [value(run.metrics) for run in runs[cohort, "standard"]]
        theirs = [np.mean([seed[name][0] for seed in peers[cohort]]) for name in PEERS]
        means.append([np.mean(ours), *theirs, max(theirs)])
        yield cohort, by_seed(ours), *(f"{own:.3f}" for own in theirs), f"{np.mean(ours) - max(theirs):+.3f}"
    ours, *theirs, best_each = np.mean(means, axis=0)
    gains = f"{ours - max(theirs):+.3f}; {ours - best_each:+.3f} on each cohort's better one"
    yield "mean", f"**{ours:.3f}**", *(f"{own:.3f}" for own in theirs), gains
    accuracy = [value(run.metrics, "accuracy") for run in runs["acdc", "standard"]]
    theirs = [np.mean([seed[name][1] for seed in peers["acdc"]]) for name in PEERS]
    yield (
        "acdc, accuracy",
        by_seed(accuracy),
        *(f"{own:.3f}" for own in theirs),
        f"{np.mean(accuracy) - max(theirs):+.3f}",
    )


def by_expert(runs):
    for (cohort, arm), own in runs.items():
        cells = []
        for name in ("network", "measurements", "clinical", "encoder"):
            experts = [run.metrics_by_expert[name] for run in own if name in run.metrics_by_expert]
            scores = [np.mean([value(expert, metric) for expert in experts]) for metric in ("auc", "weight") if experts]
            cells.append("{:.3f} ({:.2f})".format(*scores) if experts else "")
        flags = f", `{' '.join(ARMS[arm][1])}`" if arm in ARMS else ""
        yield cohort + flags, by_seed([value(run.metrics) for run in own]), *cells


def main(folder, data, python):
    arms = {(cohort, "standard"): flags for cohort, flags in COHORTS.items()}
    arms |= {(cohort, arm): flags for arm, (cohort, flags, _) in ARMS.items()}
    seeds = {"standard": SEEDS} | {arm: own for arm, (_, _, own) in ARMS.items()}
    paths = {(cohort, arm): [folder / f"{cohort}-{arm}-{seed}" for seed in seeds[arm]] for cohort, arm in arms}
    train_missing(
        {
            path: (data / cohort / "cases.csv", "--split-seed", seed, *flags)
            for (cohort, arm), flags in arms.items()
            for seed, path in zip(seeds[arm], paths[cohort, arm], strict=True)
        }
    )
    runs = {arm: list(map(Run, own)) for arm, own in paths.items()}
    peers = {
        cohort: [peer_scores(peer_features(folder, data, python, cohort), run) for run in runs[cohort, "standard"]]
        for cohort in COHORTS
    }
    header = ["cohort", "voxwise (each seed)", "PyRadiomics, forest", "PyRadiomics, regression", "gain on the better"]
    publish("cohorts", header, against_the_peer(runs, peers), "results.md")
    header = ["cohort", "blend (each seed)", "network", "measurements", "clinical", "encoder"]
    publish("experts", header, by_expert(runs), "results.md")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3])
