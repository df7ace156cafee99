"""A slice encoder: DINOv2's ViT-S/14 (Oquab et al., 2024) over axial, coronal and sagittal slabs."""

import torch
from torch import Tensor, nn

from voxwise.nets.backbone import Backbone, Blueprint
from voxwise.nets.classifier import Neck
from voxwise.nets.convolution import Conv
from voxwise.nets.layers import adaptive_mean, resize
from voxwise.nets.vit import CHANNELS, PATCH, PictureTransformer

CELLS = 5  # the slabs along each axis, and the patches along each side of a slab


class SliceEncoder(PictureTransformer, Backbone):
    """Each slab is one picture, whose three colours are its thirds. The planes' tokens are averaged on one grid."""

    cell_places = "stretched"

    def __init__(self, plan: Blueprint) -> None:
        super().__init__(plan.scaled(CHANNELS), CELLS)
        self.streams = {"features": plan.scaled(CHANNELS)}
        self.grey = nn.Parameter(torch.full((plan.inputs,), 1 / plan.inputs))

    def pictures(self, x: Tensor) -> Tensor:
        """(N, 3, 70, 70) -> the patches' tokens, (N, C, 5, 5)."""
        return self.tokens(x)[:, :, 1:].unflatten(2, (CELLS, CELLS))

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
