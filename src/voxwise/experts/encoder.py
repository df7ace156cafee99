"""From crops to the frozen encoder's features. One encoder serves every fold, since it learns nothing."""

from typing import Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from voxwise.core.crops import Crops, centre
from voxwise.core.plan import InputPlan
from voxwise.core.progress import track
from voxwise.experts.contract import Arrays
from voxwise.experts.slices import FrozenEncoder
from voxwise.nets.device import full_precision

_WINDOW_CASES = 128
_CASES_AT_ONCE = 4


class Encoder(nn.Module):
    windows: Tensor  # (2, P): for each phase, the values shown as black and as white

    def __init__(self, frozen: FrozenEncoder, plan: InputPlan) -> None:
        super().__init__()
        # The weights are stored in half precision, and training must see the features that prediction will.
        self.frozen, self.plan = frozen.half().float(), plan
        self.columns = [f"{phase}.encoder.{name}" for phase in plan.phase_names for name in frozen.names]
        self.register_buffer("windows", torch.tensor([[0.0], [1.0]]).repeat(1, len(plan.phases)))

    def fit_windows(self, crops: Crops, rows: np.ndarray) -> None:
        for phase in range(len(self.plan.phases)):
            having = rows[crops.present[rows, phase]]
            sampled = having[:: -(-len(having) // _WINDOW_CASES) or 1]
            if len(sampled):
                voxels = np.stack([centre(crops.voxels[row, phase], self.plan.shape)[::2, ::2, ::2] for row in sampled])
                low, high = np.nanpercentile(voxels.astype(np.float32), [0.5, 99.5])
                self.windows[:, phase] = torch.tensor([low, high if high > low else low + 1])

    def forward(self, voxels: Tensor, present: Tensor) -> Tensor:
        """(N, P, *shape) -> (N, columns), with NaN for an absent phase."""
        black, white = self.windows[..., None, None, None]
        shown = ((voxels - black) / (white - black)).clamp(0, 1)
        features = self.frozen(shown.flatten(0, 1), self.plan.spacing).unflatten(0, (-1, len(self.plan.phases)))
        return torch.where(present[..., None], features, torch.nan).flatten(1)

    def table(self, crops: Crops) -> pd.DataFrame:
        device, parts = self.windows.device, []
        batches = np.split(np.arange(len(crops)), range(_CASES_AT_ONCE, len(crops), _CASES_AT_ONCE))
        with torch.no_grad(), full_precision(device), track("Encoding slices", len(batches)) as advance:
            for rows in batches:
                own = crops.take(rows)
                voxels, present = (torch.as_tensor(array, device=device) for array in (own.voxels, own.present))
                parts.append(self(centre(voxels, self.plan.shape).float(), present).cpu().numpy())
                advance()
        return pd.DataFrame(np.concatenate(parts), columns=self.columns)

    def arrays(self) -> Arrays:
        weights = {name: tensor.cpu().half().numpy() for name, tensor in self.frozen.state_dict().items()}
        return weights | {"windows": self.windows.cpu().numpy()}

    @classmethod
    def from_arrays(cls, arrays: Arrays, plan: InputPlan) -> Self:
        tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
        windows = tensors.pop("windows")
        with torch.random.fork_rng([]):
            frozen = FrozenEncoder(tensors["positions"].shape[1])
        frozen.load_state_dict(tensors)
        encoder = cls(frozen, plan)
        encoder.windows.copy_(windows)
        return encoder
