"""CrossViT (Chen et al., 2021) as a compact 3D backbone."""

import torch
from torch import Tensor, nn

from voxwise.nets.attention import as_map, attend, global_blocks, head_count, tokens
from voxwise.nets.backbone import Backbone, Blueprint
from voxwise.nets.transformers import patch_tokens

_ROUNDS = 3


class CrossAttention(nn.Module):
    """One branch's class token queries the other branch's patches, and returns with what it found."""

    def __init__(self, own: int, other: int) -> None:
        super().__init__()
        self.heads = head_count(other, 3)
        self.out = nn.Sequential(nn.LayerNorm(own), nn.GELU(), nn.Linear(own, other))
        self.back = nn.Sequential(nn.LayerNorm(other), nn.GELU(), nn.Linear(other, own))
        self.norm = nn.LayerNorm(other)
        self.q, self.kv, self.project = (
            nn.Linear(other, other),
            nn.Linear(other, 2 * other),
            nn.Linear(other, other),
        )

    def forward(self, own: Tensor, other: Tensor) -> Tensor:
        """Sequences (N, 1 + L, C) that begin with their class token -> `own` with a new class token."""
        token = self.out(own[:, :1])
        joined = self.norm(torch.cat([token, other[:, 1:]], dim=1))
        k, v = self.kv(joined).chunk(2, dim=2)
        token = token + self.project(attend(self.q(joined[:, :1]), k, v, self.heads))
        return torch.cat([self.back(token), own[:, 1:]], dim=1)


class Branch(nn.Module):
    def __init__(self, plan: Blueprint, channels: int, other: int, side: int, depth: int) -> None:
        super().__init__()
        self.patches = patch_tokens(plan.inputs, channels, plan.shape, side)
        self.token = nn.Parameter(0.02 * torch.randn(channels))
        self.encoders = nn.ModuleList(nn.Sequential(*global_blocks(channels, 3, depth)) for _ in range(_ROUNDS))
        self.crossings = nn.ModuleList(CrossAttention(channels, other) for _ in range(_ROUNDS))
        self.norm = nn.LayerNorm(channels)


class CrossViT(Backbone):
    """A narrow branch on small patches and a wide one on large patches, fused through their class tokens.

    Departs from the paper in having two blocks a round in the wide branch, and in its output: the class token
    is added to every patch, so that each branch gives a map.
    """

    def __init__(self, plan: Blueprint) -> None:
        super().__init__()
        self.streams = {"small": plan.scaled(96), "large": plan.scaled(192)}
        small, large = self.streams.values()
        self.small, self.large = Branch(plan, small, large, 8, 1), Branch(plan, large, small, 4, 2)

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        branches = self.small, self.large
        maps = [branch.patches(x) for branch in branches]
        sequences = [
            torch.cat([branch.token.expand(x.shape[0], 1, -1), tokens(patches)], dim=1)
            for branch, patches in zip(branches, maps, strict=True)
        ]
        for index in range(_ROUNDS):
            small, large = (
                tokens(branch.encoders[index](as_map(sequence, (sequence.shape[1], 1, 1))))
                for branch, sequence in zip(branches, sequences, strict=True)
            )
            sequences = [self.small.crossings[index](small, large), self.large.crossings[index](large, small)]
        return tuple(
            as_map(branch.norm(sequence[:, 1:] + sequence[:, :1]), patches.shape[2:])
            for branch, sequence, patches in zip(branches, sequences, maps, strict=True)
        )
