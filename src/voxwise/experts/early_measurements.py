"""The measurements of models in formats 1 and 2, which `core/migration.py` turns into an expert. Nothing new is fitted.

Those models added a small network on the lesion's size to their logits, and averaged the result with a regression
on that size and on what each phase's crop held.
"""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional as F

from voxwise.core.plan import InputPlan
from voxwise.data.prepare import Prepared
from voxwise.experts.contract import MEASUREMENTS, Stored
from voxwise.experts.tabular import TableReader

_FARTHEST = 5  # in standard deviations


class EarlyMeasurements(TableReader):
    kind = "early measurements"
    needs = MEASUREMENTS

    def __init__(self, stored: Stored) -> None:
        self._stored, self.columns = stored, stored.description["columns"]
        self._tensors = {name: torch.from_numpy(array) for name, array in stored.arrays.items()}

    def _forward(self, values: Tensor) -> Tensor:
        tensors = self._tensors
        scaled = (values - tensors["scales"][0]) / tensors["scales"][1]
        scaled, parts = torch.where(scaled.isnan(), 0, scaled), []
        if "hidden.weight" in tensors:
            sizes = scaled[:, : tensors["hidden.weight"].shape[1]]
            hidden = F.gelu(F.linear(sizes, tensors["hidden.weight"], tensors["hidden.bias"]))
            parts.append(F.linear(hidden, tensors["output.weight"]))
        if "regression" in tensors:
            regression = tensors["regression"]
            parts.append(F.linear(scaled.clamp(-_FARTHEST, _FARTHEST), regression[:, :-1], regression[:, -1]))
        return torch.stack(parts).sum(dim=0)

    def _logits(self, values: np.ndarray) -> np.ndarray:
        return self._forward(torch.tensor(values)).numpy()

    def _traced_logits(self) -> Callable[[Tensor], Tensor]:
        return self._forward

    def stored(self) -> Stored:
        return self._stored

    @classmethod
    def restored(cls, stored: Stored, plan: InputPlan, outputs: int, device: Any) -> Self:
        return cls(stored)

    def measure(self, case: Prepared, plan: InputPlan) -> dict[str, float]:
        facts = case.raw.facts
        found = dict(zip(("log_short_edge", "log_middle_edge", "log_long_edge"), facts.log_edges, strict=False))
        found["log_volume"] = np.nan if facts.log_volume is None else facts.log_volume
        for phase, crop in zip(plan.phase_names, case.crops.voxels[0], strict=True):
            if phase in case.raw.voxels and f"{phase}.crop.mean" in self.columns:
                found |= _summary(f"{phase}.crop", crop, case.raw.outlines[phase])
            elif phase in case.raw.voxels and f"{phase}.depth.mean" in self.columns:
                found |= _thickness(phase, case.raw.voxels[phase], plan)
        return found


def _summary(place: str, values: np.ndarray, inside: np.ndarray) -> dict[str, float]:
    marked = values[inside & ~np.isnan(values)].astype(np.float32)
    measures: dict[str, Callable[[np.ndarray], Any]] = {"mean": np.mean, "sd": np.std, "max": np.max}
    return {f"{place}.{name}": float(measure(marked)) for name, measure in measures.items() if marked.size}


def _thickness(phase: str, crop: np.ndarray, plan: InputPlan) -> dict[str, float]:
    low, high = np.nanmin(crop), np.nanmax(crop)
    filled = np.nan_to_num((crop - low) / (high - low))
    inside = filled > 0.5
    maps = {
        "depth": ndimage.distance_transform_edt(inside, None if plan.crop == "box" else plan.spacing),
        "blurred_1": ndimage.gaussian_filter(filled, 1),
        "blurred_2": ndimage.gaussian_filter(filled, 2),
    }
    return {key: value for name, own in maps.items() for key, value in _summary(f"{phase}.{name}", own, inside).items()}
