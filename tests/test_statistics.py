import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn import metrics as sk
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from voxwise.charts.classes import net_benefit
from voxwise.core.predictions import Predictions
from voxwise.core.recipe import Decision
from voxwise.experts.baseline import Baseline
from voxwise.statistics import comparison
from voxwise.statistics.bootstrap import bootstrap
from voxwise.statistics.metrics import score, weighted_metrics
from voxwise.tasks.response import Categorical
from voxwise.tasks.temperature import Temperature


def scored(classes, probabilities, predicted):
    table = pd.DataFrame(probabilities, columns=[f"p_{name}" for name in classes], dtype=float)
    return table.assign(predicted=[classes[index] for index in predicted])


def predictions(labels, probabilities, patients=None):
    classes = tuple("abcd"[: probabilities.shape[1]])
    table = pd.DataFrame({"case": range(len(labels)), "label": np.array(classes)[labels], "split": "test", "fold": ""})
    table["patient"] = table["case"] if patients is None else patients
    return Predictions(
        pd.concat([table, scored(classes, probabilities, probabilities.argmax(axis=1))], axis=1), classes
    )


def binary(labels, scores, patients=None):
    return predictions(labels, special.softmax(np.stack([0 * scores, scores], axis=1), axis=1), patients)


@pytest.mark.parametrize("classes", [2, 4])
def test_weighted_metrics_equal_scikit_learns(classes):
    random = np.random.default_rng(0)
    labels, weights = random.integers(classes, size=150), random.integers(4, size=150).astype(float)
    p = special.softmax((random.normal(size=(150, classes)) + np.eye(classes)[labels]).round(), axis=1)  # with ties
    found = {name: value[0] for name, value in weighted_metrics(predictions(labels, p), weights[None]).items()}
    said, w = p.argmax(axis=1), {"sample_weight": weights}
    expected = {
        "auc": sk.roc_auc_score(labels, p[:, 1] if classes == 2 else p, multi_class="ovr", **w),
        "accuracy": sk.accuracy_score(labels, said, **w),
        "balanced_accuracy": sk.balanced_accuracy_score(labels, said, **w),
        "f1": sk.f1_score(labels, said, average="macro", **w),
        "kappa": sk.cohen_kappa_score(labels, said, **w),
        "brier": sk.brier_score_loss(labels, p, **w),
        "sensitivity_b": sk.recall_score(labels == 1, said == 1, **w),
        "specificity_b": sk.recall_score(labels != 1, said != 1, **w),
        "precision_b": sk.precision_score(labels == 1, said == 1, **w),
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected)


def test_an_undefined_metric_is_none():
    results = score(binary(np.zeros(6, int), -np.arange(1.0, 7)))
    assert [results[name]["value"] for name in ("auc", "kappa", "sensitivity_b", "precision_b")] == [None] * 4


def test_a_perfect_score_does_not_claim_certainty():
    labels = np.arange(20) % 2
    results = score(binary(labels, labels - 0.5))
    assert results["sensitivity_b"]["low"] == pytest.approx(stats.binomtest(10, 10).proportion_ci().low)
    assert results["auc"]["low"] < 0.9


def test_listing_every_lesion_five_times_does_not_narrow_the_interval():
    labels = np.arange(60) % 2
    scores = np.random.default_rng(0).normal(labels)
    once, repeated = (
        score(binary(labels, scores)),
        score(binary(np.tile(labels, 5), np.tile(scores, 5), np.tile(np.arange(60), 5))),
    )
    assert repeated["auc"] == pytest.approx(once["auc"])


def test_intervals_cover_the_truth_when_lesions_cluster_in_patients():
    random, patients, trials = np.random.default_rng(0), np.repeat(np.arange(80), 3), 200
    truth = {
        "auc": stats.norm.cdf(1 / np.sqrt(2)),
        "accuracy": stats.norm.cdf(0.5),
        "kappa": 2 * stats.norm.cdf(0.5) - 1,
    }
    truth |= dict.fromkeys(["f1", "sensitivity_b", "specificity_b", "precision_b"], truth["accuracy"])
    covered = dict.fromkeys([*truth, "difference"], 0)
    for _ in range(trials):
        labels = random.integers(2, size=80)[patients]
        noise = 0.8 * random.normal(size=(2, 80))[:, patients] + 0.6 * random.normal(size=(2, 240))
        first, second = (
            bootstrap(binary(labels, labels - 0.5 + own, patients), weighted_metrics, 400) for own in noise
        )
        for name, value in truth.items():
            low, high = np.percentile(first[name][1], [2.5, 97.5])
            covered[name] += low <= value <= high
        difference = comparison.paired_bootstrap(first["auc"], second["auc"])
        covered["difference"] += difference.estimate["low"] <= 0 <= difference.estimate["high"]
    assert {name: count for name, count in covered.items() if not 0.9 <= count / trials <= 0.99} == {}


def test_delong_gives_the_worked_example_of_hanley_and_mcneil():
    # Their 1982 Table I: 58 normal and 51 abnormal scans rated 1 to 5; area 0.893, standard error 0.03.
    ratings = np.repeat(np.tile(np.arange(5), 2), [33, 6, 6, 11, 2, 3, 2, 2, 11, 33])
    result = comparison.delong(np.arange(109) >= 58, ratings, np.zeros(109)).estimate
    assert result["value"] + 0.5 == pytest.approx(0.893, abs=5e-4)
    assert (result["high"] - result["value"]) / 1.96 == pytest.approx(0.031, abs=1e-3)


def test_delong_equals_its_definition():
    random, positive = np.random.default_rng(0), np.arange(40) < 15
    scores = (random.normal(size=(2, 40)) + random.normal(size=40) + [[1], [2]] * positive).round(1)
    wins = np.array([[[(x > y) + (x == y) / 2 for y in own[~positive]] for x in own[positive]] for own in scores])
    covariance = np.cov(wins.mean(axis=2)) / 15 + np.cov(wins.mean(axis=1)) / 25
    z = (wins[0].mean() - wins[1].mean()) / np.sqrt(covariance @ [1, -1] @ [1, -1])
    assert comparison.delong(positive, *scores).p == pytest.approx(2 * stats.norm.sf(abs(z)))


def test_delongs_interval_and_clustered_mcnemar_hold_their_level():
    random, positive, patients = np.random.default_rng(0), np.arange(120) < 50, np.arange(120) // 3
    truth, covered, rejected = stats.norm.cdf(1.5 / 2) - stats.norm.cdf(1 / 2), 0, 0
    for _ in range(600):
        scores = random.normal(size=(2, 120)) + random.normal(size=120) + [[1.5], [1]] * positive
        interval = comparison.delong(positive, *scores).estimate
        covered += interval["low"] <= truth <= interval["high"]
        rejected += (
            comparison.mcnemar(
                *(random.normal(size=(2, 40))[:, patients] + random.normal(0, 0.3, (2, 120)) > 0), patients
            )
            < 0.05
        )
    assert 0.925 < covered / 600 < 0.975
    assert 0.025 < rejected / 600 < 0.075


def test_mcnemar_gives_the_worked_example_of_fagerland_and_others():
    # Airway hyper-responsiveness in 21 children (BMC Med Res Methodol 2013): 1 and 7 discordant, exact p 0.070.
    first, second = np.repeat([[1, 1, 0, 0], [1, 0, 1, 0]], [1, 1, 7, 12], axis=1).astype(bool)
    assert comparison.mcnemar(first, second, np.arange(21)) == pytest.approx(0.070, abs=5e-4)


def test_paired_t_gives_students_sleep_example():
    first, second = (
        [0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0, 2],
        [1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4],
    )
    assert comparison.paired_t(first, second) == pytest.approx(0.002833, abs=1e-6)


def test_holm():
    assert comparison.holm([0.01, 0.04, np.nan, 0.03, 0.005]) == pytest.approx(
        [0.03, 0.06, np.nan, 0.06, 0.02], nan_ok=True
    )


def test_the_auc_test_suits_the_cases():
    labels = np.arange(40) % 2
    scores = np.random.default_rng(0).normal(labels, size=(2, 40))
    assert comparison.auc_difference(*(binary(labels, own) for own in scores)).test == "DeLong"
    assert "bootstrap" in comparison.auc_difference(*(binary(labels, own, np.arange(40) // 2) for own in scores)).test


def test_net_benefit():
    positive, treated = np.array([1, 1, 0, 0, 0], bool), np.array([[1, 0, 1, 1, 0]], bool)
    assert net_benefit(positive, treated, np.array([0.2])) == pytest.approx([1 / 5 - 2 / 5 * 0.25])


def rare_class(count=4000, sharpness=1):
    """Logits that are the true log odds at 9:1, with what each case adds to that times `sharpness`."""
    labels = (np.arange(count) % 10 == 0).astype(int)
    odds = 1.5 * np.random.default_rng(0).normal(1.5 * labels) - 1.125
    return np.stack([0 * odds, sharpness * odds + np.log(1 / 9)], axis=1), labels


def test_the_temperature_undoes_overconfidence():
    assert Temperature.fit(*rare_class(sharpness=3), np.array([0.9, 0.1]), Decision()).temperature == pytest.approx(
        3, rel=0.06
    )


@pytest.mark.parametrize(
    ("rule", "sensitivity"),
    [
        ({}, 0.773),
        ({"threshold": "youden"}, 0.773),
        ({"sensitivity": 0.95}, 0.95),
        ({"threshold": "half"}, 0.24),
    ],
)
def test_operating_points_at_nine_to_one(rule, sensitivity):
    logits, labels = rare_class()
    calibration = Temperature.fit(logits, labels, np.array([0.9, 0.1]), Decision(**rule))
    found = calibration.decide(calibration.numbers(logits))[labels == 1].mean()
    assert found == pytest.approx(sensitivity, abs=0.001 if "sensitivity" in rule else 0.07)


@pytest.mark.parametrize("classes", [2, 3])
def test_the_baseline_is_scikit_learns_logistic_regression(classes):
    labels = np.arange(60) % classes
    features = np.random.default_rng(0).normal(labels[:, None], size=(60, 2)) * [1, 300] + 50
    expected = (
        make_pipeline(StandardScaler(), LogisticRegression(tol=1e-8)).fit(features, labels).predict_proba(features)
    )
    assert np.allclose(
        special.softmax(Baseline.fit("none", features, Categorical.of(labels, classes)).logits(features), axis=1),
        expected,
        atol=1e-4,
    )
