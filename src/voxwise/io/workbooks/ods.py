"""LibreOffice's ods, which stores what each cell displays beside its value."""

import io
import re
import zipfile
from itertools import product
from xml.etree.ElementTree import Element, iterparse

from voxwise.io.workbooks.worksheet import UNCALCULATED, Worksheet, is_error, shown

_OFFICE, _STYLE, _TABLE, _TEXT = (
    f"{{urn:oasis:names:tc:opendocument:xmlns:{name}:1.0}}" for name in ("office", "style", "table", "text")
)


def worksheets(content: bytes) -> list[Worksheet]:
    results: list[Worksheet] = []
    hidden_styles, row = set(), 0
    with zipfile.ZipFile(io.BytesIO(content)) as archive, archive.open("content.xml") as source:
        for event, element in iterparse(source, ("start", "end")):
            if event == "start":
                if element.tag == f"{_TABLE}table":
                    visible = element.get(f"{_TABLE}style-name") not in hidden_styles
                    results.append(Worksheet(element.get(f"{_TABLE}name", ""), visible))
                    row = 0
            elif element.tag == f"{_STYLE}style":
                if any(properties.get(f"{_TABLE}display") == "false" for properties in element):
                    hidden_styles.add(element.get(f"{_STYLE}name"))
            elif element.tag == f"{_TABLE}table-row":
                rows = _span(row, element, "rows-repeated")
                _add_row(results[-1], rows, element)
                row = rows.stop
                element.clear()
    return results


def _span(start: int, element: Element, count: str) -> range:
    return range(start, start + int(element.get(f"{_TABLE}number-{count}", 1)))


def _add_row(sheet: Worksheet, rows: range, element: Element) -> None:
    """Equal rows, and equal cells side by side, are stored once with a count."""
    columns = range(0)
    for cell in element:
        columns = _span(columns.stop, cell, "columns-repeated")
        if cell.tag != f"{_TABLE}table-cell" or not (text := _text(cell)).strip():
            continue
        sheet.check_room(len(sheet.cells) + len(rows) * len(columns))
        for row, column in product(rows, columns):
            sheet.put(row, column, text)
            down, across = _span(row, cell, "rows-spanned"), _span(column, cell, "columns-spanned")
            if len(down) * len(across) > 1:
                sheet.merged.append((down, across))


def _text(cell: Element) -> str:
    paragraphs = cell.findall(f"{_TEXT}p")
    text, kind = "\n".join(map(_paragraph, paragraphs)), cell.get(f"{_OFFICE}value-type")
    if is_error(text) or text in ("TRUE", "FALSE"):
        return text
    if kind in ("float", "percentage", "currency"):
        number = shown(float(cell.attrib[f"{_OFFICE}value"]))
        is_id = kind == "float" and number.isdecimal() and re.fullmatch(rf"[^\d.,]*0*{number}", text)
        return text if is_id else number
    if kind == "boolean":
        return cell.attrib[f"{_OFFICE}boolean-value"].upper()
    if kind == "date":
        return shown(cell.attrib[f"{_OFFICE}date-value"].replace("T", " "))
    if kind is None and not paragraphs and f"{_TABLE}formula" in cell.attrib:
        return UNCALCULATED
    return text or cell.get(f"{_OFFICE}string-value", "")


def _paragraph(element: Element) -> str:
    if element.tag == f"{_TEXT}s":
        return " " * min(int(element.get(f"{_TEXT}c", 1)), 255)  # no file's name has a longer run
    own = {f"{_TEXT}tab": "\t", f"{_TEXT}line-break": "\n"}.get(element.tag, element.text or "")
    return own + "".join(_paragraph(child) + (child.tail or "") for child in element)
