"""One fold's model: a network, and the input scales fitted on that fold's training cases."""

import numpy as np
import torch
from torch import Tensor, nn

from voxwise.core.crops import MEASUREMENT_COUNT, Crops, centre
from voxwise.core.recipe import Architecture, Preparation
from voxwise.nets.catalogue import build

Batch = tuple[Tensor, Tensor, Tensor]  # voxels, present, measurements

_SCALE_CASES = 256
_BATCH_VOXELS = 2**19


class Member(nn.Module):
    intensity: Tensor  # mean, standard deviation, and the value given to what lies outside the scan
    sizes: Tensor  # the measurements' means and standard deviations

    def __init__(self, architecture: Architecture, preparation: Preparation, classes: int) -> None:
        super().__init__()
        assert preparation.phases and preparation.shape and preparation.measurements
        self.preparation, self.shape = preparation, preparation.shape
        count = MEASUREMENT_COUNT[preparation.measurements]
        self.network = build(architecture, len(preparation.phases), classes, self.shape, count)
        self.register_buffer("intensity", torch.tensor([0.0, 1.0, 0.0]))
        self.register_buffer("sizes", torch.stack([torch.zeros(count), torch.ones(count)]))

    def fit_scales(self, crops: Crops, rows: np.ndarray) -> None:
        """All phases share one intensity scale, so that enhancement between them survives."""
        sizes = crops.measurements[rows]
        self.sizes.copy_(torch.from_numpy(np.stack([sizes.mean(axis=0), sizes.std(axis=0).clip(0.05)])))
        if self.preparation.intensity != "cohort":
            return
        # The middle of a lesion's crop, so that nearby air or bone does not set the scale.
        part = tuple(-(-size // 2) for size in self.shape) if self.preparation.region == "lesion" else self.shape
        samples = []
        for row in rows[:: -(-len(rows) // _SCALE_CASES)]:
            voxels = centre(crops.voxels[row][crops.present[row]], part).ravel()
            samples.append(voxels[:: len(voxels) // 8192 | 1].astype(np.float32))
        values = np.concatenate(samples)
        scale = [np.nanmean(values), np.nanstd(values) or 1.0, np.nanpercentile(values, 0.5)]
        self.intensity.copy_(torch.tensor(scale))

    def inputs(self, crops: Crops) -> Batch:
        """Stored crops on this member's device and scale."""
        voxels, present, measurements = (
            torch.from_numpy(array).to(self.intensity.device)
            for array in (crops.voxels, crops.present, crops.measurements)
        )
        return self.scale_voxels(voxels.float()), present, self.scale_sizes(measurements)

    def scale_voxels(self, voxels: Tensor) -> Tensor:
        if self.preparation.intensity != "cohort":
            return voxels
        mean, deviation, outside = self.intensity
        return torch.where(voxels.isnan(), outside, voxels).sub_(mean).div_(deviation).clamp_(-10, 10)

    def scale_sizes(self, measurements: Tensor) -> Tensor:
        return (measurements - self.sizes[0]) / self.sizes[1]

    def logits(self, crops: Crops, rows: np.ndarray) -> np.ndarray:
        """Always in fp32, so that a case's result depends neither on the hardware nor on its batch."""
        self.eval()
        size = max(_BATCH_VOXELS // crops.voxels[0].size, 1)
        parts = []
        with torch.no_grad():
            for start in range(0, len(rows), size):
                voxels, present, measurements = self.inputs(crops.take(rows[start : start + size]))
                parts.append(self.network(centre(voxels, self.shape), present, measurements).cpu())
        return torch.cat(parts).double().numpy()

    def phase_weights(self, case: Crops) -> np.ndarray | None:
        """APSM's weight for each phase of one case, averaged over branches; None for a network without APSM."""
        voxels, present, _ = self.eval().inputs(case)
        with torch.no_grad():
            weights = self.network.phase_weights(self.network.encode(centre(voxels, self.shape), present), present)
        return torch.cat(list(weights.values())).mean(dim=0).cpu().numpy() if weights else None
