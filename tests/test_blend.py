"""The blend and its calibration, from held-out outputs alone."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import roc_auc_score

from voxwise.core.recipe import Decision
from voxwise.tasks.classification import Classification
from voxwise.validation.blending import fit_blend
from voxwise.validation.cross_validation import cross_fit
from voxwise.validation.splits import Splits

TWO = Classification(classes=("a", "b"), decision=Decision())


def evidence(labels, strength, random):
    """The exact logits of an observation that is normal about +-strength/2, for two equally common classes."""
    odds = strength * random.normal(strength * (labels - 0.5))
    return np.stack([-odds / 2, odds / 2], axis=1)


def folds(count, number=5):
    return Splits(np.full(count, "cv"), np.arange(count) // 2 % number, tuple("abcde"[:number]))


def test_independent_experts_are_added_as_bayes_rule_says():
    random, labels = np.random.default_rng(0), np.arange(20_000) % 2
    outputs = {"loud": 3 * evidence(labels, 1, random), "true": evidence(labels, 2, random)}
    outputs["noise"] = evidence(random.permutation(labels), 2, random)
    blend = fit_blend(outputs, labels, labels, TWO)
    factors = {name: weight / blend.calibration.temperature for name, weight in blend.weights.items()}
    assert factors == pytest.approx({"loud": 1 / 3, "true": 1, "noise": 0}, abs=0.04)


def test_a_few_cases_leave_the_weights_near_equal():
    random, labels = np.random.default_rng(0), np.arange(8) % 2
    blend = fit_blend(
        {"good": evidence(labels, 1, random), "bad": evidence(1 - labels, 1, random)}, labels, labels, TWO
    )
    assert 0.5 < blend.weights["good"] < 0.75


def test_no_cases_label_reaches_its_own_score():
    random, labels, fold = np.random.default_rng(0), np.arange(300) % 2, np.arange(300) // 75 - 1
    outputs = {"one": evidence(labels, 1, random), "other": evidence(labels, 2, random)}
    splits = Splits(np.where(fold < 0, "test", "cv"), fold, ("0", "1", "2"))
    task = Classification(classes=("a", "b"), decision=Decision(threshold="youden"))
    before = cross_fit(outputs, labels, splits, task).predictions
    for part in (-1, 1):
        after = cross_fit(outputs, np.where(fold == part, 1, labels), splits, task).predictions
        assert before[fold == part].equals(after[fold == part])
    assert not before[fold == 0].equals(after[fold == 0])


def test_blending_many_experts_that_know_nothing_scores_at_chance():
    random, labels, areas = np.random.default_rng(0), np.arange(60) % 2, []
    for _ in range(20):
        outputs = {name: evidence(random.permutation(labels), 1, random) for name in "abcd"}
        areas.append(roc_auc_score(labels, cross_fit(outputs, labels, folds(60), TWO).predictions["p_b"]))
    assert 0.45 < np.mean(areas) < 0.55


@pytest.mark.parametrize(("rule", "least", "most"), [("prevalence", 0.55, 1), ("half", 0, 0.1)])
def test_a_rare_class_of_three_is_found_unless_the_likeliest_is_asked_for(rule, least, most):
    random, shares, means = np.random.default_rng(0), np.array([0.48, 0.48, 0.04]), np.array([-3, 0, 1])
    labels = random.choice(3, 3000, p=shares)
    logits = np.log(shares) - (random.normal(means[labels])[:, None] - means) ** 2 / 2
    task = Classification(classes=("a", "b", "rare"), decision=Decision(threshold=rule))
    table = cross_fit({"one": logits}, labels, folds(3000), task).predictions
    assert least <= (table["predicted"][labels == 2] == "rare").mean() <= most
    assert np.allclose(table.filter(like="p_"), softmax(logits, axis=1), atol=0.05)  # the true shares are kept


def test_val_rows_are_not_scored_by_weights_that_were_fitted_on_them():
    random, labels = np.random.default_rng(0), np.arange(40) % 2
    outputs = {"one": evidence(labels, 1, random), "other": evidence(labels, 2, random)}
    splits = Splits(np.repeat(["train", "val"], 20), np.full(40, -1), ("0",), (np.arange(20, 30), np.arange(30, 40)))
    before, after = (
        cross_fit(outputs, own, splits, TWO).predictions for own in (labels, np.append(labels[:30], 1 - labels[30:]))
    )
    assert before[30:].equals(after[30:])
    assert not before[20:30].equals(after[20:30])
