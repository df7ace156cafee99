"""Importers, on generated trees of the published forms."""

import json
import os
import sys

import numpy as np
import pydicom
import pytest
import torch
from phantoms import AFFINE, QUICK, dicom_slices, phantom, save_dicom, world
from published import lidc_patient, lld_mmri_tree
from pydicom.uid import generate_uid

import voxwise
from voxwise.api.cohorts import planned
from voxwise.cli.main import run as command
from voxwise.core.recipe import Columns, Recipe
from voxwise.data.cache import Cache
from voxwise.data.files import Files
from voxwise.data.prepare import prepare
from voxwise.datasets.lld_mmri import CLASSES
from voxwise.io.importers import pacs
from voxwise.io.table import read_table
from voxwise.io.text import read_csv


def test_a_pacs_export_becomes_a_table_with_doubts_marked(tmp_path, monkeypatch):
    monkeypatch.setattr(pacs, "_FILES_A_JOB", 5)
    studies = [
        ("007", ["Liver ART", "Liver PV"]),
        ("7", ["art 1mm", "art 5mm", "PV"]),
        ("8", ["PV"]),
        ("9", ["ART"]),
        ("9", ["ART"]),
    ]
    for index, (patient, names) in enumerate(studies):
        study = {"PatientID": patient, "StudyInstanceUID": generate_uid(), "StudyDate": f"2024010{index + 1}"}
        for number, name in enumerate(names, 2):
            slices = dicom_slices(phantom(seed=[index, number]), SeriesNumber=number, SeriesDescription=name, **study)
            # The first study's series share a folder, and each is broken in two by the other's files.
            folder = tmp_path / "export" / f"S{index}" / (str(number) if index else "")
            save_dicom(folder, slices[:7], f"a{number}")
            save_dicom(folder, slices[7:], f"b{number}")
    (tmp_path / "sheet.csv").write_text(
        "Study list\nMRN;Diagnosis;point_ras\n007;HCC;-19 29 120\n007;cyst;-20 25 115\n"
        "7;HCC;-19 29 120\n8;cyst;-19 29 120\n9;HCC;-19 29 120\n"
    )
    out = tmp_path / "tables/cases.csv"
    flags = [
        "--phase",
        "arterial=*art*",
        "--phase",
        "venous=*pv*|*portal*",
        "--labels",
        str(tmp_path / "sheet.csv"),
        "--label",
        "diagnosis",
    ]
    assert command(["import", "dicom", str(tmp_path / "export"), "-o", str(out), *flags]) == 1
    table = read_csv(out).set_index("case")
    assert table.index.tolist() == ["007-1", "007-2", "7", "8", "9-1", "9-2"]
    assert table["image_arterial"]["7"] == "?? ../export/S1/2 | ../export/S1/3"
    assert set(read_csv(tmp_path / "tables/cases-series.csv")["slices"]) == {"14"}
    cohort = read_table(out, Columns())
    assert [problem.case for problem in cohort.problems] == ["7", "9-1", "9-2"]
    assert [(case.label, list(case.images)) for case in cohort.cases] == [
        ("HCC", ["arterial", "venous"]),
        ("cyst", ["arterial", "venous"]),
        ("cyst", ["venous"]),
    ]
    assert np.array_equal(voxwise.read_scan(str(cohort.cases[0].images["venous"])).array, phantom(seed=[0, 3]))
    assert command(["import", "dicom", str(tmp_path / "export"), "-o", str(out)]) == 2


def test_a_flat_export_gets_a_list_of_files_for_each_series(tmp_path):
    for index, patient in enumerate("aab"):
        slices = dicom_slices(
            phantom(seed=index), PatientID=patient, StudyDate=f"2020010{index + 1}", DiffusionBValue=800
        )
        save_dicom(tmp_path / "export", slices, prefix=str(index))
    (tmp_path / "sheet.csv").write_text("patient,label,study_date\na,x,2020-01-01\na,y,2020-01-02\nb,x,2019-05-05")
    table = voxwise.import_dicom(
        tmp_path / "export", tmp_path / "t.csv", phase="dwi=*#b=800", labels=tmp_path / "sheet.csv"
    )
    assert table["label"].str[:4].tolist() == ["x", "y", "?? x"]
    assert table["image_dwi"].str.endswith(".files#b=800").all()
    assert np.array_equal(voxwise.read_scan(tmp_path / table["image_dwi"][1]).array, phantom(seed=1))
    # Without the patient column, the ids in the files still keep a patient together.
    table.drop(columns="patient").assign(label="x", split=["train", "test", "train"]).to_csv(
        tmp_path / "t.csv", index=False
    )
    assert voxwise.check(tmp_path / "t.csv", tmp_path).problems["cause"][:2].str.contains("in test and train").all()


@pytest.mark.parametrize("layout", ["whole", "repack", "crops"])
def test_lld_mmri_with_the_recipe_gives_the_official_crop(tmp_path, layout):
    crops = lld_mmri_tree(tmp_path / "data", layout)
    voxwise.import_lld_mmri(tmp_path / "data", tmp_path / "cases.csv")
    cohort = read_table(tmp_path / "cases.csv", Columns())
    assert [(case.name, case.label) for case in cohort.cases] == [("MR-1", "haemangioma"), ("MR22", "HCC")]
    recipe = Recipe.read("sdr-former", phases=list(cohort.phases), modality="mr")
    prepared = prepare(cohort.cases[1], Files(Cache(None)), planned(cohort, recipe, Cache(None))[1])
    for phase, found in zip(cohort.phases, prepared.crops.voxels[0], strict=True):
        crop = torch.from_numpy(crops["MR22", phase]).float()[None, None]
        expected = torch.nn.functional.interpolate(crop, (16, 128, 128), mode="trilinear", align_corners=True)[
            0, 0
        ].numpy()
        assert np.allclose(found, (expected - expected.min()) / np.ptp(expected), atol=1e-3)
    if layout != "crops":
        assert voxwise.read_scan(str(cohort.cases[0].images["dwi"])).grid.spacing == pytest.approx([0.7, 0.8, 3])


def test_the_challenges_splits_and_json(tmp_path):
    lld_mmri_tree(tmp_path, "whole", [f"MR{index}" for index in range(6)])
    lists = {
        "labels": "MR0 0\nMR1 6\nMR2 0\nMR3 6",
        "val_fold1": "MR0 0\nMR1 6",
        "val_fold2": "MR2 0\nMR3 6",
        "labels_val_inaccessible": "MR4 -1",
    }
    for name, text in lists.items():
        (tmp_path / f"labels/{name}.txt").write_text(text)
    table = voxwise.import_lld_mmri(tmp_path, tmp_path / "cases.csv")
    assert (table["split"].tolist(), table["fold"].tolist()) == (
        ["train"] * 4 + ["val", "test"],
        ["1", "1", "2", "2", "", ""],
    )
    run = voxwise.train(
        tmp_path / "cases.csv",
        tmp_path / "run",
        recipe="sdr-former",
        **QUICK | {"width": 0.0625, "crop_shape": (14, 14, 14), "positive": "haemangioma"},
    )
    result = voxwise.predict(run, tmp_path / "cases.csv", tmp_path / "submission.json").iloc[0]
    assert json.loads((tmp_path / "submission.json").read_text())[0] == {
        "image_id": "MR0",
        "prediction": CLASSES.index(result["predicted"]),
        "score": [result["p_haemangioma"], 0, 0, 0, 0, 0, result["p_HCC"]],
    }


def test_lidc_follows_the_usual_protocol(tmp_path):
    lidc_patient(tmp_path / "LIDC-IDRI", "LIDC-IDRI-0001")
    table = voxwise.import_lidc(tmp_path / "LIDC-IDRI", tmp_path / "cases.csv")
    assert table[["patient", "label", "malignancy", "readers"]].to_numpy().tolist() == [
        ["LIDC-IDRI-0001", "malignant", "3.5", "4"],
        ["LIDC-IDRI-0001", "benign", "1", "3"],
    ]
    mask = voxwise.read_scan(tmp_path / table["mask"][0])
    assert mask.array.sum() == 5 * 5 * 2  # what two of the four readers included
    assert world(mask.array.shape, mask.affine)[mask.array > 0].mean(axis=0) == pytest.approx(
        (AFFINE @ (14, 7, 7.5, 1))[:3]
    )
    assert np.array_equal(voxwise.read_scan(tmp_path / table["image"][0]).array, phantom())


@pytest.mark.parametrize("place", ["", "z"])
def test_lidcs_correction_outranks_the_original(tmp_path, place):
    lidc_patient(tmp_path / "data", "LIDC-IDRI-0101")
    original = next(tmp_path.rglob("069.xml"))
    (tmp_path / "data" / place).mkdir(exist_ok=True)
    corrected = original.read_text().replace("<malignancy>1<", "<malignancy>2<")
    (tmp_path / "data" / place / "069-resubmitted-correction-3-9-12.xml").write_text(corrected)
    assert voxwise.import_lidc(tmp_path / "data", tmp_path / "t.csv")["malignancy"].tolist() == ["3.5", "2"]


def test_a_lidc_scan_that_repeats_a_position_keeps_the_lower_instance_number(tmp_path):
    lidc_patient(tmp_path / "data", "LIDC-IDRI-0085")
    path = next(tmp_path.rglob("IM3"))
    again = pydicom.dcmread(path)
    again.InstanceNumber, again.PixelData = 99, (again.pixel_array + 7).tobytes()
    again.save_as(path.with_name("IM"))
    table = voxwise.import_lidc(tmp_path / "data", tmp_path / "t.csv")
    assert len(table) == 2
    assert np.array_equal(voxwise.read_scan(tmp_path / table["image"][0]).array, phantom())


def test_scans_on_another_drive_get_absolute_paths(tmp_path, monkeypatch):
    def across_drives(*_):
        raise ValueError("path is on mount 'D:', start on mount 'C:'")

    lidc_patient(tmp_path / "data", "LIDC-IDRI-0001")
    monkeypatch.setattr(os.path, "relpath", across_drives)
    table = voxwise.import_lidc(tmp_path / "data", tmp_path / "t.csv")
    assert table["image"][0] == (tmp_path / "data/LIDC-IDRI-0001/study/series").as_posix()


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow only Unicode names")
def test_a_name_that_no_table_can_hold_is_refused(tmp_path):
    lld_mmri_tree(tmp_path / "Leber\udcfc", "crops")
    with pytest.raises(voxwise.InputError, match=r"Leber\\xfc.*Rename it"):
        voxwise.import_lld_mmri(tmp_path, tmp_path / "t.csv")
