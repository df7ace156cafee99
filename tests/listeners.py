"""Training that a test can watch and interrupt."""

from contextlib import contextmanager

import voxwise
from voxwise.core.progress import Listener, listener


class Counter(Listener):
    """Counts training steps, and presses Ctrl-C after `most` of them."""

    def __init__(self, most=None):
        self.steps, self.most = 0, most

    @contextmanager
    def track(self, work, steps):
        def advance():
            self.steps += work == "Training"
            if self.steps == self.most:
                raise KeyboardInterrupt

        yield advance


def train(table, out, counter, **settings):
    token = listener.set(counter)
    try:
        return voxwise.train(table, out, **settings)
    finally:
        listener.reset(token)
