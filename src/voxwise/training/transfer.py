"""Starting from another run's weights (SDR-Former, section 5.3)."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from voxwise.core.errors import InputError, some
from voxwise.core.recipe import Architecture
from voxwise.training.network import FoldNetwork

_PARTS = {"backbones": "backbone", "merges": "phase merging", "neck": "neck", "head": "head"}


@dataclass(frozen=True)
class Transfer:
    """Carries over every layer whose meaning is unchanged. Each fold starts from one of the source's."""

    sources: Sequence[FoldNetwork]  # one from each of the source's folds
    same_target: bool

    def apply(self, target: FoldNetwork, fold: int = 0) -> None:
        target.network.load_state_dict(self._kept(target, fold), strict=False)

    def describe(self, target: FoldNetwork) -> str:
        kept, parts = self._kept(target, 0), []
        for prefix, part in _PARTS.items():
            sizes = {name: p.numel() for name, p in target.network.named_parameters() if name.startswith(prefix)}
            if sizes:
                count, total = sum(size for name, size in sizes.items() if name in kept), sum(sizes.values())
                state = "kept" if count == total else f"{count:,} of {total:,} parameters kept" if count else "new"
                parts.append(f"{part}: {state}")
        return "; ".join(parts)

    def _kept(self, target: FoldNetwork, fold: int) -> dict[str, Tensor]:
        theirs = self.sources[fold % len(self.sources)]
        old, new = theirs.network.state_dict(), target.network.state_dict()
        same_phases = theirs.plan.phase_names == target.plan.phase_names
        # Merging and the first layer after it hold one set of weights for each phase, in order.
        stale: tuple[str, ...] = () if same_phases else ("merges.",)
        if not (same_phases and self.same_target):
            stale += ("head.",)
        kept = {}
        for name, tensor in new.items():
            origin = name
            if name.startswith("backbones.") and not (same_phases and name in old):
                origin = "backbones.0." + name.split(".", 2)[2]
            if origin in old and old[origin].shape == tensor.shape and not name.startswith(stale):
                kept[name] = old[origin]
        if theirs.network.channels != target.network.channels:
            kept |= _first_kernels(theirs, target)
        return kept


def _first_kernels(source: FoldNetwork, target: FoldNetwork) -> dict[str, Tensor]:
    """Where the segments differ, the kernels that read the input keep only what they knew of the voxels."""
    old, kernels = source.network.state_dict(), {}
    mine, theirs = target.network.channels, source.network.channels
    for name, layer in target.network.backbones.named_modules(prefix="backbones"):
        before = old.get(f"{name}.weight")
        if (
            isinstance(layer, nn.Conv3d)
            and before is not None
            and (layer.in_channels, before.shape[1]) == (mine, theirs)
        ):
            kernels[f"{name}.weight"] = torch.cat([before[:, :1].to(layer.weight), layer.weight.detach()[:, 1:]], dim=1)
    return kernels


def backbone_name(model: str) -> str:
    return model.removeprefix("snn-").replace("sdr-former", "dr-former")


def check_same_backbone(source: Architecture, wanted: Architecture) -> None:
    old, new = (
        options.model_dump(exclude={"fusion", "merge"}) | {"model": backbone_name(options.model)}
        for options in (source, wanted)
    )
    if differing := [f"{name} = {old[name]}" for name in old if old[name] != new[name]]:
        raise InputError(f"The run given to --init has another backbone: {some(differing)}. Leave those settings out.")
