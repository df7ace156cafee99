"""A column of numbers that is the target, as people type it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from voxwise.core.cells import decimal_mark, is_blank, is_date, quoted, read_quantity, tidy, unit_name
from voxwise.core.errors import InputError

_IN_BRACKETS = re.compile(r"(.*?)\s*[(\[]\s*(?:in )?([^()\[\]]+?)\s*[)\]]")
_TIME_UNITS = r"days?|weeks?|months?|years?|yrs"
# As in `os_months` and `days_to_death`, but not after a number, as in `EF at 6 months`.
_NAMES_A_TIME = re.compile(rf"(?:^|[^\W\d_][\W_]+)({_TIME_UNITS})$|^(days|months|years)[\W_]+(?:to|from|since)[\W_]")
_UNIT = re.compile(
    rf"{_TIME_UNITS}|%|"
    r"(?:[kmµμncdp]?(?:m|l|g|s|gy|mol|bq|u)|hu|suv\w*|cc|h|min|d|w|y|yr|mo|mmhg|lbs?)[23]?(?: ?/.+)?"
)
_NO_ONE_NUMBER = re.compile(r"^[<>≤≥]|\d ?- ?\d|\+$")


@dataclass(frozen=True)
class Numbers:
    """By row. A blank row is in neither mapping."""

    values: dict[int, float]
    faults: dict[int, str]
    name: str
    unit: str


def read_numbers(cells: Mapping[int, str], heading: str, table: str) -> Numbers:
    """The unit is taken from the heading, as in `Volume (ml)` or `os_months`, or else from the cells."""
    quantities, faults = {}, {}
    for row, cell in cells.items():
        if is_blank(cell) and not (cell.startswith("#") and tidy(cell) != "#n/a"):
            continue
        if is_date(cell) and not re.fullmatch(r"\d+", cell):
            faults[row] = f"its {heading} is the date '{cell}'. Give a number, such as the days since the scan."
        elif (quantity := read_quantity(cell)) is None or _NO_ONE_NUMBER.search(tidy(cell)):
            faults[row] = f"its {heading} is '{cell}', which is not one number."
        else:
            quantities[row] = quantity
    name, stated = _name_and_unit(heading)
    examples = {own.unit: cells[row] for row, own in quantities.items() if own.unit}
    try:
        if len({*examples, *([unit_name(tidy(stated))] if stated else [])}) > 1:
            raise InputError(f"mixes units ({quoted(examples.values())}). Convert its cells to one unit.")
        mark = decimal_mark({cells[row]: own for row, own in quantities.items()})
    except InputError as error:
        raise InputError(f"{table}: the column '{heading}' {error}") from None
    values = {row: own.value(mark or ".") for row, own in quantities.items()}
    return Numbers(values, faults, name, stated or next(iter(examples), ""))


def _name_and_unit(heading: str) -> tuple[str, str]:
    """What stands in brackets may be no unit, as in `PSA (baseline)`."""
    found = _IN_BRACKETS.fullmatch(heading.strip())
    if found and _UNIT.fullmatch(tidy(found[2])):
        name = unit_name(tidy(found[2]))
        return found[1] or heading, name if re.fullmatch(_TIME_UNITS, name) else found[2]
    time = _NAMES_A_TIME.search(tidy(heading))
    return heading, unit_name(time[1] or time[2]) if time else ""


def spelled(value: float) -> str:
    """Short, and read back as the same number."""
    return repr(float(value) + 0.0).removesuffix(".0")


def check_same_unit(trained: str, found: str, table: str) -> None:
    if trained and found and unit_name(tidy(trained)) != unit_name(tidy(found)):
        raise InputError(f"{table} is in {found}, and the model in {trained}. Convert that column.")
