"""The task of predicting the time to an event, where some cases were not followed until it."""

import math
from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from pydantic import Field

from voxwise.core.arrays import Array, library_of
from voxwise.core.cohort import Case, Cohort
from voxwise.core.errors import InputError, number
from voxwise.core.labels import Labels, TargetCells
from voxwise.core.predictions import Predictions
from voxwise.core.recipe import Decision
from voxwise.statistics.bootstrap import Estimate, with_interval
from voxwise.statistics.comparison import p_in_words
from voxwise.statistics.survival import FollowUp, hazard_ratio, log_rank, survival_metrics
from voxwise.tasks.calibration import Calibration, best_scale
from voxwise.tasks.events import follow_up_of, read_follow_up
from voxwise.tasks.numbers import check_same_unit
from voxwise.tasks.response import Hazards
from voxwise.tasks.task import Chart, Task, Words, bins, learning_labels, refuse_operating_point

_YEAR = {"days": 365, "weeks": 52, "months": 12, "years": 1}
_CASES_A_STRATUM, _MOST_STRATA = 15, 4


class ProportionalHazards(Calibration):
    """Cox (1972), with the blend's output as the only covariate."""

    kind: Literal["proportional hazards"] = "proportional hazards"
    slope: float = Field(gt=0)
    hazard: float = Field(ge=0)  # accumulated by the horizon, at a risk of 0
    cut: float  # the risk above which a case is in the high group

    @property
    def gain(self) -> float:
        return self.slope

    @property
    def usual(self) -> np.ndarray:
        return np.array([self.cut / self.slope])

    def numbers(self, outputs: Array) -> Array:
        xp, risk = library_of(outputs), self.slope * outputs
        return xp.concat([risk, xp.exp(-self.hazard * xp.exp(risk))], axis=-1)


class Survival(Task, frozen=True):
    """A target is a time, and 1 or 0 for the event. A risk is a log hazard ratio against the training average."""

    metric_names = {
        "c_index": "Harrell's C",
        "uno_c": "Uno's C",
        "auc": "AUC at the horizon",
        "brier": "Brier score at the horizon",
        "observed_over_expected": "Observed over expected events",
        "hazard_ratio": "Hazard ratio, high against low risk",
    }

    kind: Literal["survival"] = "survival"
    horizon: float = Field(gt=0)
    unit: str

    @staticmethod
    def read(cells: TargetCells, /) -> Labels:
        return read_follow_up(cells)

    @classmethod
    def of(cls, cohort: Cohort, cases: Sequence[Case], request: Decision) -> Self:
        refuse_operating_point(request, "survival")
        own = follow_up_of(learning_labels(cases))
        if not own.event.any():
            raise InputError(f"{cohort.name} has no event among its training cases, so no risk can be learned.")
        first, last = own.time[own.event].min(), own.time.max()
        if first == last:
            raise InputError(
                f"In {cohort.name} no case was followed beyond the first event, so nothing can be ordered."
            )
        task = cls(
            horizon=request.horizon or _usual_horizon(own, cohort.unit), unit=cohort.unit, headings=cohort.headings
        )
        if not first <= task.horizon <= last:
            raise InputError(
                f"--horizon {task.horizon:g} must lie between the first event, at {first:g}, and the longest "
                f"follow-up, at {last:g}. It is in the unit of --time."
            )
        return task

    def for_test(self, cohort: Cohort) -> Cohort:
        check_same_unit(self.unit, cohort.unit, cohort.name)
        return cohort

    def targets(self, labels: Sequence[str]) -> np.ndarray:
        own = follow_up_of(labels)
        return np.column_stack([own.time, own.event])

    def label_columns(self, labels: Sequence[str]) -> dict[str, np.ndarray]:
        own = follow_up_of(labels)
        return {"time": own.time, "event": own.event.astype(int)}

    def label_in_words(self, label: str) -> str:
        own = follow_up_of([label])
        return f"{'event at' if own.event[0] else 'no event in'} {self._time(own.time[0])}"

    def summary(self, labels: Sequence[str]) -> dict[str, Any]:
        own = follow_up_of(labels)
        return {"events": int(own.event.sum()), "median time": self._time(float(np.median(own.time)))}

    def announcement(self) -> str:
        return f"Survival is predicted at {self._time(self.horizon)} (set with --horizon)."

    def strata(self, labels: Sequence[str]) -> list[str]:
        own, places = follow_up_of(labels), np.zeros(len(labels), int)
        for side in (own.event, ~own.event):
            places[side] = bins(own.time[side], int(np.clip(side.sum() // _CASES_A_STRATUM, 1, _MOST_STRATA)))
        return [f"{event} {place}" for event, place in zip(own.event, places, strict=True)]

    def groupings(self, labels: Sequence[str]) -> list[list[str]]:
        own, when = follow_up_of(labels), self._time(self.horizon)
        fates = np.select(own.fates(self.horizon), [f"event by {when}", f"event-free at {when}"], "")
        return [fates.tolist(), np.where(own.event, "event", "no event").tolist()]

    def lacking(self, targets: np.ndarray) -> str:
        return "" if targets[:, 1].any() else "no event. Events are needed in several patients."

    @property
    def settings(self) -> dict[str, Any]:
        return super().settings | {"horizon": self.horizon}

    def response(self, targets: np.ndarray, training: np.ndarray) -> Hazards:
        return Hazards(np.column_stack([targets[:, 1], _follow_up(targets[training]).cumulative_hazard(targets[:, 0])]))

    def loss(self, outputs: np.ndarray, targets: np.ndarray, training_targets: np.ndarray) -> float:
        return _best_slope(outputs, _follow_up(targets))[0]

    def calibrate(self, outputs: np.ndarray, targets: np.ndarray, training_targets: np.ndarray) -> ProportionalHazards:
        own = _follow_up(targets)
        if not own.fates(self.horizon)[0].any():
            hazard = _follow_up(training_targets).cumulative_hazard(self.horizon)
            return ProportionalHazards(slope=1, hazard=float(hazard), cut=0)
        slope = _best_slope(outputs, own)[1]
        risk = slope * outputs[:, 0]
        return ProportionalHazards(
            slope=slope, hazard=float(own.cumulative_hazard(self.horizon, risk)), cut=np.median(risk)
        )

    @property
    def columns(self) -> list[str]:
        return ["risk", "survival"]

    @property
    def answer_columns(self) -> list[str]:
        return [*self.columns, "risk_group"]

    def predictions(self, outputs: np.ndarray, calibration: ProportionalHazards) -> pd.DataFrame:
        table = super().predictions(outputs, calibration)
        return table.assign(risk_group=np.where(table["risk"] > calibration.cut, "high", "low"))

    def answer_in_words(self, row: Any, calibration: Any = None) -> str:
        return f"{row['risk_group']} risk, with {row['survival']:.0%} expected event-free at {self._time(self.horizon)}"

    def rule_in_words(self, calibration: ProportionalHazards) -> str:
        return (
            f"The horizon is {self._time(self.horizon)}. The saved model calls a risk above {calibration.cut:.3f} high."
        )

    def _time(self, time: float) -> str:
        return f"{number(time)} {self.unit or 'units of time'}"

    @property
    def words(self) -> Words:
        loss, regression = "a proportional-hazards likelihood", "proportional-hazards regression"
        return Words(loss, regression, "log hazard ratios", "a Cox model", "log hazard", "risk", trees=False)

    def measure(self, predictions: Predictions, weights: np.ndarray) -> dict[str, np.ndarray]:
        time, event, risk, stated = predictions.table[["time", "event", *self.columns]].to_numpy(float).T
        return survival_metrics(FollowUp(time, event > 0), risk, stated, self.horizon, weights)

    def scores(self, predictions: Predictions) -> dict[str, Estimate]:
        return super().scores(predictions) | _group_tests(*_patients(predictions))

    @property
    def achievement(self) -> str:
        return "ranked the times to the event with a C-index"

    def charts(self, main: Predictions, baseline: Predictions | None) -> dict[str, Chart]:
        from voxwise.charts.survival import kaplan_meier, survival_calibration

        (patients, high), when = _patients(main), self._time(self.horizon)
        groups = {name: patients.take(rows) for name, rows in (("Low risk", ~high), ("High risk", high)) if rows.any()}
        tests = _group_tests(patients, high)
        caption = "Kaplan-Meier curves of patients, by risk groups that were cut without them."
        if (p := tests["log_rank_p"]["value"]) is not None:
            caption += f" Hazard ratio {with_interval(tests['hazard_ratio'])}; log-rank {p_in_words(p)}."
        cases, stated = follow_up_of(list(main.table["label"])), main.table["survival"].to_numpy(float)
        return {
            "kaplan-meier": (kaplan_meier(groups, self.unit), caption),
            "reliability": (
                survival_calibration(cases, stated, self.horizon, when),
                f"Calibration at {when}: well-calibrated chances lie on the diagonal.",
            ),
        }

    def methods(self, splits: set[str]) -> str:
        fitted = (
            "the median risk of the cases on which that model was fitted" if {"cv", "val"} & splits else "a risk of 0"
        )
        return (
            f"Survival to {self._time(self.horizon)} came from Breslow's baseline hazard, and risk groups were cut at "
            f"{fitted}. Uno's C (truncated at that horizon), the "
            "cumulative/dynamic AUC and the Brier score were weighted by the inverse probability of censoring. "
            "Kaplan-Meier curves, the log-rank test and the hazard ratio (with Wald's interval) took each patient "
            "once, by their riskiest lesion."
        )

    def errors(self, predictions: Predictions) -> np.ndarray:
        time, event, stated = predictions.table[["time", "event", "survival"]].to_numpy(float).T
        return np.select(FollowUp(time, event > 0).fates(self.horizon), [stated, 1 - stated])


def _follow_up(targets: np.ndarray) -> FollowUp:
    return FollowUp(targets[:, 0], targets[:, 1] > 0)


def _best_slope(outputs: np.ndarray, own: FollowUp) -> tuple[float, float]:
    return best_scale(lambda slope: own.cox_loss(slope * outputs[:, 0]))


def _patients(predictions: Predictions) -> tuple[FollowUp, np.ndarray]:
    """Each patient once, by the lesion with the highest risk, and whether that is in the high group."""
    rows = predictions.table.sort_values("risk", kind="stable").drop_duplicates("patient", keep="last")
    return follow_up_of(list(rows["label"])), (rows["risk_group"] == "high").to_numpy()


def _group_tests(patients: FollowUp, high: np.ndarray) -> dict[str, Estimate]:
    p = log_rank(patients.take(high), patients.take(~high))
    return {"hazard_ratio": hazard_ratio(patients, high), "log_rank_p": Estimate(value=p, low=None, high=None)}


def _usual_horizon(own: FollowUp, unit: str) -> float:
    """The median time: in whole years if the unit is known, or else to two digits, where the data allow that."""
    first, last = own.time[own.event].min(), own.time.max()
    middle = float(np.median(own.time[(own.time >= first) & (own.time < last)])) or last / 2
    year = _YEAR.get(unit, math.inf)
    whole_years = year * round(middle / year) if middle > year / 2 else 0
    return next(time for time in (whole_years, float(f"{middle:.2g}"), middle) if time and first <= time < last)
