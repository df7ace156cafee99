"""Features of a lesion from six slices through it, by a frozen DINOv2-small."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor

from voxwise.core.errors import InputError
from voxwise.nets.hub import USUAL, read_weights
from voxwise.nets.vit import CHANNELS, PATCH, PictureTransformer, from_published

SIDE = 112  # of a picture, in pixels
SLICES = 6
_THICK = 2.5  # a step this many times the finest one makes the other two planes too blurred to count as much
_NEAR, _FAR = 1 / 24, 3 / 24  # from the centre, as shares of the crop
_COLOUR_MEANS, _COLOUR_DEVIATIONS = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # ImageNet's, as in pretraining


class FrozenEncoder(PictureTransformer):
    """Gives a volume's class token and mean patch token, each averaged over its slices.

    `FrozenEncoder()` has random weights, and is what a stored `state_dict` is loaded into.
    """

    def __init__(self, channels: int = CHANNELS) -> None:
        super().__init__(channels, SIDE // PATCH)
        self.names = [f"{token}_{index}" for token in ("class", "patch") for index in range(channels)]
        self.requires_grad_(False).eval()

    @classmethod
    def pretrained(cls, source: str = "hub") -> Self:
        """`source` is hub for the usual weights, a hub model's name, or a folder."""
        name = USUAL["dinov2"] if source == "hub" else source
        weights = read_weights(name)
        try:
            encoder = cls(weights["embeddings.cls_token"].shape[-1])
            encoder.load_state_dict(from_published(weights, encoder.cells))
        except (KeyError, ValueError, RuntimeError):
            raise InputError(
                f"The weights of {name} do not fit the encoder. They must be laid out as those of {USUAL['dinov2']}."
            ) from None
        return encoder

    def forward(self, volumes: Tensor, spacing: Sequence[float]) -> Tensor:
        """(N, D, H, W) windowed to 0..1, and the millimetres along D, H and W -> (N, 2 * channels)."""
        grey = slices(volumes, spacing).flatten(0, 1)
        colours = [(grey - mean) / spread for mean, spread in zip(_COLOUR_MEANS, _COLOUR_DEVIATIONS, strict=True)]
        tokens = self.tokens(torch.stack(colours, dim=1))
        features = torch.cat([tokens[:, :, 0], tokens[:, :, 1:].mean(dim=2)], dim=1)
        return features.unflatten(0, (-1, SLICES)).mean(dim=1)


def slices(volumes: Tensor, spacing: Sequence[float]) -> Tensor:
    """(N, D, H, W) -> (N, 6, 112, 112), with square pixels. Black stands for NaN and for what lies outside the crop.

    There are two slices in each plane, on either side of the centre. A thick-sliced volume gives four in its own
    plane, and one through the centre in each of the others.
    """
    offsets: list[tuple[float, ...]] = [(-_NEAR, _NEAR)] * 3
    if max(spacing) >= _THICK * min(spacing):
        offsets = [(-_FAR, -_NEAR, _NEAR, _FAR) if axis == np.argmax(spacing) else (0,) for axis in range(3)]
    volumes, sizes = volumes.float().nan_to_num(0), volumes.shape[1:]
    pixels = (np.arange(SIDE) + 0.5) / SIDE - 0.5

    def sampler(axis: int, places: np.ndarray, step: float = 1) -> Tensor:
        return torch.from_numpy(_interpolation(sizes[axis], places, step)).to(volumes)

    pictures = []
    for axis, (down, across) in enumerate([(1, 2), (0, 2), (0, 1)]):
        field = max(sizes[down] * spacing[down], sizes[across] * spacing[across])
        rows, columns = (sampler(i, pixels * field / spacing[i], field / spacing[i] / SIDE) for i in (down, across))
        planes = volumes.movedim(1 + axis, 3) @ sampler(axis, np.array(offsets[axis]) * sizes[axis]).T
        pictures.append(rows @ planes.movedim(3, 1) @ columns.T)
    return torch.cat(pictures, dim=1)


def _interpolation(size: int, places: np.ndarray, step: float) -> np.ndarray:
    """(places, size) weights for places in voxels from an axis's centre. A `step` over 1 averages what it skips."""
    distances = np.abs(places[:, None] - (np.arange(size) - (size - 1) / 2))
    weights = (1 - distances / max(step, 1)).clip(0) * (np.abs(places) <= size / 2)[:, None]
    return (weights / weights.sum(axis=1, keepdims=True).clip(1e-9)).astype(np.float32)
