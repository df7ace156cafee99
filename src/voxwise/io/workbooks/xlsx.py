"""Excel's xlsx, through openpyxl's sheet parser.

Its public readers either lose merged cells, or make an object for every cell of a merged range, however large.
"""

import io
import re
import warnings
from typing import Any

from voxwise.io.workbooks.worksheet import UNCALCULATED, Worksheet, shown


def worksheets(content: bytes) -> list[Worksheet]:
    import openpyxl

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # about features that would be lost on saving
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True, keep_links=False)
        # A program that cannot calculate stores 0 for each formula, and asks Excel to calculate on opening.
        placeholders = bool(re.search(rb'fullCalcOnLoad="(1|true)"', book._archive.read("xl/workbook.xml")))
        return [_worksheet(book, sheet, placeholders) for sheet in book.worksheets]


def _worksheet(book: Any, sheet: Any, placeholders: bool) -> Worksheet:
    from openpyxl.cell.read_only import ReadOnlyCell
    from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser

    class Parser(WorkSheetParser):
        def parse_cell(self, element: Any) -> dict[str, Any]:
            cell = super().parse_cell(element)
            missing = cell["value"] is None and element.get("t") != "str"  # the result "" has that type
            if (missing or (placeholders and cell["value"] == 0)) and element.find(FORMULA_TAG) is not None:
                cell["value"] = UNCALCULATED
            return cell

    result = Worksheet(sheet.title, sheet.sheet_state == "visible")
    with sheet._get_source() as source:
        parser = Parser(source, sheet._shared_strings, True, book.epoch, book._date_formats, book._timedelta_formats)
        for _, row in parser.parse():
            for cell in (ReadOnlyCell(sheet, **fields) for fields in row if fields["value"] is not None):
                result.put(cell.row - 1, cell.column - 1, shown(cell.value, cell.number_format))
    for area in parser.merged_cells.mergeCell if parser.merged_cells else []:
        result.merged.append((range(area.min_row - 1, area.max_row), range(area.min_col - 1, area.max_col)))
    return result
