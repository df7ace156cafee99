"""SSAN (Guo et al., 2021) as a compact 3D backbone, with slices in the place of a video's frames."""

from torch import Tensor, nn

from voxwise.core.grid import Shape
from voxwise.nets.attention import StridedAttention
from voxwise.nets.backbone import Backbone, Blueprint, Layers, Pyramid
from voxwise.nets.convolution import SliceConv
from voxwise.nets.layers import ChannelGate
from voxwise.nets.resnet import basic_block, stem


def _within_a_slice(shape: Shape) -> Shape:
    return shape[0], 1, 1


def _across_slices(shape: Shape) -> Shape:
    return 1, shape[1], shape[2]


class SeparableAttention(nn.Module):
    """Attention over positions and channels within each slice, and only then across slices."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.spatial = StridedAttention(channels, 1, _within_a_slice)
        self.channel = ChannelGate(channels, max(channels // 4, 8))
        self.temporal = StridedAttention(channels, 1, _across_slices)
        self.norm = nn.BatchNorm3d(channels)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.norm(self.temporal(self.spatial(x) + self.channel(x) * x))


def ssan(plan: Blueprint) -> Backbone:
    """A 2D residual network whose slices meet only in separable self-attention.

    Departs from the paper in a half-width ResNet-18 for its ResNet-50, a gate for its channel attention, and
    attention across slices that is per voxel and not per frame.
    """
    pyramid, channels = Pyramid(plan.shape), plan.scaled(32)
    layers = stem(plan.inputs, channels, pyramid, SliceConv)
    for stage in range(4):
        outputs = plan.scaled(32 << stage)
        layers.append(basic_block(channels, outputs, pyramid.halve() if stage else (1, 1, 1), SliceConv))
        layers += [SeparableAttention(outputs)] if stage else []
        layers.append(basic_block(outputs, outputs, conv=SliceConv))
        channels = outputs
    return Layers(layers, channels, cell_places="corner")
