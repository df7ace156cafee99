"""The processes that `torchrun` started to train one model together."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, distributed


def size() -> int:
    return distributed.get_world_size() if distributed.is_available() and distributed.is_initialized() else 1


def rank() -> int:
    return distributed.get_rank() if size() > 1 else 0


@contextmanager
def joined(device: torch.device) -> Iterator[torch.device]:
    """Joins the processes that the environment describes, if any, and gives this process's own device."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or size() > 1:
        yield device
        return
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield device
    finally:
        distributed.destroy_process_group()


def wait() -> None:
    if size() > 1:
        distributed.barrier()


def largest(value: float) -> float:
    """The largest of the processes' values, so that all of them decide alike."""
    values = [value] * size()
    if size() > 1:
        distributed.all_gather_object(values, value)
    return max(values)


def share(batch: Tensor) -> Tensor:
    """This process's part of a batch that every process has drawn alike."""
    return batch.chunk(size())[rank()]


def gathered(part: Tensor) -> Tensor:
    """The inverse of `share`; gradients flow back to the process that each part came from."""
    return _Gathered.apply(part) if size() > 1 else part


class _Gathered(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, part: Tensor) -> Tensor:
        parts = [torch.empty_like(part) for _ in range(size())]
        distributed.all_gather(parts, part.contiguous())
        return torch.cat(parts)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        # Every process computes the same loss of the whole, and the processes' gradients are then averaged.
        return size() * share(gradient)
