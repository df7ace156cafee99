"""The learner for features against its peers and variants: python benchmarks/learners.py FOLDER

FOLDER holds tables of radMLBench (Demircioğlu, 2024) as *.csv.gz, with the columns ID, Target and the features. Their
signals are weak and binary, so three of scikit-learn's own tables stand for strong ones. Each is scored by stratified
five-fold cross-validation, twice. It takes about seven core-minutes.
"""

import sys
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
from common import print_table
from scipy import optimize, special
from sklearn import datasets
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from voxwise.experts.learners import Linear, TableModel
from voxwise.tasks.response import Categorical

REPEATS = 2
PEER = "peer: random forest"


def strong_tables():
    for load in (datasets.load_wine, datasets.load_breast_cancer, datasets.load_digits):
        x, labels = load(return_X_y=True)
        rows = np.random.default_rng(0).permutation(len(x))[:150]
        yield x[rows], labels[rows]


def radiomics_tables(folder):
    for path in sorted(folder.glob("*.csv.gz")):
        table = pd.read_csv(path)
        yield table.drop(columns=["ID", "Target"]).to_numpy(float), table["Target"].to_numpy(int)


def fold_logits(x, labels, unseen, seed):
    """Every learner's log-probabilities for the unseen rows."""
    classes = labels.max() + 1
    model = TableModel.fit(x, Categorical.of(labels, classes), seed)
    linear, trees = model.logits_by_part(unseen).values()
    ranks, unseen_ranks = model.ranks.transform(x), model.ranks.transform(unseen)

    def ridge(
        change=lambda ranks: ranks, freedom=lambda x, labels: Categorical.of(labels, classes).separation(x), **options
    ):
        seen = change(ranks)
        return Linear.fit(seen, Categorical.of(labels, classes), freedom(seen, labels), **options).logits(
            change(unseen_ranks)
        )

    def normal_scores(ranks):
        return special.ndtri((0.5 + ranks / 12**0.5).clip(0.005, 0.995))

    def peer(learner):
        return np.log(learner.fit(x, labels).predict_proba(unseen).clip(1e-3))

    linears = {f"C = {scale} / features": ridge(ridge=scale) for scale in (1, 3, 30)} | {
        "normal scores": ridge(normal_scores),
        "no univariate weights": ridge(freedom=lambda seen, _: np.ones(seen.shape[1])),
    }
    return {
        PEER: peer(RandomForestClassifier(500, random_state=seed)),
        "peer: logistic regression": peer(make_pipeline(StandardScaler(), LogisticRegression(max_iter=2000))),
        "voxwise": model.logits(unseen),
        "linear alone": linear,
        "trees alone": trees,
        "mean of probabilities": np.log((special.softmax(linear, axis=1) + special.softmax(trees, axis=1)) / 2),
        "trees counted twice": (linear + 2 * trees) / 3,
        **{f"linear alone, {name}": logits for name, logits in linears.items()},
        **{f"with trees, {name}": (logits + trees) / 2 for name, logits in linears.items()},
    }


def held_out(x, labels, seed):
    logits = defaultdict(lambda: np.zeros((len(x), labels.max() + 1)))
    for train, test in StratifiedKFold(5, shuffle=True, random_state=seed).split(x, labels):
        for name, found in fold_logits(x[train], labels[train], x[test], seed).items():
            logits[name][test] = found
    return dict(logits)


def scores(logits, labels):
    def loss(scale):
        return -special.log_softmax(scale * logits, axis=1)[np.arange(len(labels)), labels].mean()

    probabilities = special.softmax(logits, axis=1)
    return {
        "AUC": roc_auc_score(np.eye(logits.shape[1])[labels], probabilities),
        "accuracy": np.mean(logits.argmax(axis=1) == labels),
        "log loss": loss(1),
        "temperature": 1 / optimize.minimize_scalar(loss, bounds=(0.05, 20), method="bounded").x,
    }


def scored(tables):
    """A row for each learner and table: the mean of the repeats."""
    rows = [
        {"learner": name, "table": number, **scores(logits, labels)}
        for number, (x, labels) in enumerate(tables)
        for seed in range(REPEATS)
        for name, logits in held_out(x, labels, seed).items()
    ]
    return pd.DataFrame(rows).groupby(["learner", "table"], sort=False).mean()


def summary(weak, strong):
    for name in weak.index.unique("learner"):
        own, gain, easy = weak.loc[name], weak.loc[name, "AUC"] - weak.loc[PEER, "AUC"], strong.loc[name]
        yield (
            name,
            f"{own['AUC'].mean():.3f}",
            f"{gain.mean():+.3f} ± {gain.sem():.3f}",
            f"{own['log loss'].mean():.3f}",
            f"{own['temperature'].median():.2f}",
            f"{easy['accuracy'].mean():.3f}",
            f"{easy['temperature'].median():.2f}",
        )


if __name__ == "__main__":
    header = "learner", "AUC", "gain on the forest ± SE", "log loss", "best temperature"
    rows = summary(scored(radiomics_tables(Path(sys.argv[1]))), scored(strong_tables()))
    print_table([*header, "strong: accuracy", "strong: best temperature"], rows)
    print(f"\n{time.process_time():.0f} core-seconds")
