"""Clinical columns as people type them."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from voxwise import InputError
from voxwise.experts.clinical_columns import Coding
from voxwise.experts.giveaways import giveaways

nan = np.nan


def fitted(cells, name="x"):
    """The coding of one column, after a trip through JSON."""
    return Coding.model_validate_json(Coding.fit({name: cells}).model_dump_json())


def encoded(cells):
    coding = fitted(cells)
    return np.array([coding.encode({"x": cell})[0] for cell in cells])


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        ("63|63 y|063Y|70 years| 8 yrs. |90+", [63, 63, 63, 70, 8, 90]),
        ("1,5|2.25|\N{MINUS SIGN}3|.5|1e-3|+4", [1.5, 2.25, -3, 0.5, 0.001, 4]),
        ("1,5|1,234|0,125", [1.5, 1.234, 0.125]),
        ("1,234|1,234,567|987", [1234, 1234567, 987]),
        ("1.234|812,5|2.000,25", [1234, 812.5, 2000.25]),
        ("1 234|12'500|7", [1234, 12500, 7]),
        ("1.234|2.500|3", [1.234, 2.5, 3]),
        ("45%|0|12,5 %", [45, 0, 12.5]),
        ("24 kg/m2|31.5 kg/m²", [24, 31.5]),
        ("1.5T|3T", [1.5, 3]),
        ("1||NA|N/A|n.a.|NaN|-|?|Unknown|#N/A|#DIV/0!|[Not Available]|2", [1, *[nan] * 11, 2]),
    ],
)
def test_numbers(cells, numbers):
    np.testing.assert_allclose(encoded(cells.split("|"))[:, 0], numbers)


@given(st.lists(st.integers(-(10**9), 10**9), min_size=1, max_size=4), st.sampled_from([",.", ".,", " ,", "'."]))
def test_numbers_in_any_locale_are_read_back(hundredths, marks):
    cells = [f"{number / 100:,.2f}".translate(str.maketrans(",.", marks)) for number in hundredths]
    np.testing.assert_allclose(encoded(cells)[:, 0], np.array(hundredths) / 100)


@pytest.mark.parametrize(
    "cells",
    [
        "<5|5|89|>89",
        "<65|≥65",
        "<50|50-59|60 - 69|70+",
        "0|I|Stage II|IIIa|IIIB|iv",
        "Tis|T1|pT1a|T2|t2b|3|ypT4",
        "G1|G2|Grade 3",
        "1|2a|2b|3",
        "Low|intermediate|High grade",
    ],
)
def test_ordered_cells_keep_their_order(cells):
    values = encoded(cells.split("|"))
    assert values.shape[1] == 1
    assert (np.diff(values[:, 0]) > 0).all()


@pytest.mark.parametrize(
    ("cells", "names", "features"),
    [
        ("F|male|M|f|Female |?", ["x=F"], [[1], [0], [0], [1], [1], [nan]]),
        ("yes|N|TRUE|false|1|0", ["x=yes"], [[1], [0]] * 3),
        ("+|-|pos|-|", ["x=+"], [[1], [0], [1], [0], [nan]]),
        ("pos|neg|-|pos|neg", ["x=pos"], [[1], [0], [nan], [1], [0]]),
        ("None|Large cell|adeno|none|large_cell|ADENO", ["x=adeno", "x=Large cell", "x=None"], [*np.eye(3)[::-1]] * 2),
        ("N0|NX|N2", ["x"], [[0], [nan], [2]]),
    ],
)
def test_categories(cells, names, features):
    assert fitted(cells.split("|")).names == names
    np.testing.assert_array_equal(encoded(cells.split("|")), features)


def test_a_note_in_one_row_is_not_stored():
    assert "Smith" not in fitted(["yes", "no"] * 5 + ["ask Mrs Smith"]).model_dump_json()


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["12 mm", "1.5 cm", "9"], "mixes units .'12 mm', '1.5 cm'"),
        (["063Y", "018M"], "mixes units"),
        (["45%", "0.3", "60%"], "percentages"),
        (["1,234", "987", "2,500"], "decimals or thousands"),
        (["1.234", "987", "2.500"], "decimals or thousands"),
        (["0.9", "1.4", "1,234"], "decimals or thousands"),
        ([*map(str, range(40, 80, 3)), "old", "see notes"], "holds numbers, but also 'old', 'see notes'"),
        ([*map(str, range(40, 80, 3)), *["refused"] * 30], "holds numbers, but also 'refused'"),
        ([f"P{row // 2:03}" for row in range(16)], "ids"),
        ([str(row) for row in range(1, 31)], "ids"),
        ([str(4810000 + 7919 * row) for row in range(30)], "ids"),
        ([f"{37 * row:05}" for row in range(30)], "ids"),
        (["2020-01-31", "2021-12-01 00:00:00"], "dates"),
        (["31.01.2020", "1/2/21", "3 March 2019"], "dates"),
        (["20200131", "20191201"], "dates"),
        ([f"pain in the {part}" for part in ("arm", "leg", "hip", "back", "neck", "arm")], "free text"),
        (["", "NA"], "blank in every row"),
        (["x", "", "X", ""], "a blank means unknown"),
    ],
)
def test_columns_that_cannot_be_used_are_refused_by_cause(cells, cause):
    with pytest.raises(InputError, match=f"column 'x' .*{cause}"):
        fitted(cells)


def test_a_name_marks_ids_but_not_a_few_sites():
    assert fitted(["1", "2", "3"] * 10, "site_id").names == ["site_id"]
    with pytest.raises(InputError, match=r"(?s)'PatientID' holds ids.*'scan date' holds dates"):
        Coding.fit({"PatientID": [str(row**2) for row in range(30)], "scan date": ["43831", "44012"]})


@pytest.mark.parametrize(
    ("change", "remark"),
    [
        ({"age": "old"}, "age is 'old', which is not a number"),
        ({"age": "630"}, "far outside the training cases' 40 to 80"),
        ({"age": "60 months"}, "were in years"),
        ({"age": "1,234"}, "decimals or thousands"),
        ({"sex": "other"}, "sex is 'other', which is not among the model's categories (F, M)"),
        ({"stage": "N1"}, "not a stage or grade like"),
        ({"sex": None}, "There is no column sex"),
    ],
)
def test_a_strange_cell_at_prediction_is_blank_with_a_remark(change, remark):
    coding = Coding.fit({"age": ["40 y", "80", "", "55"], "sex": ["F", "M"] * 2, "stage": ["T1", "T2"] * 2})
    row = {"age": "91", "sex": "female", "stage": "T4"}
    features, remarks = coding.encode(row)
    assert (features.tolist(), remarks) == ([91, 1, 4], [])
    features, (found,) = coding.encode({name: cell for name, cell in (row | change).items() if cell})
    assert remark in found
    assert np.isnan(features).tolist() == [name in change for name in row]


@given(st.lists(st.text("0129.,-+<e% 'TIax\N{ARABIC-INDIC DIGIT THREE}²", max_size=6), min_size=1, max_size=8))
def test_any_cells_are_encoded_or_refused(cells):
    try:
        assert not np.isinf(encoded(cells)).any()
    except InputError as error:
        assert "column 'x'" in str(error)


def named(table, labels, patients=None):
    table = pd.DataFrame(table).astype(str)
    sentences = giveaways(Coding.fit(table.to_dict("list")), table.to_dict("records"), labels, patients)
    return [sentence.split("'")[1] for sentence in sentences]


def test_columns_that_hold_the_label_are_named():
    random = np.random.default_rng(0)
    days = random.integers(10, 3000, 80)
    died = days < 730
    table = {
        "age": random.normal(60 + 8 * died, 10).round(),
        "sex": random.choice(["F", "M"], 80),
        "days": days,
        "outcome": np.where(died, random.choice(["cancer", "other"], 80), "alive"),
        "autopsy weight": np.where(died, random.integers(50, 99, 80).astype(str), ""),
        "half known": np.where(np.arange(80) % 2, days.astype(str), ""),
    }
    assert named(table, died) == ["days", "outcome", "autopsy weight", "half known"]


def test_a_few_patients_raise_no_false_alarm():
    labels = np.repeat(["a", "b"], 4)
    assert named({"age": np.arange(40, 80, 5)}, labels) == []
    lesions = np.repeat(np.arange(8), 5)
    assert named({"age": 40 + 5 * lesions}, labels[lesions], lesions) == []


@pytest.mark.parametrize(
    ("cohort", "innocent", "guilty"),
    [("glioma", ["site", "age", "sex", "grade"], "subtype"), ("nsclc", ["age", "t_stage", "histology"], "days")],
)
def test_real_giveaways_are_named(shared, cohort, innocent, guilty):
    table = pd.read_csv(shared / cohort / "cases.csv", dtype=str, keep_default_na=False).query("label != ''")
    assert named(table[[*innocent, guilty]], table["label"].tolist()) == [guilty]
