"""DenseNet-121 (Huang et al., 2017) in 3D."""

import torch
from torch import Tensor, nn

from voxwise.nets.backbone import Backbone, Blueprint, Layers, Pyramid
from voxwise.nets.convolution import Conv
from voxwise.nets.layers import CBR, Pool
from voxwise.nets.resnet import norm_relu, stem


class DenseLayer(nn.Sequential):
    def __init__(self, inputs: int, growth: int) -> None:
        super().__init__(*norm_relu(inputs), CBR(inputs, 4 * growth, 1), Conv(4 * growth, growth))

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x, super().forward(x)], dim=1)


def densenet121(plan: Blueprint) -> Backbone:
    """Departs from the paper in the stem, which is the ResNets', and in pools that follow the input."""
    pyramid, growth, channels = Pyramid(plan.shape), plan.scaled(32), plan.scaled(64)
    layers = stem(plan.inputs, channels, pyramid)
    for block, depth in enumerate((6, 12, 24, 16)):
        if block:
            # Averaging and a 1x1x1 convolution commute, and this order is the cheaper.
            layers += [*norm_relu(channels), Pool(pyramid.halve(), "mean"), Conv(channels, channels // 2, 1)]
            channels //= 2
        layers += [DenseLayer(channels + index * growth, growth) for index in range(depth)]
        channels += depth * growth
    return Layers([*layers, *norm_relu(channels)], channels)
