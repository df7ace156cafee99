"""No command loses a file, and damaged runs and repeated problems are put in words."""

import json
import os
import shutil

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from listeners import Counter, train
from phantoms import QUICK, dicom_slices, distance, edited, phantom, save, save_dicom, write_cohort

import voxwise
from voxwise import InputError
from voxwise.core.errors import Problem, by_cause
from voxwise.core.files import file_name, file_names


@pytest.fixture
def small(tmp_path):
    return write_cohort(tmp_path / "data", seed=1)


@pytest.fixture
def copy(run, tmp_path):
    return shutil.copytree(run.path, tmp_path / "run")


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("[!.]*") if file.is_file()}


def test_no_command_replaces_what_it_reads(copy, small, tmp_path):
    data = small.parent
    pd.read_csv(small).to_excel(data / "cases.xlsx", sheet_name="Cases", index=False)
    os.link(data / "s1p3-late.nii.gz", tmp_path / "link.csv")
    (tmp_path / "test").mkdir()
    shutil.copy(copy / "run.json", tmp_path / "test")
    inside = edited(small, tmp_path / "test/cohort.csv", lambda rows: rows)
    listing = edited(small, data / "check-problems.csv", lambda rows: rows)
    (tmp_path / "maps/s1p0").mkdir(parents=True)
    scan = shutil.copy(data / "s1p0-late.nii.gz", tmp_path / "maps/s1p0/late.nii.gz")
    one = {"image": {"late": scan}, "mask": data / "s1p0-mask.nii.gz", "case": "s1p0"}
    save_dicom(tmp_path / "export", dicom_slices(phantom()))
    commands = [
        (voxwise.predict, copy, f"{data}/cases.xlsx#sheet=Cases", data / "cases.xlsx", {}),
        (voxwise.predict, copy, small, data / "s1p1-mask.nii.gz", {}),
        (voxwise.predict, copy, small, tmp_path / "link.csv", {}),
        (voxwise.predict, copy, None, scan, one),
        (voxwise.predict, copy, small, copy / "model/fold-0.safetensors", {}),
        (voxwise.predict, copy / "model", small, copy / "predictions.csv", {}),
        (voxwise.explain, copy, None, tmp_path / "maps", one),
        (voxwise.export, copy, copy / "metrics", {}),
        (voxwise.check, listing, data, {}),
        (voxwise.evaluate, copy, inside, tmp_path / "test", {}),
        (voxwise.train, inside, tmp_path / "test", QUICK),
        (voxwise.train, small, copy, {"recipe": copy / "recipe.toml"}),
        (voxwise.train, small, copy, QUICK | {"init": copy}),
        (voxwise.import_dicom, tmp_path / "export", tmp_path / "export/IM3", {}),
        (voxwise.import_dicom, tmp_path / "export", data / "cases.xlsx", {"labels": f"{data}/cases.xlsx#sheet=Cases"}),
    ]
    before = contents(tmp_path)
    for command, *arguments, options in commands:
        with pytest.raises(InputError, match="is never overwritten"):
            command(*arguments, **options, overwrite=True)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["p.csv", "check.html", "check-problems.csv", "comparison.html", "comparison.csv"])
def test_an_earlier_output_is_replaced_unasked_only_while_it_is_unchanged(run, copy, small, tmp_path, name):
    out, few = tmp_path / "out", edited(small, small, lambda rows: rows[:2])

    def command(**options):
        if name == "p.csv":
            return voxwise.predict(run, few, out / name, **options)
        return voxwise.check(few, out, **options) if "check" in name else voxwise.compare([run, copy], out, **options)

    command()
    command()
    mine = (out / name).read_bytes() + b"seen by the second reader\n"
    (out / name).write_bytes(mine)
    for _ in range(2):  # a refusal must not make the edit pass for ours
        with pytest.raises(InputError, match="--overwrite"):
            command()
    assert (out / name).read_bytes() == mine
    command(overwrite=True)
    assert (out / name).read_bytes() != mine


def test_an_interrupted_overwrite_does_not_license_the_next_command(copy, small):
    before = contents(copy / "model")
    with pytest.raises(KeyboardInterrupt):
        train(small, copy, Counter(most=1), **QUICK, overwrite=True)
    for settings in (QUICK, QUICK | {"seed": 7}, QUICK | {"fold": 0}):
        with pytest.raises(InputError, match="already holds a run"):
            voxwise.train(small, copy, **settings)
    assert contents(copy / "model") == before


def test_an_edited_model_is_refused_but_a_reformatted_one_opens(copy):
    file = copy / "model/model.json"
    card = json.loads(file.read_text())
    file.write_text(json.dumps(card, indent=4, sort_keys=True), newline="\r\n")
    assert voxwise.load(copy).classes == ("bright", "dark")
    file.write_text(json.dumps(card | {"classes": ["dark", "bright"]}))
    with pytest.raises(InputError, match="was edited"):
        voxwise.load(copy)


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text.rpartition(",")[0],
        lambda text: "".join(text.splitlines(keepends=True)[:-3]),
        lambda text: text.replace("p_dark", "dark"),
        lambda text: text.replace(",0.", ",x", 1),
        lambda text: text.replace(",", ";"),
        lambda text: "",
    ],
)
def test_damaged_predictions_are_refused_in_words(run, copy, tmp_path, damage):
    (copy / "predictions.csv").write_text(damage((copy / "predictions.csv").read_text()))
    with pytest.raises(InputError, match=r"predictions\.csv"):
        voxwise.compare([run, copy], tmp_path / "out")


def test_cases_get_folders_that_collide_on_no_system(run, small, tmp_path):
    names = ["explanations.csv", "a1", "A1", "CON"]
    voxwise.explain(run, edited(small, small, lambda rows: rows[:4].assign(case=names)), tmp_path / "maps")
    folders = {file.parent.name.lower() for file in tmp_path.glob("maps/*/heat-map.png")}
    assert len(folders) == 4
    assert not folders & {"explanations.csv", "con"}


@given(st.sets(st.text("aAßsS1./ ", max_size=3) | st.sampled_from(["nul", "NUL.txt", "com1", "lpt2.a.b", "aux."])))
def test_file_names_are_distinct_and_no_device(texts):
    names = file_names(texts).values()
    assert len({name.casefold() for name in names}) == len(texts)
    assert not {name.partition(".")[0].lower() for name in names} & {"nul", "com1", "lpt2", "aux"}
    assert file_name("console 7.2") == "console 7.2"


def test_one_cause_in_many_rows_is_said_once(small, tmp_path):
    for file in small.parent.glob("*-mask.nii.gz"):
        save(file, np.uint8(distance() < 7) + np.uint8(distance() < 4) * (1 + int(file.name[3])))
    for skip_invalid in (False, True):
        with pytest.raises(InputError) as refused:
            voxwise.train(small, tmp_path / "run", **QUICK, skip_invalid=skip_invalid)
        assert str(refused.value).count("has the values") == 1
        assert "8 rows (2-9)" in str(refused.value)
        assert "--skip-invalid" not in str(refused.value)


def test_different_causes_stay_apart():
    people = ["Ann", "Bo van der Berg", "Cy"]
    problems = [Problem(2 * row, "c", f"/scans/{name}/ct.nii does not exist.") for row, name in enumerate(people, 1)]
    problems += [Problem(3, "d", "the mask /scans/Di/m.nii is empty.")]
    assert by_cause(problems) == [
        "3 rows (2, 4, 6), such as row 2 (case c): /scans/Ann/ct.nii does not exist.",
        "row 3 (case d): the mask /scans/Di/m.nii is empty.",
    ]
