"""How bad input is refused."""

from collections.abc import Iterable
from dataclasses import dataclass


class InputError(Exception):
    """The user's files or settings cannot be used. The message gives the cause and the way out."""


@dataclass(frozen=True)
class Problem:
    """A finding about one row of a table. `row` counts as a spreadsheet does; 0 means no table."""

    row: int
    case: str
    cause: str

    def __str__(self) -> str:
        place = f"row {self.row} (case {self.case})" if self.row else f"case {self.case}"
        return f"{place}: {self.cause}"


def refusal(source: str, problems: Iterable[Problem], way_out: str = "") -> InputError:
    """One error that lists every problem, in row order."""
    lines = [f"{source} {problem}" for problem in sorted(problems, key=lambda problem: problem.row)]
    return InputError("\n".join([*lines, way_out]).strip())


def some(names: Iterable[object], most: int = 12) -> str:
    """A list for a message, cut short when it is long."""
    listed = [str(name) for name in names]
    rest = f" and {len(listed) - most} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + rest
