"""One trained network, with all else that was fitted on its training cases."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from voxwise.core.crops import COUNT_A_PHASE, SIZE_COUNT, Crops, centre
from voxwise.core.recipe import AXES, Architecture, Preparation
from voxwise.evaluation.baseline import logistic_regression
from voxwise.inference.device import full_precision
from voxwise.nets.catalogue import build

Batch = tuple[Tensor, Tensor, Tensor]  # voxels, present, measurements

_SCALE_CASES = 256
_BATCH_VOXELS = 2**19
_LEAST_SPREAD = 0.05  # so that a measurement which hardly varies is not magnified into noise
_FARTHEST = 5  # in standard deviations; a regression would extrapolate without bound


class Member(nn.Module):
    intensity: Tensor  # mean, standard deviation, and the value given to what lies outside the scan
    sizes: Tensor  # the measurements' means and standard deviations
    regression: Tensor | None  # (classes, measurements + 1): a logistic regression on the scaled measurements

    def __init__(self, architecture: Architecture, preparation: Preparation, classes: int, mirrors: str = "") -> None:
        """Predictions are averaged over views that are mirrored along the axes `mirrors`."""
        super().__init__()
        assert preparation.phases and preparation.shape and preparation.measurements
        self.preparation, self.shape, self.mirrors = preparation, preparation.shape, mirrors
        self.alone = False  # whether to leave the regression out
        self.size_count = count = SIZE_COUNT[preparation.measurements]
        self.network = build(architecture, len(preparation.phases), classes, self.shape, count)
        self.count_a_phase = COUNT_A_PHASE.get(preparation.measurements, 0)
        count += self.count_a_phase * len(preparation.phases)
        self.register_buffer("intensity", torch.tensor([0.0, 1.0, 0.0]))
        self.register_buffer("sizes", torch.stack([torch.zeros(count), torch.ones(count)]))
        self.register_buffer("regression", torch.zeros(classes, count + 1) if self.count_a_phase else None)

    def fit_inputs(self, crops: Crops, rows: np.ndarray, labels: np.ndarray) -> None:
        """Fits all but the network. `labels` runs in step with `rows`."""
        known = np.ma.masked_invalid(crops.measurements[rows])
        scales = [known.mean(axis=0).filled(0), known.std(axis=0).filled(1).clip(_LEAST_SPREAD)]
        self.sizes.copy_(torch.from_numpy(np.stack(scales)))
        if self.regression is not None:
            features = ((known - scales[0]) / scales[1]).filled(0).clip(-_FARTHEST, _FARTHEST)
            self.regression.copy_(
                torch.from_numpy(np.column_stack(logistic_regression(features.astype(float), labels)))
            )
        # All phases share one intensity scale, so that enhancement between them survives.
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
            torch.as_tensor(array, device=self.intensity.device)
            for array in (crops.voxels, crops.present, crops.measurements)
        )
        return self.scale_voxels(voxels.float()), present, self.scale_sizes(measurements)

    def scale_voxels(self, voxels: Tensor) -> Tensor:
        if self.preparation.intensity != "cohort":
            return voxels
        mean, deviation, outside = self.intensity
        return torch.where(voxels.isnan(), outside, voxels).sub_(mean).div_(deviation).clamp_(-10, 10)

    def scale_sizes(self, measurements: Tensor) -> Tensor:
        scaled = (measurements - self.sizes[0]) / self.sizes[1]
        return torch.where(scaled.isnan(), 0, scaled)

    def views(self, voxels: Tensor) -> list[Tensor]:
        """Of three axes' eight mirrorings, the four that flip an even number do as well as all."""
        flips: list[list[int]] = [[]]
        for axis in self.mirrors:
            flips += [[*flip, 2 + AXES.index(axis)] for flip in flips]
        return [voxels.flip(flip) if flip else voxels for flip in flips if len(flips) < 8 or len(flip) % 2 == 0]

    def combined(self, views: list[Tensor], present: Tensor, measurements: Tensor) -> Tensor:
        """The mean of the views' logits, averaged with the regression's.

        Fitted apart, the two make different mistakes. As mere inputs, the intensities added little to a network.
        """
        logits = torch.stack(views).mean(dim=0)
        if self.regression is None or self.alone:
            return logits
        contents = measurements[:, self.size_count :].unflatten(1, (-1, self.count_a_phase)) * present[..., None]
        seen = torch.cat([measurements[:, : self.size_count], contents.flatten(1)], dim=1).clamp(-_FARTHEST, _FARTHEST)
        return (logits + seen @ self.regression[:, :-1].T + self.regression[:, -1]) / 2

    def forward(self, voxels: Tensor, present: Tensor, measurements: Tensor) -> Tensor:
        """Logits, from scaled inputs of the network's shape."""
        views = [self.network(view, present, measurements) for view in self.views(voxels)]
        return self.combined(views, present, measurements)

    def logits(self, crops: Crops, rows: np.ndarray) -> np.ndarray:
        """Always in fp32, so that a case's result depends neither on the hardware nor on its batch."""
        self.eval()
        size = max(_BATCH_VOXELS // math.prod(crops.voxels.shape[1:]), 1)
        parts = []
        with torch.no_grad(), full_precision(self.intensity.device):
            for start in range(0, len(rows), size):
                voxels, present, measurements = self.inputs(crops.take(rows[start : start + size]))
                parts.append(self(centre(voxels, self.shape), present, measurements).cpu())
        return torch.cat(parts).double().numpy()

    def phase_weights(self, case: Crops) -> np.ndarray | None:
        """APSM's weight for each phase of one case, averaged over branches; None for a network without APSM."""
        voxels, present, _ = self.eval().inputs(case)
        with torch.no_grad():
            weights = self.network.phase_weights(self.network.encode(centre(voxels, self.shape), present), present)
        return torch.cat(list(weights.values())).mean(dim=0).cpu().numpy() if weights else None
