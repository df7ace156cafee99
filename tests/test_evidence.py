"""External tests, comparisons, explanations, studies, and the pages."""

import os
import re
import shutil
import subprocess
from importlib import resources

import nibabel
import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.image import imread
from phantoms import (
    AFFINE,
    BLOB,
    LAYOUTS,
    QUICK,
    dicom_slices,
    edited,
    laid_out,
    oblique,
    phantom,
    save,
    save_dicom,
    world,
    write_cohort,
)
from plans import input_plan

import voxwise
from voxwise import InputError
from voxwise.cli.main import run as command
from voxwise.core.recipe import Recipe
from voxwise.core.study import Study
from voxwise.experts.storage import load_model, save_model
from voxwise.explanations.methods import METHODS
from voxwise.io.text import read_csv
from voxwise.nets import catalogue

HOSTILE = ["=1+1", "<b>x</b>", "../x", "007", "7", "1E5", "NA", "$\\frac$"]


@pytest.fixture(scope="module")
def external(tmp_path_factory):
    table = write_cohort(tmp_path_factory.mktemp("external"), patients=12, seed=2)
    return edited(
        table,
        table,
        lambda rows: rows.assign(site=["north"] * 6 + ["south"] * 6, label=rows["label"].str.upper()),
    )


def test_evaluate_uses_the_frozen_model_and_reports_by_site(run, external, tmp_path):
    result, predicted = (
        voxwise.evaluate(run, external, tmp_path / "test"),
        voxwise.load(run).predict(external),
    )
    assert result.predictions["p_dark"].tolist() == pytest.approx(predicted["p_dark"].tolist(), abs=1e-6)
    assert result.predictions["predicted"].tolist() == predicted["predicted"].tolist()
    assert result.metrics["test"]["auc"]["value"] > 0.95
    assert all(text in result.report.read_text() for text in ("external test", "north (6 cases)", "A plain baseline"))
    with pytest.raises(InputError, match="holds a trained model"):
        voxwise.evaluate(run, external, run.path, overwrite=True)


def test_evaluate_refuses_any_overlap_with_training(run, cohort, external, tmp_path):
    same_ids = edited(
        external,
        tmp_path / "ids.csv",
        lambda rows: rows.assign(patient=rows["patient"].str.replace("s2", "s0")),
    )
    assert command(["evaluate", str(run.path), str(same_ids), "-o", str(tmp_path / "a")]) == 2
    assert len(voxwise.evaluate(run, same_ids, tmp_path / "a", distinct_patients=True).predictions) == 12

    def smuggle(rows):
        array = voxwise.read_scan(cohort.parent / "s0p3-late.nii.gz").array
        rows.loc[0, "image_late"] = str(save(tmp_path / "series", *laid_out(array, AFFINE, LAYOUTS[21])))

    with pytest.raises(InputError, match=r"row 2.*learned from this scan"):
        voxwise.evaluate(
            run.path / "model",
            edited(external, tmp_path / "scan.csv", smuggle),
            tmp_path / "b",
            distinct_patients=True,
        )


def test_compare_pairs_runs_on_the_same_cases_only(run, cohort, external, tmp_path):
    blind = voxwise.train(cohort, tmp_path / "blind", **QUICK, phases="early")
    row = voxwise.compare([run, blind], tmp_path / "out").iloc[0]
    assert row["auc_difference"] == pytest.approx(
        run.metrics["cv"]["auc"]["value"] - blind.metrics["cv"]["auc"]["value"]
    )
    assert (row["auc_test"], row["p_auc"] < 0.01, row["p_mcnemar"] < 0.05) == ("DeLong", True, True)
    assert "blind" in (tmp_path / "out/comparison-roc.svg").read_text()
    with pytest.raises(InputError, match="different cases"):
        voxwise.compare([run, voxwise.evaluate(run, external, tmp_path / "test")], tmp_path / "out")


def test_removing_the_phase_that_carries_the_class_matters_most(run, cohort, tmp_path):
    first = edited(cohort, tmp_path / "t.csv", lambda rows: rows[:6])
    table = voxwise.explain(run, first, tmp_path / "out")
    assert table["change_without_late"].mean() < -0.2 < table["change_without_early"].mean()
    assert np.allclose(table["weight_early"] + table["weight_late"], 1)
    assert table["by"].tolist() == [f"fold {fold}" for fold in run.predictions["fold"][:6]]
    falls = dict(re.findall(r"<tr><td>(early|late)</td><td><span.*?</span>([-\d.]+)", run.report.read_text()))
    assert float(falls["late"]) > 0.2 > float(falls["early"])


def test_hiding_a_phase_equals_predicting_without_it(run, external, tmp_path):
    one = edited(external, tmp_path / "one.csv", lambda rows: rows[:1])
    blank = edited(external, tmp_path / "blank.csv", lambda rows: rows[:1].assign(image_late=""))
    both, without = (voxwise.load(run).predict(table)["p_dark"][0] for table in (one, blank))
    change = voxwise.explain(run, one, tmp_path / "out", target="dark")["change_without_late"][0]
    assert change == pytest.approx(without - both, abs=1e-5)


def test_the_heat_map_peaks_on_a_planted_lesion_unless_the_weights_are_random(tmp_path):
    random, shape, rows = np.random.default_rng(0), (32, 32, 32), ["label,image"]
    straight = np.diag([2.0, 2, 2, 1])

    def scene(affine, lesion, height, seed):
        """Every scan has two dark decoys. Without them even a random network would find the only structure."""
        places = np.random.default_rng(seed).uniform(12, 50, (30, 3))
        decoys = places[np.linalg.norm(places - lesion, axis=1) > 22][:2]
        blobs = [phantom(shape, affine, place, -450, [seed, index]) for index, place in enumerate(decoys)]
        return phantom(shape, affine, np.array(lesion), height, seed) + np.sum(blobs, axis=0, dtype=np.int16)

    for index in range(32):
        save(tmp_path / f"{index}.nii", scene(straight, random.uniform(14, 48, 3), 300 * (index % 2), index), straight)
        rows.append(f"{('normal', 'lesion')[index % 2]},{index}.nii")
    (tmp_path / "t.csv").write_text("\n".join(rows))
    run = voxwise.train(
        tmp_path / "t.csv", tmp_path / "run", width=0.25, folds=2, epochs=30, flips=True, measurements="none"
    )
    model = load_model(run, torch.device("cpu"))
    torch.manual_seed(0)
    for module in (module for member in model.networks() for module in member.modules()):
        getattr(module, "reset_parameters", lambda: None)()
    save_model(model, tmp_path / "random")

    def misses(folder):
        for index, lesion in enumerate([(19, 42, 20), (44, 20, 23), (40, 43, 44), (20, 19, 41)]):
            affine = oblique(straight, about=np.full(3, 31))
            scan = save(
                tmp_path / "new.nii",
                *laid_out(scene(affine, lesion, 300, 99 + index), affine, LAYOUTS[13 + 9 * index]),
            )
            voxwise.explain(folder, None, tmp_path / "maps", image=scan, target="lesion", overwrite=True)
            heat = nibabel.load(tmp_path / "maps/new/image.nii.gz")
            assert (heat.shape, np.allclose(heat.affine, nibabel.load(scan).affine)) == (shape, True)
            yield np.linalg.norm(world(shape, heat.affine).reshape(-1, 3)[heat.get_fdata().argmax()] - lesion)

    assert max(misses(run)) < 9  # the blob fades out at about 9 mm
    assert np.median(list(misses(tmp_path / "random"))) > 9


def test_branch_maps_and_a_second_model(run, cohort, external, tmp_path):
    sdr = voxwise.train(
        edited(cohort, tmp_path / "t.csv", lambda rows: rows[:8]),
        tmp_path / "sdr",
        **QUICK | {"model": "sdr-former", "width": 0.125},
    )
    voxwise.explain(sdr, edited(external, tmp_path / "one.csv", lambda rows: rows[:1]), tmp_path / "out", against=run)
    folder = tmp_path / "out/s2p0"
    total, cnn, transformer = (
        nibabel.load(folder / name / "late.nii.gz").get_fdata() for name in ("", "branches/cnn", "branches/transformer")
    )
    assert np.allclose(total, cnn + transformer, atol=0.01)
    assert nibabel.load(folder / "against/late.nii.gz").get_fdata().max() > 0
    assert imread(folder / "heat-map.png").shape[0] > 1000


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", catalogue.CATALOGUE)
def test_heat_maps_work_for_every_model(name, method):
    from voxwise.core.crops import Crops
    from voxwise.core.recipe import Architecture
    from voxwise.training.network import FoldNetwork

    torch.manual_seed(0)
    member = FoldNetwork(
        Architecture(model=name, width=0.125),
        input_plan(["a", "b"], (5, 19, 11), intensity="zscore"),
        2,
    )
    case = Crops(
        np.random.default_rng(0).normal(size=(1, 2, 7, 21, 13)).astype(np.float16),
        np.array([[False, True]]),
    )
    heat = np.maximum(*(METHODS[method].evidence([member], case, np.array(sides)).heat for sides in ((1, -1), (-1, 1))))
    assert (heat.shape, heat[0].max(), heat[1].max()) == ((2, 5, 19, 11), 0, pytest.approx(1))


def test_a_study_is_refused_before_training(cohort, tmp_path):
    table = edited(cohort, tmp_path / "study.csv", lambda rows: rows.assign(image_early=["", *rows["image_early"][1:]]))
    with pytest.raises(InputError, match="is an input"):
        voxwise.study("sdr-former-table6", table, tmp_path)
    with pytest.raises(InputError, match="'early' cannot use the cases s0p0"):
        voxwise.study("sdr-former-table6", table, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_study_shares_folds_resumes_and_refuses_changes(cohort, tmp_path):
    (tmp_path / "study.toml").write_text(
        'seeds = [0, 1]\n[arms]\n"late & 100%" = { phases = "late" }\nearly = { phases = "early" }'
    )
    settings = QUICK | {"epochs": 6}
    table = voxwise.study(tmp_path / "study.toml", cohort, tmp_path / "out", **settings)
    assert table["auc"][0] > 0.9 > table["auc"][1]
    assert table["p_holm"][1] < 0.05
    assert table["auc_difference_high"][1] > table["auc_difference"][1] == pytest.approx(table["auc"].diff()[1])
    assert table["auc"][1] == pytest.approx(np.mean(list(map(float, table["auc_by_seed"][1].split()))), abs=1e-4)
    assert r"late \& 100\%" in (tmp_path / "out/study.tex").read_text()
    files = sorted((tmp_path / "out").rglob("predictions.csv"))
    assert len({tuple(read_csv(file)["fold"]) for file in files}) == 1
    shutil.rmtree(files[0].parent)
    written = [file.stat().st_mtime_ns for file in files[1:]]
    assert voxwise.study(tmp_path / "study.toml", cohort, tmp_path / "out", **settings)["auc"].equals(table["auc"])
    assert [file.stat().st_mtime_ns for file in files[1:]] == written
    with pytest.raises(InputError, match="epochs changed"):
        voxwise.study(tmp_path / "study.toml", cohort, tmp_path / "out", **QUICK)


@pytest.mark.parametrize("name", sorted(item.name[:-5] for item in (resources.files("voxwise") / "studies").iterdir()))
def test_shipped_studies_name_distinct_buildable_arms(name):
    study = Study.read(name)
    recipes = [Recipe.checked(**study.settings | own) for own in study.expanded(["a", "b", "c"]).values()]
    assert len({recipe.filled(**catalogue.defaults(recipe)).to_toml() for recipe in recipes}) == len(recipes) > 1


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hostile")
    labels = ["<i>None</i>"] * 4 + ["_$x^$"] * 4
    table = edited(
        write_cohort(folder / "data"), folder / "t.csv", lambda rows: rows.assign(case=HOSTILE, label=labels)
    )
    return table, voxwise.train(table, folder / "run", **QUICK)


def test_users_text_stays_text(hostile, tmp_path):
    table, run = hostile
    assert run.predictions["case"].tolist() == HOSTILE
    assert "\n'=1+1," in (run.path / "predictions.csv").read_text()
    assert voxwise.explain(run, table, tmp_path / "in/maps")["case"].tolist() == HOSTILE
    assert len(list((tmp_path / "in/maps").glob("*/heat-map.png"))) == len(list(tmp_path.rglob("*.png"))) == 8
    for page in (run.report, voxwise.check(table, tmp_path / "check").page):
        assert "<i>" not in page.read_text()
        assert "<b>x" not in page.read_text()
        assert "&lt;i&gt;None" in page.read_text()


def test_the_shareable_report_names_no_case_or_patient(cohort, tmp_path):
    def spoil(rows):
        rows.loc[0, "mask"], rows.loc[1, "label"] = "s0p0-gone.nii", ""
        rows.loc[2, "label"] = "bright"

    run = voxwise.train(edited(cohort, tmp_path / "t.csv", spoil), tmp_path / "run", **QUICK, skip_invalid=True)
    full, shareable = (
        re.sub(r"data:[^\"]+", "", (run.path / f"{name}.html").read_text()) for name in ("report", "report-shareable")
    )
    assert len(set(re.findall(r"s0p\d+", full))) > 2
    assert "s0p" not in shareable
    assert "Case 1" in shareable


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_report_renders_in_a_browser_with_nothing_beside_it(run, tmp_path):
    probe = """<script>onload = () => { document.title = [document.images.length,
        [...document.images].filter(image => !image.naturalWidth).length,
        document.documentElement.scrollWidth > innerWidth].join() }</script>"""
    page = re.sub(r"<meta http-equiv[^>]+>", probe, run.report.read_text())
    assert not re.search(r'(src|href)="(?!data:)', page)
    (tmp_path / "page.html").write_text(page)
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync"
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    browser = [
        "chromium",
        *flags.split(),
        *as_root,
        f"--user-data-dir={tmp_path}/profile",
        "--window-size=900,900",
        "--dump-dom",
    ]
    shown = subprocess.run(
        [*browser, (tmp_path / "page.html").as_uri()], capture_output=True, text=True, timeout=120
    ).stdout
    assert f"<title>{len(list((run.path / 'figures').iterdir()))},0,false</title>" in shown


def test_check_lists_problems_and_confounds_and_draws_every_case(cohort, tmp_path):
    def confound(rows):
        dark = rows["label"] == "dark"
        rows["site"], rows["point_ras"] = np.where(dark, "north", "south"), " ".join(map(str, BLOB))
        rows.loc[dark, ["mask", "image_early"]] = ""
        rows.loc[1, "image_late"] = "gone.nii"

    table = edited(cohort, tmp_path / "t.csv", confound)
    assert command(["check", str(table), "-o", str(tmp_path)]) == 1
    assert read_csv(tmp_path / "check-problems.csv")[["row", "case"]].to_numpy().tolist() == [["3", "s0p1"]]
    page = (tmp_path / "check.html").read_text()
    assert all(
        f"{factor} predicts the label" in page for factor in ("site", "kind of region", "pattern of missing phases")
    )
    assert (page.count('class="case"'), page.count("<circle")) == (29, 15)
    assert voxwise.check(cohort, tmp_path).warnings == []


def test_check_flags_phases_acquired_out_of_order(tmp_path):
    rows = []
    for index in range(4):
        times = ["101500", "101540"][:: -1 if index == 2 else 1]
        for seed, time in enumerate(times):
            save_dicom(
                tmp_path / f"{index}/{seed}",
                dicom_slices(phantom(seed=[index, seed]), AcquisitionTime=time, StudyDate="20240101"),
            )
        rows.append({"case": f"c{index}", "label": index % 2, "image_one": f"{index}/0", "image_two": f"{index}/1"})
    pd.DataFrame(rows).to_csv(tmp_path / "t.csv", index=False)
    assert voxwise.check(tmp_path / "t.csv", tmp_path / "out").warnings[-1].endswith("They are: c2 (two before one).")
