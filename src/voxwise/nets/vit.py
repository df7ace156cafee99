"""DINOv2's ViT-S/14 (Oquab et al., 2024) for square pictures, from the catalogue's own blocks."""

import math
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from voxwise.nets.attention import SelfAttention
from voxwise.nets.hub import Weights
from voxwise.nets.layers import ChannelNorm, TransformerBlock

CHANNELS = 384
PATCH = 14


class PictureTransformer(nn.Module):
    """`cells` is the number of patches along each side of a picture."""

    def __init__(self, channels: int, cells: int) -> None:
        super().__init__()
        self.cells, norm = cells, partial(ChannelNorm, eps=1e-6)
        self.patches = nn.Linear(3 * PATCH**2, channels)
        self.positions = nn.Parameter(0.02 * torch.randn(1 + cells**2, channels))  # the first is the class token
        blocks = [TransformerBlock(channels, SelfAttention(channels, 6), norm=norm) for _ in range(12)]
        self.blocks = nn.Sequential(*blocks, norm(channels))

    def tokens(self, x: Tensor) -> Tensor:
        """(N, 3, side, side) -> the class token and then the patches' tokens, (N, C, 1 + cells ** 2)."""
        patches = x.unflatten(2, (self.cells, PATCH)).unflatten(4, (self.cells, PATCH)).permute(0, 2, 4, 1, 3, 5)
        tokens = F.pad(self.patches(patches.flatten(3).flatten(1, 2)), (0, 0, 1, 0)) + self.positions
        return self.blocks(tokens.mT[:, :, None, None])[:, :, 0, 0]


def from_published(weights: Weights, cells: int) -> Weights:
    """Under our names, with the positions resized to our pictures and each branch's scale folded into its layer."""
    first, grid = weights["embeddings.position_embeddings"][0].tensor_split([1])
    side = math.isqrt(len(grid))
    grid = F.interpolate(grid.T.reshape(1, -1, side, side), (cells, cells), mode="bicubic")[0].flatten(1).T
    ours = {
        "positions": torch.cat([first + weights["embeddings.cls_token"][0], grid]),
        "patches.weight": weights["embeddings.patch_embeddings.projection.weight"].flatten(1),
        "patches.bias": weights["embeddings.patch_embeddings.projection.bias"],
    }
    for kind in ("weight", "bias"):
        ours[f"blocks.12.{kind}"] = weights[f"layernorm.{kind}"]
        for index in range(12):
            prefix = f"encoder.layer.{index}."
            own = {key.removeprefix(prefix): value for key, value in weights.items() if key.startswith(prefix)}
            scales = [own[f"layer_scale{branch}.lambda1"] for branch in (1, 2)]
            if kind == "weight":
                scales = [scale[:, None] for scale in scales]
            as_kernel = (..., None, None, None) if kind == "weight" else (...,)
            block = {
                "norm1": own[f"norm1.{kind}"],
                "mixer.qkv": torch.cat(
                    [own[f"attention.attention.{part}.{kind}"] for part in ("query", "key", "value")]
                ),
                "mixer.project": scales[0] * own[f"attention.output.dense.{kind}"],
                "norm2": own[f"norm2.{kind}"],
                "feed_forward.0": own[f"mlp.fc1.{kind}"][as_kernel],
                "feed_forward.2": (scales[1] * own[f"mlp.fc2.{kind}"])[as_kernel],
            }
            ours |= {f"blocks.{index}.{name}.{kind}": value for name, value in block.items()}
    return ours
