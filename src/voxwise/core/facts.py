"""What was learned about a case while cropping it."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Values:
    """What a scan's header and voxels say of its scale."""

    declared: str  # the modality that its file states, if any
    low: float  # the 1st percentile
    high: float  # the 99th

    @property
    def in_hounsfield_units(self) -> bool:
        """Fat and air are well below zero. MR is not negative, or only a little once scaled."""
        return -4100 < self.low < -30 and self.high < 4100

    @property
    def likely_modality(self) -> str:
        return self.declared or ("ct" if self.in_hounsfield_units else "mr")


@dataclass(frozen=True)
class PhaseFacts:
    affine: list[list[float]]  # of the crop, in that phase's own millimetres
    values: Values
    acquired: str
    shift: list[float]  # the correction for breathing, in RAS mm
    mean: float  # the intensity in the mask, or in a sphere at the centre
    centre_mean: float  # always in the sphere
    level: float  # the whole crop's mean
    spread: float  # and its standard deviation
    window: str  # the preset that would suit it, if it is CT
    segments: list[str]
    notes: list[str]


@dataclass(frozen=True)
class Facts:
    """Sizes are log(1 + x) of millimetres, as the median over phases."""

    phases: dict[str, PhaseFacts]
    log_edges: list[float]  # of the bounding box, shortest first; empty for a point or a whole scan
    log_volume: float | None  # of the mask

    @property
    def diameter(self) -> float:
        """The lesion's longest edge in mm; 0 where that is unknown."""
        return math.expm1(self.log_edges[-1]) if self.log_edges else 0.0

    @property
    def notes(self) -> list[str]:
        named = len(self.phases) > 1
        return [f"{name}: {note}" if named else note for name, phase in self.phases.items() for note in phase.notes]
