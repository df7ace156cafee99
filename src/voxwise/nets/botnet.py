"""BoTNet-50 (Srinivas et al., 2021) in 3D."""

import torch
from torch import Tensor, nn

from voxwise.nets.attention import as_map, attend, head_count, tokens
from voxwise.nets.backbone import Backbone, Blueprint
from voxwise.nets.convolution import Size, triple
from voxwise.nets.layers import Pool
from voxwise.nets.resnet import bottleneck, resnet

_REACH = 8


class MHSA(nn.Module):
    """Global attention with logits q k^T + q r^T, where r is a sum of one relative encoding an axis.

    It stands where a convolution would, so it takes a convolution's arguments; a stride is an average pool.
    """

    def __init__(self, inputs: int, outputs: int, kernel: int, stride: Size) -> None:
        super().__init__()
        self.heads = head_count(outputs, 4)
        size = outputs // self.heads
        self.qkv = nn.Linear(inputs, 3 * outputs, bias=False)
        self.relative = nn.Parameter(torch.randn(3, 2 * _REACH + 1, size) * size**-0.5)
        self.pool = Pool(triple(stride), "mean")

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(tokens(x)).chunk(3, dim=2)
        at = torch.cartesian_prod(*(torch.arange(size, device=x.device) for size in x.shape[2:]))
        offsets = (at - at[:, None]).clamp(-_REACH, _REACH) + _REACH
        queries = q.unflatten(2, (self.heads, -1)).transpose(1, 2) * self.relative.shape[2] ** -0.5
        d, h, w = (
            (queries @ table.T).gather(3, offsets[..., axis].expand(*queries.shape[:2], -1, -1))
            for axis, table in enumerate(self.relative)
        )
        return self.pool(as_map(attend(q, k, v, self.heads, d + h + w), x.shape[2:]))


def botnet50(plan: Blueprint) -> Backbone:
    """ResNet-50 with attention in place of its last stage's 3x3x3 convolutions.

    Departs from the paper in the ResNets' stem, and in that offsets beyond 8 voxels share one encoding.
    """
    return resnet(plan, (3, 4, 6, 3), bottleneck, last_stage=MHSA)
