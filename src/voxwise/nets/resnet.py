"""Residual networks (He et al., 2016) in 3D."""

from collections.abc import Callable

from torch import Tensor, nn

from voxwise.core.grid import Shape, as_shape
from voxwise.nets.backbone import Backbone, Blueprint, Layers, Pyramid
from voxwise.nets.cdtransformer import cd_block
from voxwise.nets.convolution import ACSConv, Conv, Size, SliceConv
from voxwise.nets.layers import CBR, Pool

Convolution = Callable[[int, int, int, Size], nn.Module]
CONVOLUTIONS: dict[str | None, Convolution] = {None: Conv, "3d": Conv, "2.5d": SliceConv, "acs": ACSConv}
UNIT = (1, 1, 1)


class Residual(nn.Module):
    """ReLU(BatchNorm(layers(x)) + x), where x is projected if the shape changes."""

    def __init__(self, layers: list[nn.Module], inputs: int, outputs: int, stride: Shape) -> None:
        super().__init__()
        self.layers = nn.Sequential(*layers, nn.BatchNorm3d(outputs))
        self.shortcut: nn.Module = nn.Identity()
        if inputs != outputs or stride != UNIT:
            self.shortcut = nn.Sequential(Conv(inputs, outputs, 1, stride), nn.BatchNorm3d(outputs))

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x).add_(self.shortcut(x)).relu_()


def norm_relu(channels: int) -> list[nn.Module]:
    return [nn.BatchNorm3d(channels), nn.ReLU(inplace=True)]


def basic_block(inputs: int, outputs: int, stride: Shape = UNIT, conv: Convolution = Conv) -> Residual:
    layers = [conv(inputs, outputs, 3, stride), *norm_relu(outputs), conv(outputs, outputs, 3, 1)]
    return Residual(layers, inputs, outputs, stride)


def bottleneck(inputs: int, outputs: int, stride: Shape = UNIT, conv: Convolution = Conv) -> Residual:
    inner = outputs // 4
    layers = [
        CBR(inputs, inner, 1),
        conv(inner, inner, 3, stride),
        *norm_relu(inner),
        Conv(inner, outputs, 1),
    ]
    return Residual(layers, inputs, outputs, stride)


def stem(inputs: int, outputs: int, pyramid: Pyramid, conv: Convolution = Conv) -> list[nn.Module]:
    """ResNet's strided convolution and max-pool, each only while the map is larger than 32 cubed.

    A small input thus gets the 3x3x3 stride-1 stem of MedMNIST's baselines.
    """
    first, *pools = pyramid.halve_to(32) or [UNIT]
    return [conv(inputs, outputs, 3, first), *norm_relu(outputs), *map(Pool, pools)]


def resnet(
    plan: Blueprint,
    depths: tuple[int, ...],
    block: Callable[[int, int, Shape, Convolution], nn.Module],
    last_stage: Convolution | None = None,
) -> Backbone:
    """Four stages. With the `attention` option, each ends in a Transformer block (CdTransformer, section 4.4).

    Departs from He et al. in the stem: its kernel is 3x3x3, not 7x7, and its strides follow the input.
    """
    pyramid, conv = Pyramid(plan.shape), CONVOLUTIONS[plan.options.convolution]
    channels = plan.scaled(64)
    layers = stem(plan.inputs, channels, pyramid, conv)
    for stage, depth in enumerate(depths):
        outputs = plan.scaled(64 << stage) * (4 if block is bottleneck else 1)
        for index in range(depth):
            stage_conv = last_stage if last_stage and stage == 3 else conv
            layers.append(block(channels, outputs, pyramid.halve() if stage and not index else UNIT, stage_conv))
            channels = outputs
        if plan.options.attention not in (None, "none"):
            layers.append(cd_block(channels, 2 << stage, plan.options))
    return Layers(layers, channels, cell_places="corner")


def resnet18(plan: Blueprint) -> Backbone:
    return resnet(plan, (2, 2, 2, 2), basic_block)


def resnet50(plan: Blueprint) -> Backbone:
    return resnet(plan, (3, 4, 6, 3), bottleneck)


def _strided_stem(plan: Blueprint, pyramid: Pyramid, even: bool) -> list[nn.Module]:
    """Down to at most 20 cubed cells of 32 channels. An even kernel centres each cell on the voxels that it covers."""
    strides = pyramid.halve_to(20) or [UNIT]
    widths = [plan.inputs, *[plan.scaled(16)] * (len(strides) - 1), plan.scaled(32)]
    return [
        CBR(widths[index], widths[index + 1], as_shape([2 + step for step in stride]) if even else 3, stride)
        for index, stride in enumerate(strides)
    ]


def compact(plan: Blueprint) -> Backbone:
    """The default: a strided stem, then a convolution and two residual blocks with max-pools between them."""
    pyramid = Pyramid(plan.shape)
    layers = [*_strided_stem(plan, pyramid, even=True), CBR(plan.scaled(32), plan.scaled(32))]
    for channels in (32, 64):
        layers += [Pool(pyramid.halve()), basic_block(plan.scaled(channels), plan.scaled(2 * channels))]
    return Layers(layers, plan.scaled(128))


def resnet8(plan: Blueprint) -> Backbone:
    """A strided stem and three residual blocks."""
    pyramid, channels = Pyramid(plan.shape), plan.scaled(32)
    layers = _strided_stem(plan, pyramid, even=False)
    for stage in range(3):
        outputs = plan.scaled(32 << stage)
        layers.append(basic_block(channels, outputs, pyramid.halve() if stage else UNIT))
        channels = outputs
    return Layers(layers, channels, cell_places="corner")
