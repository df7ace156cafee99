"""A few steps on a network that is then thrown away, to learn how long training takes and whether to compile."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from voxwise.training import distributed
from voxwise.training.loop import Fold, begin, epoch_steps
from voxwise.training.step import Stepper

_WARMING, _TIMED = 2, 4
_SECONDS_WORTH_COMPILING = 900


@dataclass(frozen=True)
class Pace:
    seconds: float  # for a step of the last stage of training
    compiled: bool


def rehearse(fold: Fold, device: torch.device, steps: int) -> Pace:
    """Compiling takes minutes and made the CPU slower, so it is tried only for long work on CUDA."""
    network, _, objective = begin(fold, device)

    def timed(compiled: bool) -> tuple[float, float]:
        step, marks = Stepper(objective, fold.plan, device, compiled), [time.perf_counter()]
        while len(marks) <= _WARMING + _TIMED:
            for loss in epoch_steps(network, step, fold, np.random.default_rng(0), (0, 1000)):
                loss.item()  # waits for the device
                marks.append(time.perf_counter())
                if len(marks) > _WARMING + _TIMED:
                    break
        return marks[_WARMING] - marks[0], float(np.median(np.diff(marks[_WARMING:])))

    return fastest(timed, steps, may_compile=device.type == "cuda")


def fastest(timed: Callable[[bool], tuple[float, float]], steps: int, may_compile: bool) -> Pace:
    """`timed(compiled)` gives the seconds spent in starting up, and then on each step."""
    eager = distributed.largest(timed(False)[1])
    if may_compile and eager * steps > _SECONDS_WORTH_COMPILING:
        try:
            start, compiled = map(distributed.largest, timed(True))
        except torch._dynamo.exc.TorchDynamoException:  # no Triton or no C compiler, as on Windows
            return Pace(eager, compiled=False)
        if start + compiled * steps < eager * steps:
            return Pace(compiled, compiled=True)
    return Pace(eager, compiled=False)
