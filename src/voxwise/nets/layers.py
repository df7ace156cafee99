"""Small layers that the catalogue shares. All take and give maps of shape (N, C, D, H, W)."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from voxwise.core.grid import Shape
from voxwise.nets.convolution import Conv, Size


def channels_last(x: Tensor) -> Tensor:
    """(N, C, D, H, W) -> (N, D, H, W, C): a free view in the memory layout that we train in."""
    return x.permute(0, 2, 3, 4, 1)


def channels_first(x: Tensor) -> Tensor:
    return x.permute(0, 4, 1, 2, 3)


def global_mean(x: Tensor, keepdim: bool = False) -> Tensor:
    mean = _GlobalMean.apply(x) if x.requires_grad else x.mean(dim=(2, 3, 4))
    return mean[..., None, None, None] if keepdim else mean


class _GlobalMean(torch.autograd.Function):
    """`mean`, whose own gradient comes in the default layout and slows every layer that it flows through."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.shape = x.shape
        return x.mean(dim=(2, 3, 4))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return (gradient / ctx.shape[2:].numel())[..., None, None, None].expand(ctx.shape)


def per_slice(operation: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Runs a 2D operation on every axial slice. PyTorch's 2D kernels are far faster than its 3D ones."""
    return operation(x.transpose(1, 2).flatten(0, 1)).unflatten(0, (-1, x.shape[2])).transpose(1, 2)


def resize(x: Tensor, shape: Sequence[int]) -> Tensor:
    """Trilinear resizing."""
    if tuple(x.shape[2:]) == tuple(shape):
        return x
    if x.shape[2] == shape[0]:
        return per_slice(lambda slices: F.interpolate(slices, tuple(shape[1:]), mode="bilinear"), x)
    return F.interpolate(x, tuple(shape), mode="trilinear")


def adaptive_mean(x: Tensor, shape: Sequence[int]) -> Tensor:
    """`adaptive_avg_pool3d`, by matrix products. MPS lacks that kernel, and its 2D one needs sizes that divide."""
    for axis, (size, count) in enumerate(zip(x.shape[2:], shape, strict=True), 2):
        if size != count:
            voxel, window = torch.arange(size, device=x.device)[:, None], torch.arange(count, device=x.device)
            overlaps = ((voxel + 1) * count > window * size) & (voxel * count < (window + 1) * size)
            x = (x.movedim(axis, -1) @ overlaps.to(x.dtype) / overlaps.sum(dim=0)).movedim(-1, axis)
    return x


class Pool(nn.Module):
    """Max or mean over non-overlapping blocks; a block at the far edge may be smaller."""

    def __init__(self, stride: Shape, kind: str = "max") -> None:
        super().__init__()
        self.stride, self.kind = stride, kind

    def forward(self, x: Tensor) -> Tensor:
        pool = F.max_pool2d if self.kind == "max" else F.avg_pool2d
        depth, height, width = self.stride
        if (height, width) != (1, 1):
            x = per_slice(lambda slices: pool(slices, (height, width), ceil_mode=True), x)
        if depth > 1:
            x = pool(x.flatten(3), (depth, 1), ceil_mode=True).unflatten(3, x.shape[3:])
        return x


class CBR(nn.Sequential):
    """Convolution without bias, BatchNorm, ReLU."""

    def __init__(self, inputs: int, outputs: int, kernel: Size = 3, stride: Size = 1) -> None:
        super().__init__(Conv(inputs, outputs, kernel, stride), nn.BatchNorm3d(outputs), nn.ReLU(inplace=True))


class Chain(nn.Sequential):
    """Layers that no shortcut passes."""


def bias_chains(network: nn.Module, bias: float) -> None:
    """Starts each chain's ReLUs mostly open.

    Half-closed ReLUs after BatchNorm scramble a signal a little more at every layer, until the gradients of two like
    cases are unrelated (Balduzzi et al., 2017). A short training never recovers from that.
    """
    for chain in (module for module in network.modules() if isinstance(module, Chain)):
        for norm in (module for module in chain.modules() if isinstance(module, nn.BatchNorm3d)):
            nn.init.constant_(norm.get_parameter("bias"), bias)


class ChannelNorm(nn.LayerNorm):
    """LayerNorm over each voxel's channels."""

    def forward(self, x: Tensor) -> Tensor:
        return channels_first(super().forward(channels_last(x)))


class MLP(nn.Sequential):
    """A Transformer's feed-forward network, voxel by voxel."""

    def __init__(self, channels: int, ratio: int = 4) -> None:
        hidden = channels * ratio
        super().__init__(Conv(channels, hidden, 1, bias=True), nn.GELU(), Conv(hidden, channels, 1, bias=True))


class ChannelGate(nn.Sequential):
    """Global mean, two layers and a sigmoid: (N, C, D, H, W) -> one weight a channel, (N, C, 1, 1, 1)."""

    def __init__(self, channels: int, hidden: int) -> None:
        super().__init__(nn.Linear(channels, hidden), nn.ReLU(), nn.Linear(hidden, channels), nn.Sigmoid())

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(global_mean(x))[..., None, None, None]


class TransformerBlock(nn.Module):
    """x + mixer(norm(x)), then x + feed_forward(norm(x))."""

    def __init__(
        self,
        channels: int,
        mixer: nn.Module,
        feed_forward: nn.Module | None = None,
        norm: Callable[[int], nn.Module] = ChannelNorm,
    ) -> None:
        super().__init__()
        self.norm1, self.mixer = norm(channels), mixer
        self.norm2, self.feed_forward = norm(channels), feed_forward or MLP(channels)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.mixer(self.norm1(x))
        return x + self.feed_forward(self.norm2(x))


class PatchEmbedding(nn.Sequential):
    """Each non-overlapping patch becomes one normalised token."""

    def __init__(self, inputs: int, outputs: int, patch: Shape) -> None:
        super().__init__(Conv(inputs, outputs, patch, patch, bias=True), ChannelNorm(outputs))
