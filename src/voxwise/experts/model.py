"""A trained model: every fold's experts, and their blend."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from pydantic import BaseModel, Field

from voxwise.core.crops import Crops, Inputs
from voxwise.core.plan import InputPlan
from voxwise.data.prepare import Prepared
from voxwise.experts.baseline import Baseline
from voxwise.experts.blend import Blend
from voxwise.experts.clinical_columns import Coding
from voxwise.experts.contract import CLINICAL, ENCODER, MEASUREMENTS, NETWORK, Expert
from voxwise.experts.early_measurements import EarlyMeasurements
from voxwise.experts.network import NetworkExpert
from voxwise.experts.training_range import TrainingRange
from voxwise.identity.overlap import LearnedScans
from voxwise.tasks.choice import AnyCalibration, AnyTask
from voxwise.tasks.task import Task

if TYPE_CHECKING:
    from voxwise.experts.encoder import Encoder
    from voxwise.training.network import FoldNetwork


class Card(BaseModel):
    """What `model.json` says of the model as a whole."""

    voxwise: str
    task: AnyTask
    inputs: InputPlan
    clinical: Coding | None = None
    folds: int = Field(ge=1)
    fold_names: tuple[str, ...] = ()  # as in `predictions.csv`; without them, folds are numbered from 0
    blend: Blend
    alone: dict[str, AnyCalibration] = {}  # each expert's own calibration, by which it is scored alone
    baseline: Baseline
    baseline_calibration: AnyCalibration
    training_range: TrainingRange
    synthetic: bool = False


@dataclass(frozen=True)
class Ensemble:
    card: Card
    experts: dict[str, list[Expert]]  # by name; fold after fold, with the same number in each
    scans: LearnedScans
    encoder: "Encoder | None" = None

    @property
    def task(self) -> Task:
        return self.card.task

    def of_fold(self, name: str, fold: int | None) -> list[Expert]:
        """All folds', for None."""
        experts = self.experts.get(name, [])
        count = len(experts) // self.card.folds
        return experts if fold is None else experts[fold * count : (fold + 1) * count]

    def networks(self, fold: int | None = None) -> list["FoldNetwork"]:
        return [expert.network for expert in self.of_fold(NETWORK, fold) if isinstance(expert, NetworkExpert)]

    def measurements(self, case: Prepared) -> dict[str, float]:
        first = next(iter(self.experts.get(MEASUREMENTS, [])), None)
        return first.measure(case, self.card.inputs) if isinstance(first, EarlyMeasurements) else case.measurements

    def inputs(self, crops: Crops, measurements: pd.DataFrame, clinical: Sequence[np.ndarray]) -> Inputs:
        return inputs_of(self.card.inputs, crops, measurements, self.card.clinical, clinical, self.encoder)

    def outputs(self, inputs: Inputs) -> dict[str, np.ndarray]:
        """By expert, (members, cases, outputs). A member is a network, with the other experts of its fold."""
        members, rows = max(map(len, self.experts.values())), np.arange(len(inputs))
        return {
            name: np.repeat([expert.outputs(inputs, rows) for expert in own], members // len(own), axis=0)
            for name, own in self.experts.items()
        }

    def numbers(self, inputs: Inputs) -> np.ndarray:
        """(cases, the task's columns)."""
        blend = self.card.blend
        return blend.calibration.numbers(blend.combined(self.outputs(inputs)).mean(axis=0))


def inputs_of(
    plan: InputPlan,
    crops: Crops,
    measurements: pd.DataFrame,
    coding: Coding | None,
    clinical: Sequence[np.ndarray],
    encoder: "Encoder | None",
) -> Inputs:
    """`clinical` has each case's values under the `coding`'s names."""
    tables = {MEASUREMENTS: measurements}
    if coding is not None:
        tables[CLINICAL] = pd.DataFrame(clinical, columns=coding.names, dtype=float)
    if encoder is not None:
        tables[ENCODER] = encoder.table(crops)
    return Inputs(tuple(plan.phase_names), crops, tables)
