"""Each expert proves itself alone, on a synthetic cohort that only it can read; and they work in every mix."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
import torch
from phantoms import QUICK, auc_of, ball, edited, itk_image, phantom, save, write_cohort, write_rows
from published import write_dinov2
from scipy import ndimage
from sklearn.metrics import roc_auc_score

import voxwise
from voxwise import InputError
from voxwise.cli.main import run as command
from voxwise.core.crops import Crops, centre
from voxwise.core.recipe import Columns, Recipe
from voxwise.io.table import read_table
from voxwise.planning.run import _schedule, encoder_source

NETWORK_ALONE = {"measurements": "none", "width": 0.25, "folds": 2, "shape": (12, 12, 12), "batch": 8}
UNTRAINED = {"epochs": 1, "learning_rate": 1e-9}
NO_NETWORK = {"model": "none", "folds": 2}


def grain(index, random):
    """Fine or coarse grain. Size, mean and spread are the same in both classes."""
    mask, noise = ball(16, 6), ndimage.gaussian_filter(random.normal(size=(16,) * 3), (0.4, 1.2)[index % 2])
    noise = (noise - noise[mask].mean()) / noise[mask].std()
    return {"label": index % 2, "image": np.where(mask, 40 * noise, random.normal(-100, 5, mask.shape)), "mask": mask}


def washout(index, random):
    """Either phase is bright or dark by lot. The class is whether they differ."""
    mask, first = ball(14, 4.5), index // 2 % 2
    row = {"label": index % 2, "mask": mask}
    for phase, bright in (("early", first), ("late", first ^ index % 2)):
        row[f"image_{phase}"] = mask * (-80, 80)[bright] + random.normal(-100, 15, mask.shape)
    return row


def test_the_network_learns_texture(tmp_path):
    table = write_rows(tmp_path, 48, grain)
    assert auc_of(voxwise.train(table, tmp_path / "run", **NETWORK_ALONE, epochs=15)) > 0.95


def test_the_network_learns_what_only_two_phases_show(tmp_path):
    table = write_rows(tmp_path, 48, washout)
    settings = NETWORK_ALONE | {"epochs": 20, "phase_dropout": 0}
    assert auc_of(voxwise.train(table, tmp_path / "both", **settings)) > 0.95
    assert auc_of(voxwise.train(table, tmp_path / "untrained", **settings | UNTRAINED)) < 0.8
    assert auc_of(voxwise.train(table, tmp_path / "late", **settings | {"epochs": 5}, phases="late")) < 0.75


def enhancement(index, random):
    """Brightness varies widely in both phases, and rises a little more in one class."""
    mask, level = ball(14, 4.5), random.uniform(100, 900)
    early, late = (mask * own + random.normal(-100, 15, mask.shape) for own in (level, level + 40 * (index % 2)))
    return {"label": index % 2, "mask": mask, "image_early": early, "image_late": late}


@pytest.mark.parametrize("draw", [grain, enhancement])
def test_the_measurements_learn_texture_and_enhancement(tmp_path, draw):
    run = voxwise.train(write_rows(tmp_path, 32, draw), tmp_path / "run", **NO_NETWORK)
    assert auc_of(run) > 0.95
    assert list(run.metrics_by_expert) == ["measurements"]


def test_the_network_sees_no_measurement(run, cohort, tmp_path):
    # Another mask with the same bounding box leaves the crop as it is, and changes every measurement.
    def hollow(rows):
        mask = voxwise.read_scan(rows["mask"][0])
        rows = rows[:1].copy()
        rows["mask"] = str(
            save(tmp_path / "m.nii", (mask.array > 0) & ~ndimage.binary_erosion(mask.array), mask.affine)
        )
        return rows

    model, outputs = voxwise.load(run), []
    for table in (
        edited(cohort, tmp_path / "a.csv", lambda rows: rows[:1]),
        edited(cohort, tmp_path / "b.csv", hollow),
    ):
        inputs, _ = model.inputs(list(model.prepared(read_table(table, Columns()), [])), Columns())
        outputs.append(model.ensemble.outputs(inputs))
    assert np.array_equal(outputs[0]["network"], outputs[1]["network"])
    assert not np.allclose(outputs[0]["measurements"], outputs[1]["measurements"])


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    """The scans say nothing, and age says much."""

    def draw(index, random):
        age = 50 + 15 * (index % 2) + random.normal(0, 6)
        typed = {
            "Age": "NA" if index == 3 else f"{age:.1f} y".replace(".", ","),
            "Sex": random.choice(["F", "male", "m"]),
        }
        scan = {"image": random.normal(-100, 30, (8,) * 3), "mask": ball(8, 3)}
        return {"label": index % 2, "outcome": ("well", "ill")[index % 2]} | typed | scan

    folder = tmp_path_factory.mktemp("clinic")
    table = write_rows(folder / "data", 60, draw)
    return table, voxwise.train(table, folder / "run", model="none", clinical="age,sex")


def test_clinical_columns_learn_and_the_blend_follows_them(clinic):
    _, run = clinic
    assert auc_of(run, "clinical") > 0.85 > 0.7 > auc_of(run, "measurements")
    weights = {name: own["cv"]["weight"]["value"] for name, own in run.metrics_by_expert.items()}
    assert weights["clinical"] > 0.55
    assert sum(weights.values()) == pytest.approx(1, abs=0.002)
    gain = run.metrics_by_expert["clinical"]["cv"]["blend_gain"]
    assert gain["low"] < gain["value"] == pytest.approx(auc_of(run) - auc_of(run, "clinical"))
    assert "best single expert (clinical)" in run.report.read_text()
    assert not run.record["warnings"]


def test_held_out_outputs_are_kept_for_each_expert(clinic):
    outputs = pd.read_csv(clinic[1].path / "expert-outputs.csv").query("expert == 'clinical'")
    assert len(outputs) == 60
    area = roc_auc_score(outputs["label"], outputs["logit_1"] - outputs["logit_0"])
    assert area == pytest.approx(auc_of(clinic[1], "clinical"), abs=0.02)


def test_clinical_values_at_prediction_are_handled_in_words(clinic, tmp_path, capsys):
    table, run = clinic
    plain = voxwise.predict(run, edited(table, tmp_path / "t.csv", lambda rows: rows[:2]))
    renamed = edited(table, tmp_path / "t.csv", lambda rows: rows[:2].rename(columns={"Age": "Alter"}))
    assert voxwise.predict(run, renamed, clinical="age=Alter").equals(plain)
    without = voxwise.predict(run, renamed)
    assert without["unusual"].str.contains("no column age").all()
    assert not np.allclose(without["p_1"], plain["p_1"])
    unseen = voxwise.predict(run, edited(table, tmp_path / "t.csv", lambda rows: rows[:1].assign(Sex="X")))
    assert "X" in unseen["unusual"][0]

    row = pd.read_csv(table).iloc[0]
    one = {"image": table.parent / row["image"], "mask": table.parent / row["mask"]}
    typed = voxwise.predict(run, **one, clinical={"age": row["Age"].replace(",", "."), "sex": row["Sex"]})
    assert typed["p_1"][0] == pytest.approx(plain["p_1"][0])
    with pytest.raises(InputError, match="no clinical value stage"):
        voxwise.predict(run, table, clinical="stage")


def test_a_column_that_gives_the_label_away_is_named(clinic, tmp_path):
    (warning,) = voxwise.check(clinic[0], tmp_path, clinical="age,outcome").warnings
    assert "'outcome' alone all but gives the label away" in warning


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"clinical": "age,weight"}, "no column weight"),
        ({"clinical": "Label"}, "is the label"),
        ({"clinical": "patient"}, "holds ids"),
        ({"model": "none", "measurements": "none"}, "nothing is left to learn from"),
        ({"model": "none", "pretrained": "hub"}, "--model none has none"),
        ({"modality": "spect"}, "no modality spect"),
        ({"modality": "t2=mr"}, "names the phase t2"),
    ],
)
def test_an_impossible_mix_is_refused(clinic, tmp_path, settings, cause):
    with pytest.raises(InputError, match=cause):
        voxwise.train(clinic[0], tmp_path / "run", **settings)


@pytest.fixture(scope="module")
def everything(tmp_path_factory):
    """All four experts. The encoder has DINOv2's layout and random weights."""
    folder = tmp_path_factory.mktemp("everything")
    table = write_cohort(folder / "data", patients=8)
    table = edited(table, table, lambda rows: rows.assign(age=[50, 61, 47, 70, 55, "", 58, 66]))
    settings = QUICK | {
        "encoder": write_dinov2(folder / "weights", channels=24),
        "clinical": "age",
        "test_flips": False,
    }
    return table, voxwise.train(table, folder / "run", **settings), settings


def test_the_encoder_learns_alone_and_travels_with_the_model(everything, tmp_path):
    run = everything[1]
    assert list(run.metrics_by_expert) == ["network", "measurements", "clinical", "encoder"]
    assert auc_of(run, "encoder") == 1
    assert all(file.suffix in (".json", ".safetensors") for file in (run.path / "model").iterdir())
    assert "weights" + "/" not in (run.path / "model/model.json").read_text()
    new = edited(
        write_cohort(tmp_path / "new", patients=4, seed=1), tmp_path / "t.csv", lambda rows: rows.assign(age=60)
    )
    test = voxwise.evaluate(run, new, tmp_path / "test")
    assert auc_of(test, "encoder", "test") == 1
    assert test.predictions["p_dark"].tolist() == pytest.approx(voxwise.predict(run, new)["p_dark"].tolist(), abs=1e-6)


def test_hiding_a_phase_equals_predicting_without_it_for_every_expert(everything, tmp_path):
    new = edited(
        write_cohort(tmp_path / "new", patients=1, seed=1), tmp_path / "t.csv", lambda rows: rows.assign(age=60)
    )
    blank = edited(new, tmp_path / "blank.csv", lambda rows: rows.assign(image_late=""))
    both, without = (voxwise.predict(everything[1], table)["p_dark"][0] for table in (new, blank))
    change = voxwise.explain(everything[1], new, tmp_path / "out", target="dark")["change_without_late"][0]
    assert change == pytest.approx(without - both, abs=1e-5)
    assert abs(change) > 0.01


def test_every_expert_is_exported(everything, tmp_path):
    import onnxruntime

    table, run, _ = everything
    voxwise.export(run, tmp_path / "model.onnx")
    described, model = json.loads((tmp_path / "model.onnx.json").read_text()), voxwise.load(run)
    crops = Crops.join([case.crops for _, case in model.prepared(read_table(table, Columns()), [])])
    feeds = {
        "voxels": centre(crops.voxels, described["settings"]["shape"]).astype(np.float32),
        "present": crops.present,
        "measurements": voxwise.features(table)[described["columns"]["measurements"]].to_numpy(np.float32),
        "clinical": pd.read_csv(table)[described["columns"]["clinical"]].to_numpy(np.float32),
    }
    (found,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, feeds)
    assert np.abs(found[:, 1] - model.predict(table)["p_dark"]).max() < 1e-4


def test_a_model_with_no_network_serves_every_command(tmp_path, capsys):
    table, run = write_cohort(tmp_path / "data"), tmp_path / "run"
    for fold in "10":
        assert not (run / "report.html").exists()
        assert command(["train", str(table), "-o", str(run), "--model", "none", "--folds", "2", "--fold", fold]) == 0
    whole = voxwise.train(table, tmp_path / "whole", **NO_NETWORK)
    assert voxwise.compare([run, whole], tmp_path / "comparison")["auc_difference"][0] == 0
    assert voxwise.explain(run, table, tmp_path / "maps")["change_without_late"].mean() < -0.1
    assert [file.name for file in (tmp_path / "maps/s0p0").iterdir()] == ["heat-map.png"]
    assert voxwise.export(run, tmp_path / "model.onnx") < 1e-4
    assert list(json.loads((tmp_path / "model.onnx.json").read_text())["inputs"]) == ["measurements"]
    (tmp_path / "study.toml").write_text('[grid]\nphases = [["late"], ["early"]]')
    assert voxwise.study(tmp_path / "study.toml", table, tmp_path / "study", **NO_NETWORK)["auc"][0] == 1
    with pytest.raises(InputError, match="no network to start from"):
        voxwise.train(table, tmp_path / "next", init=run)


def test_a_two_valued_scan_is_its_own_mask(tmp_path):
    def draw(index, random):
        image, corner = np.full((16, 16, 16), -5.0), 1 + np.array(np.unravel_index(index, (3, 3, 3)))
        image[tuple(map(slice, corner, corner + random.permutation([(2, 9, 12), (6, 6, 6)][index % 2])))] = 3
        return {"label": index % 2, "image": image}

    table = write_rows(tmp_path, 16, draw)
    assert voxwise.features(table)["image.lesion.volume"].tolist() == pytest.approx([216 * 8] * 16)
    run = voxwise.train(table, tmp_path / "run", **NO_NETWORK)
    assert (run.recipe.region, auc_of(run)) == ("foreground", 1)
    again = voxwise.train(table, tmp_path / "again", recipe=run.path / "recipe.toml")
    assert again.predictions.equals(run.predictions)
    with pytest.raises(InputError, match="does not have two values"):
        voxwise.predict(run, image=save(tmp_path / "grey.nii", phantom()))


def test_features_are_named_and_need_no_label_and_no_pytorch(tmp_path):
    def draw(index, random):
        mask = ball(16, 5).astype(int) + ball(16, 3)
        return {"image_pre": np.full(mask.shape, -50.0) + 70 * mask, "image_post": -50.0 + 100 * mask, "mask": mask}

    table = write_rows(tmp_path, 2, draw)
    script = "import sys; from voxwise.cli.main import run"
    script += "; assert run(['features', 'cases.csv', '-o', 'f.csv', '--mask-value', 'all']) == 0"
    script += "; run(['check', 'cases.csv', '-o', '.', '--label', 'case', '--mask-value', 'all'])"
    script += "; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], cwd=table.parent, check=True)
    row = pd.read_csv(tmp_path / "f.csv").iloc[0]
    assert row.index[0] == "case"
    assert (row["pre.lesion.volume"], row["post.2.volume"]) == pytest.approx(
        (8 * ball(16, 5).sum(), 8 * ball(16, 3).sum())
    )
    assert (row["pre.1.mean"], row["post.2.mean"], row["post-pre.2.mean_difference"]) == pytest.approx((20, 150, 60))


def test_public_functions_are_not_hidden_by_rooms_of_the_same_name(run):
    assert all(callable(getattr(voxwise, name)) for name in voxwise.__all__)


@pytest.mark.parametrize("folds", [1, 5])
def test_each_effort_does_about_three_times_the_work_of_the_one_below(folds):
    plans = [_schedule(Recipe(effort=effort), "compact", folds, 800, 1) for effort in ("quick", "standard", "best")]
    quick, standard, best = (plan["epochs"] * plan["repeats"] for plan in plans)
    assert (standard / quick > 2.8, best / standard) == (True, 3)
    assert [encoder_source(Recipe(effort=effort)) for effort in ("standard", "best")] == ["", "hub"]


def test_an_effort_outranks_a_recipes_epochs():
    assert [Recipe.read("sdr-former", **flags).epochs for flags in ({}, {"effort": "quick"})] == [200, None]


def test_a_case_is_scored_and_explained_by_all_the_networks_that_held_it_out(tmp_path):
    table = write_cohort(tmp_path)
    run = voxwise.train(table, tmp_path / "run", **QUICK, repeats=2, measurements="none")
    model, folds = voxwise.load(run), run.predictions["fold"].astype(int).to_numpy()
    inputs, _ = model.inputs(list(model.prepared(read_table(table, Columns()), [])), Columns())
    logits = model.ensemble.outputs(inputs)["network"]
    assert len(np.unique(logits[:, 0, 0])) == 4
    held_out = logits.reshape(2, 2, 8, 2).mean(axis=1)[folds, range(8)]
    assert np.allclose(pd.read_csv(run.path / "expert-outputs.csv").filter(like="logit"), held_out, atol=1e-5)
    assert voxwise.explain(run, table, tmp_path / "maps")["by"].tolist() == [f"fold {fold}" for fold in folds]


def test_test_time_augmentation_makes_the_prediction_blind_to_a_double_flip(run):
    network = voxwise.load(run, "cpu").ensemble.networks()[0]
    voxels, present = torch.randn(2, 2, *network.shape), torch.ones(2, 2, dtype=torch.bool)
    assert torch.allclose(network(voxels, present), network(voxels.flip(2, 4), present), atol=1e-5)
    assert not torch.allclose(network.network(voxels), network.network(voxels.flip(2, 4)), atol=1e-5)


def test_a_segment_has_one_name_and_no_volume_where_it_is_absent(tmp_path):
    def draw(index, random):
        mask = ball(12, 4).astype(np.uint8) + ball(12, 2) * np.uint8(index % 2) + 2 * ball(12, 1.5, (1, 1, 1))
        image = itk_image(mask.astype(np.uint8), np.diag([2.0, 2, 2, 1]))
        names = [("GTV", "gtv ", "Gtv")[index % 3], f"node of patient {index}" if index < 2 else "Core"]
        for number, name in enumerate(names[: 1 + index % 2]):
            for field, value in {"Name": name, "LabelValue": number + 1, "Layer": 0}.items():
                image.SetMetaData(f"Segment{number}_{field}", str(value))
        sitk.WriteImage(image, tmp_path / f"{index}.seg.nrrd")
        return {"label": index // 2 % 2, "image": random.normal(-100, 30, mask.shape), "mask": f"{index}.seg.nrrd"}

    table = write_rows(tmp_path, 12, draw)
    found = voxwise.features(table, mask_value="all")
    assert found["image.gtv.volume"].gt(0).all()
    assert found["image.core.volume"].eq(0).tolist() == [index % 2 == 0 or index < 2 for index in range(12)]
    run = voxwise.train(table, tmp_path / "run", **NO_NETWORK, mask_value="all")
    assert "patient" not in (run.path / "model/model.json").read_text()


def test_commas_in_a_heading_or_a_number_are_not_separators(clinic, tmp_path):
    table = edited(clinic[0], tmp_path / "t.csv", lambda rows: rows[:20].rename(columns={"Age": "Age, years"}))
    run = voxwise.train(table, tmp_path / "run", **NO_NETWORK, measurements="none", clinical="Age, years,sex")
    row = pd.read_csv(table).iloc[0]
    one = voxwise.predict(clinic[1], image=row["image"], mask=row["mask"], clinical=f"age={row['Age, years']},sex=F")
    assert "age" not in one["unusual"][0]
    assert [column.column for column in voxwise.load(run).ensemble.card.clinical.columns] == ["Age, years", "sex"]


def test_a_study_notices_changed_clinical_values(clinic, tmp_path):
    table = edited(clinic[0], tmp_path / "t.csv", lambda rows: rows[:12])
    (tmp_path / "study.toml").write_text('[arms]\nage = { clinical = "age", measurements = "none" }')
    voxwise.study(tmp_path / "study.toml", table, tmp_path / "study", **NO_NETWORK)
    edited(table, table, lambda rows: rows.assign(Age=rows["Age"][::-1].tolist()))
    with pytest.raises(InputError, match="the clinical values changed"):
        voxwise.study(tmp_path / "study.toml", table, tmp_path / "study", **NO_NETWORK)


def test_a_changed_setting_outranks_what_a_run_resolved_from_it(run):
    again = Recipe.read(run.path / "recipe.toml", effort="best", modality="mr")
    assert (encoder_source(again), again.intensity) == ("hub", None)
