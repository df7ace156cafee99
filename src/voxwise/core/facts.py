"""What was learned about a case while cutting it."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class PhaseFacts:
    affine: list[list[float]]  # of the crop, in that phase's own millimetres
    modality: str
    declared: bool  # whether the file states its modality
    acquired: str
    shift: list[float]  # the correction for breathing, in RAS mm
    mean: float  # the stored intensity in the mask, or in a sphere at the centre
    centre_mean: float  # always in the sphere
    level: float  # the whole crop's mean
    spread: float  # and its standard deviation
    notes: list[str]


@dataclass(frozen=True)
class Facts:
    phases: dict[str, PhaseFacts]
    sizes: list[float]  # the lesion's measurements; empty for a point or a whole scan

    @property
    def diameter(self) -> float:
        """The lesion's longest edge in mm; 0 where that is unknown."""
        return math.expm1(self.sizes[2]) if self.sizes else 0.0

    @property
    def notes(self) -> list[str]:
        named = len(self.phases) > 1
        return [f"{name}: {note}" if named else note for name, phase in self.phases.items() for note in phase.notes]
