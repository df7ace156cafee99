"""Cases as a network takes them."""

from dataclasses import dataclass

import numpy as np

MEASUREMENT_COUNT = {"none": 0, "box": 3, "mask": 4}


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
