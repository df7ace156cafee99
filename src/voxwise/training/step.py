"""One tuned optimisation step: half precision where the hardware has it, channels-last, a fused optimiser."""

import math
from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor, nn

from voxwise.core.recipe import Schedule
from voxwise.nets.device import place, training_precision
from voxwise.training import distributed, memory
from voxwise.training.network import Batch
from voxwise.training.objectives import Objective
from voxwise.training.optimizer import make_optimizer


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


class Stepper:
    """Optimises `objective` on batches. One that does not fit in memory is split, and its gradients are summed."""

    def __init__(self, objective: Objective, schedule: Schedule, device: torch.device, compiled: bool = False) -> None:
        place(objective, device)
        self.objective, self.schedule, self.device = objective, schedule, device
        self.shared = None
        if distributed.size() > 1:
            # Pre-training leaves the head unused, as an absent phase does its backbone.
            self.shared = nn.parallel.DistributedDataParallel(objective, find_unused_parameters=True)
        self.loss = torch.compile(self.shared or objective) if compiled else self.shared or objective
        self.precision = training_precision(device)
        self.scaler = torch.GradScaler(device.type, enabled=self.precision == torch.float16)
        self.parameters = list(objective.parameters())
        self.optimizer = make_optimizer(objective, schedule, self.precision)
        self.parts = 0  # settled by the first batch

    def __call__(self, progress: float, batch: Batch, targets: Tensor, random: np.random.Generator) -> Tensor:
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate(self.schedule, progress)
        self.parts = self.parts or self._parts(batch)
        # Each part gives every process the same number of cases.
        sizes = [
            len(part) * distributed.size()
            for part in np.array_split(range(len(targets) // distributed.size()), self.parts)
        ]
        total = torch.zeros((), device=self.device)
        for index, (*inputs, own) in enumerate(zip(*(whole.split(sizes) for whole in (*batch, targets)), strict=True)):
            with self.shared.no_sync() if self.shared and index + 1 < self.parts else nullcontext():
                with self._autocast():
                    loss = self.loss(tuple(inputs), own, random) * (len(own) / len(targets))
                self.scaler.scale(loss).backward()
            total += loss.detach()
        self.scaler.unscale_(self.optimizer)
        if self.schedule.gradient_clip:
            nn.utils.clip_grad_norm_(self.parameters, self.schedule.gradient_clip, foreach=self.device.type != "mps")
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        return total

    def _autocast(self) -> torch.autocast:
        half = self.precision != torch.float32
        return torch.autocast(self.device.type, self.precision if half else None, enabled=half)

    def _parts(self, batch: Batch) -> int:
        network = self.objective.network
        with self._autocast():
            # In evaluation mode, so that BatchNorm's statistics do not move.
            kept = memory.kept_bytes(network.eval(), *(whole[:2] for whole in batch[:2])) / 2
        network.train()
        views = 2 if self.objective.contrastive else 1
        return int(
            distributed.largest(memory.parts_needed(views * kept, len(batch[0]) // distributed.size(), self.device))
        )
