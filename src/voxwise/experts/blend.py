"""How the experts' outputs become one answer."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BaseModel, Field

from voxwise.tasks.choice import AnyCalibration


class Blend(BaseModel):
    weights: dict[str, Annotated[float, Field(ge=0)]]  # by expert
    calibration: AnyCalibration

    def combined(self, outputs: Mapping[str, Any]) -> Any:
        """The weighted sum of arrays or tensors, by expert."""
        return sum(weight * outputs[name] for name, weight in self.weights.items())
