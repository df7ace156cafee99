"""The xls of Excel 97 to 2003, through xlrd."""

import io

import xlrd

from voxwise.io.workbooks.worksheet import Worksheet, shown


def worksheets(content: bytes) -> list[Worksheet]:
    book = xlrd.open_workbook(file_contents=content, formatting_info=True, ragged_rows=True, logfile=io.StringIO())
    results = []
    for sheet in book.sheets():
        result = Worksheet(sheet.name, sheet.visibility == 0)
        for row, cells in enumerate(sheet.get_rows()):
            for column, cell in enumerate(cells):
                result.put(row, column, _text(book, cell))
        result.merged = [(range(top, bottom), range(left, right)) for top, bottom, left, right in sheet.merged_cells]
        results.append(result)
    return results


def _text(book: xlrd.Book, cell: xlrd.sheet.Cell) -> str:
    match cell.ctype:
        case xlrd.XL_CELL_ERROR:
            return xlrd.error_text_from_code[cell.value]
        case xlrd.XL_CELL_BOOLEAN:
            return shown(bool(cell.value))
        case xlrd.XL_CELL_DATE:
            try:
                moment = xlrd.xldate_as_datetime(cell.value, book.datemode)
            except OverflowError:
                return "#VALUE!"  # as openpyxl has it
            return shown(moment.time() if 0 <= cell.value < 1 else moment)
        case xlrd.XL_CELL_NUMBER:
            number_format = book.format_map.get(book.xf_list[cell.xf_index].format_key)
            return shown(cell.value, (number_format and number_format.format_str) or "")
    return shown(cell.value)
