import csv
import io
from decimal import Decimal

import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import voxwise
from voxwise import InputError
from voxwise.core import limits
from voxwise.core.cohort import Point
from voxwise.core.files import file_name
from voxwise.core.labels import label_key
from voxwise.core.recipe import Columns
from voxwise.io.table import read_table
from voxwise.io.text import read_csv, write_csv

ROWS = [
    ["case", "patient", "label", "image", "point_lps"],
    ["007", "NA", "None", "scans/a.nii", "1.5 2 3"],
    ["7", "Müller", "bénin", "scans/b c.nii", "4 5 6"],
    ["1E5", "3", "None", "scans/d.nii", "7 8 9"],
]


def text(rows=ROWS, **dialect):
    out = io.StringIO()
    csv.writer(out, **dialect).writerows(rows)
    return out.getvalue()


def read(tmp_path, content, **options):
    (tmp_path / "t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(tmp_path / "t.csv", Columns.checked(**options))


def assert_clean(cohort, folder):
    found = [
        [case.name, case.patient, case.label, case.images["image"].path, case.regions[""]] for case in cohort.cases
    ]
    assert found == [[*row[:3], folder / row[3], Point(tuple(map(float, row[4].split())), "lps")] for row in ROWS[1:]]
    assert cohort.problems == cohort.left_out == ()


@pytest.mark.parametrize(
    "content",
    [
        text(),
        text().encode("utf-8-sig"),
        text().encode("cp1252"),
        text(delimiter="\t").encode("utf-16"),
        text(delimiter=";").replace("1.5", "1,5"),
        "sep=;\n" + text(delimiter=";"),
        text(lineterminator="\r"),
        text(quoting=csv.QUOTE_ALL),
        text([["Liver study, version 2; final"], [], *ROWS[:2], [""] * 5, *ROWS[2:], []]),
        text([[" Case", "Patient ID", "Label ", "IMAGE", "Point LPS"], *ROWS[1:]]),
        text([["", *row, ""] for row in ROWS]),
        text([*ROWS[:2], ROWS[0], *ROWS[2:]]),
        text([[*row, note] for row, note in zip(ROWS, ["Image quality", "good", "poor,\nblurred", ""], strict=True)]),
        text([["case", "Pt. No.", "label", "Image path", "point_lps"], *ROWS[1:]]),
        text(
            [
                [*row, note]
                for row, note in zip(ROWS, ["Image date", "12/03/2020", "", "a,b,c,\nd,e,f,g,h"], strict=True)
            ]
        ),
        text().replace("/", "\\"),
        text().replace(",", ", "),
    ],
)
def test_a_table_as_people_save_it_reads_as_the_clean_one(tmp_path, content):
    assert_clean(read(tmp_path, content), tmp_path)


def test_a_workbook_reads_as_it_is_shown(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes for the team"])
    sheet = book.create_sheet("Cases")
    for row in [["Liver study"], [], *ROWS]:
        sheet.append(row)
    sheet["A4"], sheet["A5"], sheet["B6"] = 7, 7.0, 3
    sheet["A4"].number_format = "000"
    book.save(tmp_path / "t.xlsx")
    assert_clean(read_table(tmp_path / "t.xlsx", Columns()), tmp_path)
    book.copy_worksheet(sheet)
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(InputError, match="#sheet=Cases"):
        read_table(tmp_path / "t.xlsx", Columns())
    assert_clean(read_table(f"{tmp_path}/t.xlsx#sheet=cases", Columns()), tmp_path)


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["HCC", "hcc ", "HCC", "HCC.", "cyst"], ("cyst", "HCC")),
        (["1.0", "1", "10", "2"], ("1", "2", "10")),
        (["≥T2", "T1"], ("T1", "≥T2")),
        (["cancer", "normal"], ("normal", "cancer")),
        (["0.5", "-0.5", "\u22120,50", "0.25", "-0", "0"], ("-0.5", "0", "0.25", "0.5")),
        (["1", "-1"], ("-1", "1")),
    ],
)
def test_spellings_of_a_label_are_one_class(tmp_path, labels, classes):
    cohort = read(tmp_path, text([["label", "image"], *([label, "a.nii"] for label in labels)]))
    assert cohort.classes == classes
    assert {case.label for case in cohort.cases} == set(classes)


NUMBERS = st.from_regex(r"[+-]?([0159]{1,3}([.,][0159]{1,3})?|[.,][0159]{1,2})([eE][+-]0[01])?", fullmatch=True)


@given(st.lists(NUMBERS, min_size=2, max_size=12))
def test_numbers_are_one_class_exactly_when_they_are_equal(labels):
    values = [Decimal(label.replace(",", ".")) for label in labels]
    assert [Decimal(label_key(label)) for label in labels] == values
    assert len(set(map(label_key, labels))) == len(set(values))


def test_options_templates_and_class_groups(tmp_path):
    cohort = read(
        tmp_path,
        "id,n,Score,x,y,z\nA,1,5.0,1,2,3\nA,2,3,1,2,3\nB,1,1,4,5,6\nC,1,,1,2,3",
        case="{id}_{n}",
        patient="id",
        label="score",
        image={"t2": "{id}/t2.nii", "dwi": "{id}/dwi#b=800"},
        point_ras="{x} {y} {z}",
        classes={"low": [1, 2], "high": [4, 5]},
    )
    assert [(case.name, case.patient, case.label) for case in cohort.cases] == [
        ("A_1", "A", "high"),
        ("B_1", "B", "low"),
    ]
    assert cohort.classes == ("low", "high")
    assert (cohort.cases[1].images["dwi"].path, cohort.cases[1].images["dwi"].select) == (
        tmp_path / "B/dwi",
        {"b": "800"},
    )
    assert cohort.cases[1].regions == {"": Point((4, 5, 6), "ras")}
    assert [(problem.row, problem.cause) for problem in cohort.left_out] == [
        (3, "label 3 is outside --classes"),
        (5, "no label"),
    ]


def test_a_mask_outranks_a_box_and_a_blank_phase_is_absent(tmp_path):
    cohort = read(
        tmp_path,
        "label,image_a,image_b,point_ras,box_ras,mask\n"
        "x,a.nii,,1 2 3,1 2 3 4 5 6,m.nii\nx,a.nii,b.nii,1 2 3,1 2 3 4 5 6,",
    )
    assert [(list(case.images), case.region_kind) for case in cohort.cases] == [
        (["a"], "mask"),
        (["a", "b"], "box"),
    ]


def test_a_template_with_a_blank_field_is_an_absent_phase(tmp_path):
    cohort = read(
        tmp_path, "id,label,art,ven\nP1,x,,v\np1,x,a,v", image={"a": "{id}/{art}", "v": "{id}/{ven}"}, patient="id"
    )
    assert [(case.patient, list(case.images)) for case in cohort.cases] == [("P1", ["v"]), ("P1", ["a", "v"])]


def test_spellings_of_an_id_are_one_patient_and_each_case_keeps_its_cells(tmp_path):
    ids = ["P 01", "p01", "P\u00a00\u200b1", "\uff30\uff10\uff11", "P1"]
    rows = [["patient", "label", "image", "Age (y)"], *([id, "x", "a.nii", age] for age, id in enumerate(ids))]
    cases = read(tmp_path, text(rows)).cases
    assert [case.patient for case in cases] == ["P 01"] * 4 + ["P1"]
    assert cases[1].cells == {"patient": "p01", "label": "x", "image": "a.nii", "Age (y)": "1"}


def test_bad_rows_are_all_reported(tmp_path):
    rows = [
        *ROWS,
        ["007", "p", "x", "e.nii", "1 2 3"],
        ["a", "", "x", "e.nii", "1 2 3"],
        ["b", "p", "x", "e.nii", "1 2"],
    ]
    causes = {problem.row: problem.cause for problem in read(tmp_path, text(rows)).problems}
    assert sorted(causes) == [2, 5, 6, 7]
    assert "rows 2, 5 have the same case name" in causes[2]
    assert "patient is blank" in causes[6]
    assert "not 3 numbers" in causes[7]


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        ("", {}, "no rows"),
        (text(), {"label": "grade"}, "no column 'grade'. Its columns are: case, patient"),
        ("case,label\na,b", {}, "no column 'image'"),
        ("case,image\na,b.nii", {}, "no column 'label'"),
        ("label,Label ,image\na,b,c.nii", {}, "2 columns named"),
        ("label,image\nHCC, large,c.nii", {}, "row 2 has 3 cells"),
        ("label,image_a,mask_b\nx,a.nii,m.nii", {}, "'mask_b' names no phase"),
        ("label,image,point_x,point_y\nx,a.nii,1,2", {}, "names no phase"),
        ('label,image,note\nx,a.nii,"big\ny,b.nii,small\nx,c.nii,small\n', {}, "quote"),
        ('label,image,note\nx,a.nii,"big\ny,b.nii,small', {}, "quote in row 2"),
        ("label,image,\n,arterial,venous\nx,a.nii,v.nii", {}, "column with no name, which holds files such as v.nii"),
        (b"\x89PNG\0\0\0\x81", {}, "not a text file"),
    ],
)
def test_an_unusable_table_is_refused_with_its_cause(tmp_path, content, options, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, content, **options)


CHINESE = "patient,label,image\n1,良性,a.nii\n2,恶性,b.nii\n"


def test_a_named_encoding_is_used_and_an_unnamed_one_is_doubted(tmp_path):
    assert read(tmp_path, CHINESE).cautions == read(tmp_path, "label,image\nx,a.nii").cautions == ()
    (caution,) = read(tmp_path, CHINESE.encode("gbk")).cautions
    assert "t.csv#encoding=" in caution
    assert caution in voxwise.check(tmp_path / "t.csv", tmp_path / "check").warnings
    cohort = read_table(f"{tmp_path}/t.csv#encoding=GBK", Columns())
    assert ([case.label for case in cohort.cases], cohort.cautions) == (["良性", "恶性"], ())
    for name, cause in [("klingon", "not a known encoding"), ("hex", "not a known encoding"), ("utf-8", "not utf-8")]:
        with pytest.raises(InputError, match=cause):
            read_table(f"{tmp_path}/t.csv#encoding={name}", Columns())


def test_a_garbled_path_or_heading_leads_to_the_encoding(tmp_path):
    assert "#encoding=" in read(tmp_path, "label,image\nx,良性.nii".encode("gbk")).problems[0].cause
    with pytest.raises(InputError, match="#encoding="):
        read(tmp_path, "诊断,image\nx,a.nii".encode("gbk"), label="诊断")


def test_a_file_of_ours_that_is_cut_within_a_row_is_refused(tmp_path):
    path = tmp_path / "t.csv"
    write_csv(pd.DataFrame({"case": ["a,b", "é"], "p": [0.25, 0.75]}), path)
    whole = path.read_bytes()
    for size in set(range(len(whole))) - {whole.index(b"0.25\n") + 5}:
        path.write_bytes(whole[:size])
        with pytest.raises(InputError, match=r"t\.csv is damaged"):
            read_csv(path)


def test_too_many_rows_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "TABLE_ROWS", 2)
    with pytest.raises(InputError, match="limit of 2 rows"):
        read(tmp_path, text())


@given(st.lists(st.text("=+-@'\"\n,a1. ", min_size=1, max_size=5), min_size=1, max_size=8))
def test_any_id_survives_a_csv_and_none_is_a_formula(tmp_path_factory, ids):
    path = tmp_path_factory.mktemp("csv") / "t.csv"
    write_csv(pd.DataFrame({"case": ids, "n": 1}), path)
    assert read_csv(path)["case"].tolist() == ids
    for cell, _ in csv.reader(io.StringIO(path.read_text())):
        assert cell[0] not in "=@"
        assert cell[0] not in "+-" or set(cell[1:]) <= set("1.")


@given(st.sets(st.text("./\\:a ", max_size=5), min_size=2))
def test_file_names_stay_in_their_folder_and_apart(ids):
    names = {file_name(name) for name in ids}
    assert len(names) == len(ids)
    assert not any(set(name) & set("/\\:") or name.startswith(".") or not name for name in names)
