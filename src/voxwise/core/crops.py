"""Cases as the experts take them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd

Voxels = TypeVar("Voxels", bound=Any)

FULL = 255


def centre(voxels: Voxels, shape: tuple[int, ...]) -> Voxels:
    """The central `shape` of an array's or a tensor's last three axes."""
    starts = [(have - want) // 2 for have, want in zip(voxels.shape[-3:], shape, strict=True)]
    return voxels[..., *(slice(start, start + want) for start, want in zip(starts, shape, strict=True))]


@dataclass(frozen=True)
class Crops:
    voxels: np.ndarray  # (N, P, D, H, W) float16. For a cohort it is memory-mapped, or a tensor on the GPU
    present: np.ndarray  # (N, P) bool
    # (N, P, S, D, H, W) uint8: how much of each voxel each of the plan's segments fills, up to FULL
    segments: np.ndarray | None = None
    outlines: np.ndarray | None = None  # (N, P, D, H, W) bool. A network may learn to predict them
    reach: np.ndarray | None = None  # (N, 3): how many voxels each lesion reaches from the centre

    def __len__(self) -> int:
        return len(self.present)

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, **{name: array[rows] for name, array in self.arrays().items()})

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: array for name, array in vars(self).items() if array is not None}

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        return cls(**{name: np.concatenate([getattr(part, name) for part in parts]) for name in parts[0].arrays()})


@dataclass(frozen=True)
class Inputs:
    """All that the experts may see of some cases: their crops, and tables of named features with a row a case."""

    phases: tuple[str, ...]
    crops: Crops
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)  # by the expert that reads each

    def __len__(self) -> int:
        return len(self.crops)

    def take(self, rows: np.ndarray) -> Self:
        tables = {name: table.iloc[rows] for name, table in self.tables.items()}
        return replace(self, crops=self.crops.take(rows), tables=tables)

    def of_phase(self, phase: str, columns: Sequence[str]) -> np.ndarray:
        """Which of these features need that phase: its own, and its contrasts with the others."""
        places = [phase, *(f"{a}-{b}" for other in self.phases for a, b in ((phase, other), (other, phase)))]
        starts = tuple(f"{place}." for place in places)
        return np.array([column.startswith(starts) for column in columns], bool)
