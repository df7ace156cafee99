"""The encoder of H2Former (He et al., 2023) in 3D."""

import torch
from torch import Tensor, nn

from voxwise.core.grid import Shape, as_shape
from voxwise.nets.attention import swin_pair
from voxwise.nets.backbone import Backbone, Blueprint, Layers, Pyramid
from voxwise.nets.convolution import Conv
from voxwise.nets.layers import ChannelNorm, global_mean
from voxwise.nets.resnet import basic_block, stem


class MSCA(nn.Module):
    """Multi-scale channel attention: tokens from patches of two sizes, weighed by efficient channel attention."""

    def __init__(self, inputs: int, outputs: int, stride: Shape) -> None:
        super().__init__()
        kernels = [as_shape([small if step == 2 else small - 1 for step in stride]) for small in (2, 4)]
        self.scales = nn.ModuleList(Conv(inputs, outputs // 2, kernel, stride, bias=True) for kernel in kernels)
        self.norm = ChannelNorm(outputs)
        self.neighbours = nn.Linear(3, 1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        y = self.norm(torch.cat([scale(x) for scale in self.scales], dim=1))
        gate = self.neighbours(nn.functional.pad(global_mean(y), (1, 1)).unfold(1, 3, 1)).sigmoid()
        return y * gate[..., None, None]


class HybridBlock(nn.Module):
    """Convolutional and multi-scale features, summed, then a pair of Swin blocks."""

    def __init__(self, inputs: int, outputs: int, stride: Shape, depth: int, heads: int) -> None:
        super().__init__()
        blocks = [basic_block(outputs, outputs) for _ in range(depth - 1)]
        self.convolutions = nn.Sequential(basic_block(inputs, outputs, stride), *blocks)
        self.msca = MSCA(inputs, outputs, stride)
        self.transformer = nn.Sequential(*swin_pair(outputs, heads))

    def forward(self, x: Tensor) -> Tensor:
        return self.transformer(self.convolutions(x) + self.msca(x))


def h2former(plan: Blueprint) -> Backbone:
    """ResNet-34's four stages as hybrid blocks.

    Departs from the 2D paper in 4x4x4 windows, and in keeping only its two smallest patch sizes: the larger
    ones would have thousands of weights a channel pair in 3D.
    """
    pyramid, channels = Pyramid(plan.shape), plan.scaled(64)
    layers = stem(plan.inputs, channels, pyramid)
    for stage, depth in enumerate((3, 4, 6, 3)):
        layers.append(HybridBlock(channels, plan.scaled(64 << stage), pyramid.halve(), depth, 2 << stage))
        channels = plan.scaled(64 << stage)
    return Layers([*layers, ChannelNorm(channels)], channels)
