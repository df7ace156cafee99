"""A fold's training state on disk, so that a run survives being killed.

Batches, augmentation and the learning rate are functions of the seed and the epoch, so weights, the optimiser's
moments and the epoch are the whole state.
"""

import json
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from voxwise.core.errors import InputError
from voxwise.core.files import atomic

_AT_RISK_SECONDS = 5

History = list[dict[str, float | None]]  # an epoch each: its loss and, where measured, the held-out loss and ranking
Tensors = dict[str, Tensor]


@dataclass
class Position:
    """How far a fold has come. Epochs of pre-training count too."""

    epochs: int = 0
    history: History = field(default_factory=list)
    best_ranking: float = -1.0


class Checkpoint:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._saved = self._epoch_began = time.monotonic()

    def epochs_done(self) -> int:
        return self.load(tensors=False)[0].epochs

    def load(self, tensors: bool = True) -> tuple[Position, dict[str, Tensors]]:
        """The position, and groups of tensors by name; the start, if nothing was saved."""
        if not self.path.is_file():
            return Position(), {}
        groups: dict[str, Tensors] = {}
        try:
            with safetensors.safe_open(self.path, "pt") as file:
                for key in file.keys() if tensors else ():
                    group, name = key.split("/", 1)
                    groups.setdefault(group, {})[name] = file.get_tensor(key).clone()
                return Position(**json.loads(file.metadata()["position"])), groups
        except safetensors.SafetensorError:
            raise InputError(f"{self.path} is damaged. Delete it, and that fold starts again.") from None

    def is_due(self) -> bool:
        """Asked after each epoch: would another one put more than a few seconds of work at risk?"""
        now = time.monotonic()
        epoch, self._epoch_began = now - self._epoch_began, now
        return now - self._saved + epoch >= _AT_RISK_SECONDS

    def save(self, position: Position, groups: dict[str, Tensors]) -> None:
        tensors = {
            f"{group}/{name}": tensor.cpu().contiguous()
            for group, own in groups.items()
            for name, tensor in own.items()
        }
        with atomic(self.path) as scratch:
            scratch.write_bytes(safetensors.torch.save(tensors, {"position": json.dumps(asdict(position))}))
        self._saved = self._epoch_began = time.monotonic()


def moments(optimizer: torch.optim.Optimizer, module: nn.Module) -> Tensors:
    return {
        f"{name}/{kind}": tensor
        for name, parameter in module.named_parameters()
        for kind, tensor in optimizer.state.get(parameter, {}).items()
    }


def restore_moments(optimizer: torch.optim.Optimizer, module: nn.Module, stored: Tensors) -> None:
    parameters = dict(module.named_parameters())
    for key, tensor in stored.items():
        name, kind = key.split("/")
        parameter = parameters[name]
        # The fused optimiser walks memory in order, so each moment must have its parameter's layout.
        restored = tensor.to(parameter.device) if kind == "step" else torch.empty_like(parameter).copy_(tensor)
        optimizer.state[parameter][kind] = restored
