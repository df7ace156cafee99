"""What every kind of heat map gives."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np


@dataclass(frozen=True)
class Evidence:
    """Maps are (P, *shape) on the network's input, scaled together so that the strongest evidence is 1."""

    heat: np.ndarray
    branches: dict[str, np.ndarray]  # they add up to `heat`

    @classmethod
    def of(cls, branches: Mapping[str, np.ndarray]) -> Self:
        """From each branch's evidence, which is negative where it speaks against. Only what speaks for is kept."""
        total = np.sum(list(branches.values()), axis=0).clip(0)
        heat = total / max(total.max(), 1e-30)
        speaking = np.sum([own.clip(0) for own in branches.values()], axis=0).clip(1e-30)
        return cls(heat, {name: heat * (own.clip(0) / speaking) for name, own in branches.items()})
