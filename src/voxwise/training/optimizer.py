"""The optimisers: Adam, AdamW, and Muon (Jordan et al., 2024) for the kernels of the backbone and of a deep neck."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from voxwise.core.recipe import Schedule
from voxwise.nets.layers import Chain
from voxwise.training.objectives import Objective

_MOMENTUM = 0.9
_STEP_SIZE = 0.6  # an update's root mean square, in learning rates; AdamW's is about 0.2
_BLOCK_ROWS = 128


def orthogonalised(matrices: Tensor) -> Tensor:
    """(N, R, C), with each matrix's singular values pushed towards 1 by Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT).mT
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(4):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


class Muon(torch.optim.AdamW):
    """AdamW, except that the first group moves along its orthogonalised momentum.

    PyTorch's own Muon takes no kernels, and computes in bf16 even where that is emulated.
    """

    def __init__(self, groups: list[dict[str, Any]], precision: torch.dtype) -> None:
        # A fused optimiser is trusted to skip an overflowed fp16 step by itself, which `step` would not do.
        super().__init__(groups, fused=precision != torch.float16)
        self.precision = torch.bfloat16 if precision == torch.bfloat16 else torch.float32

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        group = self.param_groups[0]
        for weight in (weight for weight in group["params"] if weight.grad is not None):
            if not self.state[weight]:
                self.state[weight]["momentum"] = torch.zeros_like(weight)
            momentum = self.state[weight]["momentum"].lerp_(weight.grad, 1 - _MOMENTUM)
            ahead = weight.grad.lerp_(momentum, _MOMENTUM).movedim(1, -1).to(self.precision)
            # A wide layer goes in blocks of output channels, or the iteration would cost more than the step.
            rows = _BLOCK_ROWS if len(weight) % _BLOCK_ROWS == 0 else len(weight)
            update = orthogonalised(ahead.reshape(len(weight) // rows, rows, -1))
            size = group["lr"] * _STEP_SIZE * math.sqrt(max(update.shape[1:]))
            weight.mul_(1 - 3 * group["lr"] * group["weight_decay"])
            weight.sub_(update.reshape(ahead.shape).movedim(-1, 1), alpha=size)
            weight.grad = None
        super().step()


def make_optimizer(objective: Objective, schedule: Schedule, precision: torch.dtype) -> torch.optim.Optimizer:
    network = objective.network
    deep = nn.ModuleList([network.backbones, *(own for own in network.neck.modules() if isinstance(own, Chain))])
    hidden = {
        layer.weight: None
        for layer in deep.modules()
        if schedule.optimizer == "muon" and isinstance(layer, nn.Conv3d | nn.Linear) and min(layer.weight.shape[:2]) > 4
    }
    others = [parameter for parameter in objective.parameters() if parameter not in hidden]
    groups: list[dict[str, Any]] = [
        {"params": list(hidden), "weight_decay": schedule.weight_decay},
        {"params": [p for p in others if p.ndim > 1], "weight_decay": schedule.weight_decay},
        {"params": [p for p in others if p.ndim <= 1], "weight_decay": 0.0},
    ]
    if hidden:
        return Muon(groups, precision)
    return (torch.optim.Adam if schedule.optimizer == "adam" else torch.optim.AdamW)(groups[1:], fused=True)
