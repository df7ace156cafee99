"""A column of numbers that is the target, as people type it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from voxwise.core.cells import decimal_mark, is_blank, is_date, quoted, read_quantity, tidy, unit_name
from voxwise.core.errors import InputError

_IN_BRACKETS = re.compile(r"(.*?)\s*[(\[]\s*(?:in )?([^()\[\]]+?)\s*[)\]]")
_TIME_UNIT = re.compile(r"(?:^|[\W_])(days?|weeks?|months?|years?|yrs)(?:$|[\W_])")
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
    found = _IN_BRACKETS.fullmatch(heading.strip())
    name, unit = found.groups() if found else (heading, "")
    if time := _TIME_UNIT.search(unit.casefold() or name.casefold()):
        return name, unit_name(time[1])
    return name or heading, unit_name(unit)


def spelled(value: float) -> str:
    """Short, and read back as the same number."""
    return repr(float(value) + 0.0).removesuffix(".0")


def check_same_unit(trained: str, found: str, table: str) -> None:
    if trained and found and unit_name(tidy(trained)) != unit_name(tidy(found)):
        raise InputError(f"{table} is in {found}, and the model in {trained}. Convert that column.")
