"""Cases as a network takes them."""

from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

SIZE_COUNT = {"none": 0, "box": 3, "mask": 4, "contents": 4, "thickness": 0}
COUNT_A_PHASE = {"contents": 3, "thickness": 9}  # these follow the sizes, and go to a regression alone


Voxels = TypeVar("Voxels", bound=Any)


def centre(voxels: Voxels, shape: tuple[int, ...]) -> Voxels:
    """The central `shape` of an array's or a tensor's last three axes."""
    starts = [(have - want) // 2 for have, want in zip(voxels.shape[-3:], shape, strict=True)]
    return voxels[..., *(slice(start, start + want) for start, want in zip(starts, shape, strict=True))]


@dataclass(frozen=True)
class Crops:
    voxels: np.ndarray  # (N, P, D, H, W) float16. For a cohort it is memory-mapped, or a tensor on the GPU
    present: np.ndarray  # (N, P) bool
    measurements: np.ndarray  # (N, M) float32; M may be 0, and NaN stands for an absent phase

    def __len__(self) -> int:
        return len(self.present)

    def take(self, rows: np.ndarray) -> "Crops":
        return Crops(self.voxels[rows], self.present[rows], self.measurements[rows])

    @staticmethod
    def join(parts: list["Crops"]) -> "Crops":
        return Crops(*(np.concatenate([vars(part)[name] for part in parts]) for name in vars(parts[0])))
