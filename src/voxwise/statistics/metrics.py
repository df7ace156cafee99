"""Classification metrics, each for many weightings of the cases at once."""

import numpy as np

from voxwise.core.predictions import Predictions
from voxwise.statistics.bootstrap import Estimate, bootstrap, estimate, ratio

METRIC_NAMES = {
    "auc": "AUC",
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "f1": "Macro-F1",
    "kappa": "Kappa",
    "brier": "Brier score",
}


def _defined_mean(values: np.ndarray) -> np.ndarray:
    """The mean over the last axis of those classes for which a metric is defined."""
    return ratio(np.nansum(values, axis=-1), (~np.isnan(values)).sum(axis=-1))


def binary_auc(positive: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    negatives = np.flatnonzero(~positive)[np.argsort(scores[~positive])]
    below = np.pad(weights[:, negatives].cumsum(axis=1), ((0, 0), (1, 0)))
    under, up_to = (np.searchsorted(scores[negatives], scores[positive], side) for side in ("left", "right"))
    wins = (weights[:, positive] * (below[:, under] + below[:, up_to])).sum(axis=1) / 2
    return ratio(wins, weights[:, positive].sum(axis=1) * below[:, -1])


def _class_aucs(labels: np.ndarray, probabilities: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(R, K) one-vs-rest; for two classes (R, 1), on the last column."""
    classes = probabilities.shape[1]
    return np.stack(
        [binary_auc(labels == k, probabilities[:, k], weights) for k in range(classes == 2, classes)], axis=1
    )


def auc(labels: np.ndarray, probabilities: np.ndarray) -> float:
    """The area under the ROC curve, or its unweighted one-vs-rest mean; NaN with a single class."""
    return float(_defined_mean(_class_aucs(labels, probabilities, np.ones((1, len(labels)))))[0])


def weighted_metrics(predictions: Predictions, weights: np.ndarray) -> dict[str, np.ndarray]:
    """Each metric under each row of `weights` (R, N). NaN where it is undefined."""
    labels, probabilities = predictions.labels, predictions.probabilities
    identity = np.eye(len(predictions.classes))
    truth, said = identity[labels], identity[predictions.predicted]
    hits, actual, called = weights @ (truth * said), weights @ truth, weights @ said
    total = weights.sum(axis=1)
    accuracy, chance = hits.sum(axis=1) / total, (actual * called).sum(axis=1) / total**2
    aucs = _class_aucs(labels, probabilities, weights)
    squared_error = ((probabilities - truth) ** 2).sum(axis=1) / (2 if len(identity) == 2 else 1)
    per_class = {
        "sensitivity": ratio(hits, actual),
        "specificity": ratio(total[:, None] - actual - called + hits, total[:, None] - actual),
        "precision": ratio(hits, called),
    } | ({"auc": aucs} if len(identity) > 2 else {})
    return {
        "auc": _defined_mean(aucs),
        "accuracy": accuracy,
        "argmax_accuracy": weights @ (probabilities.argmax(axis=1) == labels) / total,
        "balanced_accuracy": _defined_mean(per_class["sensitivity"]),
        "f1": _defined_mean(ratio(2 * hits, actual + called)),
        "kappa": ratio(accuracy - chance, 1 - chance),
        "brier": weights @ squared_error / total,
    } | {
        f"{metric}_{name}": values[:, k]
        for k, name in enumerate(predictions.classes)
        for metric, values in per_class.items()
    }


def score(predictions: Predictions) -> dict[str, Estimate]:
    estimates = {name: estimate(*values) for name, values in bootstrap(predictions, weighted_metrics).items()}
    # With no error in the sample every resample is perfect too, and the interval would claim certainty.
    # There the exact (Clopper-Pearson) bound for that many patients is given instead.
    for name, result in estimates.items():
        if name != "brier" and result["value"] in (0, 1) and result["low"] == result["high"]:
            bound = 0.025 ** (1 / _patients_behind(name, predictions))
            if result["value"] == 1:
                result["low"] = 2 * bound - 1 if name == "kappa" else bound
            elif name != "kappa":
                result["high"] = 1 - bound
    return estimates


def _patients_behind(metric: str, predictions: Predictions) -> int:
    """The patients in a proportion's denominator; for a metric that is no proportion, the smallest class's."""
    table = predictions.table
    kind, _, name = metric.partition("_")
    counted = {
        "accuracy": table,
        "argmax": table,
        "sensitivity": table[table["label"] == name],
        "specificity": table[table["label"] != name],
        "precision": table[table["predicted"] == name],
    }
    return counted[kind]["patient"].nunique() if kind in counted else table.groupby("label")["patient"].nunique().min()


def confusion(predictions: Predictions) -> np.ndarray:
    """Counts, with a row for each true class and a column for each predicted one."""
    classes = len(predictions.classes)
    return np.bincount(predictions.labels * classes + predictions.predicted, minlength=classes**2).reshape(classes, -1)
