"""The learners for tables of features, on synthetic tables."""

import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy
import torch
from scipy import special, stats
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression

from voxwise.experts import learners
from voxwise.experts.learners import Forest, Linear, Ranks, TableModel
from voxwise.tasks.response import Categorical


@pytest.fixture(autouse=True)
def few_trees(monkeypatch):
    monkeypatch.setattr(learners, "TREES", 40)


def table(rows=120, columns=12, classes=3, seed=0, signal=2.0):
    """Skewed features of many sizes, with blanks and a tied column. The first ones rise with one class each."""
    random = np.random.default_rng(seed)
    labels = np.arange(rows) % classes
    x = np.exp(random.normal(size=(rows, columns)) + signal * (labels[:, None] == np.arange(columns)))
    x[:, 5:6] = x[:, 5:6].round()
    x[random.random(x.shape) < 0.05] = np.nan
    return x * 10.0 ** (np.arange(columns) % 13 - 6), labels


def probabilities(model, x):
    return special.softmax(model.logits(x), axis=1)


def test_ranks_follow_scipys_even_with_ties_and_a_rare_value():
    random = np.random.default_rng(0)
    x = np.stack([random.normal(size=400), random.integers(0, 4, 400), np.arange(400) < 3], axis=1)
    error = np.abs(Ranks.fit(x).transform(x) / 12**0.5 + 0.5 - (stats.rankdata(x, axis=0) - 0.5) / 400).max(axis=0)
    assert (error < [1 / 16, 1e-6, 1e-6]).all()


def test_blanks_get_the_mean_rank_and_outliers_the_outermost():
    ranks = Ranks.fit(np.array([[1.0], [2], [np.nan], [3], [np.inf]]))
    found = ranks.transform(np.array([[np.nan], [-np.inf], [1e300], [2], [-1e30], [1], [1e30], [3]]))[:, 0]
    assert found == pytest.approx(np.array([0, 0, 0, 0, -1, -1, 1, 1]) * 12**0.5 / 3)


@pytest.mark.parametrize("classes", [2, 4])
def test_predictions_are_scikit_learns(classes):
    x, labels = table(400, classes=classes)
    x = Ranks.fit(x).transform(x)
    freedom = np.repeat([1, 2, 0], 4)
    copies = x.repeat(freedom, axis=1).astype(float)  # a column given twice is shrunk half as much
    theirs = LogisticRegression(C=10 / 12, tol=1e-8, max_iter=1000).fit(copies[:100], labels[:100])
    ours = Linear.fit(x[:100], Categorical.of(labels[:100], classes), freedom)
    assert np.allclose(probabilities(ours, x), theirs.predict_proba(copies), atol=1e-4)

    theirs, response = (
        ExtraTreesClassifier(20, random_state=0).fit(x[:100], labels[:100]),
        Categorical.of(labels[:100], classes),
    )
    nodes, prevalence = response.forest(x[:100], n_estimators=20, random_state=0), np.bincount(labels[:100]) / 100
    for row, tree in enumerate(estimator.tree_ for estimator in theirs.estimators_):
        x[row, tree.feature[0]] = tree.threshold[0]  # as near to a split as float32 can be
    expected = 0.98 * theirs.predict_proba(x) + 0.02 * prevalence
    assert np.allclose(probabilities(Forest.from_trees(*nodes, logarithmic=True), x), expected, atol=1e-6)


def test_separation_is_the_share_of_variance_in_an_analysis_of_variance():
    x, labels = table(100)
    x = Ranks.fit(x).transform(x)
    f = stats.f_oneway(*(x[labels == label].astype(float) for label in range(3))).statistic
    assert np.allclose(Categorical.of(labels, 3).separation(x) / x.var(axis=0), 2 * f / (2 * f + 97), atol=1e-5)


def test_every_part_learns_and_the_robust_one_sees_only_its_columns():
    (x, labels), (unseen, truth) = table(), table(300, seed=1)
    model = TableModel.fit(x, Categorical.of(labels, 3), robust=np.arange(12) < 3)
    parts = model.logits_by_part(unseen)
    assert all(np.mean(logits.argmax(axis=1) == truth) > 0.75 for logits in parts.values())
    assert np.allclose(model.logits(unseen).sum(axis=1), 0, atol=1e-5)
    unseen[:, 3:] = 0
    assert np.array_equal(model.logits_by_part(unseen)["robust"], parts["robust"])


def test_without_a_signal_the_probabilities_are_the_class_shares():
    x, labels = table(600, signal=0)[0], (np.arange(600) % 5 == 0).astype(int)
    found = probabilities(TableModel.fit(x, Categorical.of(labels, 2)), table(600, seed=1, signal=0)[0])
    assert found[:, 1].mean() == pytest.approx(0.2, abs=0.025)


@pytest.mark.parametrize(("rows", "columns", "classes"), [(4, 1, 2), (4, 5000, 2), (5000, 1, 2), (300, 20, 100)])
def test_tables_of_extreme_shapes(rows, columns, classes):
    x, labels = table(rows, columns, classes, signal=4)
    found = probabilities(TableModel.fit(x, Categorical.of(labels, classes)), x)
    assert found[np.arange(rows), labels].mean() > 1.2 / classes


def test_columns_that_say_nothing_leave_the_class_shares():
    x, labels = np.tile([7.0, np.nan, 0.0], (40, 1)), (np.arange(40) < 10).astype(int)
    x[:, 0] *= 1 + 1e-7 * labels  # rounding error
    model = TableModel.fit(x, Categorical.of(labels, 2), robust=np.array([1]))
    assert np.allclose(probabilities(model, np.array([[1.0, 2, 3], [7, np.nan, 0]])), [0.75, 0.25], atol=1e-6)


@pytest.mark.parametrize("present", [[0, 2], [1]])
def test_a_class_without_rows_is_unlikely_but_possible(present):
    x, labels = table()
    rows = np.isin(labels, present)
    found = probabilities(TableModel.fit(x[rows], Categorical.of(labels[rows], 3)), x[rows])
    assert 1e-6 < np.delete(found, present, axis=1).min() <= np.delete(found, present, axis=1).max() < 0.05
    assert np.mean(found.argmax(axis=1) == labels[rows]) > 0.9


def test_rounding_error_and_the_order_of_columns_hardly_matter():
    (x, labels), (unseen, _), random = table(), table(300, seed=1), np.random.default_rng(0)
    model, order = TableModel.fit(x, Categorical.of(labels, 3)), random.permutation(12)

    def change(other, rows):
        return np.abs(probabilities(other, rows) - probabilities(model, unseen))

    assert change(model, unseen * random.normal(1, 1e-6, unseen.shape)).max() < 0.01
    reseeded = change(TableModel.fit(x, Categorical.of(labels, 3), seed=1), unseen).mean()
    assert change(TableModel.fit(x[:, order], Categorical.of(labels, 3)), unseen[:, order]).mean() < 1.3 * reseeded


def test_a_stored_model_predicts_without_scikit_learn_or_torch(tmp_path):
    x, labels = table()
    model = TableModel.fit(x, Categorical.of(labels, 3), robust=np.array([0, 1]))
    safetensors.numpy.save_file(model.arrays() | {"x": x, "logits": model.logits(x)}, tmp_path / "model")
    script = """
import sys, safetensors.numpy
from voxwise.experts.learners import TableModel
arrays = safetensors.numpy.load_file("model")
assert (TableModel.from_arrays(arrays).logits(arrays["x"]) == arrays["logits"]).all()
assert not {"sklearn", "torch"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


@pytest.mark.filterwarnings("ignore")
def test_onnx_gives_the_same_logits_at_another_batch_size():
    onnxruntime = pytest.importorskip("onnxruntime")
    (x, labels), unseen = table(30), table(500, seed=1)[0].astype(np.float32)
    x[:, 6], x[:, 7], unseen[0] = 1, np.nan, np.inf
    model = TableModel.fit(x, Categorical.of(labels, 3), robust=np.array([0, 1]))
    tensors = model.as_tensors()

    class Deployed(torch.nn.Module):
        def forward(self, features):
            return tensors.logits(features)

    program = torch.onnx.export(
        Deployed().eval(),
        (torch.from_numpy(unseen[:2]),),
        dynamic_shapes=[{0: torch.export.Dim("batch")}],
        dynamo=True,
        verbose=False,
    )
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())
    for rows in (unseen, unseen[:1], x.astype(np.float32)):
        assert np.abs(session.run(None, {"features": rows})[0] - model.logits(rows)).max() < 1e-5
