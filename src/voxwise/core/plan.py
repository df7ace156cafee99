"""A plan: the settings of a run with nothing left to decide. `planning` makes one, and the rest only reads it."""

import itertools
import math
from typing import Any, Literal

from voxwise.core.recipe import (
    Amount,
    Architecture,
    Augmentation,
    Decision,
    Intensity,
    Length,
    Modality,
    Recipe,
    Schedule,
    Settings,
    Size,
)

AXES = "dhw"
BOX_SPACING = (2.0, 1.0, 1.0)  # a stretched box has none; its slices are taken as thicker than its pixels

Outline = Literal["whole", "point", "box", "mask"]
OUTLINES: tuple[Outline, ...] = ("whole", "point", "box", "mask")  # each says more than the one before


class PhasePlan(Settings):
    name: str
    modality: Modality
    intensity: Intensity
    unit: Length = 1.0
    """Crops are stored in multiples of this, so that half precision can hold them."""


class InputPlan(Settings):
    """How a case becomes a model's inputs. A saved model keeps it. Triples are (D, H, W)."""

    phases: tuple[PhasePlan, ...]
    region: Literal["lesion", "whole", "foreground"]
    outline: Outline
    """What every case needs. A case that has more is measured as if it had only this."""
    foci: Literal["all", "nearby"] = "all"
    """Which pieces of a mask count."""
    segments: tuple[str, ...] = ()
    """Those that a network sees as channels, beside each phase's voxels."""
    crop: Literal["fitted", "fixed", "box"]
    shape: tuple[Size, Size, Size]
    crop_shape: tuple[Size, Size, Size]
    spacing: tuple[Length, Length, Length]
    box_margin: tuple[Amount, Amount, Amount]
    intensity_scale: tuple[float, Length]
    align: bool
    suv: bool = True
    """Whether PET is turned into SUV where its header allows it."""
    radiomics: bool

    @property
    def phase_names(self) -> list[str]:
        return [phase.name for phase in self.phases]


class NetworkPlan(Schedule, Augmentation, Architecture):
    """How one fold's networks are built and trained."""

    shape: tuple[Size, Size, Size]
    crop_shape: tuple[Size, Size, Size]
    spacing: tuple[Length, Length, Length]
    flips: bool
    turns: bool
    rotation: float
    tilt: float
    repeats: Size
    epochs: Size
    batch: Size
    optimizer: Literal["muon", "adamw", "adam"]
    learning_rate: Length
    mixup: Amount
    outlining: Amount

    @property
    def pretraining_epochs(self) -> int:
        return self.cccl_epochs if self.cccl == "pretrain" and self.cccl_epochs else 0

    @property
    def total_epochs(self) -> int:
        return self.pretraining_epochs + self.epochs

    @property
    def axis_orders(self) -> list[list[int]]:
        """The orders of the axes that turns draw from; the first changes nothing."""
        # A swap mirrors, so it keeps to the axes that may be flipped.
        free = [AXES.index(axis) for axis in self.flip_axes if self.turns and (self.tilt or axis != "d")]

        def fits(axis: int, at: int) -> bool:
            same_spacing = math.isclose(self.spacing[axis], self.spacing[at], rel_tol=1e-5)
            return axis == at or (axis in free and self.shape[axis] == self.shape[at] and same_spacing)

        return [list(order) for order in itertools.permutations(range(3)) if all(map(fits, order, range(3)))]


class Plan(Settings):
    inputs: InputPlan
    networks: tuple[NetworkPlan, ...]
    """One for each fold, which differ at most in their flips and turns; none with `--model none`."""
    encoder: str
    """Where the encoder's weights come from; blank for no encoder."""
    clinical: tuple[str, ...]
    folds: Size
    decision: Decision
    seed: int

    def as_recipe(self, request: Recipe) -> Recipe:
        """The request with this plan's values filled in, which repeats the run. What varies stays automatic."""
        inputs = self.inputs
        values: dict[str, Any] = inputs.model_dump(include={"region", "crop", "shape", "crop_shape", "spacing"})
        values |= {"phases": inputs.phase_names, "folds": self.folds}
        values |= self.decision.model_dump(include={"positive", "horizon"})
        values["encoder"] = request.encoder or ("dinov2" if self.encoder else "none")
        if inputs.crop == "box":
            del values["spacing"]
        modalities = {phase.name: phase.modality for phase in inputs.phases}
        values["modality"] = modalities if len(set(modalities.values())) > 1 else inputs.phases[0].modality
        if len({phase.intensity for phase in inputs.phases}) == 1:
            values["intensity"] = inputs.phases[0].intensity
        if self.networks:
            agreed = all(network == self.networks[0] for network in self.networks)
            poses = set() if agreed else {"flips", "flip_axes", "turns", "rotation", "tilt"}
            values = self.networks[0].model_dump(exclude=poses | {"spacing"}) | values
        return Recipe.checked(**request.given() | values)
