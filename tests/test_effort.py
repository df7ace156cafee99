"""What a model averages: several networks a fold, mirrored views, and the regression on measurements."""

import numpy as np
import pytest
import torch
from phantoms import QUICK, distance, phantom, write_cohort
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

import voxwise
from voxwise.core.crops import Crops, centre
from voxwise.core.recipe import Architecture, Columns, Preparation, Recipe
from voxwise.data.measurements import thickness
from voxwise.data.plan import plan_schedule
from voxwise.inference.gradcam import logits_without_each_phase
from voxwise.inference.member import Member
from voxwise.io.table import read_table


def prepared(model, table):
    return Crops.join([crop for _, _, crop in model.prepared(read_table(table, Columns()), [])])


@pytest.mark.parametrize("folds", [1, 5])
def test_each_effort_does_three_times_the_work_of_the_one_below_or_more(folds):
    plans = [plan_schedule(Recipe(effort=effort, folds=folds), 800, 1, 1) for effort in ("quick", "standard", "best")]
    quick, standard, best = (plan.epochs * plan.repeats for plan in plans)
    assert (standard / quick > 2.8, best / standard) == (True, 3)
    assert plan_schedule(Recipe(effort="best", epochs=2, repeats=1), 800, 1, 1).epochs == 2


def test_a_case_is_scored_and_explained_by_all_the_networks_that_held_it_out(tmp_path):
    table = write_cohort(tmp_path)
    run = voxwise.train(table, tmp_path / "run", **QUICK, repeats=2)
    model = voxwise.load(run)
    logits = model.ensemble.logits(prepared(model, table), np.arange(8))
    odds, folds = logits[..., 1] - logits[..., 0], run.predictions["fold"].astype(int).to_numpy()
    assert len(np.unique(odds[0])) == 4
    p = run.predictions["p_dark"].to_numpy()
    for fold in (0, 1):  # a fold's log odds are its two networks' mean, over one temperature
        ratios = (odds[:, 2 * fold : 2 * fold + 2].mean(axis=1) / np.log(p / (1 - p)))[folds == fold]
        assert ratios == pytest.approx(ratios[0], rel=1e-2)
    assert voxwise.explain(run, table, tmp_path / "maps")["by"].tolist() == [f"fold {fold}" for fold in folds]


def test_mirrored_views_make_the_prediction_blind_to_a_double_flip(run, cohort):
    model = voxwise.load(run, "cpu")
    member = model.ensemble.members[0]
    voxels, *rest = member.inputs(prepared(model, cohort).take(np.arange(2)))
    voxels = centre(voxels, member.shape)
    assert torch.allclose(member(voxels, *rest), member(voxels.flip(2, 4), *rest), atol=1e-5)
    assert not torch.allclose(member.network(voxels, *rest), member.network(voxels.flip(2, 4), *rest), atol=1e-5)


def test_contents_are_the_values_in_the_mask(run, cohort):
    inside = phantom(height=-300, seed=[0, 0, 1])[distance() < 5]
    mean, deviation, peak = prepared(voxwise.load(run), cohort).measurements[0, -3:]
    assert (mean, deviation) == pytest.approx((inside.mean(), inside.std()), abs=20)
    assert peak == pytest.approx(inside.max(), abs=40)


def test_the_regression_is_scikit_learns_on_the_folds_training_cases(run, cohort):
    model = voxwise.load(run, "cpu")
    member, crops = model.ensemble.members[0], prepared(model, cohort)
    training = (run.predictions["fold"].astype(int) != 0).to_numpy()
    features = crops.measurements.astype(float)
    scaler = StandardScaler().fit(features[training])
    fitted = LogisticRegression().fit(
        scaler.transform(features[training]), run.predictions["label"][training] == "dark"
    )
    _, present, measurements = member.inputs(crops)
    halved = member.combined([torch.zeros(len(crops), 2)], present, measurements)
    assert 2 * halved[:, 1].numpy() == pytest.approx(fitted.decision_function(scaler.transform(features)), abs=0.02)


def test_hiding_a_phase_hides_its_contents_too(run, cohort):
    model = voxwise.load(run, "cpu")
    members, case = model.ensemble.members, prepared(model, cohort).take(np.arange(1))
    without_late = Crops(case.voxels, np.array([[True, False]]), np.where(np.arange(10) < 7, case.measurements, np.nan))
    expected = [model.ensemble.logits(own, np.arange(1)).mean(axis=1)[0] for own in (case, without_late)]
    assert np.allclose(logits_without_each_phase(members, case)[[0, 2]], expected, atol=1e-4)


def test_the_depth_of_a_ball_in_millimetres_has_its_closed_form():
    d, h, w = np.ogrid[-22:23, -44:45, -44:45]
    ball = np.where(d**2 + (h / 2) ** 2 + (w / 2) ** 2 < 20**2, 255.0, 0)
    ball[0] = np.nan
    mean, deviation, peak, *_, fullest = thickness(ball, (1, 0.5, 0.5))
    assert (mean, deviation, peak, fullest) == pytest.approx((20 / 4, 20 * (3 / 80) ** 0.5, 20, 1), rel=0.06)


def test_segmentations_are_told_apart_by_their_thickness_before_the_network_has_learned(tmp_path):
    random, images, labels = np.random.default_rng(0), np.zeros((40, 16, 16, 16), np.uint8), np.arange(40) % 2
    for image, label, corner in zip(images, labels, np.ndindex(4, 4, 4), strict=False):
        sides = random.permutation([(2, 9, 12), (6, 6, 6)][label])  # of one volume
        image[tuple(map(slice, corner, corner + sides))] = 1
    parts = {"train": slice(30), "val": slice(30, 40)}
    np.savez(
        tmp_path / "shapes.npz",
        **{f"{name}_images": images[part] for name, part in parts.items()},
        **{f"{name}_labels": labels[part] for name, part in parts.items()},
    )
    run = voxwise.train(tmp_path / "shapes.npz", tmp_path / "run", epochs=1, width=0.125, learning_rate=1e-9)
    assert (run.recipe.measurements, run.metrics["val"]["auc"]["value"]) == ("thickness", 1)
    assert "thickness" in (run.path / "report.html").read_text("utf-8")


def test_a_measurement_that_hardly_varies_or_lies_far_out_cannot_overrule_the_network():
    random, labels = np.random.default_rng(0), np.arange(100) % 2
    measured = 1 + 1e-7 * random.standard_normal((100, 9)).astype(np.float32)
    measured[:, 0] = labels + random.standard_normal(100)
    settings = Preparation(phases=["image"], shape=(4, 4, 4), intensity="zscore", measurements="thickness")
    member = Member(Architecture(width=0.125), settings, 2)
    crops = Crops(np.zeros((100, 1, 4, 4, 4), np.float16), np.ones((100, 1), bool), measured)
    member.fit_inputs(crops, np.arange(100), labels)
    odd = torch.tensor([[0.5, *[0.9] * 8], [1e4, *[1] * 8]])
    logits = member.combined([torch.zeros(2, 2)], torch.ones(2, 1, dtype=torch.bool), member.scale_sizes(odd))
    assert abs(logits[0, 1]) < 0.2
    assert 1 < logits[1, 1] < 5


def test_an_effort_outranks_a_recipes_epochs():
    epochs = [Recipe.read("sdr-former", **flags).epochs for flags in ({}, {"effort": "quick"})]
    assert epochs == [200, None]
