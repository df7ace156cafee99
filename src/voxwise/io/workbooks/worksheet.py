"""A worksheet's filled cells, whatever its file format, and the rows that they make."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from voxwise.core import limits
from voxwise.core.errors import InputError

UNCALCULATED = "#UNCALCULATED!"  # stands for a formula whose result was never stored

# Such as #N/A, #REF! and #DIV/0!, their translations, LibreOffice's Err:502, and a column too narrow for its number.
_ERROR = re.compile(r"#[¡¿]?[^\W\d][\w/.]*[!?]|#[^\W\d]/[^\W\d]|#NV|#GETTING_DATA|Err:\d{3}|#{3,}")
_LITERAL = r'"[^"]*"|\\.|[ -]'
_PADDED = re.compile(rf"((?:{_LITERAL})*)(0+)")


def is_error(text: str) -> bool:
    """Whether a cell shows that its formula failed. A CSV file saved from the workbook has the same text."""
    return bool(_ERROR.fullmatch(text))


def shown(value: object, number_format: str = "") -> str:
    """A value as text. 7 is the id 007 under the format 000, and P007 under "P"000; no format rounds a number."""
    if isinstance(value, bool):
        return str(value).upper()
    if not isinstance(value, int | float):
        return "" if value is None else str(value).removesuffix(" 00:00:00")
    if isinstance(value, float) and not value.is_integer():
        return f"{value:.15g}"  # a spreadsheet's precision, at which 0.1 + 0.2 is 0.3
    if value >= 0 and (padded := _PADDED.fullmatch(number_format.removesuffix(";@"))):
        return re.sub(r'["\\]', "", padded[1]) + str(int(value)).zfill(len(padded[2]))
    return str(int(value))


@dataclass
class Worksheet:
    """Only filled cells are kept, so one that is merely formatted costs nothing. Positions count from 0."""

    name: str
    visible: bool = True
    cells: dict[tuple[int, int], str] = field(default_factory=dict)
    merged: list[tuple[range, range]] = field(default_factory=list)  # rows and columns

    def put(self, row: int, column: int, text: str) -> None:
        if text.strip():
            self.cells[row, column] = text

    def check_room(self, cells: int) -> None:
        if cells > limits.TABLE_CELLS:
            raise InputError(f"The sheet '{self.name}' has more than the limit of {limits.TABLE_CELLS:,} cells.")

    def lines(self, is_column_name: Callable[[str], bool]) -> dict[int, list[str]]:
        """The rows and columns that hold anything, by row number. A merged cell's text is in each cell it covers."""
        filled = Counter(row for row, _ in self.cells)
        rows, columns = sorted(filled), sorted({column for _, column in self.cells})
        self.check_room(len(rows) * len(columns))
        lines = {row: [""] * len(columns) for row in rows}
        for (row, column), text in self.cells.items():
            lines[row][bisect_left(columns, column)] = text
        for down, across in self.merged:
            text = self.cells.get((down.start, across.start), "")
            is_title = len(across) > 1 and filled[down.start] == 1 and not is_column_name(text)
            if text and not is_title:
                left, right = bisect_left(columns, across.start), bisect_left(columns, across.stop)
                for row in rows[bisect_left(rows, down.start) : bisect_left(rows, down.stop)]:
                    lines[row][left:right] = [text] * (right - left)
        return {row + 1: line for row, line in lines.items()}
