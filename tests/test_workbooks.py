"""Workbooks as they are displayed, in each format."""

import tracemalloc
import zipfile
from dataclasses import dataclass
from xml.sax.saxutils import escape

import openpyxl
import pytest
import xlwt
from openpyxl.worksheet.cell_range import CellRange

from voxwise import InputError
from voxwise.core.recipe import Columns
from voxwise.io.table import read_table

HEADER = ["patient", "label", "image"]
CASES = [[1, "a", "1.nii"], [2, "b", "2.nii"]]


@dataclass
class Formatted:
    value: float
    format: str
    shown: str


def write_xlsx(path, sheets, merged):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for (row, column), value in cells(rows):
            cell = sheet.cell(row + 1, column + 1, getattr(value, "value", value))
            if isinstance(value, Formatted):
                cell.number_format = value.format
    for area in merged:
        book.worksheets[0].merged_cells.add(area.coord)
    book.save(path)


def write_xls(path, sheets, merged):
    book = xlwt.Workbook()
    for name, rows in sheets.items():
        sheet = book.add_sheet(name)
        for (row, column), value in cells(rows):
            if isinstance(value, Formatted):
                sheet.write(row, column, value.value, xlwt.easyxf(num_format_str=value.format))
            elif str(value).startswith("#"):
                sheet.row(row).set_cell_error(column, value.replace("#N/A", "#N/A!"))
            else:
                sheet.write(row, column, value)
    for area in merged:
        book.get_sheet(0).merged_ranges.append((area.min_row - 1, area.max_row - 1, area.min_col - 1, area.max_col - 1))
    book.save(path)


def write_ods(path, sheets, merged):
    """As LibreOffice writes it, with the empty rest of each row and sheet as a count."""
    spans = {(area.min_row - 1, area.min_col - 1): area.size for area in merged}

    def cell(value, span):
        extra = ' t:number-rows-spanned="{rows}" t:number-columns-spanned="{columns}"'.format(**span) if span else ""
        if value is None:
            return "<t:table-cell/>"
        number = getattr(value, "value", value)
        kind = '"string"' if isinstance(value, str) else f'"float" o:value="{number}"'
        text = escape(str(getattr(value, "shown", value)))
        return f"<t:table-cell o:value-type={kind}{extra}><x:p>{text}</x:p></t:table-cell>"

    body, rest = "", '<t:table-cell t:number-columns-repeated="16000"/></t:table-row>'
    for name, rows in sheets.items():
        body += f'<t:table t:name="{name}">'
        for row, values in enumerate(rows):
            body += "<t:table-row>" + "".join(cell(v, spans.get((row, at))) for at, v in enumerate(values)) + rest
        body += f'<t:table-row t:number-rows-repeated="1048000">{rest}</t:table>'
    names = {"o": "office", "t": "table", "x": "text"}
    spaces = " ".join(f'xmlns:{a}="urn:oasis:names:tc:opendocument:xmlns:{b}:1.0"' for a, b in names.items())
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("content.xml", f"<o:document-content {spaces}>{body}</o:document-content>")


def cells(rows):
    return [((row, at), value) for row, line in enumerate(rows) for at, value in enumerate(line) if value is not None]


@pytest.fixture(params=[write_xlsx, write_xls, write_ods], ids=["xlsx", "xls", "ods"])
def read(request, tmp_path):
    def read(rows, merged="", others=None, select="", **options):
        path = tmp_path / f"t.{request.param.__name__.removeprefix('write_')}"
        request.param(path, {"Cases": rows} | (others or {}), list(map(CellRange, merged.split())))
        return read_table(f"{path}{select}", Columns.checked(**options))

    return read


def test_numbers_are_ids_as_shown_and_are_never_rounded(read):
    rows = [
        [*HEADER, "dose"],
        [Formatted(7, "000", "007"), 1.0, "1.nii", Formatted(1.2345, "0.0", "1.2")],
        [Formatted(7, '"P"00', "P07"), Formatted(0, "0.00", "0.00"), "2.nii", 0.1 + 0.2],
    ]
    found = [(case.patient, case.label, case.cells["dose"]) for case in read(rows).cases]
    assert found == [("007", "1", "1.2345"), ("P07", "0", "0.3")]


def test_a_merged_cell_counts_in_each_of_its_rows(read):
    rows = [[*HEADER, "split"], [1, "a", "1.nii"], [None, None, "2.nii"], [2, "b", "3.nii", "test"], [3, None, "4.nii"]]
    cohort = read([*rows, ["Labels are from pathology"]], "A2:A3 B2:B3 B4:B5 D4:D5 A6:D6")
    found = [(case.row, case.patient, case.label, case.split) for case in cohort.cases]
    assert found == [(2, "1", "a", ""), (3, "1", "a", ""), (4, "2", "b", "test"), (5, "3", "b", "test")]
    assert (cohort.classes, cohort.problems) == (("a", "b"), ())


@pytest.mark.parametrize(
    ("upper", "lower", "merged"),
    [
        ([*HEADER, None, "mask"], [None, None, "art", "ven", "art", "ven"], "A2:A3 B2:B3 C2:D2 E2:F2"),
        ([*HEADER, None, "mask"], [None, None, "art", "ven", "art", "ven"], "C2:D2 E2:F2"),
        (["Clinical", None, "image", None, "mask"], [*HEADER[:2], "art", "ven", "art", "ven"], "A2:B2 C2:D2 E2:F2"),
    ],
)
def test_a_heading_merged_over_phases_names_each(read, upper, lower, merged):
    cohort = read([["Image data"], upper, lower, [1, "a", "a.nii", "v.nii", "am.nii", "vm.nii"]], f"A1:F1 {merged}")
    (case,) = cohort.cases
    assert (case.row, case.patient, case.label, cohort.left_out) == (4, "1", "a", ())
    assert {phase: source.path.name for phase, source in case.images.items()} == {"art": "a.nii", "ven": "v.nii"}
    assert case.regions["ven"].source.path.name == "vm.nii"


def test_a_phase_merged_over_its_scan_and_mask_names_both(read):
    rows = [["label", "art", None, "ven"], [None, "image", "mask", "image", "mask"], ["a", *"1234"]]
    (case,) = read(rows, "A1:A2 B1:C1 D1:E1").cases
    assert [source.path.name for source in case.sources] == ["1", "3", "2", "4"]


@pytest.mark.parametrize("title", ["Liver study", "Image data", "image"])
def test_a_merged_title_is_not_a_header(read, title):
    cohort = read([[title], [*HEADER, "age"], *CASES], "A1:D1")
    assert (cohort.phases, list(cohort.cases[0].cells)) == (("image",), [*HEADER, "age"])


def test_an_error_value_is_never_an_id_a_class_a_path_or_a_split(read):
    good = [1, "a", "1.nii", "train", "#N/A"]
    bad = [[*good[:at], error, *good[at + 1 :]] for at, error in enumerate(["#REF!", "#N/A", "#NAME?", "#DIV/0!"])]
    cohort = read([[*HEADER, "split", "site"], good, *bad], image="scans/{image}")
    assert ([(case.site, case.cells["site"]) for case in cohort.cases], cohort.classes) == ([("", "")], ("a",))
    assert [problem.cause.split(".")[0] for problem in cohort.problems] == [
        "its patient shows the spreadsheet error #REF!",
        "its label shows the spreadsheet error #N/A",
        "its scan shows the spreadsheet error #NAME?",
        "its split shows the spreadsheet error #DIV/0!",
    ]


@pytest.mark.parametrize("error", ["#N/A", "#NV", "#¡REF!", "#WERT!", "Err:502", "#####"])
def test_an_error_value_saved_in_a_csv_file_is_no_class(tmp_path, error):
    (tmp_path / "t.csv").write_text(f"patient,label,image\n#1,a,1.nii\n2,{error},2.nii", "utf-8")
    cohort = read_table(tmp_path / "t.csv", Columns())
    assert (cohort.classes, [problem.row for problem in cohort.problems]) == (("a",), [3])
    assert len(read_table(tmp_path / "t.csv", Columns(), labelled=False).cases) == 2


@pytest.mark.parametrize(("stored", "problems"), [("<v />", [3]), ("<v>0</v>", [3]), ("<v>1</v>", [])])
def test_a_formula_that_was_never_calculated_is_a_problem(tmp_path, stored, problems):
    write_xlsx(tmp_path / "a.xlsx", {"Cases": [HEADER, CASES[0], [2, "=A2", "2.nii"]]}, [])
    with zipfile.ZipFile(tmp_path / "a.xlsx") as old, zipfile.ZipFile(tmp_path / "t.xlsx", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"<v></v>", b"<v />").replace(b"<v />", stored.encode()))
    found = read_table(tmp_path / "t.xlsx", Columns()).problems
    assert [problem.row for problem in found if "not been calculated" in problem.cause] == problems


@pytest.mark.parametrize(
    "rows",
    [
        [HEADER, [3, "a", "folder3"]],
        [["label", "image"], ["a", "folder3"]],
        [[3, "a", "3.nii"], [4, "b", "4.nii"]],
        [["Nr", "Befund", "Datei"], [3, "a", "3.nii"], [4, "b", "4.nii"]],
    ],
)
def test_a_further_sheet_of_cases_is_never_passed_over(read, rows):
    table = [[*HEADER, "site"], *CASES]
    (problem,) = read(table, others={"Hospital B": rows}).problems
    assert "sheet Hospital B: it seems to hold cases too" in str(problem)
    assert read(table, others={"Hospital B": rows}, select="#sheet=cases").problems == ()


def test_sheets_of_notes_and_look_ups_are_passed_over(read):
    others = {
        "Columns": [["patient", "the id"], ["label", "from pathology"], ["image", "such as 1.nii"]],
        "Excluded": [["patient", "reason"], [9, "motion"]],
        "Pathology": [["patient", "label"], [2, "b"], [1, "a"]],
        "Empty": [],
    }
    assert [case.patient for case in read([HEADER, *CASES], others=others).cases] == ["1", "2"]


def test_far_cells_and_a_huge_merged_range_cost_little(tmp_path):
    book = openpyxl.Workbook()
    for row in [[*HEADER, "site"], [*CASES[0], "A"], CASES[1]]:
        book.active.append(row)
    book.active["XFD1"].number_format = book.active["A1048576"].number_format = "0.0"
    book.active["XFD1048576"] = "x"
    book.active.merged_cells.add("D2:XFC1048575")
    book.save(tmp_path / "t.xlsx")
    tracemalloc.start()
    cohort = read_table(tmp_path / "t.xlsx", Columns())
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert [case.site for case in cohort.cases] == ["A", "A"]
    assert peak < 5e6


def test_the_content_and_not_the_ending_gives_the_format(tmp_path):
    path = tmp_path / "t.xls"
    path.write_text("patient\tlabel\timage\n1\ta\t1.nii\n2\tb\t2.nii")
    assert read_table(path, Columns()).classes == ("a", "b")
    write_xlsx(path, {"Cases": [HEADER, *CASES]}, [])
    assert read_table(path, Columns()).classes == ("a", "b")
    path.write_text("<html><table><tr><td>label</td><td>image</td></tr></table></html>")
    with pytest.raises(InputError, match="is a web page"):
        read_table(path, Columns())


@pytest.mark.parametrize("write", [write_xlsx, write_xls, write_ods])
def test_a_workbook_that_stops_short_is_refused_in_words(tmp_path, write):
    write(tmp_path / "t", {"Cases": [HEADER, *CASES]}, [])
    whole = (tmp_path / "t").read_bytes()
    for size in range(8, len(whole) // 2, 97):
        (tmp_path / "t").write_bytes(whole[:size])
        with pytest.raises(InputError, match="incomplete"):
            read_table(tmp_path / "t", Columns())
