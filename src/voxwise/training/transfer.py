"""Starting from another run's weights (SDR-Former, section 5.3)."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from voxwise.core.errors import InputError, some
from voxwise.core.recipe import Architecture
from voxwise.inference.ensemble import Ensemble
from voxwise.inference.member import Member

_PARTS = {"backbones": "backbone", "merges": "phase merging", "neck": "neck", "head": "head"}


@dataclass(frozen=True)
class Transfer:
    """Carries over every layer whose meaning is unchanged. Each fold starts from one of the source's."""

    source: Ensemble
    classes: Sequence[str]

    def apply(self, member: Member, fold: int = 0) -> None:
        member.network.load_state_dict(self._kept(member, fold), strict=False)

    def describe(self, member: Member) -> str:
        kept, parts = self._kept(member, 0), []
        for prefix, part in _PARTS.items():
            sizes = {name: p.numel() for name, p in member.network.named_parameters() if name.startswith(prefix)}
            if sizes:
                count, total = sum(size for name, size in sizes.items() if name in kept), sum(sizes.values())
                state = "kept" if count == total else f"{count:,} of {total:,} parameters kept" if count else "new"
                parts.append(f"{part}: {state}")
        return "; ".join(parts)

    def _kept(self, member: Member, fold: int) -> dict[str, Tensor]:
        card = self.source.card
        theirs = self.source.members[fold * card.repeats % len(self.source.members)].network
        old, new = theirs.state_dict(), member.network.state_dict()
        same_phases = card.preparation.phases == member.preparation.phases
        # Merging and the first layer after it hold one set of weights for each phase, in order.
        stale: tuple[str, ...] = () if same_phases else ("merges.",)
        if not same_phases or tuple(self.classes) != card.classes:
            stale += ("head.",)
        kept = {}
        for name, tensor in new.items():
            origin = name
            if name.startswith("backbones.") and not (same_phases and name in old):
                origin = "backbones.0." + name.split(".", 2)[2]
            if origin in old and old[origin].shape == tensor.shape and not name.startswith(stale):
                kept[name] = old[origin]
        return kept


def backbone_name(model: str) -> str:
    return model.removeprefix("snn-").replace("sdr-former", "dr-former")


def check_same_backbone(source: Architecture, wanted: Architecture) -> None:
    old, new = (
        options.model_dump(exclude={"fusion", "merge"}) | {"model": backbone_name(options.model)}
        for options in (source, wanted)
    )
    if differing := [f"{name} = {old[name]}" for name in old if old[name] != new[name]]:
        raise InputError(f"The run given to --init has another backbone: {some(differing)}. Leave those settings out.")
