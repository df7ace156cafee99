"""CdTransformer (Zhu, Fu and Li, IJCAI 2024): CAM and IdFN.

The paper gives the blocks, heads, expansion and downsampling. The stem, widths, normalisation, unit-length
queries and keys, and the scaled residual branches are ours.
"""

from typing import Any

import torch
from torch import Tensor, nn

from voxwise.core.recipe import Architecture
from voxwise.nets.attention import SelfAttention, as_map, head_count, tokens
from voxwise.nets.backbone import Backbone, Blueprint, Layers, Pyramid
from voxwise.nets.convolution import Conv
from voxwise.nets.layers import CBR, MLP, ChannelGate, TransformerBlock, channels_first, channels_last

BLOCKS = (2, 3, 3, 4)
HEADS = (2, 4, 8, 16)
WIDTHS = (16, 32, 64, 128)
EXPANSION = 4


def attention_map(products: Tensor, q_squares: Tensor, k_squares: Tensor, inverse_d: Tensor) -> Tensor:
    """softmax(Q K^T / d) for unit-length rows, from Q K^T (N, heads, L, L) and squared lengths (N, heads, L).

    A row has thousands of entries, so without unit length the softmax would saturate.
    """
    q_scale, k_scale = ((squares.float() + 1e-6).rsqrt() for squares in (q_squares, k_squares))
    return (products * ((q_scale * inverse_d)[..., None] * k_scale[..., None, :])).softmax(dim=3).to(products.dtype)


def pointwise(weight: Tensor, x: Tensor) -> Tensor:
    """A 1x1x1 convolution as one matrix product. (N, C, V) -> (N, C', V)."""
    return torch.bmm(weight.to(x.dtype).expand(x.shape[0], -1, -1), x)


class Permuted(torch.autograd.Function):
    """`x.permute(order)`, copied into memory in that order; its gradient is copied back into the order of `x`.

    A plain permute hands back a strided gradient, and every sum and BatchNorm behind it then crawls.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, order: tuple[int, ...]) -> Tensor:
        ctx.back = [order.index(axis) for axis in range(len(order))]
        return x.permute(order).contiguous()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient.permute(ctx.back).contiguous(), None


class Products(torch.autograd.Function):
    """Q K^T between the rows, or the columns, of two matrices, with both gradients in their inputs' layout."""

    @staticmethod
    def forward(ctx: Any, q: Tensor, k: Tensor, columns: bool) -> Tensor:
        ctx.save_for_backward(q, k)
        ctx.columns = columns
        return q.mT @ k if columns else q @ k.mT

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        q, k = ctx.saved_tensors
        gradient = gradient.to(q.dtype)
        return (k @ gradient.mT, q @ gradient, None) if ctx.columns else (gradient @ k, gradient.mT @ q, None)


class CAM(nn.Module):
    """Cross-dimensional Attention Module (section 3.1): attention between the slices along D, H and W, fusion,
    and 'depth' attention, which is between channels. Its maps are DxD, HxH, WxW and CxC.
    """

    def __init__(self, channels: int, heads: int) -> None:
        super().__init__()
        self.heads = head_count(channels, heads)
        self.qkv = nn.Linear(channels, 3 * channels, bias=False)
        self.fuse = nn.Linear(3 * channels, channels, bias=False)
        self.depth_qkv = nn.Linear(channels, 3 * channels, bias=False)
        self.project = nn.Linear(channels, channels, bias=False)
        self.inverse_d = nn.Parameter(torch.full((4 * self.heads,), 4.0))

    def forward(self, x: Tensor) -> Tensor:
        y_c = self.depth_attention(self.cross_dimensional_attention(x))
        return as_map(torch.bmm(y_c.mT, self.project.weight.to(y_c.dtype).T.expand(x.shape[0], -1, -1)), x.shape[2:])

    def cross_dimensional_attention(self, x: Tensor) -> Tensor:
        """(N, C, D, H, W) -> Y_D, Y_H and Y_W fused, (N, C, DHW)."""
        split = (x.shape[0], self.heads, -1, *x.shape[2:])
        flat = Permuted.apply(tokens(x), (0, 2, 1))
        q, k, v = (pointwise(weight, flat).view(split) for weight in self.qkv.weight.chunk(3))
        q_squares, k_squares = q.square().sum(dim=2), k.square().sum(dim=2)
        fused = []
        for axis, inverse_d, weight in zip(
            (3, 4, 5), self._inverse_d(), self.fuse.weight.chunk(3, dim=1), strict=False
        ):
            others = [other - 1 for other in (3, 4, 5) if other != axis]
            lengths = q_squares.sum(others), k_squares.sum(others)
            if axis == 5:  # W already runs fastest in memory, so its slices need no copy
                q_rows, k_rows, v_rows = (part.flatten(2, 4) for part in (q, k, v))
                y = v_rows @ attention_map(Products.apply(q_rows, k_rows, True), *lengths, inverse_d).mT
            else:
                swap = (0, 1, 3, 2, 4, 5) if axis == 3 else (0, 1, 4, 3, 2, 5)
                q_rows, k_rows, v_rows = (Permuted.apply(part, swap).flatten(3) for part in (q, k, v))
                y = attention_map(Products.apply(q_rows, k_rows, False), *lengths, inverse_d) @ v_rows
                y = Permuted.apply(y.view(v.permute(swap).shape), swap)
            fused.append(pointwise(weight, y.reshape(*x.shape[:2], -1)))
        return fused[0] + fused[1] + fused[2]

    def depth_attention(self, y_s: Tensor) -> Tensor:
        """(N, C, DHW) -> Y_C, the same shape."""
        q, k, v = (pointwise(weight, y_s).unflatten(1, (self.heads, -1)) for weight in self.depth_qkv.weight.chunk(3))
        return (
            attention_map(
                Products.apply(q, k, False), q.square().sum(dim=3), k.square().sum(dim=3), self._inverse_d()[3]
            )
            @ v
        ).flatten(1, 2)

    def _inverse_d(self) -> Tensor:
        return self.inverse_d.view(4, self.heads, 1)


class IdFN(nn.Module):
    """Inter-dimensional Feed-forward Network: a local stream + W_s X + W_d X."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden = EXPANSION * channels
        self.local = nn.Sequential(
            Conv(channels, hidden, 3, bias=True), nn.GELU(), Conv(hidden, channels, 1, bias=True)
        )
        self.w_s = nn.Sequential(Conv(channels, 1, 1, bias=True), nn.Sigmoid())
        self.w_d = ChannelGate(channels, max(channels // 4, 8))

    def forward(self, x: Tensor) -> Tensor:
        # Broadcast in the default layout, the gates would have to be read against the grain of `x`.
        gates = channels_first(channels_last(self.w_s(x)) + channels_last(self.w_d(x)))
        return torch.addcmul(self.local(x), gates, x)


class Scaled(nn.Module):
    """A residual branch times small learnable factors, so that a deep stack starts near the identity."""

    def __init__(self, branch: nn.Module, channels: int) -> None:
        super().__init__()
        self.branch = branch
        self.factor = nn.Parameter(torch.full((channels,), 0.1))

    def forward(self, x: Tensor) -> Tensor:
        y = self.branch(x)
        return y * self.factor.to(y.dtype)[:, None, None, None]


def cd_block(channels: int, heads: int, options: Architecture) -> nn.Module:
    """A block in any of Table 5's forms: CAM or plain self-attention, then IdFN or a plain FFN."""
    mixer = (CAM if options.attention == "cam" else SelfAttention)(channels, heads)
    feed_forward = IdFN(channels) if options.feed_forward == "idfn" else MLP(channels, EXPANSION)
    return TransformerBlock(channels, Scaled(mixer, channels), Scaled(feed_forward, channels), nn.BatchNorm3d)


def cdtransformer(plan: Blueprint) -> Backbone:
    pyramid = Pyramid(plan.shape)
    channels = plan.scaled(WIDTHS[0])
    layers: list[nn.Module] = [CBR(plan.inputs, channels, 3, pyramid.halve())]
    for stage, (blocks, heads, width) in enumerate(zip(BLOCKS, HEADS, WIDTHS, strict=True)):
        if stage:
            layers += [
                Conv(channels, plan.scaled(width), 4, pyramid.halve()),
                nn.BatchNorm3d(plan.scaled(width)),
            ]
            channels = plan.scaled(width)
        layers += [cd_block(channels, heads, plan.options) for _ in range(blocks)]
    return Layers([*layers, nn.BatchNorm3d(channels), nn.ReLU()], channels)
