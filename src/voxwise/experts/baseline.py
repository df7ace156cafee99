"""The plain model that a network has to beat: a regression on lesion size and mean intensities."""

from typing import Self

import numpy as np
from pydantic import BaseModel

from voxwise.tasks.response import Response


class Baseline(BaseModel):
    """Features are (N, F); NaN, for an absent phase, stands for the training mean."""

    region: str  # what its features were measured in: mask, box or none
    mean: list[float]
    weights: list[list[float]]
    intercepts: list[float]

    @classmethod
    def fit(cls, region: str, features: np.ndarray, response: Response) -> Self:
        mean = np.ma.masked_invalid(features).mean(axis=0).filled(0)
        centred = np.nan_to_num(features - mean)
        scale = centred.std(axis=0) + 1e-9
        weights, intercepts = response.linear(centred / scale, 1.0)
        return cls(
            region=region, mean=mean.tolist(), weights=(weights.T / scale).tolist(), intercepts=intercepts.tolist()
        )

    def logits(self, features: np.ndarray) -> np.ndarray:
        return np.nan_to_num(features - self.mean) @ np.array(self.weights).T + self.intercepts
