"""How long work tells whoever is listening what it is doing. The library itself never prints."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

Advance = Callable[[], None]


class Listener:
    """Sends messages to the `voxwise` logger and ignores progress. The command line has its own."""

    def say(self, message: str) -> None:
        logging.getLogger("voxwise").info(message)

    @contextmanager
    def track(self, work: str, steps: int) -> Iterator[Advance]:
        yield lambda: None


listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


def say(message: str) -> None:
    (listener.get() or Listener()).say(message)


def track(work: str, steps: int) -> AbstractContextManager[Advance]:
    return (listener.get() or Listener()).track(work, steps)
