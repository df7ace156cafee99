"""Why a model said what it said about one case: Grad-CAM, and each phase's effect."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy import ndimage

from voxwise.core.crops import Crops, centre
from voxwise.inference.device import full_precision
from voxwise.inference.member import Member

_FINE_ENOUGH = 7
_NUDGES = np.array([(1, 1, 0), (1, 0, 1), (0, 1, 1)])  # in half cells: with no nudge, a face-centred lattice


@dataclass(frozen=True)
class Evidence:
    """Maps are (P, *shape) on the network's input, scaled together so that the strongest evidence is 1."""

    heat: np.ndarray
    branches: dict[str, np.ndarray]


def grad_cam(members: Sequence[Member], case: Crops, target: int) -> Evidence:
    """Grad-CAM on the backbones' output, for the log odds of class `target`, averaged over members.

    Each cell is weighed by its own gradient (Draelos and Carin, 2020). Under mean pooling that is Selvaraju et
    al.'s (2017) map exactly; under max pooling it credits only the cells that counted. Where the phases go in
    as channels they share one map.
    """
    branches: dict[str, np.ndarray] = {}
    for member in members:
        centred = _cells(member, case, target, np.zeros(3, int))
        coarsest = np.min([cells.shape[1:] for cells in centred.values()], axis=0)
        views = [(np.zeros(3, int), centred)]
        # With few cells, a peak could only fall on that lattice. Nudging the input fills in between them.
        if coarsest.max() < _FINE_ENOUGH:
            nudges = _NUDGES * (_stride(member.shape, coarsest) // 2).astype(int)
            views += [(nudge, _cells(member, case, target, nudge)) for nudge in nudges]
        for nudge, maps in views:
            for name, cells in maps.items():
                stride = _stride(member.shape, cells.shape[1:])
                first = nudge + (0 if member.network.corner_cells else (stride - 1) / 2)
                heat = [
                    ndimage.affine_transform(
                        phase, np.diag(1 / stride), -first / stride, member.shape, order=1, mode="nearest"
                    )
                    for phase in cells
                ]
                branches[name] = branches.get(name, 0) + np.stack(heat) * case.present[0][:, None, None, None]
    total = np.sum(list(branches.values()), axis=0)
    peak = max(total.max(), 1e-30)
    return Evidence(total / peak, {name: heat / peak for name, heat in branches.items()})


def _stride(shape: ArrayLike, cells: ArrayLike) -> np.ndarray:
    return 2 ** np.ceil(np.log2(np.divide(shape, cells)))


def _cells(member: Member, case: Crops, target: int, nudge: np.ndarray) -> dict[str, np.ndarray]:
    """Each stream's evidence (P, d, h, w), with the input's window moved by `nudge` voxels."""
    network = member.eval().network
    voxels, present, measurements = member.inputs(case)
    for axis, step in enumerate(nudge.tolist(), 2):
        size = voxels.shape[axis]
        voxels = voxels.index_select(axis, (torch.arange(size, device=voxels.device) + step).clamp(0, size - 1))
    with torch.no_grad():
        features = network.encode(centre(voxels, member.shape), present)
    with torch.enable_grad():
        embedding = network.embed(tuple(maps.requires_grad_() for maps in features), present)
        logits = network.head(embedding, measurements)[0]
        others = torch.cat([logits[:target], logits[target + 1 :]])
        gradients = torch.autograd.grad(logits[target] - others.logsumexp(0), features)
    # Times the number of cells, so that a coarse branch and a fine one are on one scale.
    return {
        name: ((gradient * maps.detach()).sum(dim=2)[0].relu() * maps.shape[3:].numel()).cpu().numpy()
        for name, maps, gradient in zip(network.streams, features, gradients, strict=True)
    }


def logits_without_each_phase(members: Sequence[Member], case: Crops) -> np.ndarray:
    """(1 + P, classes): with all its phases, then with each hidden. NaN where a phase is absent or the only one."""
    phases = case.present.shape[1]
    present = case.present & ~np.eye(phases + 1, phases, -1, dtype=bool)
    possible = np.append(True, case.present[0] & (case.present.sum() > 1))
    with full_precision(members[0].intensity.device):
        found = np.mean([_logits_with(member, case, present[possible]) for member in members], axis=0)
    logits = np.full((phases + 1, found.shape[1]), np.nan)
    logits[possible] = found
    return logits


@torch.no_grad()
def _logits_with(member: Member, case: Crops, subsets: np.ndarray) -> np.ndarray:
    """One case's logits with each subset of its phases. A phase that has its own pass is encoded only once."""
    network = member.eval().network
    voxels, present, measurements = member.inputs(case)
    views, logits = member.views(centre(voxels, member.shape)), []
    apart = [] if network.fusion == "channels" else [network.encode(view, present) for view in views]
    for subset in torch.from_numpy(subsets).to(present.device).split(1):
        encoded = [tuple(maps * subset[..., None, None, None, None] for maps in view) for view in apart]
        encoded = encoded or [network.encode(view, subset) for view in views]
        by_view = [network.head(network.embed(features, subset), measurements) for features in encoded]
        logits.append(member.combined(by_view, subset, measurements))
    return torch.cat(logits).cpu().double().numpy()  # Apple's MPS has no float64
