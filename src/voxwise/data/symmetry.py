"""Which flips and turns keep the label. For whole scans, that is found out from the training cases.

A change is kept if, in every class, a changed scan passes for an ordinary one of that class. That fails where the
class is a side, and also where all scans share a pose: there a flip may keep the label, but it spends the network on
poses that it will never meet.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage
from sklearn.metrics import roc_auc_score
from torch import Tensor
from torch.nn import functional as F

from voxwise.core.crops import Crops
from voxwise.core.recipe import AXES, Recipe
from voxwise.data.plan import Survey

_FEWEST_A_CLASS = 20
_MOST_A_CLASS = 150
_TOLD_APART = 0.9  # the share of scans told from their changed copies, at which the pose counts as fixed
_TELLING_AUC = 0.7
_CELLS = (8, 8, 8)


@dataclass(frozen=True)
class Symmetry:
    mirrors: str = ""  # the axes that may be flipped
    turns: bool = False  # whether H and W may be swapped
    tilts: bool = False  # whether D may be swapped with them


def plan_augmentation(recipe: Recipe, surveys: Sequence[Survey], find: Callable[[], Symmetry]) -> Recipe:
    """Resolves flips, turns and rotations. A lesion has no pose; for whole scans, `find` asks the training cases."""
    symmetry = Symmetry()
    if recipe.region == "lesion":
        symmetry = Symmetry(AXES, turns=True, tilts=True)
    elif recipe.flips is None:
        symmetry = find()
        axes = "".join(axis for axis in symmetry.mirrors if axis in recipe.flip_axes)
        recipe = Recipe.checked(**recipe.given() | {"flips": bool(axes), "flip_axes": axes or recipe.flip_axes})
    recipe = recipe.filled(flips=True)
    # Thick slices look different from the side, so they are not tilted, whatever they are resampled to.
    native = np.median([item.spacing for item in surveys], axis=0)
    isotropic = (
        recipe.spacing and native.max() < 1.3 * native.min() and max(recipe.spacing) < 1.05 * min(recipe.spacing)
    )
    # A swap of two axes is a mirroring too, and would undo a limit on the flips.
    turning = symmetry.turns and "hw" in recipe.mirrored
    recipe = recipe.filled(turns=turning, rotation=20 if turning else 10)
    # With tilt, turns swap all three axes.
    tilt = 10 if not recipe.turns else 20 if symmetry.tilts and recipe.mirrored == AXES else 0
    return recipe.filled(tilt=tilt if isotropic else 0)


def find_symmetry(crops: Crops, rows: np.ndarray, labels: np.ndarray) -> Symmetry:
    """None, where a class is too small to tell. `labels` runs in step with `rows`."""
    by_class = [rows[labels == label] for label in np.unique(labels)]
    if min(map(len, by_class)) < _FEWEST_A_CLASS:
        return Symmetry()
    by_class = [np.random.default_rng(0).permutation(own)[:_MOST_A_CLASS] for own in by_class]
    cells = torch.stack([_summary(crops.voxels[row]) for own in by_class for row in own])
    classes = np.repeat(range(len(by_class)), [len(own) for own in by_class])
    mirrors = "".join(name for axis, name in enumerate(AXES) if _unnoticed(cells, cells.flip(3 + axis), classes))
    turns = "hw" in mirrors and _unnoticed(cells, _swapped(cells, 1, 2), classes)
    return Symmetry(mirrors, turns, turns and mirrors == AXES and _unnoticed(cells, _swapped(cells, 0, 1), classes))


def _summary(voxels: np.ndarray) -> Tensor:
    """(P, D, H, W) -> (P, 8, 8, 8, 8). For each cell: the edge strength along D, H and W, the mean, the extremes,
    and the brightest and the darkest small blob.
    """
    x = torch.from_numpy(voxels.astype(np.float32))
    x = x.nan_to_num(float(x.nanmean()))
    edges = [x.diff(dim=axis).abs() if x.shape[axis] > 1 else torch.zeros_like(x) for axis in (1, 2, 3)]
    near, around = (torch.from_numpy(ndimage.uniform_filter(x.numpy(), side, axes=(1, 2, 3))) for side in (3, 7))
    means = [F.adaptive_avg_pool3d(values, _CELLS) for values in (*edges, x)]
    peaks = [F.adaptive_max_pool3d(values, _CELLS) for values in (x, -x, near - around, around - near)]
    return torch.stack([*means, *peaks], dim=1)


def _swapped(cells: Tensor, a: int, b: int) -> Tensor:
    order = list(range(cells.shape[2]))
    order[a], order[b] = b, a
    return cells[:, :, order].transpose(3 + a, 3 + b)


def _unnoticed(cells: Tensor, changed: Tensor, classes: np.ndarray) -> bool:
    """Tries each kind of summary, at each of three scales, by itself, so that the others do not drown it."""
    for kinds in (slice(0, 3), *(slice(kind, kind + 1) for kind in range(3, cells.shape[2]))):
        pool: Callable[..., Tensor] = F.max_pool3d if kinds.start > 3 else F.avg_pool3d
        for side in (1, 2, 4):
            before, after = (pool(values[:, :, kinds].flatten(1, 2), side).flatten(1) for values in (cells, changed))
            difference = (before - after).double().numpy()
            spread = difference.var(axis=0)
            difference /= np.sqrt(spread + spread.mean() + 1e-12)
            if any(_shows_pose(difference, classes == label) for label in np.unique(classes)):
                return False
    return True


def _shows_pose(difference: np.ndarray, own: np.ndarray) -> bool:
    """Whether the change is easy to see in this class, or tells it from the others.

    Each scan is compared with the means of the other scans alone.
    """

    def likeness(group: np.ndarray) -> np.ndarray:
        return (difference @ difference[group].sum(axis=0) - group * (difference**2).sum(axis=1)) / (
            group.sum() - group
        )

    to_own = likeness(own)
    if (to_own[own] > 0).mean() >= _TOLD_APART:
        return True
    chance_spread = np.sqrt(len(own) / (12 * own.sum() * (~own).sum()))
    return bool(roc_auc_score(own, to_own - likeness(~own)) > max(_TELLING_AUC, 0.5 + 3 * chance_spread))
