"""M3T (Jang and Hwang, 2022) as a compact backbone."""

import torch
from torch import Tensor, nn

from voxwise.nets.attention import global_blocks
from voxwise.nets.backbone import Backbone, Blueprint, Pyramid
from voxwise.nets.convolution import SliceConv
from voxwise.nets.layers import CBR, MLP, ChannelNorm
from voxwise.nets.resnet import basic_block
from voxwise.nets.transformers import Positions


class M3T(Backbone):
    """A 3D CNN, then one 2D CNN that turns every slice of all three planes into a token, then a Transformer.

    Departs from the paper in a strided 3x3x3 CNN, a small 2D network with no pretraining, four blocks, and no
    class or separator tokens: a voxel of the output is the sum of the tokens of its three slices.
    """

    def __init__(self, plan: Blueprint) -> None:
        super().__init__()
        pyramid, narrow, width = Pyramid(plan.shape), plan.scaled(32), plan.scaled(128)
        strides = [*pyramid.halve_to(16), (1, 1, 1)]
        self.volume = nn.Sequential(
            *(CBR(narrow if index else plan.inputs, narrow, 3, stride) for index, stride in enumerate(strides))
        )
        self.slices = nn.Sequential(
            basic_block(narrow, plan.scaled(64), (1, 2, 2), SliceConv),
            basic_block(plan.scaled(64), width, (1, 2, 2), SliceConv),
        )
        self.projection = MLP(width, 2)
        # One table a plane, so it encodes both the plane and the slice.
        self.positions = nn.ModuleList(Positions(width, (size, 1, 1)) for size in pyramid.shape)
        self.encoder = nn.Sequential(*global_blocks(width, 8, 4), ChannelNorm(width))
        self.streams = {"features": width}

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        x = self.volume(x)
        planes = [
            position(self.projection(self.slices(x.movedim(axis, 2)).mean(dim=(3, 4), keepdim=True)))
            for axis, position in enumerate(self.positions, 2)
        ]
        d, h, w = self.encoder(torch.cat(planes, dim=2)).split(list(x.shape[2:]), dim=2)
        return (d + h.movedim(2, 3) + w.movedim(2, 4),)
