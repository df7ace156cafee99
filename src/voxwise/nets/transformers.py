"""ViT, Swin and nnFormer's encoder, as compact 3D backbones."""

import torch
from torch import Tensor, nn

from voxwise.core.grid import Shape
from voxwise.nets.attention import global_blocks, swin_pair
from voxwise.nets.backbone import Backbone, Blueprint, Layers, Pyramid
from voxwise.nets.convolution import Conv
from voxwise.nets.layers import ChannelNorm, PatchEmbedding, resize


class Positions(nn.Module):
    """Adds a learned embedding to each token, stretched if the map has another shape than planned."""

    def __init__(self, channels: int, shape: Shape) -> None:
        super().__init__()
        self.embedding = nn.Parameter(0.02 * torch.randn(1, channels, *shape))

    def forward(self, x: Tensor) -> Tensor:
        return x + resize(self.embedding, x.shape[2:])


def patch_tokens(inputs: int, channels: int, shape: Shape, side: int) -> nn.Sequential:
    """At most `side` cubed tokens, with their positions."""
    pyramid = Pyramid(shape)
    patch = pyramid.patch(side)
    return nn.Sequential(Conv(inputs, channels, patch, patch, bias=True), Positions(channels, pyramid.shape))


def vit(plan: Blueprint) -> Backbone:
    """ViT (Dosovitskiy et al., 2021): global attention among patches.

    Departs from the paper in having six blocks of width 192, and in pooling the tokens, with no class token.
    """
    channels = plan.scaled(192)
    layers = [
        patch_tokens(plan.inputs, channels, plan.shape, 8),
        *global_blocks(channels, 3, 6),
        ChannelNorm(channels),
    ]
    return Layers(layers, channels)


def swin(plan: Blueprint) -> Backbone:
    """Swin (Liu et al., 2021): shifted windows, with patches merged between stages.

    Departs from Swin-T in half the width, two blocks in every stage, and 4x4x4 windows.
    """
    pyramid, channels = Pyramid(plan.shape), plan.inputs
    layers: list[nn.Module] = []
    for stage in range(4):
        outputs = plan.scaled(48 << stage)
        layers += [PatchEmbedding(channels, outputs, pyramid.halve() if stage else pyramid.patch(24))]
        layers += swin_pair(outputs, 3 << stage)
        channels = outputs
    return Layers([*layers, ChannelNorm(channels)], channels)


def nnformer(plan: Blueprint) -> Backbone:
    """nnFormer's encoder and bottleneck (Zhou et al., 2023): a convolutional embedding, two stages of local
    volume attention, two of global attention, and strided convolutions between them.

    Departs from the paper in a width of 48 at the first stage, and 4x4x4 volumes throughout.
    """
    pyramid, channels = Pyramid(plan.shape), plan.inputs
    layers: list[nn.Module] = []
    for stride in [*pyramid.halve_to(24), (1, 1, 1)]:
        layers += [
            Conv(channels, plan.scaled(48), 3, stride, bias=True),
            nn.GELU(),
            ChannelNorm(plan.scaled(48)),
        ]
        channels = plan.scaled(48)
    for stage in range(4):
        if stage:
            layers += [
                nn.GELU(),
                ChannelNorm(channels),
                Conv(channels, plan.scaled(48 << stage), 3, pyramid.halve()),
            ]
            channels = plan.scaled(48 << stage)
        layers += swin_pair(channels, 3 << stage) if stage < 2 else global_blocks(channels, 3 << stage, 2)
    return Layers([*layers, ChannelNorm(channels)], channels, cell_places="corner")
