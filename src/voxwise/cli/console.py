"""Messages and progress: a bar on a terminal, plain lines when redirected."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from voxwise.core.progress import Advance, Listener

if TYPE_CHECKING:
    import pandas as pd

_SECONDS_BETWEEN_LINES = 15


def show(message: object, error: bool = False) -> None:
    """Control characters are dropped, so that a case's name cannot drive the terminal."""
    if os.environ.get("RANK", "0") != "0" and "WORLD_SIZE" in os.environ and not error:
        return  # under torchrun, the first process speaks for all
    text = "".join(char for char in str(message) if char.isprintable() or char == "\n")
    print(text, file=sys.stderr if error else sys.stdout, flush=True)


def show_table(table: "pd.DataFrame") -> None:
    widths = {name: max(len(str(cell)) for cell in [name, *table[name]]) for name in table.columns}
    for row in [list(table.columns), *table.itertuples(index=False)]:
        show("  ".join(str(cell).ljust(width) for cell, width in zip(row, widths.values(), strict=True)).rstrip())


class Terminal(Listener):
    def say(self, message: str) -> None:
        show(message)

    @contextmanager
    def track(self, work: str, steps: int) -> Iterator[Advance]:
        if not sys.stdout.isatty() or "WORLD_SIZE" in os.environ:
            yield _plain_lines(work, steps)
            return
        from rich import progress

        columns = (*progress.Progress.get_default_columns(), progress.TextColumn("left"))
        with progress.Progress(*columns, transient=True, refresh_per_second=2) as bar:
            task = bar.add_task(work, total=steps)
            yield lambda: bar.advance(task)


def _plain_lines(work: str, steps: int) -> Advance:
    started = shown = time.monotonic()
    done = 0

    def advance() -> None:
        nonlocal done, shown
        done += 1
        if (now := time.monotonic()) - shown >= _SECONDS_BETWEEN_LINES:
            shown = now
            minutes, seconds = divmod(round((now - started) / done * (steps - done)), 60)
            show(f"{work}: {done / steps:.0%}, {minutes}:{seconds:02} left")

    return advance
