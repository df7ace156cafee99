"""Augmentation as one batched resampling on the training device."""

import itertools

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional as F

from voxwise.core.recipe import Recipe


class Augmenter:
    """From stored crops (B, P, *crop_shape) to inputs (B, P, *shape). A case's phases move together."""

    def __init__(self, recipe: Recipe) -> None:
        assert recipe.shape and recipe.crop_shape
        self.recipe = recipe
        self.shape, self.stored = np.array(recipe.shape), np.array(recipe.crop_shape)
        # A stretched box has no spacing; its slices are taken as thicker than its pixels.
        self.spacing = np.array(recipe.spacing or (2.0, 1.0, 1.0))
        self.in_plane = not recipe.tilt
        self.orders = [[0, 1, 2]] + [
            order
            for order in map(list, itertools.islice(itertools.permutations(range(3)), 1, 2 if self.in_plane else 6))
            if recipe.turns
            and (self.shape[order] == self.shape).all()
            and np.allclose(self.spacing[order], self.spacing)
        ]

    def __call__(self, voxels: Tensor, present: Tensor, random: np.random.Generator) -> tuple[Tensor, Tensor]:
        recipe = self.recipe
        voxels = self.resample(voxels, self.transforms(len(voxels), random))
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

    def transforms(self, count: int, random: np.random.Generator) -> np.ndarray:
        """(count, 3, 4): from an input voxel to the stored voxel that it shows, both counted from the centre."""
        recipe = self.recipe
        largest = np.array([recipe.rotation or 0, recipe.tilt or 0, recipe.tilt or 0])
        warped = random.random((count, 1)) < recipe.warping
        angles = warped * largest * random.uniform(-1, 1, (count, 3))
        linear = Rotation.from_euler("xyz", angles, degrees=True).as_matrix()
        linear = linear @ np.eye(3)[np.array(self.orders)[random.integers(len(self.orders), size=count)]]
        if recipe.flips:
            linear = linear * random.choice([-1, 1], (count, 1, 3))
        # Rotations are rigid in millimetres, not in voxels.
        linear = linear * self.spacing / self.spacing[:, None]
        linear[:, int(self.in_plane) :] *= 1 + recipe.zoom * warped[..., None] * random.uniform(-1, 1, (count, 1, 1))
        # Whole voxels, so that a shift alone needs no interpolation.
        shift = (recipe.shift * self.shape * random.uniform(-1, 1, (count, 3))).round() - (
            self.stored - self.shape
        ) % 2 / 2
        return np.concatenate([linear, shift[..., None]], axis=2)

    def resample(self, voxels: Tensor, transforms: np.ndarray) -> Tensor:
        """Trilinear; or, where slices stay whole, a choice of slices and a much faster 2D resampling."""
        if not self.in_plane:
            return self._sample(voxels, transforms, slice(0, 3))
        depth, stored = self.shape[0], self.stored[0]
        slices = transforms[:, 0, :1] * (np.arange(depth) - (depth - 1) / 2) + transforms[:, 0, 3:] + (stored - 1) / 2
        cases, phases = np.ogrid[: len(voxels), : voxels.shape[1]]
        chosen = (cases * voxels.shape[1] + phases)[..., None] * stored + slices.round().clip(0, stored - 1)[:, None]
        planes = voxels.flatten(0, 2).index_select(0, torch.from_numpy(chosen.ravel()).long().to(voxels.device))
        planes = self._sample(planes.unflatten(0, (len(voxels), -1)), transforms[:, 1:, 1:], slice(1, 3))
        return planes.unflatten(1, (voxels.shape[1], -1))

    def _sample(self, voxels: Tensor, transforms: np.ndarray, axes: slice) -> Tensor:
        # grid_sample wants (W, H, D), running from -1 to 1 across the stored crop.
        theta = torch.from_numpy((2 * transforms / self.stored[axes, None])[:, ::-1].astype(np.float32)).to(
            voxels.device
        )
        grid = theta[..., -1]
        for axis, size in enumerate(self.shape[axes].tolist()):
            along = torch.arange(size, device=voxels.device)[:, None] - (size - 1) / 2
            grid = grid[..., None, :] + (along * theta[:, None, :, axis]).view(len(theta), *[1] * axis, size, -1)
        if voxels.device.type == "mps":  # it has no border padding
            return F.grid_sample(voxels, grid.clamp(-1, 1), align_corners=False)
        return F.grid_sample(voxels, grid, padding_mode="border", align_corners=False)
