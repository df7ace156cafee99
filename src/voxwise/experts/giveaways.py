"""Finds clinical columns that hold the answer, such as the days survived beside a label of death."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy import stats

from voxwise.experts.clinical_columns import Coding

_BALANCED_ACCURACY = 0.9
_CHANCE = 1e-4
_FEWEST_CASES = 3  # of a class, for it to count
_FOLDS = 5


def giveaways(
    coding: Coding,
    rows: Sequence[Mapping[str, str]],
    labels: Sequence[str] | np.ndarray,
    patients: Sequence[str] | None = None,
) -> list[str]:
    """A sentence for each column that alone all but gives the label away, by its values or by where it is blank."""
    sentences = []
    for column in coding.columns:
        cells = [row.get(column.column, "") for row in rows]
        # A patient's lesions that agree in cell and label are one piece of evidence.
        cases = dict.fromkeys(zip(range(len(rows)) if patients is None else patients, cells, labels, strict=True))
        encoded = {cell: column.encode(cell)[0] for cell in set(cells)}
        x, y = np.array([encoded[cell] for _, cell, _ in cases]), np.array([label for _, _, label in cases])
        filled = ~np.isnan(x[:, 0])
        score, where = _held_out_score(x, y), ""
        if score < _BALANCED_ACCURACY and not filled.all():
            score, where = _held_out_score(x[filled], y[filled]), " where it is filled in"
        if score >= _BALANCED_ACCURACY:
            sentences.append(
                f"The clinical column '{column.column}' alone all but gives the label away{where} (cross-validated "
                f"balanced accuracy {score:.0%}). Leave it out of --clinical, unless it is known before the label is."
            )
    return sentences


def _held_out_score(x: np.ndarray, labels: np.ndarray) -> float:
    """The balanced accuracy of a small decision tree, or 0 where chance could explain it."""
    from sklearn.metrics import confusion_matrix
    from sklearn.model_selection import PredefinedSplit, cross_val_predict
    from sklearn.tree import DecisionTreeClassifier

    names, counts = np.unique(labels, return_counts=True)
    names = names[counts >= _FEWEST_CASES]
    if len(names) < 2:
        return 0
    rows = np.concatenate([np.flatnonzero(labels == name) for name in names])
    # Ranks suit a tree whatever the numbers' size, and a blank goes below them all.
    x, labels = np.nan_to_num(stats.rankdata(x[rows], axis=0, nan_policy="omit"), nan=-len(rows)), labels[rows]
    tree = DecisionTreeClassifier(max_leaf_nodes=2 * len(names) + x.shape[1], class_weight="balanced", random_state=0)
    predicted = cross_val_predict(tree, x, labels, cv=PredefinedSplit(np.arange(len(rows)) % _FOLDS))
    table = confusion_matrix(labels, predicted)
    # Hardly any table is better than a nearly perfect one, so its own probability stands for Fisher's p-value.
    chance = stats.random_table(table.sum(axis=1), table.sum(axis=0)).pmf(table)
    return float(np.mean(table.diagonal() / table.sum(axis=1))) if chance < _CHANCE else 0
