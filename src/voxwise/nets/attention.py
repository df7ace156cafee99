"""Multi-head self-attention over 3D maps. The kinds differ in which voxels each voxel attends to."""

import math
from collections.abc import Callable

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F

from voxwise.core.grid import Shape, as_shape
from voxwise.nets.convolution import Conv
from voxwise.nets.layers import TransformerBlock, adaptive_mean, channels_first, channels_last

_SCORES_WORTH_KEEPING = 2**20
_SCORES_IN_CACHE = 2**22


def head_count(channels: int, wanted: int) -> int:
    """The most heads, up to `wanted`, that divide the channels; narrow networks get fewer."""
    return max(heads for heads in range(1, max(wanted, 1) + 1) if channels % heads == 0)


def attend(q: Tensor, k: Tensor, v: Tensor, heads: int, bias: Tensor | None = None) -> Tensor:
    """softmax(q k^T / sqrt(d) + bias) v for each head. (N, L, C), (N, M, C), (N, M, C) -> (N, L, C)."""
    q, k, v = (part.unflatten(2, (heads, -1)).transpose(1, 2) for part in (q, k, v))
    scores = q.shape[2] * k.shape[2]
    if bias is None and q.device.type == "cpu" and q.dtype == torch.bfloat16 and scores <= _SCORES_WORTH_KEEPING:
        # The CPU's fused kernel is no faster in bf16 than in fp32. Plain products, on as many cases as fit in
        # the processor's cache, take less than half its time, at the price of keeping the maps.
        cases = max(_SCORES_IN_CACHE // (scores * heads), 1)
        parts = zip((q * q.shape[3] ** -0.5).split(cases), k.split(cases), v.split(cases), strict=True)
        y = torch.cat([(query @ key.mT).softmax(dim=3) @ value for query, key, value in parts])
    else:
        y = F.scaled_dot_product_attention(q, k, v, bias)
    return y.transpose(1, 2).flatten(2)


def tokens(x: Tensor) -> Tensor:
    """(N, C, D, H, W) -> (N, DHW, C)."""
    return channels_last(x).flatten(1, 3)


def as_map(sequence: Tensor, shape: torch.Size | Shape) -> Tensor:
    """(N, DHW, C) -> (N, C, D, H, W)."""
    return channels_first(sequence.unflatten(1, tuple(shape)))


class SelfAttention(nn.Module):
    """Every voxel attends to every voxel."""

    def __init__(self, channels: int, heads: int) -> None:
        super().__init__()
        self.heads = head_count(channels, heads)
        self.qkv = nn.Linear(channels, 3 * channels)
        self.project = nn.Linear(channels, channels)

    def among(self, sequence: Tensor, bias: Tensor | None = None) -> Tensor:
        q, k, v = self.qkv(sequence).chunk(3, dim=2)
        return self.project(attend(q, k, v, self.heads, bias))

    def forward(self, x: Tensor) -> Tensor:
        return as_map(self.among(tokens(x)), x.shape[2:])


def _pad_to(x: Tensor, sizes: list[int], value: int = 0) -> Tensor:
    """Pads (N, D, H, W, C) at the far end of each axis."""
    missing = [size - have for size, have in zip(sizes, x.shape[1:4], strict=True)]
    return F.pad(x, (0, 0, 0, missing[2], 0, missing[1], 0, missing[0]), value=value) if any(missing) else x


class StridedAttention(SelfAttention):
    """Attention among voxels that lie a fixed step apart. `steps` gives that step for a map's shape."""

    def __init__(self, channels: int, heads: int, steps: Callable[[Shape], Shape]) -> None:
        super().__init__(channels, heads)
        self.steps = steps

    def forward(self, x: Tensor) -> Tensor:
        sizes = as_shape(x.shape[2:])
        steps = [min(step, size) for step, size in zip(self.steps(sizes), sizes, strict=True)]
        counts = [-(-size // step) for size, step in zip(sizes, steps, strict=True)]
        padded = [count * step for count, step in zip(counts, steps, strict=True)]
        axes = dict(zip("dhwabe", counts + steps, strict=True))

        def grouped(values: Tensor) -> Tensor:
            return rearrange(_pad_to(values, padded), "n (d a) (h b) (w e) c -> (n a b e) (d h w) c", **axes)

        real = None
        if padded != list(sizes):
            real = grouped(torch.ones_like(channels_last(x[:, :1]))).bool()[:, None, None, :, 0]
        y = self.among(grouped(channels_last(x)), real)
        y = rearrange(y, "(n a b e) (d h w) c -> n (d a) (h b) (w e) c", **axes)
        return channels_first(y[:, : sizes[0], : sizes[1], : sizes[2]])


class GridAttention(StridedAttention):
    """GSA (MaxViT): a group is a lattice of up to 7x7 points spread over the plane, through the whole depth."""

    def __init__(self, channels: int, heads: int) -> None:
        super().__init__(channels, heads, _lattice_steps)


def _lattice_steps(shape: Shape) -> Shape:
    return 1, -(-shape[1] // 7), -(-shape[2] // 7)


class WindowAttention(SelfAttention):
    """Swin: attention within local windows, shifted by half in alternate blocks, with a relative position bias."""

    def __init__(self, channels: int, heads: int, window: Shape = (4, 4, 4), shifted: bool = False) -> None:
        super().__init__(channels, heads)
        self.window, self.shifted = window, shifted
        self.position_bias = nn.Parameter(0.02 * torch.randn(self.heads, math.prod(2 * side - 1 for side in window)))

    def forward(self, x: Tensor) -> Tensor:
        sizes = x.shape[2:]
        window = [min(side, size) for side, size in zip(self.window, sizes, strict=True)]
        shift = [side // 2 if self.shifted and size > side else 0 for side, size in zip(window, sizes, strict=True)]
        counts = [-(-size // side) for size, side in zip(sizes, window, strict=True)]
        padded = [count * side for count, side in zip(counts, window, strict=True)]
        axes = dict(zip("abedhw", counts + window, strict=True))

        def grouped(values: Tensor, fill: int = 0) -> Tensor:
            rolled = _pad_to(values, padded, fill).roll([-step for step in shift], (1, 2, 3))
            return rearrange(rolled, "n (a d) (b h) (e w) c -> (n a b e) (d h w) c", **axes)

        bias = self.position_bias[:, self._offsets(window, x.device)][None]
        if any(shift) or padded != list(sizes):
            # Rolling brings together voxels from opposite edges, which must not see each other or the padding.
            d, h, w = (torch.arange(size, device=x.device) < step for size, step in zip(sizes, shift, strict=True))
            zone = grouped((4 * d[:, None, None] + 2 * h[:, None] + 1 * w)[None, ..., None], fill=-1)
            apart = (zone != zone.transpose(1, 2))[:, None]
            bias = bias.masked_fill(apart, -torch.inf).repeat(x.shape[0], 1, 1, 1)
        y = rearrange(
            self.among(grouped(channels_last(x)), bias),
            "(n a b e) (d h w) c -> n (a d) (b h) (e w) c",
            **axes,
        )
        return channels_first(y.roll(shift, (1, 2, 3))[:, : sizes[0], : sizes[1], : sizes[2]])

    def _offsets(self, window: list[int], device: torch.device) -> Tensor:
        """For each pair of voxels in a window, its entry in the bias table."""
        at = torch.cartesian_prod(*(torch.arange(side, device=device) for side in window))
        d, h, w = (at[:, None] - at + at.new_tensor(self.window) - 1).unbind(2)
        return (d * (2 * self.window[1] - 1) + h) * (2 * self.window[2] - 1) + w


class SummaryAttention(nn.Module):
    """Every voxel attends to a short summary of the map."""

    def __init__(self, channels: int, heads: int) -> None:
        super().__init__()
        self.heads = head_count(channels, heads)
        self.norm = nn.LayerNorm(channels)
        self.q = nn.Linear(channels, channels)
        self.kv = nn.Linear(channels, 2 * channels)
        self.project = nn.Linear(channels, channels)

    def summary(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, x: Tensor) -> Tensor:
        k, v = self.kv(self.norm(self.summary(x))).chunk(2, dim=2)
        return as_map(self.project(attend(self.q(tokens(x)), k, v, self.heads)), x.shape[2:])


class ReductionAttention(SummaryAttention):
    """SRA (PVT): keys and values come from a strided convolution."""

    def __init__(self, channels: int, heads: int, reduction: Shape) -> None:
        super().__init__(channels, heads)
        self.reduce = Conv(channels, channels, reduction, reduction, bias=True)

    def summary(self, x: Tensor) -> Tensor:
        return tokens(self.reduce(x))


class PyramidAttention(SummaryAttention):
    """PSA (P2T): keys and values are the map pooled to several sizes, each with a depthwise position encoding."""

    sides = (1, 2, 3, 6)

    def __init__(self, channels: int, heads: int) -> None:
        super().__init__(channels, heads)
        self.positions = nn.ModuleList(Conv(channels, channels, bias=True, groups=channels) for _ in self.sides)

    def summary(self, x: Tensor) -> Tensor:
        pooled = [adaptive_mean(x, [min(side, size) for size in x.shape[2:]]) for side in self.sides]
        return torch.cat(
            [tokens(level + encode(level)) for level, encode in zip(pooled, self.positions, strict=True)],
            dim=1,
        )


def swin_pair(channels: int, heads: int) -> list[nn.Module]:
    """A block with plain windows and one with shifted windows."""
    return [TransformerBlock(channels, WindowAttention(channels, heads, shifted=shifted)) for shifted in (False, True)]


def global_blocks(channels: int, heads: int, count: int) -> list[nn.Module]:
    return [TransformerBlock(channels, SelfAttention(channels, heads)) for _ in range(count)]
