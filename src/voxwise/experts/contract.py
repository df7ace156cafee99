"""What every expert can do. Cross-validation, the saved model, explanations and export know no more of one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self

import numpy as np

from voxwise.core.crops import Inputs
from voxwise.core.plan import InputPlan

if TYPE_CHECKING:
    import torch

NETWORK, MEASUREMENTS, CLINICAL, ENCODER = "network", "measurements", "clinical", "encoder"
VOXELS = "voxels"

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Stored:
    """An expert as JSON and tensors."""

    description: dict[str, Any]
    arrays: Arrays


@dataclass(frozen=True)
class Feeds:
    """The inputs of an exported graph."""

    voxels: "torch.Tensor | None"
    present: "torch.Tensor | None"
    segments: "torch.Tensor | None"
    tables: Mapping[str, tuple[list[str], "torch.Tensor"]]  # each table's column names and values


class Expert(ABC):
    """One way of scoring a case, fitted on one fold's training rows."""

    kind: ClassVar[str]  # what a saved model knows its class by
    needs: str  # VOXELS, or the name of the table that it reads
    columns: list[str] = []  # those of that table that it reads

    @abstractmethod
    def outputs(self, inputs: Inputs, rows: np.ndarray) -> np.ndarray:
        """(rows, the task's outputs)."""

    @abstractmethod
    def outputs_by_phases(self, case: Inputs, subsets: np.ndarray) -> np.ndarray:
        """One case's outputs if it had only each of these subsets of its phases, (subsets, phases) booleans."""

    @abstractmethod
    def traced(self) -> "Callable[[Feeds], torch.Tensor]":
        """`outputs` in PyTorch's operations, for export."""

    @abstractmethod
    def stored(self) -> Stored: ...

    @classmethod
    @abstractmethod
    def restored(cls, stored: Stored, plan: InputPlan, outputs: int, device: "torch.device") -> Self: ...


class Learner(Protocol):
    def fit(self, inputs: Inputs, targets: np.ndarray, rows: np.ndarray, fold: int) -> list[Expert]:
        """Learns from these rows alone. Gives several experts where their outputs are to be averaged."""
