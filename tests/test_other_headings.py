"""A split, masks or coordinates under headings that voxwise does not define."""

import logging

import pandas as pd
import pytest

from voxwise import InputError
from voxwise.api.cohorts import open_cohort
from voxwise.core.recipe import Columns, Preparation

MASKS = [f"masks/{n}.nii.gz" for n in range(4)]


@pytest.fixture
def read(tmp_path):
    def read(extra, labelled=True, region=None, phases=None, **options):
        columns = {"patient": list("1234"), "label": list("abab"), "image": [f"scans/{n}.nii" for n in range(4)]}
        table = pd.DataFrame({name: cells for name, cells in (columns | extra).items() if cells is not None})
        table.to_csv(tmp_path / "t.csv", index=False)
        settings = Preparation(region=region, phases=phases)
        return open_cohort(tmp_path / "t.csv", Columns.checked(**options), settings, labelled)

    return read


def splits(cohort):
    return [case.split for case in cohort.cases]


@pytest.mark.parametrize("name", ["set", "Cohort", "fold", "site", ""])
def test_a_column_of_train_val_and_test_is_the_split(read, caplog, name):
    with caplog.at_level(logging.INFO, "voxwise"):
        cohort = read({name: ["Training", "\uff23\uff36", "valid.", "TEST "]})
    assert splits(cohort) == ["train", "train", "val", "test"]
    assert not any(case.fold for case in cohort.cases)
    assert "as the split" in caplog.text


def test_blanks_errors_and_columns_that_agree(read):
    held = ["", "", "", "test"]
    assert splits(read({"split": "", "set": held, "part": ["train"] * 3 + ["testing"]})) == held
    cohort = read({"set": ["train", "#N/A", "train", "test"]})
    assert (splits(cohort), [problem.row for problem in cohort.problems]) == (["train", "train", "test"], [3])


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        ({"a": ["train", "train", "test", "test"], "b": ["train", "test", "train", "test"]}, "'a' and 'b'.*disagree"),
        ({"set": ["train", "train", "test", "external"]}, r"'set'.*external \(rows 5\)"),
        ({"set": ["train", "train", "train", "tset"]}, "tset"),
        ({"set": ["Training cohort"] * 3 + ["Validation cohort"]}, "Training cohort"),
        ({"set": ["", "", "", "hold-out"]}, "hold-out"),
        ({"fold": ["0", "1", "0", "test"]}, "'fold' looks like the split"),
        ({"is_test": [0, 0, 0, 1]}, "'is_test' looks like the split"),
    ],
)
def test_a_doubtful_split_is_refused_and_there_is_a_way_out(read, extra, cause):
    with pytest.raises(InputError, match=cause):
        read(extra)
    assert splits(read(extra, split="none")) == [""] * 4
    assert len(read(extra, labelled=False).cases) == 4


@pytest.mark.parametrize(
    "extra",
    [
        {"label": ["train", "test", "train", "test"]},
        {"history": ["CV", "", "CV", ""], "consent": "valid", "checked": ["valid", "invalid", "valid", ""]},
        {"genotype": ["Val", "Met", "Val", "Met"], "indication": ["stress test", "pain", "", "pain"]},
        {"case": ["train_1", "train_2", "test_1", "test_2"], "cohort": "external validation"},
        {"split": "train", "old": ["train", "test", "train", "test"]},
    ],
)
def test_an_innocent_column_is_not_the_split(read, extra):
    assert splits(read(extra)) == [extra.get("split", "")] * 4


@pytest.mark.parametrize("name", ["segmentation", "ROI", "seg_path", "Label map", "contour", "tumour_mask"])
def test_masks_under_a_plain_heading_are_used(read, tmp_path, name):
    cohort = read({name: MASKS, "mask": "", "original": [f"raw/{n}.dcm" for n in range(4)]})
    assert [case.regions[""].source.path for case in cohort.cases] == [tmp_path / mask for mask in MASKS]


def test_masks_of_each_phase_are_used(read, tmp_path):
    extra = {"image": None, "image_t2": "t2.nii", "image_adc": "adc.nii", "seg_t2": "a.nii", "seg_adc_path": "b.nii"}
    regions = read(extra).cases[0].regions
    assert {phase: mask.source.path.name for phase, mask in regions.items()} == {"t2": "a.nii", "adc": "b.nii"}


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        ({"gt": MASKS}, "'gt'.*--mask"),
        ({"liver_mask": MASKS}, "'liver_mask'.*--mask"),
        ({"seg": MASKS, "roi": MASKS[::-1]}, "'seg' and 'roi'"),
        ({"seg_reader1": MASKS}, "'seg_reader1'"),
        ({"marks": "p.mrk.json"}, "--point"),
        ({"x": 1.5, "y": 2, "z": -3}, "'x' looks like coordinates"),
        ({"coordX": 1.5, "coordY": 2, "slice": 3}, "'coordX' looks like coordinates"),
        ({"pos": "[1.5, -2, 3e1]"}, "'pos' looks like coordinates"),
        ({"bbox": "1 2 3 4 5 6"}, "--box-voxel"),
    ],
)
def test_any_other_sign_of_a_region_is_asked_about_unless_whole_scans_are_meant(read, extra, cause):
    with pytest.raises(InputError, match=cause):
        read(extra)
    for labelled in (True, False):
        assert [case.region_kind for case in read(extra, labelled, region="whole").cases] == ["whole"] * 4
    assert read(extra | {"point_ras": "1 2 3"}).cases[0].region_kind == "point"


def test_innocent_columns_leave_a_table_of_whole_scans_alone(read, tmp_path):
    (tmp_path / "57").mkdir()
    extra = {"age": 57, "roi": "left", "file": [f"{n}.nii" for n in range(4)], "date": "12/03/2020", "note": "n/a"}
    extra |= {"spacing_x": 0.7, "spacing_y": 0.7, "shape": "512 512 90", "report": "reports/a.pdf"}
    assert [case.region_kind for case in read(extra).cases] == ["whole"] * 4
