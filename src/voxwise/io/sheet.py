"""A spreadsheet as people save it, as rows of text under a header."""

import csv
import io
import itertools
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from voxwise.core import limits
from voxwise.core.cohort import Source
from voxwise.core.errors import InputError, some
from voxwise.core.progress import say
from voxwise.io.header import WITHIN, Header, IsWanted, find_header, key
from voxwise.io.text import check_size, decode, unescaped
from voxwise.io.workbooks import read_workbook
from voxwise.io.workbooks.worksheet import Worksheet, is_error

_SCAN_ENDING = re.compile(r"\.(nii|nrrd|nhdr|mh[ad]|dcm|hdr|img|zip|mrk\.json|fcsv)(\.gz)?\"?\s*(#.*)?$", re.IGNORECASE)
_SAMPLE = 200  # cells of a column that are enough to tell what it holds


@dataclass(frozen=True)
class Sheet:
    name: str
    header: list[str]
    rows: dict[int, list[str]]  # by the row number that a spreadsheet shows
    caution: str = ""  # why its text may not be what the user sees
    unread: tuple[str, ...] = ()  # the workbook's other sheets that seem to hold cases

    def find(self, name: str) -> int | None:
        found = [index for index, column in enumerate(self.header) if key(column) == key(name)]
        if len(found) > 1:
            raise InputError(f"{self.name} has {len(found)} columns named '{name}'. Rename all but one.")
        return found[0] if found else None

    def column(self, name: str) -> int:
        index = self.find(name)
        if index is None:
            columns = some(filter(None, self.header), most=40)
            raise InputError(f"{self.name} has no column '{name}'. Its columns are: {columns}. {self.caution}".strip())
        return index

    def by_name(self, row: list[str]) -> dict[str, str]:
        """A row's cells, with blanks for error values."""
        return {name: "" if is_error(text) else text for name, text in zip(self.header, row, strict=True) if name}

    def why_unread(self) -> str:
        return (
            "it seems to hold cases too, but only one sheet is read. "
            f"Put all cases on one sheet and name it, as in '{self.name}#sheet=NAME'."
        )

    def title(self, index: int) -> str:
        """A column, for a message."""
        return f"'{self.header[index]}'" if self.header[index] else "a column with no name"


def sample(cells: Iterable[str]) -> list[str]:
    """The first cells that hold a value."""
    return list(itertools.islice((text for text in cells if text and not is_error(text)), _SAMPLE))


def names_file(text: str, folder: Path, bare_folder: bool = False) -> bool:
    """Whether a cell names a scan, a mask or a point file.

    A folder's name without a slash counts only with `bare_folder`, since an age of 57 may equal a patient's folder.
    """
    if _SCAN_ENDING.search(text):
        return True
    if not re.search(r"\w", text) or "\0" in text or text.startswith("~"):
        return False
    if bare_folder:
        return os.path.exists(Source.parse(text, folder).path)
    return bool(re.search(r"[/\\]", text)) and os.path.isdir(Source.parse(text, folder).path)


def read_sheet(source: Source, is_wanted: IsWanted) -> Sheet:
    """Reads CSV, TSV, xlsx, xls or ods.

    The separator, the worksheet and the header row are those that show the most wanted column names.
    """
    check_size(source.path)
    worksheets = read_workbook(source.path)
    if worksheets is not None:
        return _from_workbook(source, worksheets, is_wanted)
    try:
        return _from_text(source, is_wanted)
    except csv.Error as error:
        raise InputError(f"{source.path.name} cannot be read as a table: {error}.") from None


def _sheet(name: str, header: Header, lines: Iterator[tuple[int, list[str]]]) -> Sheet:
    above = [line for _, line in itertools.islice(lines, header.lines.stop)]
    width, rows = len(header.names), {}
    for number, line in lines:
        # Tables that were pasted together repeat their header.
        if not any(line) or line in above[header.lines.start :]:
            continue
        if any(line[width:]):
            raise InputError(
                f"{name} row {number} has {len(line)} cells under {width} column names. "
                "Put quotes around any cell that contains the separator."
            )
        rows[number] = line[:width] + [""] * (width - len(line))
        if len(rows) > limits.TABLE_ROWS:
            raise InputError(f"{name} has more than the limit of {limits.TABLE_ROWS:,} rows.")
    if not rows:
        raise InputError(f"{name} has no rows under a header.")
    return Sheet(name, header.names, rows)


def _cleaned(line: list[str]) -> list[str]:
    return [unescaped(unicodedata.normalize("NFC", cell).strip().strip("\u200b\ufeff")) for cell in line]


def _from_text(source: Source, is_wanted: IsWanted) -> Sheet:
    name = source.path.name
    text, caution = decode(source)
    if re.match(r"\s*(<(\?xml|!doctype|!--|html|head|body|meta|style|table|div)|MIME-Version:)", text, re.IGNORECASE):
        raise InputError(
            f"{name} is a web page (HTML or XML), whatever its name says. "
            "Open it in a spreadsheet program and save it as xlsx or CSV."
        )
    headers = {
        separator: find_header(
            [_cleaned(line) for line in itertools.islice(_parse(text, separator), WITHIN)], is_wanted
        )
        for separator in ",;\t|"
        if separator == "," or separator in text
    }
    best = max(headers, key=lambda separator: headers[separator].score)
    _check_quotes(text, best)
    return replace(_sheet(name, headers[best], enumerate(map(_cleaned, _parse(text, best)), 1)), caution=caution)


def _parse(text: str, separator: str, strict: bool = False) -> Iterator[list[str]]:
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


def _from_workbook(source: Source, worksheets: list[Worksheet], is_wanted: IsWanted) -> Sheet:
    name, asked = source.path.name, source.select.get("sheet")
    chosen = [sheet for sheet in worksheets if (key(sheet.name) == key(asked) if asked else sheet.visible)]
    if not chosen:
        missing = f"sheet '{asked}'" if asked else "visible sheet"
        raise InputError(f"{name} has no {missing}. It has: {some(sheet.name for sheet in worksheets) or 'none'}.")
    lines = {
        sheet.name: {number: _cleaned(line) for number, line in sheet.lines(lambda text: is_wanted(key(text))).items()}
        for sheet in chosen
        if sheet.cells
    }
    if not lines:
        raise InputError(f"{name} has no rows under a header.")
    headers = {title: find_header(list(own.values())[:WITHIN], is_wanted) for title, own in lines.items()}
    bodies = {title: list(own.values())[headers[title].lines.stop :] for title, own in lines.items()}
    best = max(headers, key=lambda title: (bool(bodies[title]), headers[title].score))
    table = _sheet(name, headers[best], iter(lines[best].items()))

    others = [title for title in lines if title != best]
    matches = len(headers[best].wanted)
    rivals = [title for title in others if bodies[title] and len(headers[title].wanted) == matches]
    if rivals and matches:
        raise InputError(
            f"{name} has several sheets that could be the table: {some([best, *rivals])}. "
            f"Put all cases on one sheet and name it, as in '{name}#sheet={best}'."
        )
    if others:
        say(f"Reading the sheet '{best}' of {name}, and not {some(others)}.")
    unread = [
        title
        for title in others
        if _adds_rows(headers[title], bodies[title], headers[best], bodies[best])
        or _lists_files(list(lines[title].values()), source.path.parent)
    ]
    return replace(table, unread=tuple(unread))


def _adds_rows(header: Header, body: list[list[str]], table_header: Header, table_body: list[list[str]]) -> bool:
    """Whether a sheet has several of the table's wanted columns, with values that the table lacks."""
    shared = sorted(header.wanted & table_header.wanted)

    def values(names: list[str], lines: list[list[str]]) -> set[tuple[str, ...]]:
        columns = [[key(name) for name in names].index(name) for name in shared]
        return {tuple(line[column] for column in columns) for line in lines}

    return len(shared) > 1 and not values(header.names, body) <= values(table_header.names, table_body)


def _lists_files(lines: list[list[str]], folder: Path) -> bool:
    """Whether a column mostly names files, under any header or none. Notes may mention one here and there."""
    for cells in map(sample, zip(*lines, strict=True)):
        if sum(names_file(text, folder) for text in cells) > max(1, len(cells) / 2):
            return True
    return False
