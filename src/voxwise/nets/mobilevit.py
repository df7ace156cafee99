"""MobileViT (Mehta and Rastegari, 2022) as a compact 3D backbone."""

import torch
from torch import Tensor, nn

from voxwise.core.grid import Shape
from voxwise.nets.attention import StridedAttention
from voxwise.nets.backbone import Backbone, Blueprint, Layers, Pyramid
from voxwise.nets.convolution import Conv, Size
from voxwise.nets.layers import MLP, ChannelNorm, TransformerBlock


def _conv(inputs: int, outputs: int, kernel: int, stride: Size = 1, groups: int = 1) -> nn.Sequential:
    return nn.Sequential(Conv(inputs, outputs, kernel, stride, groups=groups), nn.BatchNorm3d(outputs), nn.SiLU())


def _inverted_residual(inputs: int, outputs: int, stride: Shape) -> nn.Sequential:
    """MobileNetV2's block. Each one here changes the width, so none has a shortcut."""
    wide = 2 * inputs
    return nn.Sequential(
        _conv(inputs, wide, 1),
        _conv(wide, wide, 3, stride, wide),
        Conv(wide, outputs, 1),
        nn.BatchNorm3d(outputs),
    )


def _patch(shape: Shape) -> Shape:
    return 2, 2, 2


class MobileViTBlock(nn.Module):
    """A local convolution, attention among the voxels at the same place in every 2x2x2 patch, and fusion."""

    def __init__(self, channels: int, width: int, depth: int) -> None:
        super().__init__()
        blocks = [TransformerBlock(width, StridedAttention(width, 4, _patch), MLP(width, 2)) for _ in range(depth)]
        self.layers = nn.Sequential(
            _conv(channels, channels, 3),
            Conv(channels, width, 1),
            *blocks,
            ChannelNorm(width),
            _conv(width, channels, 1),
        )
        self.fuse = _conv(2 * channels, channels, 3)

    def forward(self, x: Tensor) -> Tensor:
        return self.fuse(torch.cat([x, self.layers(x)], dim=1))


def mobilevit(plan: Blueprint) -> Backbone:
    """MobileViT-XXS's widths and depths. Departs from it in one MobileNet block, not four, before the first
    MobileViT block, and in strides that follow the input.
    """
    pyramid, channels = Pyramid(plan.shape), plan.scaled(24)
    first, *rest = pyramid.halve_to(24) or [(1, 1, 1)]
    layers: list[nn.Module] = [_conv(plan.inputs, plan.scaled(16), 3, first)]
    layers += [_conv(plan.scaled(16), plan.scaled(16), 3, stride) for stride in rest]
    layers.append(_inverted_residual(plan.scaled(16), channels, (1, 1, 1)))
    for outputs, width, depth in ((48, 64, 2), (64, 80, 4), (80, 96, 3)):
        layers.append(_inverted_residual(channels, plan.scaled(outputs), pyramid.halve()))
        channels = plan.scaled(outputs)
        layers.append(MobileViTBlock(channels, plan.scaled(width), depth))
    return Layers([*layers, _conv(channels, 4 * channels, 1)], 4 * channels, cell_places="corner")
