"""One fold's network, with the intensity scale that was fitted on its training cases."""

import math
from collections import defaultdict

import numpy as np
import torch
from torch import Tensor, nn

from voxwise.core.crops import FULL, Crops, centre
from voxwise.core.plan import AXES, InputPlan
from voxwise.core.recipe import Architecture
from voxwise.nets.catalogue import build
from voxwise.nets.device import full_precision
from voxwise.training.filling import filled

Batch = tuple[Tensor, ...]  # voxels, present and, for the side task, outlines

_SCALE_CASES = 256
_BATCH_VOXELS = 2**19
_SEGMENT_LEVEL = 2.0  # about the contrast that a lesion has in the scaled voxels
_FARTHEST = 10  # in standard deviations


class FoldNetwork(nn.Module):
    # (3, P): each phase's mean, its standard deviation, and the value given to what lies outside the scan
    intensity: Tensor

    def __init__(self, architecture: Architecture, inputs: InputPlan, outputs: int, mirrors: str = "") -> None:
        """Predictions are averaged over flips along the axes `mirrors`: test-time augmentation."""
        super().__init__()
        self.architecture, self.plan, self.shape, self.mirrors = architecture, inputs, inputs.shape, mirrors
        self.network = build(architecture, len(inputs.phases), outputs, self.shape, 1 + len(inputs.segments))
        self.register_buffer("intensity", torch.tensor([[0.0], [1.0], [0.0]]).repeat(1, len(inputs.phases)))
        limits = [_FARTHEST if phase.intensity == "cohort" else math.inf for phase in inputs.phases]
        self.register_buffer("limits", torch.tensor(limits, dtype=torch.float32), persistent=False)

    def fit_intensity(self, crops: Crops, rows: np.ndarray) -> None:
        """Phases of one modality and unit share a scale, so that enhancement between them survives."""
        groups = defaultdict(list)
        for index, phase in enumerate(self.plan.phases):
            if phase.intensity == "cohort":
                # Two phases of unknown kinds may be different quantities.
                groups[phase.name if phase.modality == "other" else (phase.modality, phase.unit)].append(index)
        # The middle of a lesion's crop, so that nearby air or bone does not set the scale.
        part = tuple(-(-size // 2) for size in self.shape) if self.plan.region == "lesion" else self.shape
        for phases in groups.values():
            having = rows[crops.present[rows][:, phases].any(axis=1)]
            samples = []
            for row in having[:: -(-len(having) // _SCALE_CASES) or 1]:
                voxels = centre(crops.voxels[row][phases][crops.present[row, phases]], part).ravel()
                samples.append(voxels[:: len(voxels) // 8192 | 1].astype(np.float32))
            if samples:
                values = np.concatenate(samples)
                scale = [np.nanmean(values), np.nanstd(values) or 1.0, np.nanpercentile(values, 0.5)]
                self.intensity[:, phases] = torch.tensor(scale, dtype=torch.float32)[:, None]

    def inputs(self, crops: Crops, random: np.random.Generator | None = None, filling: float = 0) -> Batch:
        """Stored crops on this network's device and scale. `filling` is the chance that a case's padding is filled."""
        voxels, present = self._tensor(crops.voxels).float(), self._tensor(crops.present)
        if random is not None and filling and crops.reach is not None:
            voxels = filled(voxels, present, crops.reach, random.random(len(crops)) < filling, random)
        return self.channels(voxels, None if crops.segments is None else self._tensor(crops.segments) / FULL), present

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, device=self.intensity.device)

    def channels(self, voxels: Tensor, segments: Tensor | None) -> Tensor:
        """Each phase's scaled voxels, followed by its segments."""
        voxels = self.scaled(voxels)
        return (
            voxels if segments is None else torch.cat([voxels[:, :, None], _SEGMENT_LEVEL * segments], 2).flatten(1, 2)
        )

    def scaled(self, voxels: Tensor) -> Tensor:
        mean, deviation, outside = self.intensity[..., None, None, None]
        limits = self.get_buffer("limits")[:, None, None, None]
        return torch.where(voxels.isnan(), outside, voxels).sub_(mean).div_(deviation).clamp(-limits, limits)

    @property
    def flips(self) -> list[list[int]]:
        """The axes that each view mirrors. Of eight mirrorings, the four even ones do as well as all."""
        flips: list[list[int]] = [[]]
        for axis in self.mirrors:
            flips += [[*flip, 2 + AXES.index(axis)] for flip in flips]
        return [flip for flip in flips if len(flips) < 8 or len(flip) % 2 == 0]

    def views(self, voxels: Tensor) -> list[Tensor]:
        return [voxels.flip(flip) if flip else voxels for flip in self.flips]

    def forward(self, voxels: Tensor, present: Tensor) -> Tensor:
        """Logits, from scaled inputs of the network's shape."""
        return torch.stack([self.network(view, present) for view in self.views(voxels)]).mean(dim=0)

    def logits(self, crops: Crops, rows: np.ndarray) -> np.ndarray:
        """Always in fp32, so that a case's result depends neither on the hardware nor on its batch."""
        self.eval()
        size = max(_BATCH_VOXELS // math.prod(crops.voxels.shape[1:]), 1)
        parts = []
        with torch.no_grad(), full_precision(self.intensity.device):
            for start in range(0, len(rows), size):
                voxels, present = self.inputs(crops.take(rows[start : start + size]))
                parts.append(self(centre(voxels, self.shape), present).cpu())
        return torch.cat(parts).double().numpy()

    def logits_by_phases(self, case: Crops, subsets: np.ndarray) -> np.ndarray:
        """One case's logits with each subset of its phases. A phase that has its own pass is encoded only once."""
        network, logits = self.eval().network, []
        with torch.no_grad(), full_precision(self.intensity.device):
            voxels, present = self.inputs(case)
            views = self.views(centre(voxels, self.shape))
            apart = [] if network.fusion == "channels" else [network.encode(view, present) for view in views]
            for subset in torch.from_numpy(subsets).to(present.device).split(1):
                encoded = [tuple(maps * subset[..., None, None, None, None] for maps in view) for view in apart]
                encoded = encoded or [network.encode(view, subset) for view in views]
                logits.append(torch.cat([network.head(network.embed(own, subset)) for own in encoded]).mean(dim=0))
        return torch.stack(logits).cpu().double().numpy()

    def phase_weights(self, case: Crops) -> np.ndarray | None:
        """APSM's weight for each phase of one case, averaged over branches; None for a network without APSM."""
        voxels, present = self.eval().inputs(case)
        with torch.no_grad():
            weights = self.network.phase_weights(self.network.encode(centre(voxels, self.shape), present), present)
        return torch.cat(list(weights.values())).mean(dim=0).cpu().numpy() if weights else None
