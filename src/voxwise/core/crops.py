"""Cases as a network takes them."""

from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

MEASUREMENT_COUNT = {"none": 0, "box": 3, "mask": 4}


Voxels = TypeVar("Voxels", bound=Any)


def centre(voxels: Voxels, shape: tuple[int, ...]) -> Voxels:
    """The central `shape` of an array's or a tensor's last three axes."""
    starts = [(have - want) // 2 for have, want in zip(voxels.shape[-3:], shape, strict=True)]
    return voxels[..., *(slice(start, start + want) for start, want in zip(starts, shape, strict=True))]


@dataclass(frozen=True)
class Crops:
    voxels: np.ndarray  # (N, P, D, H, W) float16, memory-mapped for a cohort
    present: np.ndarray  # (N, P) bool
    measurements: np.ndarray  # (N, M) float32; M may be 0

    def __len__(self) -> int:
        return len(self.present)

    def take(self, rows: np.ndarray) -> "Crops":
        return Crops(self.voxels[rows], self.present[rows], self.measurements[rows])

    @staticmethod
    def join(parts: list["Crops"]) -> "Crops":
        return Crops(*(np.concatenate([vars(part)[name] for part in parts]) for name in vars(parts[0])))
