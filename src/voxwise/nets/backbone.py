"""The contract that every backbone keeps, and how one fits itself to an input shape."""

import math
from dataclasses import dataclass
from typing import Literal

from torch import Tensor, nn

from voxwise.core.grid import Shape, as_shape
from voxwise.core.recipe import Architecture

# Where a map's cells lie on the input. Pools centre a cell on the middle of its block of 2, 4, 8... voxels, and odd
# strided kernels on its corner. A backbone that resizes its input stretches its cells evenly over it.
CellPlaces = Literal["middle", "corner", "stretched"]


@dataclass(frozen=True)
class Blueprint:
    """What a backbone is built from. The options that the model has are resolved in `options`."""

    inputs: int
    shape: Shape
    options: Architecture
    conditions: int = 1  # how many kinds of volume pass through; only dynamic convolutions ask

    def scaled(self, channels: int) -> int:
        """`channels` under the width option, in multiples of 4."""
        return max(4, 4 * round(channels * self.options.width / 4))


class Backbone(nn.Module):
    """Maps (N, C, D, H, W) to a tuple of channels-first feature maps, one a stream.

    Each map covers the whole input, so that a heat map over it can be stretched back onto the scan.
    """

    streams: dict[str, int]  # each stream's name and channels, in the tuple's order
    conditioned = False  # whether `forward` also takes each volume's condition, (N,)
    cell_places: CellPlaces = "middle"


class Layers(Backbone):
    """A backbone of one stream that is a plain sequence."""

    def __init__(self, layers: list[nn.Module], channels: int, cell_places: CellPlaces = "middle") -> None:
        super().__init__()
        self.cell_places = cell_places
        self.layers = nn.Sequential(*layers)
        self.streams = {"features": channels}

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        return (self.layers(x),)


class Pyramid:
    """Chooses strides as a network narrows, so that 28x28x28 and 14x112x112 both end in a sensible map."""

    def __init__(self, shape: Shape) -> None:
        self.shape = shape

    def halve(self) -> Shape:
        """The next stride: 2 along each axis that has 4 voxels and half as many as the longest."""
        stride = as_shape([2 if size >= 4 and 2 * size >= max(self.shape) else 1 for size in self.shape])
        self.shape = as_shape([-(-size // step) for size, step in zip(self.shape, stride, strict=True)])
        return stride

    def halve_to(self, side: int) -> list[Shape]:
        """The strides that bring the map down to at most `side` cubed voxels; none if it is that small."""
        strides = []
        while math.prod(self.shape) > side**3 and max(self.shape) >= 4:
            strides.append(self.halve())
        return strides

    def patch(self, side: int) -> Shape:
        """`halve_to` in one stride."""
        strides = self.halve_to(side)
        return as_shape([math.prod(stride[axis] for stride in strides) for axis in range(3)])
