"""Training and prediction, end to end."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import filelock
import numpy as np
import pandas as pd
import pytest
import torch
from phantoms import QUICK, auc_of, dicom_slices, distance, edited, phantom, save, save_dicom, write_cohort
from sklearn.metrics import accuracy_score, roc_auc_score

import voxwise
from voxwise import InputError
from voxwise.cli.main import run as command
from voxwise.io.text import read_csv

FLAGS = ["--width", "0.25", "--epochs", "1", "--folds", "2", "--shape", "12", "12", "12", "--no-align"]


def cli(*arguments):
    return command([str(argument) for argument in arguments])


@pytest.fixture
def small(tmp_path):
    return write_cohort(tmp_path / "data", seed=1)


def test_a_run_learns_and_its_metrics_come_from_its_predictions(run):
    table = pd.read_csv(run.path / "predictions.csv")
    assert list(table.columns) == [
        "case",
        "patient",
        "label",
        "split",
        "fold",
        "predicted",
        "p_bright",
        "p_dark",
    ]
    assert (len(table), set(table["split"]), set(table["fold"])) == (30, {"cv"}, {0, 1})
    assert run.metrics["cv"]["auc"]["value"] == pytest.approx(roc_auc_score(table["label"], table["p_dark"]))
    assert run.metrics["cv"]["accuracy"]["value"] == pytest.approx(accuracy_score(table["label"], table["predicted"]))
    assert min(auc_of(run), auc_of(run, "network"), auc_of(run, "measurements")) > 0.95


def test_labels_that_mean_nothing_score_at_chance(tmp_path):
    # Each patient's scan is listed four times, so any leak between folds would be memorised.
    table = write_cohort(tmp_path, patients=40, phases=["only"])

    def shuffle(rows):
        rows["label"] = np.arange(40) // 2 % 2
        return pd.concat([rows.assign(case=rows["case"] + str(copy)) for copy in range(4)]).drop(columns="patient")

    run = voxwise.train(
        edited(table, tmp_path / "t.csv", shuffle), tmp_path / "run", **QUICK | {"epochs": 6, "batch": 16}
    )
    assert (run.predictions.groupby("patient")["fold"].agg(["nunique", "size"]) == [1, 4]).all(axis=None)
    assert run.metrics["cv"]["auc"]["low"] < 0.5


def test_a_seed_and_a_recipe_repeat_a_run(small, tmp_path):
    first = voxwise.train(small, tmp_path / "a", **QUICK, seed=3)
    again = voxwise.train(small, tmp_path / "b", recipe=first.path / "recipe.toml")
    other = voxwise.train(small, tmp_path / "c", recipe=first.path / "recipe.toml", seed=4)
    assert first.predictions.equals(again.predictions)
    assert not first.predictions.equals(other.predictions)
    assert first.predictions["fold"].equals(other.predictions["fold"])


def test_a_moved_model_scores_as_the_run_did_and_names_no_one(small, tmp_path):
    table = edited(small, small, lambda rows: rows.assign(split=[""] * 6 + ["test"] * 2))
    run = voxwise.train(table, tmp_path / "run", **QUICK)
    expected = run.predictions.query("split == 'test'")["p_dark"].tolist()
    shutil.move(run.path / "model", tmp_path / "elsewhere")
    for gone in (run.path, *small.parent.glob("s1p[0-5]*")):
        shutil.rmtree(gone) if gone.is_dir() else gone.unlink()
    found = voxwise.load(tmp_path / "elsewhere").predict(table)
    assert found["p_dark"][6:].tolist() == pytest.approx(expected, abs=1e-6)
    assert found["error"][:6].str.contains("does not exist").all()
    for file in (tmp_path / "elsewhere").iterdir():
        assert file.suffix in (".json", ".safetensors")
        assert b"s1p" not in file.read_bytes()
        assert str(tmp_path).encode() not in file.read_bytes()


def test_test_rows_influence_nothing(small, tmp_path):
    table = edited(small, small, lambda rows: rows.assign(split=[""] * 6 + ["test"] * 2))
    before = voxwise.train(table, tmp_path / "a", **QUICK)
    for index in (6, 7):
        save(small.parent / f"s1p{index}-late.nii.gz", phantom(height=9000, seed=index))
        save(small.parent / f"s1p{index}-mask.nii.gz", distance() < 15)
    after = voxwise.train(table, tmp_path / "b", **QUICK)
    assert (before.path / "model/model.json").read_text() == (after.path / "model/model.json").read_text()


def test_settings_configure_themselves(run, small, tmp_path):
    recipe = run.recipe
    assert (recipe.modality, recipe.intensity, recipe.crop, recipe.flips) == (["ct"], "cohort", "fitted", True)
    assert (recipe.model, recipe.measurements, recipe.encoder) == ("compact", "radiomics", "none")
    for path in small.parent.glob("*-[el]*.nii.gz"):
        save(path, voxwise.read_scan(path).array + 500)
    whole = voxwise.train(
        edited(small, small, lambda rows: rows.drop(columns="mask")), tmp_path / "run", width=0.25, epochs=1
    ).recipe
    assert (whole.modality, whole.intensity, whole.flips, whole.turns) == (["other"], "cohort", False, False)
    assert (whole.shape, whole.spacing, whole.folds) == ((14, 20, 24), (2.5, 2, 1.5), 5)


def test_the_kind_of_region_never_reaches_the_model(run, small, tmp_path):
    def mix(rows):
        rows["point_ras"] = "-19 29 120"
        rows.loc[rows["label"] == "dark", "mask"] = ""

    mixed = edited(small, tmp_path / "mixed.csv", mix)
    model = voxwise.load(voxwise.train(mixed, tmp_path / "run", **QUICK))
    assert model.predict(mixed)["p_dark"].tolist() == pytest.approx(model.predict(small)["p_dark"].tolist(), abs=1e-5)
    assert (
        voxwise.load(run).predict(mixed)["error"].str.contains("measures each lesion's mask").tolist()
        == [True, False] * 4
    )


def test_blank_phases_train_and_predict(small, tmp_path):
    table = edited(small, small, lambda rows: rows.assign(image_early=["", "", "", *rows["image_early"][3:]]))
    for fusion in ("siamese", "separate", "channels"):
        run = voxwise.train(table, tmp_path / fusion, **QUICK, fusion=fusion)
        assert np.isfinite(voxwise.load(run).predict(table)["p_dark"]).all()


@pytest.mark.parametrize("cccl", ["pretrain", "joint"])
def test_cccl_changes_what_any_backbone_learns(small, tmp_path, cccl):
    plain, contrastive = (
        voxwise.train(small, tmp_path / mode, **QUICK, cccl=mode, measurements="none") for mode in ("off", cccl)
    )
    assert not np.allclose(plain.predictions["p_dark"], contrastive.predictions["p_dark"])
    assert "class-consistent contrastive" in contrastive.report.read_text()


def test_all_bad_rows_are_refused_together_or_skipped_and_listed(cohort, tmp_path, capsys):
    def spoil(rows):
        rows.loc[0, "image_late"] = "nowhere.nii.gz"
        rows.loc[2, "mask"] = str(save(tmp_path / "empty.nii", distance() < 0))
        rows.loc[4, "mask"] = ""
        rows.loc[7, "image_early"] = str(
            save(tmp_path / "copy.nrrd", voxwise.read_scan(rows.loc[6, "image_early"]).array)
        )

    table = edited(cohort, tmp_path / "t.csv", spoil)
    assert cli("train", table, "-o", tmp_path / "run", *FLAGS) == 2
    lines = capsys.readouterr().err.splitlines()
    causes = {
        2: "does not exist",
        4: "is empty",
        6: "no mask, box or point",
        8: "the same scan",
        9: "rows 8, 9",
    }
    for line, (row, cause) in zip(lines, causes.items(), strict=False):
        assert line.startswith(f"t.csv row {row} (case s0p{row - 2})")
        assert cause in line
    assert len(lines) == 6
    assert not (tmp_path / "run").exists()
    assert cli("train", table, "-o", tmp_path / "run", *FLAGS, "--skip-invalid") == 0
    assert len(read_csv(tmp_path / "run/predictions.csv")) == 25
    assert "nowhere.nii.gz" in (tmp_path / "run/report.html").read_text()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--classes", "dark"], "only one class"),
        (["--classes", "a=dark", "--classes", "b=brigt"], "No usable row has the class b"),
        (["--label", "grade"], "no column 'grade'"),
        (["--phases", "venous"], "has the phases early, late"),
        (["--positive", "grey"], "not a class"),
        (["--keep", "best"], "needs val rows"),
        (["--recipe", "nothing"], "sdr-former"),
        (["--device", "abacus"], "cannot be used"),
        (["--learning-rate", "1e30", "--batch", "2"], "stopped being finite"),
        (["--zoom", "3"], "zoom"),
        (["--colour"], "colour"),
    ],
)
def test_refusals_exit_with_2_and_a_message(small, tmp_path, capsys, flags, cause):
    assert cli("train", small, "-o", tmp_path / "run", *FLAGS, *flags) == 2
    assert cause in capsys.readouterr().err


def test_nothing_is_overwritten_unasked(small, tmp_path):
    run = voxwise.train(small, tmp_path / "run", **QUICK)
    (run.path / "figures/mine.svg").write_text("mine")
    before = run.predictions
    with pytest.raises(InputError, match="--overwrite"):
        voxwise.train(small, run.path, **QUICK)
    with pytest.raises(InputError, match="no column"):
        voxwise.train(small, run.path, **QUICK, overwrite=True, label="grade")
    with filelock.FileLock(run.path / ".lock"), pytest.raises(InputError, match="Another process"):
        voxwise.train(small, run.path, **QUICK, overwrite=True)
    for target in (small, run.path / "predictions.csv"):
        with pytest.raises(InputError, match=r"overwrit"):
            voxwise.predict(run, small, target)
    assert run.predictions.equals(before)
    assert not voxwise.train(small, run.path, **QUICK, overwrite=True, seed=1).predictions.equals(before)
    assert (run.path / "figures/mine.svg").exists()
    (tmp_path / "run.json").write_text("{}")
    with pytest.raises(InputError, match="not a run"):
        voxwise.train(small, tmp_path, **QUICK, overwrite=True)


def test_predict_names_failed_rows_and_takes_a_single_case(run, small, tmp_path, capsys):
    table = edited(
        small,
        tmp_path / "t.csv",
        lambda rows: rows.drop(columns="label").replace(r"s1p1-late", "gone", regex=True),
    )
    assert cli("predict", run.path, table, "-o", tmp_path / "p.csv") == 1
    assert "case s1p1:" in capsys.readouterr().err
    result = read_csv(tmp_path / "p.csv")
    assert list(result.columns) == [
        "case",
        "predicted",
        "p_bright",
        "p_dark",
        "error",
        "unusual",
        "disagreement",
        "learned_from",
    ]
    assert result["predicted"].tolist() == ["dark", "", *["dark", "bright"] * 3]
    files = {name: small.parent / f"s1p0-{name}.nii.gz" for name in ("early", "late", "mask")}
    one = ["--image", f"late={files['late']}", "--image", f"early={files['early']}", "--mask", files["mask"]]
    assert cli("predict", run.path, *one, "-o", tmp_path / "p.csv") == 0
    assert float(read_csv(tmp_path / "p.csv")["p_dark"][0]) == pytest.approx(float(result["p_dark"][0]), abs=1e-5)


def test_predict_flags_unusual_cases_and_still_scores_them(run, small, tmp_path):
    def alter(rows):
        rows.loc[1, "image_late"] = str(save(tmp_path / "mr.nii", phantom() + 400))
        rows.loc[2, "image_late"] = str(save_dicom(tmp_path / "mr", dicom_slices(phantom(), Modality="MR")))
        rows.loc[3, "mask"] = str(save(tmp_path / "large.nii", distance() < 16))
        rows.loc[4, "image_early"] = str(save(tmp_path / "offset.nii", phantom() - 800))

    assert cli("predict", run.path, edited(small, tmp_path / "t.csv", alter), "-o", tmp_path / "p.csv") == 0
    table = pd.read_csv(tmp_path / "p.csv").fillna({"unusual": ""})
    causes = ["", "looks like MR", "looks like MR", "lesion measures", "mean intensity", "", "", ""]
    assert all(
        cause in text and bool(cause) == bool(text) for cause, text in zip(causes, table["unusual"], strict=True)
    )
    assert table["p_dark"].notna().all()

    model, alone = voxwise.load(run), []
    both = model.predict(small)
    for fold in range(2):
        experts = {name: model.ensemble.of_fold(name, fold) for name in model.ensemble.experts}
        alone.append(type(model)(replace(model.ensemble, experts=experts), run.path).predict(small)["p_dark"])
    assert np.allclose(both["disagreement"], np.std(alone, axis=0))


def test_a_negative_coordinate_is_not_taken_for_a_flag(small, tmp_path):
    run = voxwise.train(small, tmp_path / "run", **QUICK, measurements="none", phases="late")
    assert cli("predict", run.path, "--image", small.parent / "s1p0-late.nii.gz", "--point-ras", "-19 29 120") == 0


def test_a_damaged_or_newer_model_is_refused(run, tmp_path):
    folder = Path(shutil.copytree(run.path / "model", tmp_path / "model"))
    card = json.loads((folder / "model.json").read_text())
    (folder / "fold-1.safetensors").write_bytes((folder / "fold-0.safetensors").read_bytes())
    for text, cause in [
        (json.dumps(card), "fold-1.*damaged"),
        (json.dumps(card | {"format": 99}), "newer"),
        ("{", "damaged"),
    ]:
        (folder / "model.json").write_text(text)
        with pytest.raises(InputError, match=cause):
            voxwise.load(folder)


def test_three_phases_initialise_eight(tmp_path, caplog):
    three, eight = (write_cohort(tmp_path / name, 4, len(name), name) for name in ("abc", "abcdefgh"))
    source = voxwise.train(three, tmp_path / "source", **QUICK | {"model": "sdr-former", "width": 0.0625})
    with pytest.raises(InputError, match="has learned from this scan"):
        voxwise.train(three, tmp_path / "leak", init=source, folds=2)
    with pytest.raises(InputError, match="another backbone"):
        voxwise.train(eight, tmp_path / "other", init=source, model="resnet18")
    settings = {name: value for name, value in QUICK.items() if name != "width"}
    with caplog.at_level("INFO", "voxwise"):
        target = voxwise.train(eight, tmp_path / "target", init=source, **settings, learning_rate=1e-12, seed=5)
    assert "Backbone: kept; phase merging: new; neck:" in caplog.text
    old, new = (voxwise.load(run, "cpu").ensemble.networks()[0].network.backbones for run in (source, target))
    assert all(torch.allclose(a, b, atol=1e-8) for a, b in zip(old.parameters(), new.parameters(), strict=True))
    with pytest.raises(InputError, match="has learned from this scan"):
        voxwise.train(three, tmp_path / "leak", init=target, folds=2)


def test_the_demo_is_labelled_synthetic(tmp_path, capsys):
    assert cli("demo", "-o", tmp_path, "--patients", 6, *FLAGS) == 0
    assert "synthetic" in capsys.readouterr().out
    assert "Synthetic data." in (tmp_path / "run/report.html").read_text()
    assert cli("demo", "-o", tmp_path) == 2


def test_help_does_not_import_torch():
    script = "import sys; from voxwise.cli.main import run; run(['train', '--help'])"
    script += "; assert not {'torch', 'numpy'} & set(sys.modules)"
    assert (
        "--epochs" in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    )


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_cuda_trains_and_agrees_with_the_cpu(cohort, tmp_path):
    run = voxwise.train(cohort, tmp_path / "run", **QUICK | {"epochs": 14}, device="cuda")
    assert auc_of(run, "network") > 0.95
    assert np.allclose(*(voxwise.load(run, device).predict(cohort)["p_dark"] for device in ("cpu", "cuda")), atol=5e-3)


def test_real_prostate_findings_work_through_templates(shared, tmp_path):
    images = {name: f"{{ProxID}}/{name}.nii.gz" for name in ("t2w", "adc", "hbv")} | {
        "ktrans": "{ProxID}/{ProxID}-Ktrans.mhd"
    }
    options = {"patient": "ProxID", "label": "ClinSig", "point_lps": "pos", "image": images}
    run = voxwise.train(
        shared / "prostatex/findings.csv", tmp_path / "run", **QUICK | options | {"model": "sdr-former"}
    )
    assert (len(run.predictions), run.recipe.modality, run.recipe.positive) == (
        6,
        ["t2w=mr", "adc=adc", "hbv=mr", "ktrans=other"],
        "TRUE",
    )
