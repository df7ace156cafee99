"""Which measurements and clinical values matter over a cohort."""

import numpy as np
import pandas as pd

from voxwise.core.crops import Inputs
from voxwise.core.predictions import Predictions
from voxwise.experts.model import Ensemble
from voxwise.explanations.contributions import by_feature
from voxwise.explanations.reasons import feature_wording

COLUMNS = ["expert", "feature", "meaning", "mean_effect", "highest_in"]


def feature_importance(model: Ensemble, inputs: Inputs, folds: np.ndarray, predictions: Predictions) -> pd.DataFrame:
    """Each feature's mean push towards the true target, strongest first, by the folds that held the cases out.

    `folds` has -1 for a case that no fold learned from. A feature that only fits noise pushes both ways, and so
    comes out near zero.
    """
    parts, contrasts = [], model.task.towards_truth(predictions)
    groups = pd.Series(model.task.groupings(list(predictions.table["label"]))[0]).replace("", None).to_numpy()
    for fold in np.unique(folds).tolist():
        rows = np.flatnonzero(folds == fold)
        parts.append(by_feature(model, inputs.take(rows), fold if fold >= 0 else None, contrasts[rows]))
    pushes = (pd.concat(parts).sum() / len(inputs)).sort_values(ascending=False, kind="stable")
    highest = {
        name: inputs.tables[name].rank().groupby(groups).mean().fillna(0).idxmax()
        for name in {expert for expert, _ in pushes.index}
    }
    rows_of_table = [
        [
            expert,
            feature,
            feature_wording(model, expert, feature).title,
            push,
            highest[expert][feature],
        ]
        for (expert, feature), push in pushes.items()
        if feature in highest[expert]
    ]
    return pd.DataFrame(rows_of_table, columns=COLUMNS)
