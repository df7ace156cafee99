"""Which cells of a sheet play which role, by column name, option or template."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from voxwise.core.cohort import SHARED
from voxwise.core.errors import InputError
from voxwise.core.progress import say
from voxwise.core.recipe import Columns
from voxwise.io.header import key
from voxwise.io.sheet import Sheet
from voxwise.io.workbooks.worksheet import is_error

# In order of rank: a mask outranks a box, a box a point.
REGION_ROLES = ("mask", "box_lps", "box_ras", "box_voxel", "point_lps", "point_ras", "point_voxel", "point")
PLAIN_ROLES = ("case", "patient", "label", "time", "event", "mask_value", "split", "fold", "site")

# Overlooking the patient column would put one patient on both sides of a split.
_PERSON = "(patient|subject|participant|pat|pt)"
_ALIASES = {  # the first pattern that matches a column counts; punctuation and spaces are ignored
    "patient": (
        rf"{_PERSON}(u?id|identifier|no|nr|num|number|code)?|pid|mrn|id{_PERSON}",
        rf"{_PERSON}s?name|patients",
    ),
    "case": (r"case(id|name)",),
}
_FIELD = re.compile(r"\{([^{}]+)\}")
_PHASE_AND_VALUE = re.compile(r"([^={}/\\#]+)=(.*)", re.DOTALL)


@dataclass(frozen=True)
class Cell:
    """How a role's text is taken from a row, and from which columns."""

    read: Callable[[list[str]], str]
    columns: tuple[int, ...] = ()

    @classmethod
    def of(cls, column: int) -> "Cell":
        return cls(lambda row: row[column], (column,))

    def __call__(self, row: list[str]) -> str:
        return self.read(row)


def option(columns: Columns, role: str) -> str | None:
    return getattr(columns, "fold_column" if role == "fold" else role)


def by_phase(options: list[str]) -> dict[str, str]:
    """`['a=x', 'y']` as `{'a': 'x', SHARED: 'y'}`."""
    split = [
        (found[1], found[2]) if (found := _PHASE_AND_VALUE.fullmatch(item)) else (SHARED, item) for item in options
    ]
    phases = {key(phase): value.strip() for phase, value in split}
    if len(phases) < len(options):
        raise InputError(f"{' and '.join(options)} give one phase twice. Write each as PHASE=....")
    return phases


def wanted_names(columns: Columns) -> Callable[[str], bool]:
    """Recognises the column names by which the header row can be found."""
    values = [value for role in PLAIN_ROLES if (value := option(columns, role))]
    values += [value for role in ("image", *REGION_ROLES) for value in by_phase(getattr(columns, role)).values()]
    named = {key(name) for value in values for name in _FIELD.findall(value) or [value]}
    phased = re.compile(rf"({'|'.join(('image', *REGION_ROLES))})(_[^./\\]+)?")
    return lambda name: name in named or name in PLAIN_ROLES or bool(phased.fullmatch(name))


def cell(sheet: Sheet, value: str) -> Cell:
    """A column, or a template filled from columns. A template is blank, or an error, where any field is."""
    if sheet.find(value) is not None or not _FIELD.search(value):
        return Cell.of(sheet.column(value))
    fields = {name: sheet.column(name) for name in _FIELD.findall(value)}

    def fill(row: list[str]) -> str:
        texts = [row[index] for index in fields.values()]
        if not all(texts) or any(map(is_error, texts)):
            return next(filter(is_error, texts), "")
        return _FIELD.sub(lambda found: row[fields[found[1]]], value)

    return Cell(fill, tuple(fields.values()))


def plain_cells(sheet: Sheet, columns: Columns) -> dict[str, Cell]:
    """The roles that have one cell a row, where the sheet has them."""
    cells: dict[str, Cell] = {}
    for role in PLAIN_ROLES:
        value = option(columns, role)
        is_literal = value and sheet.find(value) is None and not _FIELD.search(value)
        if is_literal and role == "mask_value":
            cells[role] = _constant(str(value))
        elif is_literal and role == "split" and key(str(value)) == "none":
            cells[role] = _constant("")
        elif value or sheet.find(role) is not None:
            cells[role] = cell(sheet, value or role)
        elif role in _ALIASES:
            found = _aliases(sheet, role)
            if len(found) > 1:
                raise InputError(f"{sheet.name}: {' or '.join(found)} could be the {role}. Say with --{role}.")
            if found:
                say(f"Taking the column '{found[0]}' as the {role}.")
                cells[role] = cell(sheet, found[0])
    return cells


def _constant(text: str) -> Cell:
    return Cell(lambda row: text)


def _aliases(sheet: Sheet, role: str) -> list[str]:
    for pattern in _ALIASES[role]:
        if found := [name for name in sheet.header if re.fullmatch(pattern, re.sub(r"[\W_]", "", key(name)))]:
            return found
    return []


def phased_cells(sheet: Sheet, role: str, options: list[str] | None) -> dict[str, Cell]:
    """A role's cells by phase: from `options`, or if None from the columns `<role>` and `<role>_<phase>`."""
    if options is not None:
        return {phase: cell(sheet, value) for phase, value in by_phase(options).items()}
    cells = {}
    for name in sheet.header:
        owners = [other for other in ("image", "mask_value", *REGION_ROLES) if f"{key(name)}_".startswith(f"{other}_")]
        if owners and max(owners, key=len) == role:
            cells[re.sub(r"_(path|file|filename)$", "", key(name))[len(role) + 1 :]] = cell(sheet, key(name))
    return cells
