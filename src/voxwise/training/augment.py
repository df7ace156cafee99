"""Augmentation as batched resampling on the training device."""

import itertools

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional as F

from voxwise.core.crops import AXES
from voxwise.core.recipe import Recipe


class Augmenter:
    """From stored crops (B, P, *crop_shape) to inputs (B, P, *shape). A case's phases move together."""

    def __init__(self, recipe: Recipe) -> None:
        assert recipe.shape and recipe.crop_shape
        self.recipe = recipe
        self.shape, self.stored = np.array(recipe.shape), np.array(recipe.crop_shape)
        # A stretched box has no spacing; its slices are taken as thicker than its pixels.
        self.spacing = np.array(recipe.spacing or (2.0, 1.0, 1.0))
        self.mirrored = [axis in recipe.mirrored for axis in AXES]
        self.orders = [[0, 1, 2]] + [
            order
            for order in map(list, itertools.islice(itertools.permutations(range(3)), 1, 6 if recipe.tilt else 2))
            if recipe.turns
            and (self.shape[order] == self.shape).all()
            and np.allclose(self.spacing[order], self.spacing)
        ]

    def __call__(self, voxels: Tensor, present: Tensor, random: np.random.Generator) -> tuple[Tensor, Tensor]:
        recipe = self.recipe
        voxels = self.resample(voxels, *self.transforms(len(voxels), random))
        if len(self.orders) > 1:
            orders = random.choice(self.orders, len(voxels)) + 1
            voxels = torch.stack([case.permute(0, *order) for case, order in zip(voxels, orders, strict=True)])
        if recipe.noise:
            voxels = voxels + recipe.noise * torch.from_numpy(random.standard_normal(voxels.shape, np.float32)).to(
                voxels
            )
        for case in np.flatnonzero(random.random(len(voxels)) < recipe.erasing):
            size = np.ceil(self.shape * random.uniform(0.2, 0.5, 3)).astype(int)
            start = random.integers(self.shape - size + 1)
            voxels[int(case)][(slice(None), *map(slice, start, start + size))] = 0
        if recipe.phase_dropout and present.shape[1] > 1:
            luck = (
                torch.from_numpy(random.random(present.shape, np.float32)).to(present.device).masked_fill(~present, -1)
            )
            present = (luck >= recipe.phase_dropout) | (luck == luck.amax(dim=1, keepdim=True))
        return voxels, present

    def transforms(self, count: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray | None]:
        """Maps (count, 3, 4) from an input voxel to the stored voxel that it shows, both counted from the centre,
        and for each the one axis about which it rotates and scales; None where it does so about all three.
        """
        recipe = self.recipe
        # Turned cases come in so many poses that the faster way is enough. Those that keep their pose need more.
        axes = None if recipe.tilt and not recipe.turns else random.integers(3 if recipe.tilt else 1, size=count)
        about, scaled = (np.ones(3), np.ones(3)) if axes is None else (np.eye(3)[axes], 1 - np.eye(3)[axes])
        warped = random.random((count, 1)) < recipe.warping
        largest = np.array([recipe.rotation or 0, recipe.tilt or 0, recipe.tilt or 0])
        angles = warped * about * largest * random.uniform(-1, 1, (count, 3 if axes is None else 1))
        linear = Rotation.from_rotvec(angles, degrees=True).as_matrix()
        linear = linear * np.where(self.mirrored, random.choice([-1, 1], (count, 1, 3)), 1)
        # Rotations are rigid in millimetres, not in voxels.
        linear = linear * self.spacing / self.spacing[:, None]
        linear *= 1 + (recipe.zoom * warped * scaled * random.uniform(-1, 1, (count, 1)))[:, None]
        # Whole voxels, so that a shift alone needs no interpolation.
        shift = (recipe.shift * self.shape * random.uniform(-1, 1, (count, 3))).round()
        return np.concatenate([linear, (shift - (self.stored - self.shape) % 2 / 2)[..., None]], axis=2), axes

    def resample(self, voxels: Tensor, transforms: np.ndarray, axes: np.ndarray | None) -> Tensor:
        if axes is None:
            return self._sampled(voxels, transforms, [0, 1, 2])
        if not axes.any():
            return self._across(0, voxels, np.arange(len(voxels)), transforms)
        result = voxels.new_empty(*voxels.shape[:2], *self.shape)
        for axis in np.unique(axes).tolist():
            cases = np.flatnonzero(axes == axis)
            for case, volume in zip(cases.tolist(), self._across(axis, voxels, cases, transforms[cases]), strict=True):
                result[case] = volume
        return result

    def _across(self, axis: int, voxels: Tensor, cases: np.ndarray, transforms: np.ndarray) -> Tensor:
        """Picks whole slices along `axis` and resamples them in 2D, which is many times as fast as in 3D."""
        size, stored, plane = self.shape[axis], self.stored[axis], [other for other in range(3) if other != axis]
        slices = transforms[:, axis, [axis]] * (np.arange(size) - (size - 1) / 2) + transforms[:, axis, 3:]
        slices = (slices + (stored - 1) / 2).round().clip(0, stored - 1).astype(int)
        planes = voxels.new_empty(len(cases), voxels.shape[1], size, *self.stored[plane])
        for own, case, chosen in zip(planes, cases.tolist(), torch.from_numpy(slices).to(voxels.device), strict=True):
            torch.index_select(voxels[case].movedim(1 + axis, 1), 1, chosen, out=own)
        return (
            self._sampled(planes.flatten(1, 2), transforms, plane).unflatten(1, planes.shape[1:3]).movedim(2, 2 + axis)
        )

    def _sampled(self, values: Tensor, transforms: np.ndarray, axes: list[int]) -> Tensor:
        """Interpolates (N, C, ...), whose last dimensions are these axes of the stored crop."""
        # grid_sample wants the last axis first, running from -1 to 1 across the stored crop.
        theta = 2 * transforms[:, axes[::-1]][..., [*axes, 3]] / self.stored[axes[::-1], None]
        *steps, grid = torch.from_numpy(theta.astype(np.float32)).to(values.device).unbind(2)
        for before, (step, size) in enumerate(zip(steps, self.shape[axes].tolist(), strict=True)):
            along = torch.arange(size, device=values.device)[:, None] - (size - 1) / 2
            grid = grid[..., None, :] + (along * step[:, None]).view(len(step), *[1] * before, size, -1)
        # Apple's MPS has no border padding.
        grid, padding = (grid.clamp(-1, 1), "zeros") if values.device.type == "mps" else (grid, "border")
        return F.grid_sample(values, grid, padding_mode=padding, align_corners=False)
