"""The one classifier that wraps every backbone: encode, fuse, head."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import cast

import torch
from torch import Tensor, nn

from voxwise.nets.backbone import Backbone, Blueprint
from voxwise.nets.layers import CBR, channels_first, channels_last, global_mean
from voxwise.nets.merging import APSM, MERGES, Concatenation, concatenate

Features = tuple[Tensor, ...]


class Neck(nn.Module):
    """From each stream's merged map to one pooled embedding.

    This one mixes the phases voxel by voxel where several were concatenated, and pools.
    """

    hidden = 0  # the width of the head's hidden layer, if it has one

    def __init__(self, plan: Blueprint, streams: list[int], merged: list[int]) -> None:
        super().__init__()
        widths = [min(own, 256) if joined > own else joined for own, joined in zip(streams, merged, strict=True)]
        self.mix = nn.ModuleList(
            CBR(joined, width, 1) if width != joined else nn.Identity()
            for joined, width in zip(merged, widths, strict=True)
        )
        self.channels = sum(widths)

    def pool(self, x: Tensor) -> Tensor:
        return global_mean(x)

    def forward(self, maps: Features) -> Tensor:
        return torch.cat([self.pool(mix(x)) for mix, x in zip(self.mix, maps, strict=True)], dim=1)


class PeakNeck(Neck):
    """Keeps each channel's maximum beside its mean, in which a small finding would be diluted."""

    def __init__(self, plan: Blueprint, streams: list[int], merged: list[int]) -> None:
        super().__init__(plan, streams, merged)
        self.channels *= 2

    def pool(self, x: Tensor) -> Tensor:
        return torch.cat([global_mean(x), x.amax(dim=(2, 3, 4))], dim=1)


class Head(nn.Module):
    """From the embedding to logits, in full precision."""

    def __init__(self, channels: int, hidden: int, classes: int) -> None:
        super().__init__()
        self.layers: nn.Module = nn.Linear(channels, classes)
        if hidden:
            self.layers = nn.Sequential(nn.Linear(channels, hidden), nn.ReLU(), nn.Linear(hidden, classes))

    def forward(self, embedding: Tensor) -> Tensor:
        with nullcontext() if embedding.is_meta else torch.autocast(embedding.device.type, enabled=False):
            return self.layers(embedding.float())


class Classifier(nn.Module):
    """(B, P, D, H, W) -> logits (B, classes). With several `channels` a phase, they follow each other along P.

    `present` (B, P) marks the phases that each case has; what an absent phase holds has no influence.
    """

    def __init__(
        self,
        backbone: Callable[[Blueprint], Backbone],
        neck: type[Neck],
        plan: Blueprint,
        classes: int,
        channels: int = 1,
    ) -> None:
        super().__init__()
        self.channels, phases = channels, plan.inputs // channels
        self.fusion = plan.options.fusion if phases > 1 else "channels"
        if self.fusion != "channels":
            plan = Blueprint(channels, plan.shape, plan.options, conditions=phases)
        backbones = [backbone(plan) for _ in range(phases if self.fusion == "separate" else 1)]
        self.backbones = nn.ModuleList(backbones)
        self.streams, self.conditioned = backbones[0].streams, backbones[0].conditioned
        self.cell_places = backbones[0].cell_places
        merges = [
            Concatenation(1, width) if self.fusion == "channels" else MERGES[str(plan.options.merge)](phases, width)
            for width in self.streams.values()
        ]
        self.merges = nn.ModuleList(merges)
        self.neck = neck(plan, list(self.streams.values()), [cast(int, merge.channels) for merge in merges])
        self.head = Head(self.neck.channels, self.neck.hidden, classes)

    def forward(self, x: Tensor, present: Tensor | None = None) -> Tensor:
        present = x.new_ones(x.shape[0], x.shape[1] // self.channels, dtype=torch.bool) if present is None else present
        return self.head(self.embed(self.encode(x, present), present))

    def encode(self, x: Tensor, present: Tensor) -> Features:
        """One map a stream, (B, P, C, d, h, w); P is 1 where the phases went in as channels."""
        x = torch.where(present[..., None, None, None, None], x.unflatten(1, (-1, self.channels)), 0)
        if self.fusion == "channels":
            first = x.new_zeros(x.shape[0], dtype=torch.long)
            return tuple(maps[:, None] for maps in self._run(self.backbones[0], x.flatten(1, 2), first))
        batch, phases = present.shape
        phase = torch.arange(phases, device=x.device).expand(batch, phases)
        if self.fusion == "siamese":
            folded = self._run_present(self.backbones[0], x.flatten(0, 1), present.flatten(), phase.flatten())
            return tuple(maps.unflatten(0, (-1, phases)) for maps in folded)
        each = [
            self._run_present(backbone, x[:, index], present[:, index], phase[:, index])
            for index, backbone in enumerate(self.backbones)
        ]
        return tuple(torch.stack(maps, dim=1) for maps in zip(*each, strict=True))

    def embed(self, features: Features, present: Tensor) -> Tensor:
        """Fuses the phases and pools: (B, E)."""
        return self.neck(tuple(merge(maps, present) for merge, maps in zip(self.merges, features, strict=True)))

    def phase_weights(self, features: Features, present: Tensor) -> dict[str, Tensor]:
        """APSM's weights (B, P) for each stream that has one, averaged over channels."""
        return {
            name: merge.phase_weights(concatenate(maps), present).mean(dim=2)
            for name, merge, maps in zip(self.streams, self.merges, features, strict=True)
            if isinstance(merge, APSM)
        }

    def _run(self, backbone: nn.Module, x: Tensor, phase: Tensor) -> Features:
        return backbone(x, phase) if self.conditioned else backbone(x)

    def _run_present(self, backbone: nn.Module, volumes: Tensor, present: Tensor, phase: Tensor) -> Features:
        """Encodes single phases (N, channels, D, H, W); the absent ones come out as zeros."""
        rows = present.nonzero()[:, 0] if self.training else None
        if rows is None or len(rows) == len(present):
            maps = self._run(backbone, volumes, phase)
            return maps if self.training else tuple(x * present[:, None, None, None, None] for x in maps)
        # Blank volumes would skew BatchNorm's statistics, so they are not run. With fewer than two volumes
        # left there are no statistics to take, and the running ones are used.
        used = rows if len(rows) else rows.new_zeros(1)
        backbone.train(len(rows) > 1)
        maps = self._run(backbone, volumes[used], phase[used])
        backbone.train()
        return tuple(
            channels_first(x.new_zeros(len(present), *x.shape[1:]).index_copy(0, rows, x[: len(rows)]))
            for x in map(channels_last, maps)
        )
