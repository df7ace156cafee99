"""Estimators, tests and metrics for right-censored times.

SciPy gives the Kaplan-Meier estimate and the log-rank test, and statsmodels the hazard ratio. The metrics are written
here, since the bootstrap needs each for many weightings of the cases at once.
"""

import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from voxwise.statistics.bootstrap import Estimate, ratio
from voxwise.statistics.metrics import binary_auc

_PAIRS_AT_ONCE = 4_000_000


@dataclass(frozen=True)
class FollowUp:
    time: np.ndarray
    event: np.ndarray  # False where the case was censored at its time

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(self.time[rows], self.event[rows])

    def reaches(self, time: float) -> bool:
        """Whether survival to that time can be estimated: someone was followed so long, or all had the event."""
        return bool(self.time.max() >= time or self.survival(time) == 0)

    def survival(self, times: ArrayLike) -> np.ndarray:
        """The Kaplan-Meier estimate."""
        return self._curve().evaluate(times)

    def survival_interval(self, times: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Greenwood's 95% interval on the log-log scale. It has no width where the curve is at 0 or 1."""
        with warnings.catch_warnings(action="ignore"):
            interval = self._curve().confidence_interval(method="log-log")
        low, high = (end.evaluate(times) for end in interval)
        return np.where(np.isnan(low), self.survival(times), low), np.where(np.isnan(high), self.survival(times), high)

    def uncensored(self, times: ArrayLike) -> np.ndarray:
        """The chance of being followed until these times, by the reverse Kaplan-Meier estimate.

        Where an event and a censoring share a time, as they do in whole months, the event came first.
        """
        ends = np.where(self.event, np.nextafter(self.time, -np.inf), self.time)
        return FollowUp(ends, ~self.event).survival(np.nextafter(times, -np.inf))

    def fates(self, horizon: float) -> tuple[np.ndarray, np.ndarray]:
        """Which cases are known to have had the event by then, and which are known not to have."""
        failed = self.event & (self.time <= horizon)
        return failed, ~failed & (self.time >= horizon)

    def cumulative_hazard(self, times: ArrayLike, risk: np.ndarray | float = 0.0) -> np.ndarray:
        """Breslow's estimate for a case whose log hazard ratio is 0. With no risks it is Nelson and Aalen's."""
        order = np.argsort(self.time[self.event])
        steps = np.append(0, np.cumsum(1 / self._at_risk(risk)[order]))
        return steps[np.searchsorted(self.time[self.event][order], times, "right")]

    def cox_loss(self, risk: np.ndarray) -> float:
        """The negative log partial likelihood of these log hazard ratios, with Breslow's rule for ties."""
        return float(np.sum(np.log(self._at_risk(risk)) - risk[self.event]))

    def _at_risk(self, risk: np.ndarray | float) -> np.ndarray:
        """For each event, the summed hazard ratios of the cases that were still being followed."""
        order = np.argsort(self.time)
        later = np.exp(np.broadcast_to(risk, self.time.shape)[order])[::-1].cumsum()[::-1]
        return later[np.searchsorted(self.time[order], self.time[self.event])]

    def censored_data(self) -> Any:
        return stats.CensoredData.right_censored(self.time, ~self.event)

    def _curve(self) -> Any:
        return stats.ecdf(self.censored_data()).sf


def concordance(follow_up: FollowUp, risk: np.ndarray, weights: np.ndarray, importance: np.ndarray) -> np.ndarray:
    """Of the pairs whose order is known, the share in which the earlier event has the higher risk.

    `importance` (K, N) weighs each pair by its earlier case, and gives (K, R).
    """
    time, event = follow_up.time, follow_up.event
    right, known = np.zeros((2, len(importance), len(weights)))
    earlier = np.flatnonzero(event)
    for rows in np.array_split(earlier, len(earlier) * len(time) // _PAIRS_AT_ONCE + 1):
        outlived = (time[:, None] > time[rows]) | ((time[:, None] == time[rows]) & ~event[:, None])
        ordered = (1 + np.sign(risk[rows] - risk[:, None])) / 2
        right += importance[:, rows] @ (weights @ (outlived * ordered) * weights[:, rows]).T
        known += importance[:, rows] @ (weights @ outlived.astype(float) * weights[:, rows]).T
    return ratio(right, known)


def survival_metrics(
    follow_up: FollowUp, risk: np.ndarray, stated: np.ndarray, horizon: float, weights: np.ndarray
) -> dict[str, np.ndarray]:
    """`stated` is each case's predicted survival to the horizon.

    A case whose fate at the horizon is known stands in for those that were censored before it, by the inverse of its
    chance of being followed so long. Those chances are estimated once, from all of these cases.
    """
    time = follow_up.time
    failed, survived = follow_up.fates(horizon)
    stands_for = np.nan_to_num(ratio(1.0 * (failed | survived), follow_up.uncensored(np.minimum(time, horizon))))
    harrell, uno = concordance(follow_up, risk, weights, np.stack([np.ones(len(time)), failed * stands_for**2]))
    weighted, total = weights * stands_for, weights.sum(axis=1)
    at_horizon = {
        "auc": binary_auc(failed, risk, weighted),
        "brier": weighted @ (survived - stated) ** 2 / total,
        "observed_over_expected": ratio(weighted @ failed * total, weighted.sum(axis=1) * (weights @ (1 - stated))),
    }
    undefined = 0 if survived.any() else np.nan
    return {"c_index": harrell, "uno_c": uno} | {name: values + undefined for name, values in at_horizon.items()}


def log_rank(first: FollowUp, second: FollowUp) -> float | None:
    """The two-sided p-value."""
    if not (len(first.time) and len(second.time) and (first.event.any() or second.event.any())):
        return None
    with np.errstate(invalid="ignore", divide="ignore"):
        p = float(stats.logrank(first.censored_data(), second.censored_data()).pvalue)
    return None if np.isnan(p) else p


def hazard_ratio(follow_up: FollowUp, exposed: np.ndarray) -> Estimate:
    """By Cox regression, with Wald's interval. It is finite only if each group has an event while the other lasts."""
    from statsmodels.duration.hazard_regression import PHReg

    groups = follow_up.take(exposed), follow_up.take(~exposed)
    if not all((own.time[own.event] <= other.time.max(initial=-1)).any() for own, other in (groups, groups[::-1])):
        return Estimate(value=None, low=None, high=None)
    fitted = PHReg(follow_up.time, exposed[:, None].astype(float), follow_up.event, ties="efron").fit()
    value, low, high = np.exp([fitted.params[0], *fitted.conf_int()[0]]).tolist()
    return Estimate(value=value, low=low, high=high)
