"""A spreadsheet as people save it, as rows of text under a header."""

import csv
import io
import itertools
import re
import unicodedata
import zipfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from voxwise.core import limits
from voxwise.core.cohort import Source
from voxwise.core.errors import InputError, some
from voxwise.io.text import check_size, read_text, unescaped

_HEADER_WITHIN = 30
_Lines = Iterator[list[str]]


def key(name: str) -> str:
    """What a column's name is matched by: letter case, spaces, hyphens and underscores do not count."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


@dataclass(frozen=True)
class Sheet:
    name: str
    header: list[str]
    rows: dict[int, list[str]]  # by the row number that a spreadsheet shows

    def find(self, name: str) -> int | None:
        found = [index for index, column in enumerate(self.header) if key(column) == key(name)]
        if len(found) > 1:
            raise InputError(f"{self.name} has {len(found)} columns named '{name}'. Rename all but one.")
        return found[0] if found else None

    def column(self, name: str) -> int:
        index = self.find(name)
        if index is None:
            columns = some(filter(None, self.header), most=40)
            raise InputError(f"{self.name} has no column '{name}'. Its columns are: {columns}.")
        return index

    def by_name(self, row: list[str]) -> dict[str, str]:
        return {name: text for name, text in zip(self.header, row, strict=True) if name}


def read_sheet(source: Source, is_wanted: Callable[[str], bool]) -> Sheet:
    """Reads CSV, TSV or xlsx.

    The separator, the worksheet and the header row are those that show the most wanted column names.
    """
    path = source.path
    check_size(path)
    if path.suffix.lower() in (".xls", ".ods", ".numbers"):
        raise InputError(f"{path.name} is in a format that voxwise does not read. Save it as xlsx or CSV.")
    is_workbook = path.suffix.lower() in (".xlsx", ".xlsm")
    try:
        text = "" if is_workbook else read_text(path)
        readings = _worksheets(source) if is_workbook else _separations(text)
        headers = {name: _header(lines(), is_wanted) for name, lines in readings.items()}
        best = max(headers, key=lambda name: headers[name][0])
        (matches, _), start = headers[best]
        rivals = [name for name in headers if headers[name][0][0] == matches]
        if is_workbook and matches and len(rivals) > 1:
            raise InputError(
                f"{path.name} has several sheets that could be the table: {some(rivals)}. "
                f"Name one: '{path.name}#sheet={best}'."
            )
        if not is_workbook:
            _check_quotes(text, best)
        return _sheet(path.name, itertools.islice(enumerate(readings[best](), 1), start, None))
    except (csv.Error, zipfile.BadZipFile, KeyError, SyntaxError) as error:
        raise InputError(f"{path.name} cannot be read as a table: {error}.") from None


def _header(lines: _Lines, is_wanted: Callable[[str], bool]) -> tuple[tuple[int, int], int]:
    """The best header row's score (wanted names, filled cells) and index."""
    scores = [
        (len({key(cell) for cell in line if is_wanted(key(cell))}), sum(map(bool, line)))
        for line in itertools.islice(lines, _HEADER_WITHIN)
    ]
    best = max(scores, default=(0, 0))
    return best, scores.index(best) if scores else 0


def _sheet(name: str, lines: Iterator[tuple[int, list[str]]]) -> Sheet:
    _, header = next(lines, (0, []))
    rows = {}
    for number, line in lines:
        # Tables that were pasted together repeat their header.
        if not any(line) or line == header:
            continue
        if any(line[len(header) :]):
            raise InputError(
                f"{name} row {number} has {len(line)} cells under {len(header)} column names. "
                "Put quotes around any cell that contains the separator."
            )
        rows[number] = line + [""] * (len(header) - len(line))
        if len(rows) > limits.TABLE_ROWS:
            raise InputError(f"{name} has more than the limit of {limits.TABLE_ROWS:,} rows.")
    if not rows:
        raise InputError(f"{name} has no rows under a header.")
    return Sheet(name, header, rows)


def _cleaned(lines: Iterable[Iterable[str]]) -> _Lines:
    for line in lines:
        yield [unescaped(unicodedata.normalize("NFC", cell).strip().strip("\u200b\ufeff")) for cell in line]


def _separations(text: str) -> dict[str, Callable[[], _Lines]]:
    def by(separator: str) -> Callable[[], _Lines]:
        return lambda: _cleaned(_parse(text, separator))

    return {separator: by(separator) for separator in ",;\t|" if separator == "," or separator in text}


def _parse(text: str, separator: str, strict: bool = False) -> _Lines:
    return csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=strict)


def _check_quotes(text: str, separator: str) -> None:
    """A stray quote swallows the rows below it without a word, unless the quoting is parsed strictly."""
    if any("\n" in cell or "\r" in cell for line in _parse(text, separator) for cell in line):
        rows = 0
        try:
            for _ in _parse(text, separator, strict=True):
                rows += 1
        except csv.Error:
            raise csv.Error(f"a quote in row {rows + 1} is not closed") from None


def _worksheets(source: Source) -> dict[str, Callable[[], _Lines]]:
    import openpyxl

    book = openpyxl.load_workbook(io.BytesIO(source.path.read_bytes()), read_only=True, data_only=True)
    wanted = source.select.get("sheet")
    sheets = [
        sheet
        for sheet in book.worksheets
        if (key(sheet.title) == key(wanted) if wanted else sheet.sheet_state == "visible")
    ]
    if not sheets:
        raise InputError(f"{source.path.name} has no sheet '{wanted}'. It has: {some(book.sheetnames)}.")

    def of(sheet: Any) -> Callable[[], _Lines]:
        def lines() -> _Lines:
            sheet.reset_dimensions()  # some programs save a wrong used range, which would cut rows off
            rows = [[_shown(cell) for cell in row] for row in sheet.iter_rows()]
            width = max(map(len, rows), default=0)
            return _cleaned(row + [""] * (width - len(row)) for row in rows)

        return lines

    return {sheet.title: of(sheet) for sheet in sheets}


def _shown(cell: Any) -> str:
    """A cell as the spreadsheet shows it: 7 under the format 000 is the id 007."""
    value = cell.value
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float) and value == int(value):
        return str(int(value)).zfill(len(cell.number_format) if set(cell.number_format) == {"0"} else 0)
    return "" if value is None else str(value).removesuffix(" 00:00:00")
