"""The targets in the form in which experts learn them, and the likelihood by which they do.

Every loss is linear in `values`, up to a constant, so cases can be blended (mixup), and a batch can be split.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from voxwise.statistics.metrics import auc
from voxwise.statistics.survival import FollowUp, concordance

if TYPE_CHECKING:
    from torch import Tensor

Coefficients = tuple[np.ndarray, np.ndarray]  # weights (F, outputs) and intercepts (outputs,)
Trees = tuple[list[Any], np.ndarray]  # scikit-learn's `Tree`s, and the values (nodes, outputs) of all their nodes

_SMOOTHING = 0.02  # the share of a forest's answer that is the training average, which keeps its logarithm finite


@dataclass(frozen=True)
class Response(ABC):
    values: np.ndarray  # a row for each case

    logarithmic: ClassVar[bool] = True  # whether an output is the logarithm of what a tree's leaves average
    ranking_name: ClassVar[str] = "concordance"

    @property
    def outputs(self) -> int:
        """The size of an expert's head."""
        return 1

    @property
    def classes(self) -> np.ndarray:
        """Each case's class, for drawing rare ones more often. Without classes, all cases are of one."""
        return np.zeros(len(self.values), int)

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, values=self.values[rows])

    @abstractmethod
    def residuals(self) -> np.ndarray:
        """(N, outputs): which way, and how far, each case's target lies from the average."""

    def separation(self, x: np.ndarray) -> np.ndarray:
        """How much of each column's variance goes with the target: a soft form of selecting features one by one."""
        residuals = self.residuals()
        return (((x - x.mean(axis=0, dtype=float)).T @ residuals) ** 2).sum(axis=1) / (
            len(x) * (residuals**2).sum() or 1
        )

    @abstractmethod
    def linear(self, x: np.ndarray, variance: float) -> Coefficients:
        """A ridge regression whose weights have this prior variance, on the scale of a logit."""

    def forest(self, x: np.ndarray, **settings: Any) -> Trees | None:
        """Extra trees, where they suit the target."""
        return None

    @staticmethod
    @abstractmethod
    def loss(outputs: "Tensor", values: "Tensor", smoothing: float = 0) -> "Tensor":
        """A network's mean negative log likelihood."""

    @staticmethod
    @abstractmethod
    def kinds(values: "Tensor") -> "Tensor":
        """Which cases count as alike in contrastive learning."""

    @abstractmethod
    def ranking(self, outputs: np.ndarray) -> float:
        """How well uncalibrated outputs order these cases, from 0.5 by chance to 1. NaN where that is undefined."""


@dataclass(frozen=True)
class Categorical(Response):
    """One-hot classes, learned as logits."""

    ranking_name = "auc"

    @classmethod
    def of(cls, labels: np.ndarray, classes: int) -> Self:
        return cls(np.eye(classes)[labels])

    @property
    def outputs(self) -> int:
        return self.values.shape[1]

    @property
    def classes(self) -> np.ndarray:
        return self.values.argmax(axis=1)

    def residuals(self) -> np.ndarray:
        return self.values - self.values.mean(axis=0)

    def separation(self, x: np.ndarray) -> np.ndarray:
        sums = self.values.T @ (x - x.mean(axis=0, dtype=float))
        return (sums**2 / self.values.sum(axis=0).clip(1)[:, None]).sum(axis=0) / len(x)

    def linear(self, x: np.ndarray, variance: float) -> Coefficients:
        from sklearn.linear_model import LogisticRegression

        weights, intercepts = np.zeros((x.shape[1], self.outputs)), np.zeros(self.outputs)
        if not x.shape[1]:
            return weights, np.log(self._prevalence())
        # A class with no rows gets half an average one, which makes it unlikely but possible.
        absent = np.flatnonzero(~self.values.any(axis=0))
        rows = np.concatenate([x, np.zeros((len(absent), x.shape[1]))])
        counts = np.concatenate([np.ones(len(x)), np.full(len(absent), 0.5)])
        fitted = LogisticRegression(C=variance, tol=1e-6, max_iter=1000)
        fitted.fit(rows, np.concatenate([self.classes, absent]), counts)
        scored = len(fitted.intercept_)  # of two classes, scikit-learn scores only the second
        weights[:, -scored:], intercepts[-scored:] = fitted.coef_.T, fitted.intercept_
        return weights, intercepts

    def forest(self, x: np.ndarray, **settings: Any) -> Trees:
        from sklearn.ensemble import ExtraTreesClassifier

        fitted = ExtraTreesClassifier(**settings).fit(x, self.classes)
        trees, found = _nodes(fitted)
        shares = np.zeros((len(found), self.outputs))
        shares[:, fitted.classes_] = found
        return trees, (1 - _SMOOTHING) * shares + _SMOOTHING * self._prevalence()

    @staticmethod
    def loss(outputs: "Tensor", values: "Tensor", smoothing: float = 0) -> "Tensor":
        from torch.nn import functional as F

        return F.cross_entropy(outputs, values, label_smoothing=smoothing)

    @staticmethod
    def kinds(values: "Tensor") -> "Tensor":
        return values.argmax(dim=1)

    def ranking(self, outputs: np.ndarray) -> float:
        from scipy.special import softmax

        return auc(self.classes, softmax(outputs, axis=1))

    def _prevalence(self) -> np.ndarray:
        """A class with no rows counts as half a row."""
        counts = np.maximum(self.values.sum(axis=0), 0.5)
        return counts / counts.sum()


@dataclass(frozen=True)
class Gaussian(Response):
    """One standardised number, learned by least squares."""

    logarithmic = False

    def residuals(self) -> np.ndarray:
        return self.values - self.values.mean()

    def linear(self, x: np.ndarray, variance: float) -> Coefficients:
        """Unlike a class's, a number's noise is unknown, so leave-one-out error chooses how much to shrink."""
        from sklearn.linear_model import RidgeCV

        if not x.shape[1]:
            return np.zeros((0, 1)), self.values.mean(axis=0)
        fitted = RidgeCV(np.geomspace(0.1, 100, 13) / variance).fit(x, self.values[:, 0])
        return fitted.coef_[:, None], np.array([fitted.intercept_])

    def forest(self, x: np.ndarray, **settings: Any) -> Trees:
        from sklearn.ensemble import ExtraTreesRegressor

        return _nodes(ExtraTreesRegressor(**settings).fit(x, self.values[:, 0]))

    @staticmethod
    def loss(outputs: "Tensor", values: "Tensor", smoothing: float = 0) -> "Tensor":
        return ((outputs - values) ** 2).mean() / 2

    @staticmethod
    def kinds(values: "Tensor") -> "Tensor":
        return values[:, 0] > 0

    def ranking(self, outputs: np.ndarray) -> float:
        return _concordance(FollowUp(-self.values[:, 0], np.ones(len(outputs), bool)), outputs)


@dataclass(frozen=True)
class Hazards(Response):
    """Each case's event, and the events expected of an average training case over its follow-up.

    Given those, proportional hazards are a Poisson regression (LeBlanc and Crowley, 1992). An output is then the log
    hazard ratio against that average, and means the same in every fold. There are no trees, whose leaves would hold too
    few events.
    """

    def residuals(self) -> np.ndarray:
        """Martingale residuals."""
        return self.values[:, :1] - self.values[:, 1:]

    def linear(self, x: np.ndarray, variance: float) -> Coefficients:
        from sklearn.linear_model import PoissonRegressor

        if not x.shape[1]:
            return np.zeros((0, 1)), np.zeros(1)
        event, expected = self.values.T
        rates = np.divide(event, expected, out=np.zeros(len(event)), where=expected > 0)
        # An event tells up to four times as much of a log hazard as a class does of a logit.
        fitted = PoissonRegressor(alpha=4 / (variance * expected.sum()), tol=1e-6, max_iter=1000)
        fitted.fit(x.astype(float), rates, expected)
        return fitted.coef_[:, None], np.array([fitted.intercept_])

    @staticmethod
    def loss(outputs: "Tensor", values: "Tensor", smoothing: float = 0) -> "Tensor":
        return (outputs[:, 0].exp() * values[:, 1] - outputs[:, 0] * values[:, 0]).mean()

    @staticmethod
    def kinds(values: "Tensor") -> "Tensor":
        return values[:, 0] > values[:, 1]

    def ranking(self, outputs: np.ndarray) -> float:
        return _concordance(FollowUp(self.values[:, 1], self.values[:, 0] > 0), outputs)


def _nodes(forest: Any) -> Trees:
    trees = [estimator.tree_ for estimator in forest.estimators_]
    return trees, np.concatenate([tree.value[:, 0] for tree in trees])


def _concordance(follow_up: FollowUp, outputs: np.ndarray) -> float:
    alike = np.ones((1, len(outputs)))
    return float(concordance(follow_up, outputs[:, 0], alike, alike)[0, 0])
