"""Times and events as people type them, and as labels: `379` for an event at 379, `379+` for none until then."""

import re
from collections.abc import Sequence

import numpy as np

from voxwise.core.cells import is_blank, tidy
from voxwise.core.errors import InputError
from voxwise.core.labels import Labels, TargetCells, label_key
from voxwise.statistics.survival import FollowUp
from voxwise.tasks.numbers import read_numbers, spelled

_EVENT = r"1|y|yes|t|true|event|dead|died|death|deceased|dod|(progress|recurr|relaps)(ed|ion|ence|e)"
_NO_EVENT = rf"0|n|no|f|false|censored|alive|living|ned|awd|lost( to follow.?up)?|(no|not) ({_EVENT})|\w+[ -]?free"
_YES_OR_NO = r"[01ynft]|yes|no|true|false"
_OPPOSITE = re.compile(
    r"(?i)^(?!.*(dead|died|death))(.*[\W_])?(cens(or\w*)?|alive|living|survived|survivor)([\W_]|$)|free$"
)


def read_follow_up(cells: TargetCells) -> Labels:
    if cells.groups:
        raise InputError("--classes groups labels, and --task survival has none. Leave it out.")
    times = read_numbers(cells.column("time"), cells.headings.get("time", ""), cells.table)
    events = cells.column("event")
    if {label_key(cell) for cell in events.values() if not is_blank(cell)} == {"1", "2"}:
        raise InputError(
            f"{cells.table}: the events are 1 and 2, and either could mean the event. Write 1 for it, and 0 for none."
        )
    heading = cells.headings["event"]
    if _OPPOSITE.search(heading) and any(re.fullmatch(_YES_OR_NO, label_key(cell)) for cell in events.values()):
        raise InputError(
            f"{cells.table}: in a column named '{heading}', 1 or yes may mean that there was no event. "
            "Give a column such as 'died' in which it means the event, or write dead and alive."
        )
    by_row, left_out, faults = {}, {}, dict(times.faults)
    for row, cell in events.items():
        if row in faults:
            continue
        if row not in times.values or is_blank(cell):
            left_out[row] = "no label"
        elif times.values[row] < 0:
            faults[row] = f"its time, {times.values[row]:g}, is negative. Check the dates that it was computed from."
        elif (event := read_event(cell)) is None:
            faults[row] = f"its event is '{cell}'. Write 1 or 0, yes or no, dead or alive."
        else:
            by_row[row] = spelled(times.values[row]) + ("" if event else "+")
    return Labels(by_row, left_out, faults, roles=("time", "event"), unit=times.unit)


def read_event(cell: str) -> bool | None:
    """cBioPortal's `1:DECEASED` counts by its number."""
    text = label_key(tidy(cell).partition(":")[0])
    return True if re.fullmatch(_EVENT, text) else False if re.fullmatch(_NO_EVENT, text) else None


def follow_up_of(labels: Sequence[str]) -> FollowUp:
    times = np.array([label.removesuffix("+") for label in labels], float)
    return FollowUp(times, np.array([not label.endswith("+") for label in labels], bool))
