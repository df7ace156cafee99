"""How bad input is refused, and how messages put lists and numbers."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal

# What varies from row to row within one cause: paths, which may hold spaces, then quotations, names and numbers.
_PARTICULARS = re.compile(r"\S*[/\\](?:(?:\S* ){0,3}\S*[/\\])*\S*|'[^']*'|patients? \S+|\S*\d\S*|and \d+ more")
_LISTED_APART = 2


class InputError(Exception):
    """The user's files or settings cannot be used. The message gives the cause and the way out."""


@dataclass(frozen=True)
class Problem:
    """A finding about one row of a table. `row` counts as a spreadsheet does; 0 means no table."""

    row: int
    case: str
    cause: str

    @property
    def place(self) -> str:
        return f"row {self.row} (case {self.case})" if self.row else f"case {self.case}"

    def __str__(self) -> str:
        return f"{self.place}: {self.cause}"


def by_cause(problems: Iterable[Problem]) -> list[str]:
    """A line for each problem, in row order, except that one cause in many rows is said once."""
    groups = defaultdict(list)
    for problem in sorted(problems, key=lambda problem: problem.row):
        groups[tuple(_PARTICULARS.sub("", problem.cause).split())].append(problem)
    lines = []
    for group in groups.values():
        first = group[0]
        if len(group) <= _LISTED_APART:
            lines += [(problem.row, str(problem)) for problem in group]
        elif all(problem.cause == first.cause for problem in group):
            lines.append((first.row, f"{_places(group)}: {first.cause}"))
        else:
            lines.append((first.row, f"{_places(group)}, such as {first}"))
    return [line for _, line in sorted(lines, key=lambda pair: pair[0])]


def _places(problems: Sequence[Problem]) -> str:
    """`99 rows (2-60, 62-101)`, or the cases' names where there is no table."""
    if not all(problem.row for problem in problems):
        return f"{len(problems)} cases ({some(problem.case for problem in problems)})"
    rows, spans = sorted({problem.row for problem in problems}), []
    for _, consecutive in itertools.groupby(enumerate(rows), key=lambda pair: pair[1] - pair[0]):
        first, *rest = (row for _, row in consecutive)
        spans.append(f"{first}-{rest[-1]}" if rest else str(first))
    return f"{len(rows)} rows ({some(spans, most=40)})"


def refusal(source: str, problems: Iterable[Problem], way_out: str = "") -> InputError:
    """One error that lists every problem."""
    lines = [f"{source}, {line}" if line[0].isdigit() else f"{source} {line}" for line in by_cause(problems)]
    return InputError("\n".join([*lines, way_out]).strip())


def some(names: Iterable[object], most: int = 12) -> str:
    """A list for a message, cut short when it is long."""
    listed = [str(name) for name in names]
    rest = f" and {len(listed) - most} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + rest


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def number(value: float) -> str:
    """With three digits, or all those before the point."""
    return f"{value:,.0f}" if abs(value) >= 999.5 else f"{Decimal(f'{value:.3g}'):f}"
