"""One tuned optimisation step: bf16 where the hardware has it, channels-last, a fused optimiser."""

import ctypes
import math
import platform
from typing import Any

import torch
from torch import Tensor, nn

from voxwise.core.recipe import Schedule
from voxwise.inference.device import has_bf16, place
from voxwise.training import team


def learning_rate(schedule: Schedule, progress: float) -> float:
    """The rate when a share `progress` of training has passed."""
    assert schedule.learning_rate
    if progress < schedule.warmup:
        factor = progress / schedule.warmup
    elif schedule.decay == "cosine":
        factor = (1 + math.cos(math.pi * (progress - schedule.warmup) / (1 - schedule.warmup))) / 2
    else:
        factor = 0.1 ** ((progress >= 0.5) + (progress >= 0.75)) if schedule.decay == "steps" else 1
    return schedule.learning_rate * factor


def keep_freed_memory() -> None:
    """Stops glibc from returning each large activation to the kernel, only to fault it in again next step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4
        ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)
        ctypes.CDLL(None).mallopt(mmap_max, 0)


class Stepper:
    """Optimises `objective`, a module that returns its loss."""

    def __init__(self, objective: nn.Module, schedule: Schedule, device: torch.device) -> None:
        place(objective, device)
        if device.type == "cpu":
            keep_freed_memory()
        if team.size() > 1:
            # Pre-training leaves the head unused, as an absent phase does its backbone.
            objective = nn.parallel.DistributedDataParallel(objective, find_unused_parameters=True)
        self.objective, self.schedule, self.device = objective, schedule, device
        self.bf16 = has_bf16(device)
        self.parameters = list(objective.parameters())
        groups = [
            {"params": [p for p in self.parameters if p.ndim > 1], "weight_decay": schedule.weight_decay},
            {"params": [p for p in self.parameters if p.ndim <= 1], "weight_decay": 0.0},
        ]
        self.optimizer = (torch.optim.AdamW if schedule.optimizer == "adamw" else torch.optim.Adam)(groups, fused=True)

    def __call__(self, progress: float, *inputs: Any) -> Tensor:
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate(self.schedule, progress)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16):
            loss = self.objective(*inputs)
        loss.backward()
        if self.schedule.gradient_clip:
            nn.utils.clip_grad_norm_(self.parameters, self.schedule.gradient_clip, foreach=self.device.type != "mps")
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss.detach()
