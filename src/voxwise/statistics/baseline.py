"""The plain model that a network has to beat: logistic regression on lesion size and mean intensities."""

from typing import Self

import numpy as np
from pydantic import BaseModel


def logistic_regression(features: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Weights (classes, F) and intercepts (classes,), for two classes as for more."""
    from sklearn.linear_model import LogisticRegression

    fitted = LogisticRegression(max_iter=1000).fit(features, labels)
    if len(fitted.coef_) > 1:
        return fitted.coef_, fitted.intercept_
    return np.vstack([0 * fitted.coef_, fitted.coef_]), np.append(0, fitted.intercept_)


class Baseline(BaseModel):
    """Features are (N, F); NaN, for an absent phase, stands for the training mean."""

    region: str  # what its features were measured in: mask, box or none
    mean: list[float]
    weights: list[list[float]]
    intercepts: list[float]

    @classmethod
    def fit(cls, region: str, features: np.ndarray, labels: np.ndarray) -> Self:
        mean = np.ma.masked_invalid(features).mean(axis=0).filled(0)
        centred = np.nan_to_num(features - mean)
        scale = centred.std(axis=0) + 1e-9
        weights, intercepts = logistic_regression(centred / scale, labels)
        return cls(
            region=region, mean=mean.tolist(), weights=(weights / scale).tolist(), intercepts=intercepts.tolist()
        )

    def logits(self, features: np.ndarray) -> np.ndarray:
        return np.nan_to_num(features - self.mean) @ np.array(self.weights).T + self.intercepts
