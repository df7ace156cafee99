"""UniFormer-S (Li et al., 2022)."""

from torch import Tensor, nn

from voxwise.nets.attention import SelfAttention
from voxwise.nets.backbone import Backbone, Blueprint, Layers, Pyramid
from voxwise.nets.convolution import Conv
from voxwise.nets.layers import PatchEmbedding, TransformerBlock


class DynamicPosition(Conv):
    def __init__(self, channels: int) -> None:
        super().__init__(channels, channels, bias=True, groups=channels)

    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


def _block(channels: int, local: bool) -> nn.Module:
    if not local:
        return TransformerBlock(channels, SelfAttention(channels, channels // 64))
    aggregate = nn.Sequential(
        Conv(channels, channels, 1, bias=True),
        Conv(channels, channels, 5, bias=True, groups=channels),
        Conv(channels, channels, 1, bias=True),
    )
    return TransformerBlock(channels, aggregate, norm=nn.BatchNorm3d)


def uniformer_s(plan: Blueprint) -> Backbone:
    """Two stages that aggregate 5x5x5 neighbourhoods, then two with global attention.

    Departs from the video model in patch sizes that follow the input, depth included, and has no stochastic depth.
    """
    pyramid, channels = Pyramid(plan.shape), plan.inputs
    layers: list[nn.Module] = []
    for stage, (width, depth) in enumerate(((64, 3), (128, 4), (320, 8), (512, 3))):
        layers.append(PatchEmbedding(channels, plan.scaled(width), pyramid.halve() if stage else pyramid.patch(24)))
        channels = plan.scaled(width)
        for _ in range(depth):
            layers += [DynamicPosition(channels), _block(channels, local=stage < 2)]
    return Layers([*layers, nn.BatchNorm3d(channels)], channels)
