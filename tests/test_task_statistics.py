"""The metrics and calibrations of grades, quantities and survival, against independent answers."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit
from sklearn import metrics as sk
from statsmodels.duration.hazard_regression import PHReg
from torchsurv.metrics.auc import Auc
from torchsurv.metrics.brier_score import BrierScore
from torchsurv.metrics.cindex import ConcordanceIndex
from torchsurv.stats.ipcw import get_ipcw

from voxwise.core.predictions import Predictions
from voxwise.experts.learners import TableModel
from voxwise.statistics.grades import grade_metrics
from voxwise.statistics.quantities import quantity_metrics
from voxwise.statistics.survival import FollowUp, hazard_ratio, log_rank, survival_metrics
from voxwise.tasks.ordinal import Grading, ProportionalOdds
from voxwise.tasks.quantity import Regression
from voxwise.tasks.survival import Survival

# Freireich et al. (1963): weeks in remission under 6-MP, where a minus marks censoring, and under placebo.
TREATED = np.array([6, 6, 6, -6, 7, -9, 10, -10, -11, 13, 16, -17, -19, -20, 22, 23, -25, -32, -32, -34, -35.0])
PLACEBO = np.array([1, 1, 2, 2, 3, 4, 4, 5, 5, 8, 8, 8, 8, 11, 11, 12, 12, 15, 17, 22, 23.0])


def exponential(count, seed=0, slope=1.0):
    """Follow-up whose hazard is exp(slope * x), and x."""
    random = np.random.default_rng(seed)
    x = random.normal(size=count)
    event, censoring = random.exponential(np.exp(-slope * x)), random.uniform(0.1, 4, count)
    return FollowUp(np.minimum(event, censoring), event <= censoring), x


def as_targets(own):
    return np.column_stack([own.time, own.event])


def test_the_leukaemia_trials_published_values():
    weeks = np.concatenate([TREATED, PLACEBO])
    both, placebo = FollowUp(abs(weeks), weeks > 0), np.arange(42) >= 21
    assert both.take(~placebo).survival([6, 10, 23]) == pytest.approx([0.857, 0.753, 0.448], abs=1e-3)
    assert log_rank(both.take(placebo), both.take(~placebo)) == pytest.approx(4.17e-5, rel=0.01)
    assert list(hazard_ratio(both, placebo).values()) == pytest.approx([4.82, 2.15, 10.81], abs=0.01)
    assert hazard_ratio(FollowUp(both.time, placebo), placebo)["value"] is None


def test_survival_metrics_are_torchsurvs():
    own, risk = exponential(120)
    stated = np.exp(-np.exp(risk))
    found = {name: value[0] for name, value in survival_metrics(own, risk, stated, 1, np.ones((1, 120))).items()}
    event = torch.tensor(own.event)
    risk, time, stated = (torch.tensor(values).float() for values in (risk, own.time, stated))
    horizon = torch.tensor([1.0])
    weights = {"weight": get_ipcw(event, time), "weight_new_time": get_ipcw(event, time, horizon), "new_time": horizon}
    expected = {
        "c_index": ConcordanceIndex()(risk, event, time),
        "uno_c": ConcordanceIndex()(risk, event, time, weight=weights["weight"], tmax=horizon[0]),
        "auc": Auc()(risk, event, time, **weights),
        "brier": BrierScore()(stated[:, None], event, time, **weights),
        "observed_over_expected": (1 - own.survival(1)) / (1 - stated).mean(),
    }
    assert found == pytest.approx({name: float(value) for name, value in expected.items()}, abs=1e-4)


def test_harrells_c_with_ties_and_weights_is_a_count_of_pairs():
    own, risk = exponential(40)
    time, risk, drawn = own.time.round(1), risk.round(), np.random.default_rng(0).integers(3, size=40)
    rows = np.repeat(range(40), drawn)
    pairs = [
        (1 + np.sign(risk[a] - risk[b])) / 2
        for a in rows
        for b in rows
        if own.event[a] and (time[a] < time[b] or (time[a] == time[b] and not own.event[b]))
    ]
    found = survival_metrics(FollowUp(time, own.event), risk, expit(risk), 1, drawn[None] * 1.0)
    assert found["c_index"][0] == pytest.approx(np.mean(pairs))


@pytest.mark.parametrize("horizon", [2, 3])
def test_true_chances_score_as_calibrated_when_times_are_whole_years_and_end_at_the_horizon(horizon):
    random = np.random.default_rng(0)
    event, censoring = random.geometric(0.25, 3000), random.integers(1, 4, 3000)
    own, stated = FollowUp(np.minimum(event, censoring) * 1.0, event <= censoring), 0.75**horizon
    found = survival_metrics(own, random.random(3000), np.full(3000, stated), horizon, np.ones((1, 3000)))
    assert found["observed_over_expected"][0] == pytest.approx((1 - own.survival(horizon)) / (1 - stated))
    assert found["brier"][0] == pytest.approx(stated * (1 - stated), abs=0.005)


def test_the_scored_cases_own_values_cannot_move_a_predicted_number():
    x, true = np.random.default_rng(0).normal(50, 10, (2, 40))
    answers = []
    for mean in (50, 200):  # as the cohort's mean would be with other values in the fold being scored
        outputs = (x[:, None] - mean) / 10
        line = Regression(name="", unit="", mean=mean, deviation=10).calibrate(outputs, true, true)
        answers.append(line.numbers(outputs))
    assert answers[0] == pytest.approx(answers[1], abs=1e-3)


def test_the_cox_likelihood_is_statsmodels():
    own, x = exponential(60)
    tied = FollowUp(own.time.round(1) + 0.1, own.event)
    assert tied.cox_loss(0.7 * x) == pytest.approx(-PHReg(tied.time, x[:, None], tied.event).loglike(np.array([0.7])))


def test_survival_is_calibrated_to_the_true_hazard():
    (own, x), task = exponential(4000), Survival(horizon=1, unit="")
    fitted = task.calibrate(x[:, None] / 3, as_targets(own), as_targets(own))
    answers = task.predictions(np.array([[-1], [0.5]]) / 3, fitted)
    assert answers["risk"].tolist() == pytest.approx([-1, 0.5], abs=0.06)
    assert answers["survival"].tolist() == pytest.approx(np.exp(-np.exp([-1, 0.5])), abs=0.025)
    assert answers["risk_group"].tolist() == ["low", "high"]


def test_risks_of_different_folds_are_on_one_scale_whatever_the_unit_of_time():
    task, unseen, outputs = Survival(horizon=1, unit=""), np.linspace(-1.5, 1.5, 7)[:, None], []
    for seed, unit in ((1, 1), (2, 365)):
        own, x = exponential(800, seed, slope=0.7)
        response = task.response(as_targets(own) * [unit, 1], np.arange(800))
        outputs.append(TableModel.fit(x[:, None], response, trees=False).logits(unseen)[:, 0])
    assert outputs[0] == pytest.approx(outputs[1], abs=0.2)
    assert outputs[0] == pytest.approx(0.7 * unseen[:, 0], abs=0.3)


def test_grade_metrics_are_scikit_learns():
    random, classes = np.random.default_rng(0), tuple("abcd")
    true, weights = random.integers(4, size=80), random.integers(1, 4, size=80) * 1.0
    probabilities = random.dirichlet(np.ones(4), 80) / 2 + np.eye(4)[true] * random.random((80, 1)) / 4
    said = probabilities.argmax(axis=1)
    table = pd.DataFrame(probabilities, columns=[f"p_{name}" for name in classes])
    table = table.assign(label=np.take(classes, true), predicted=np.take(classes, said))
    found = grade_metrics(Predictions(table, classes), weights[None])
    assert found["weighted_kappa"][0] == pytest.approx(
        sk.cohen_kappa_score(true, said, weights="quadratic", sample_weight=weights)
    )
    assert found["mae"][0] == pytest.approx(sk.mean_absolute_error(true, said, sample_weight=weights))
    assert found["auc_from_c"][0] == pytest.approx(
        sk.roc_auc_score(true >= 2, probabilities[:, 2:].sum(axis=1), sample_weight=weights)
    )


def test_proportional_odds_are_recovered_and_grades_keep_their_shares():
    random = np.random.default_rng(0)
    x = random.normal(size=(5000, 1))
    grades = np.searchsorted([-2, 0, 2.5], 1.2 * x[:, 0] + random.logistic(size=5000))
    task = Grading(classes=tuple("abcd"), mean=0, deviation=1)
    fitted = task.calibrate(x, grades, grades)
    assert [fitted.slope, *fitted.cuts] == pytest.approx([1.2, -2, 0, 2.5], abs=0.12)
    assert np.bincount(fitted.decide(fitted.numbers(x))) == pytest.approx(np.bincount(grades), abs=2)
    median = ProportionalOdds(slope=1, cuts=[-2, 0, 2.5])
    assert median.decide(median.numbers(np.array([[-2.1], [-0.1], [0.1], [2.6]]))).tolist() == [0, 1, 2, 3]


def test_quantity_metrics_are_scikit_learns_and_lins():
    random = np.random.default_rng(0)
    true = 1e6 + random.normal(size=50)
    predicted = true + random.normal(0.3, 0.5, 50)
    table = pd.DataFrame({"label": true, "predicted": predicted, "low": predicted - 0.5, "high": predicted + 0.5})
    found = {name: value[0] for name, value in quantity_metrics(Predictions(table, ()), np.ones((1, 50))).items()}
    errors = predicted - true
    assert found == pytest.approx(
        {
            "r2": sk.r2_score(true, predicted),
            "mae": sk.mean_absolute_error(true, predicted),
            "rmse": sk.root_mean_squared_error(true, predicted),
            "concordance": 2
            * np.cov(true, predicted, ddof=0)[0, 1]
            / (true.var() + predicted.var() + errors.mean() ** 2),
            "bias": errors.mean(),
            "lower_limit": errors.mean() - 1.96 * errors.std(ddof=1),
            "upper_limit": errors.mean() + 1.96 * errors.std(ddof=1),
            "coverage": (abs(errors) <= 0.5).mean(),
        }
    )


def test_prediction_intervals_cover_new_cases_even_with_skewed_errors():
    random, task, covered = np.random.default_rng(0), Regression(name="", unit="", mean=50, deviation=10), []
    for _ in range(60):
        x = random.normal(size=(260, 1))
        true = 45 + 8 * x[:, 0] + random.exponential(5, 260)
        _, low, high = task.calibrate(x[:60], true[:60], true[:60]).numbers(x[60:]).T
        covered.append(((low <= true[60:]) & (true[60:] <= high)).mean())
    assert np.mean(covered) == pytest.approx(0.95, abs=0.012)
