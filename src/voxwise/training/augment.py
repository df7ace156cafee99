"""Augmentation as batched resampling on the training device."""

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional as F

from voxwise.core.plan import AXES, NetworkPlan

_WITHOUT_BORDER_PADDING = {"mps"}


class Augmenter:
    """From stored crops (B, P, *crop_shape) to inputs (B, P, *shape). A case's phases move together."""

    def __init__(self, plan: NetworkPlan) -> None:
        self.plan = plan
        self.shape, self.stored = np.array(plan.shape), np.array(plan.crop_shape)
        self.spacing, self.orders = np.array(plan.spacing), plan.axis_orders
        self.mirrored = [axis in plan.mirrored for axis in AXES]

    def __call__(
        self, voxels: Tensor, present: Tensor, random: np.random.Generator, outlines: Tensor | None = None
    ) -> tuple[Tensor, ...]:
        """The voxels and the phases that are present, and then any `outlines`, which move with the voxels."""
        plan, channels = self.plan, voxels.shape[1]
        together = voxels if outlines is None else torch.cat([voxels, outlines], dim=1)
        cases = self.resample(together, *self.transforms(len(voxels), random))
        if len(self.orders) > 1:
            orders = random.choice(self.orders, len(voxels)) + 1
            cases = [case.permute(0, *order) for case, order in zip(cases, orders, strict=True)]
        voxels = torch.stack([case[:channels] for case in cases])
        if plan.noise:
            voxels += plan.noise * torch.from_numpy(random.standard_normal(voxels.shape, np.float32)).to(voxels)
        for case in np.flatnonzero(random.random(len(voxels)) < plan.erasing):
            size = np.ceil(self.shape * random.uniform(0.2, 0.5, 3)).astype(int)
            start = random.integers(self.shape - size + 1)
            voxels[int(case)][(slice(None), *map(slice, start, start + size))] = 0
        if plan.phase_dropout and present.shape[1] > 1:
            luck = (
                torch.from_numpy(random.random(present.shape, np.float32)).to(present.device).masked_fill(~present, -1)
            )
            present = (luck >= plan.phase_dropout) | (luck == luck.amax(dim=1, keepdim=True))
        return (
            (voxels, present)
            if outlines is None
            else (voxels, present, torch.stack([case[channels:] for case in cases]))
        )

    def transforms(self, count: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray | None]:
        """Maps (count, 3, 4) from an input voxel to the stored voxel that it shows, both counted from the centre,
        and for each the one axis about which it rotates and scales; None where it does so about all three.
        """
        plan = self.plan
        # Turned cases come in so many poses that the faster way is enough. Those that keep their pose need more.
        axes = None if plan.tilt and not plan.turns else random.integers(3 if plan.tilt else 1, size=count)
        about, scaled = (np.ones(3), np.ones(3)) if axes is None else (np.eye(3)[axes], 1 - np.eye(3)[axes])
        warped = random.random((count, 1)) < plan.warping
        largest = np.array([plan.rotation, plan.tilt, plan.tilt])
        angles = warped * about * largest * random.uniform(-1, 1, (count, 3 if axes is None else 1))
        linear = Rotation.from_rotvec(angles, degrees=True).as_matrix()
        linear = linear * np.where(self.mirrored, random.choice([-1, 1], (count, 1, 3)), 1)
        # Rotations are rigid in millimetres, not in voxels.
        linear = linear * self.spacing / self.spacing[:, None]
        linear *= 1 + (plan.zoom * warped * scaled * random.uniform(-1, 1, (count, 1)))[:, None]
        # Whole voxels, so that a shift alone needs no interpolation.
        shift = (plan.shift * self.shape * random.uniform(-1, 1, (count, 3))).round()
        return np.concatenate([linear, (shift - (self.stored - self.shape) % 2 / 2)[..., None]], axis=2), axes

    def resample(self, voxels: Tensor, transforms: np.ndarray, axes: np.ndarray | None) -> list[Tensor]:
        """About one axis, whole slices are picked and resampled in 2D, which is many times as fast as in 3D."""
        if axes is None:
            return list(_sampled(voxels, self._grids(transforms, [0, 1, 2], voxels.device)))
        cases = {}
        for axis in np.unique(axes).tolist():
            size, stored, own = self.shape[axis], self.stored[axis], transforms[axes == axis]
            along = own[:, axis, [axis]] * (np.arange(size) - (size - 1) / 2) + own[:, axis, 3:] + (stored - 1) / 2
            slices = torch.from_numpy(along.round().clip(0, stored - 1).astype(int)).to(voxels.device)
            grids = self._grids(own, [other for other in range(3) if other != axis], voxels.device)
            # Case by case, so that the slices are still in the processor's cache when they are sampled.
            for case, chosen, grid in zip(np.flatnonzero(axes == axis).tolist(), slices, grids, strict=True):
                planes = voxels[case].movedim(1 + axis, 1).index_select(1, chosen)
                cases[case] = _sampled(planes, grid.expand(len(planes), -1, -1, -1)).movedim(1, 1 + axis)
        return [cases[case] for case in range(len(voxels))]

    def _grids(self, transforms: np.ndarray, axes: list[int], device: torch.device) -> Tensor:
        """For grid_sample, which wants the last axis first, running from -1 to 1 across the stored crop."""
        theta = 2 * transforms[:, axes[::-1]][..., [*axes, 3]] / self.stored[axes[::-1], None]
        *steps, grid = torch.from_numpy(theta.astype(np.float32)).to(device).unbind(2)
        for before, (step, size) in enumerate(zip(steps, self.shape[axes].tolist(), strict=True)):
            along = torch.arange(size, device=device)[:, None] - (size - 1) / 2
            grid = grid[..., None, :] + (along * step[:, None]).view(len(step), *[1] * before, size, -1)
        return grid


def _sampled(values: Tensor, grid: Tensor) -> Tensor:
    if values.device.type in _WITHOUT_BORDER_PADDING:
        # The outermost voxels' centres: at -1 and 1, half of a sample would be the zero beyond the edge.
        last = grid.new_tensor([1 - 1 / size for size in reversed(values.shape[2:])])
        return F.grid_sample(values, grid.clamp(-last, last), align_corners=False)
    return F.grid_sample(values, grid, padding_mode="border", align_corners=False)
