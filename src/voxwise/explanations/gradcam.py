"""Grad-CAM: where in a case the networks found their evidence."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy import ndimage

from voxwise.core.crops import Crops, centre
from voxwise.training.network import FoldNetwork

_FINE_ENOUGH = 7
_NUDGES = np.array([(1, 1, 0), (1, 0, 1), (0, 1, 1)])  # in half cells: with no nudge, a face-centred lattice


@dataclass(frozen=True)
class Evidence:
    """Maps are (P, *shape) on the network's input, scaled together so that the strongest evidence is 1."""

    heat: np.ndarray
    branches: dict[str, np.ndarray]


def grad_cam(networks: Sequence[FoldNetwork], case: Crops, target: int) -> Evidence:
    """Grad-CAM on the backbones' output, for the log odds of class `target`, averaged over networks.

    Each cell is weighed by its own gradient (Draelos and Carin, 2020). Under mean pooling that is Selvaraju et
    al.'s (2017) map exactly; under max pooling it credits only the cells that counted. Where the phases go in
    as channels they share one map.
    """
    branches: dict[str, np.ndarray] = {}
    for fitted in networks:
        centred = _cells(fitted, case, target, np.zeros(3, int))
        coarsest = np.min([cells.shape[1:] for cells in centred.values()], axis=0)
        views = [(np.zeros(3, int), centred)]
        # With few cells, a peak could only fall on that lattice. Nudging the input fills in between them.
        if coarsest.max() < _FINE_ENOUGH:
            nudges = _NUDGES * (_stride(fitted.shape, coarsest) // 2).astype(int)
            views += [(nudge, _cells(fitted, case, target, nudge)) for nudge in nudges]
        for nudge, maps in views:
            for name, cells in maps.items():
                stride = _stride(fitted.shape, cells.shape[1:])
                first = nudge + (0 if fitted.network.corner_cells else (stride - 1) / 2)
                heat = [
                    ndimage.affine_transform(
                        phase, np.diag(1 / stride), -first / stride, fitted.shape, order=1, mode="nearest"
                    )
                    for phase in cells
                ]
                branches[name] = branches.get(name, 0) + np.stack(heat) * case.present[0][:, None, None, None]
    total = np.sum(list(branches.values()), axis=0)
    peak = max(total.max(), 1e-30)
    return Evidence(total / peak, {name: heat / peak for name, heat in branches.items()})


def _stride(shape: ArrayLike, cells: ArrayLike) -> np.ndarray:
    return 2 ** np.ceil(np.log2(np.divide(shape, cells)))


def _cells(fitted: FoldNetwork, case: Crops, target: int, nudge: np.ndarray) -> dict[str, np.ndarray]:
    """Each stream's evidence (P, d, h, w), with the input's window moved by `nudge` voxels."""
    network = fitted.eval().network
    voxels, present = fitted.inputs(case)
    for axis, step in enumerate(nudge.tolist(), 2):
        size = voxels.shape[axis]
        voxels = voxels.index_select(axis, (torch.arange(size, device=voxels.device) + step).clamp(0, size - 1))
    with torch.no_grad():
        features = network.encode(centre(voxels, fitted.shape), present)
    with torch.enable_grad():
        embedding = network.embed(tuple(maps.requires_grad_() for maps in features), present)
        logits = network.head(embedding)[0]
        others = torch.cat([logits[:target], logits[target + 1 :]])
        gradients = torch.autograd.grad(logits[target] - others.logsumexp(0), features)
    # Times the number of cells, so that a coarse branch and a fine one are on one scale.
    return {
        name: ((gradient * maps.detach()).sum(dim=2)[0].relu() * maps.shape[3:].numel()).cpu().numpy()
        for name, maps, gradient in zip(network.streams, features, gradients, strict=True)
    }
