"""Metrics of ordered classes, each for many weightings of the cases at once. Distances count steps between classes."""

import numpy as np

from voxwise.core.predictions import Predictions
from voxwise.statistics.bootstrap import ratio
from voxwise.statistics.metrics import binary_auc
from voxwise.statistics.quantities import lins_concordance


def grade_metrics(predictions: Predictions, weights: np.ndarray) -> dict[str, np.ndarray]:
    true, said, total = predictions.labels, predictions.predicted, weights.sum(axis=1)
    at_least = predictions.probabilities[:, ::-1].cumsum(axis=1)[:, ::-1]
    cuts = {
        f"auc_from_{name}": binary_auc(true >= cut, at_least[:, cut], weights)
        for cut, name in enumerate(predictions.classes)
        if cut
    }
    areas = np.array(list(cuts.values()))
    return {
        # Kappa with quadratic weights is Lin's coefficient of the classes' numbers (King and Chinchilli, 2001).
        "weighted_kappa": lins_concordance(true, said, weights),
        "mae": weights @ np.abs(said - true) / total,
        "accuracy": weights @ (said == true) / total,
        "auc": ratio(np.nansum(areas, axis=0), (~np.isnan(areas)).sum(axis=0)),
    } | cuts
