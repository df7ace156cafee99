"""Which flips and turns keep the label. For whole scans, that is found out from the training cases.

A change is kept only on two kinds of evidence. First, every two classes can be told apart by something that no flip
or turn alters, so the class is not merely a side. Second, in every class a changed scan passes for an ordinary one of
that class. That also fails where all scans share a pose: there a flip may keep the label, but it spends the network on
poses that it will never meet.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import Tensor
from torch.nn import functional as F

from voxwise.core.crops import Crops
from voxwise.core.plan import AXES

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


def find_symmetry(crops: Crops, rows: np.ndarray, labels: np.ndarray) -> Symmetry:
    """None, where a class is too small to tell. `labels` runs in step with `rows`."""
    by_class = [rows[labels == label] for label in np.unique(labels)]
    if len(by_class) < 2 or min(map(len, by_class)) < _FEWEST_A_CLASS:
        return Symmetry()
    by_class = [np.random.default_rng(0).permutation(own)[:_MOST_A_CLASS] for own in by_class]
    cells = torch.stack([_summary(crops.voxels[row]) for own in by_class for row in own])
    classes = np.repeat(range(len(by_class)), [len(own) for own in by_class])
    if not _told_apart(cells, classes):
        return Symmetry()
    mirrors = "".join(name for axis, name in enumerate(AXES) if _unnoticed(cells, cells.flip(3 + axis), classes))
    # A turn also exchanges the directions of edges, so for its evidence they count as one.
    undirected = torch.cat([cells[:, :, :3].mean(dim=2, keepdim=True), cells[:, :, 3:]], dim=2)
    turns = "hw" in mirrors and _told_apart(undirected, classes) and _unnoticed(cells, _swapped(cells, 1, 2), classes)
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


def _told_apart(cells: Tensor, classes: np.ndarray) -> bool:
    """From the spread of each summary over the cells, wherever those lie, which no flip changes."""
    pose_free = cells.flatten(3)
    features = np.moveaxis(np.percentile(pose_free.numpy(), [0, 5, 25, 50, 75, 95, 100], axis=3), 0, 3)
    features = np.concatenate([features, pose_free.mean(dim=3, keepdim=True).numpy()], axis=3).reshape(len(cells), -1)
    for pair in itertools.combinations(np.unique(classes), 2):
        rows = np.isin(classes, pair)
        second = classes[rows] == pair[1]
        learner = make_pipeline(StandardScaler(), RidgeClassifier(alpha=features.shape[1] / 4))
        scores = cross_val_predict(learner, features[rows], second, method="decision_function")
        if roc_auc_score(second, scores) <= _beyond_chance(second):
            return False
    return True


def _beyond_chance(own: np.ndarray) -> float:
    """The AUC above which a group counts as told from the rest."""
    chance_spread = np.sqrt(len(own) / (12 * own.sum() * (~own).sum()))
    return max(_TELLING_AUC, 0.5 + 3 * chance_spread)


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
    return bool(roc_auc_score(own, to_own - likeness(~own)) > _beyond_chance(own))
