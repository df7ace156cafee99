"""A slice encoder: DINOv2's ViT-S/14 (Oquab et al., 2024) over axial, coronal and sagittal slabs."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from voxwise.nets.attention import SelfAttention
from voxwise.nets.backbone import Backbone, Blueprint
from voxwise.nets.classifier import Neck
from voxwise.nets.convolution import Conv
from voxwise.nets.layers import ChannelNorm, TransformerBlock, adaptive_mean, resize

CELLS = 5  # the slabs along each axis, and the patches along each side of a slab
PATCH = 14


class SliceEncoder(Backbone):
    """Each slab is one picture, whose three colours are its thirds. The planes' tokens are averaged on one grid."""

    def __init__(self, plan: Blueprint) -> None:
        super().__init__()
        channels, norm = plan.scaled(384), partial(ChannelNorm, eps=1e-6)
        self.streams = {"features": channels}
        self.grey = nn.Parameter(torch.full((plan.inputs,), 1 / plan.inputs))
        self.patches = nn.Linear(3 * PATCH**2, channels)
        self.positions = nn.Parameter(0.02 * torch.randn(1 + CELLS**2, channels))  # the first is the class token
        blocks = [TransformerBlock(channels, SelfAttention(channels, 6), norm=norm) for _ in range(12)]
        self.blocks = nn.Sequential(*blocks, norm(channels))

    def pictures(self, x: Tensor) -> Tensor:
        """(N, 3, 70, 70) -> the patches' tokens, (N, C, 5, 5)."""
        patches = x.unflatten(2, (CELLS, PATCH)).unflatten(4, (CELLS, PATCH)).permute(0, 2, 4, 1, 3, 5)
        tokens = F.pad(self.patches(patches.flatten(3).flatten(1, 2)), (0, 0, 1, 0)) + self.positions
        return self.blocks(tokens.mT[:, :, None, None])[:, :, 0, 0, 1:].unflatten(2, (CELLS, CELLS))

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        grey, planes = (x * self.grey[:, None, None, None]).sum(dim=1, keepdim=True), []
        for axis in (2, 3, 4):
            facing = grey.movedim(axis, 2)
            thirds = adaptive_mean(facing, (3 * CELLS, *facing.shape[3:]))
            slabs = resize(thirds, (3 * CELLS, CELLS * PATCH, CELLS * PATCH))
            tokens = self.pictures(slabs.reshape(-1, 3, CELLS * PATCH, CELLS * PATCH))
            planes.append(tokens.unflatten(0, (-1, CELLS)).movedim(1, axis))
        return ((planes[0] + planes[1] + planes[2]) / 3,)


class AttentionNeck(Neck):
    """A mean over the cells, with learned weights (Ilse et al., 2018)."""

    def __init__(self, plan: Blueprint, streams: list[int], merged: list[int]) -> None:
        super().__init__(plan, streams, merged)
        self.score = nn.Sequential(Conv(self.channels, 64, 1, bias=True), nn.Tanh(), Conv(64, 1, 1))

    def pool(self, x: Tensor) -> Tensor:
        return (x.flatten(2) * self.score(x).flatten(2).softmax(dim=2)).sum(dim=2)
