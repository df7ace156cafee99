"""MSCSNN (Xu et al., 2020), as SDR-Former uses it: three residual networks at three resolutions."""

from dataclasses import replace

from torch import Tensor, nn

from voxwise.core.grid import as_shape
from voxwise.nets.backbone import Backbone, Blueprint, Pyramid
from voxwise.nets.layers import resize
from voxwise.nets.resnet import basic_block, resnet


class MSCSNN(Backbone):
    """Each branch is a ResNet-10, on the input at full, half or quarter resolution.

    Departs from the paper, whose branches see crops of three sizes, are trained apart with a cost-sensitive
    loss, and vote: here they see one crop, and one head is trained on their joined features.
    """

    cell_places = "corner"

    def __init__(self, plan: Blueprint) -> None:
        super().__init__()
        pyramid = Pyramid(plan.shape)
        self.steps = [(1, 1, 1), pyramid.halve(), pyramid.halve()]
        shapes = [plan.shape]
        for step in self.steps[1:]:
            shapes.append(as_shape([-(-size // by) for size, by in zip(shapes[-1], step, strict=True)]))
        branches = [resnet(replace(plan, shape=shape), (1, 1, 1, 1), basic_block) for shape in shapes]
        self.branches = nn.ModuleList(branches)
        self.streams = dict.fromkeys(("full", "half", "quarter"), branches[0].streams["features"])

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        maps = []
        for branch, step in zip(self.branches, self.steps, strict=True):
            x = resize(x, [-(-size // by) for size, by in zip(x.shape[2:], step, strict=True)])
            maps += branch(x)
        return tuple(maps)
