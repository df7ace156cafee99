"""Ways to convolve on the CPU that, at some shapes, beat oneDNN's direct one."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from voxwise.core.grid import Shape


def as_product(x: Tensor, weight: Tensor, bias: Tensor | None, stride: Shape) -> Tensor:
    """An unpadded convolution as one matrix product with each output voxel's neighbourhood.

    On a small map with many channels, oneDNN spends longer rearranging the kernel than applying it.
    """
    windows = torch.arange(x.shape[2:].numel()).view(x.shape[2:])
    for axis, (size, step) in enumerate(zip(weight.shape[2:], stride, strict=True)):
        windows = windows.unfold(axis, size, step)
    rows = x.permute(0, 2, 3, 4, 1).flatten(1, 3).index_select(1, windows.flatten())
    y = F.linear(rows.view(len(x), *windows.shape[:3], -1), weight.permute(0, 2, 3, 4, 1).flatten(1), bias)
    return y.permute(0, 4, 1, 2, 3)


def winograd(x: Tensor, weight: Tensor) -> Tensor:
    """A 3x3x3 convolution by F(2, 3) along D (Lavin and Gray, 2016): two slices from four 2D convolutions, not six.

    Where D is odd it runs along H, which must then be even.
    """
    if x.shape[2] % 2:
        across = x.transpose(2, 3).contiguous(memory_format=torch.channels_last_3d)
        return winograd(across, weight.transpose(2, 3)).transpose(2, 3).contiguous(memory_format=torch.channels_last_3d)
    first, middle, last = weight.unbind(2)
    kernels = first, (first + middle + last) / 2, (first - middle + last) / 2, last
    products = [
        F.conv2d(slices.permute(0, 3, 1, 2), kernel.to(x.dtype, memory_format=torch.channels_last), padding=1)
        for slices, kernel in zip(_Spread.apply(x.permute(0, 2, 3, 4, 1)), kernels, strict=True)
    ]
    y = _Gathered.apply(*(product.permute(0, 2, 3, 1) for product in products))
    return y.view(len(x), *x.shape[2:], -1).permute(0, 4, 1, 2, 3)


class _Spread(torch.autograd.Function):
    """(N, D, H, W, C) -> four of (N D / 2, H, W, C). Autograd's own gradient would copy each slice four times."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> tuple[Tensor, ...]:
        ctx.shape, even, odd = x.shape, x[:, 0::2], x[:, 1::2]
        before, after = -odd, even.clone(memory_format=torch.contiguous_format)
        before[:, 1:] += odd[:, :-1]
        after[:, :-1] -= even[:, 1:]
        return tuple(slices.flatten(0, 1) for slices in (before, even + odd, odd - even, after))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Tensor:
        before, total, difference, after = (own.unflatten(0, (ctx.shape[0], -1)) for own in gradients)
        x = before.new_empty(ctx.shape)
        torch.sub(total, difference, out=x[:, 0::2]).add_(after)[:, 1:] -= after[:, :-1]
        torch.add(total, difference, out=x[:, 1::2]).sub_(before)[:, :-1] += before[:, 1:]
        return x


class _Gathered(torch.autograd.Function):
    """Four of (N D / 2, H, W, C) -> (N D / 2, 2, H, W, C)."""

    @staticmethod
    def forward(ctx: Any, before: Tensor, total: Tensor, difference: Tensor, after: Tensor) -> Tensor:
        y = before.new_empty(len(before), 2, *before.shape[1:])
        torch.add(total, difference, out=y[:, 0]).add_(before)
        torch.sub(total, difference, out=y[:, 1]).sub_(after)
        return y

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, ...]:
        even, odd = gradient.unbind(1)
        return even.contiguous(), even + odd, even - odd, -odd


class Depthwise(torch.autograd.Function):
    """A stride-1 convolution of each channel with its own odd kernel, computed in fp32.

    oneDNN's 3D backward pass takes fifteen times its forward one, so both gradients are written as forward passes.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, precision: torch.dtype) -> Tensor:
        padded = _with_margin(x, weight)
        ctx.save_for_backward(padded, weight)
        return F.conv3d(padded, weight, bias, groups=len(weight)).to(precision)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor | None, None]:
        padded, weight = ctx.saved_tensors
        of_x = F.conv3d(_with_margin(gradient, weight), weight.flip(2, 3, 4), groups=len(weight))
        of_weight = torch.zeros_like(weight)
        for case, own in zip(padded.split(1), gradient.float(), strict=True):
            of_weight += F.conv3d(case, own[:, None], groups=len(weight)).transpose(0, 1)
        of_bias = gradient.sum(dim=(0, 2, 3, 4), dtype=weight.dtype) if ctx.needs_input_grad[2] else None
        return of_x, of_weight, of_bias, None


def _with_margin(x: Tensor, weight: Tensor) -> Tensor:
    """In fp32 and channels-last. Left to pad shallow maps itself, oneDNN has given wrong results."""
    margins = [size // 2 for size in reversed(weight.shape[2:]) for _ in range(2)]
    return F.pad(x.permute(0, 2, 3, 4, 1), [0, 0, *margins]).float().permute(0, 4, 1, 2, 3)
