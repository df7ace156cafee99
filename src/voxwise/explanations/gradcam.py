"""Grad-CAM: where in a case the networks found their evidence."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy import ndimage

from voxwise.core.crops import Crops, centre
from voxwise.explanations.evidence import Evidence
from voxwise.training.network import FoldNetwork

_FINE_ENOUGH = 7
_NUDGES = np.array([(1, 1, 0), (1, 0, 1), (0, 1, 1)])  # in half cells: with no nudge, a face-centred lattice


def grad_cam(networks: Sequence[FoldNetwork], case: Crops, contrast: np.ndarray) -> Evidence:
    """Grad-CAM on the backbones' output, for the score `outputs @ contrast`, averaged over networks.

    Each cell is weighed by its own gradient (Draelos and Carin, 2020). Under mean pooling that is Selvaraju et
    al.'s (2017) map exactly; under max pooling it credits only the cells that counted. Where the phases go in
    as channels they share one map.
    """
    branches: dict[str, np.ndarray] = {}
    for fitted in networks:
        centred = _cells(fitted, case, contrast, np.zeros(3, int))
        coarsest = np.min([cells.shape[1:] for cells in centred.values()], axis=0)
        views = [(np.zeros(3, int), centred)]
        # With few cells, a peak could only fall on that lattice. Nudging the input fills in between them.
        if coarsest.max() < _FINE_ENOUGH:
            nudges = _NUDGES * (_stride(fitted, coarsest) // 2).astype(int)
            views += [(nudge, _cells(fitted, case, contrast, nudge)) for nudge in nudges]
        for nudge, maps in views:
            for name, cells in maps.items():
                heat = on_input(fitted, cells, nudge) * case.present[0][:, None, None, None]
                branches[name] = branches.get(name, 0) + heat
    return Evidence.of(branches)


def on_input(fitted: FoldNetwork, cells: np.ndarray, nudge: ArrayLike = 0) -> np.ndarray:
    """A map of the backbone's cells (P, d, h, w), stretched over the input's voxels."""
    stride = _stride(fitted, cells.shape[1:])
    first = np.add(nudge, 0 if fitted.network.cell_places == "corner" else (stride - 1) / 2)
    matrix, offset = np.diag(1 / stride), -first / stride
    return np.stack(
        [ndimage.affine_transform(phase, matrix, offset, fitted.shape, order=1, mode="nearest") for phase in cells]
    )


def _stride(fitted: FoldNetwork, cells: ArrayLike) -> np.ndarray:
    share = np.divide(fitted.shape, cells)
    return share if fitted.network.cell_places == "stretched" else 2 ** np.ceil(np.log2(share))


def _cells(fitted: FoldNetwork, case: Crops, contrast: np.ndarray, nudge: np.ndarray) -> dict[str, np.ndarray]:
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
        outputs = network.head(embedding)[0]
        gradients = torch.autograd.grad(outputs @ outputs.new_tensor(contrast), features)
    # Times the number of cells, so that a coarse branch and a fine one are on one scale.
    return {
        name: ((gradient * maps.detach()).sum(dim=2)[0].relu() * maps.shape[3:].numel()).cpu().numpy()
        for name, maps, gradient in zip(network.streams, features, gradients, strict=True)
    }
