"""The plain model that a network has to beat: logistic regression on lesion size and mean intensities."""

from typing import Self

import numpy as np
from pydantic import BaseModel


class Baseline(BaseModel):
    """Features are (N, F); NaN, for an absent phase, stands for the training mean."""

    region: str  # what its features were measured in: mask, box or none
    mean: list[float]
    weights: list[list[float]]
    intercepts: list[float]

    @classmethod
    def fit(cls, region: str, features: np.ndarray, labels: np.ndarray) -> Self:
        from sklearn.linear_model import LogisticRegression

        mean = np.ma.masked_invalid(features).mean(axis=0).filled(0)
        centred = np.nan_to_num(features - mean)
        scale = centred.std(axis=0) + 1e-9
        fitted = LogisticRegression(max_iter=1000).fit(centred / scale, labels)
        weights, intercepts = fitted.coef_ / scale, fitted.intercept_
        if len(weights) == 1:
            weights, intercepts = np.vstack([0 * weights, weights]), np.append(0, intercepts)
        return cls(region=region, mean=mean.tolist(), weights=weights.tolist(), intercepts=intercepts.tolist())

    def logits(self, features: np.ndarray) -> np.ndarray:
        return np.nan_to_num(features - self.mean) @ np.array(self.weights).T + self.intercepts
