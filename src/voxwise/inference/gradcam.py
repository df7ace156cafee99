"""Why a model said what it said about one case: Grad-CAM, and each phase's effect."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import ndimage

from voxwise.core.crops import Crops, centre
from voxwise.inference.member import Member


@dataclass(frozen=True)
class Evidence:
    """Maps are (P, *shape) on the network's input, scaled together so that the strongest evidence is 1."""

    heat: np.ndarray
    branches: dict[str, np.ndarray]


def grad_cam(members: Sequence[Member], case: Crops, target: int) -> Evidence:
    """Selvaraju et al. (2017), on the backbones' output, for the log odds of class `target`; averaged over members.

    Where the phases go in as channels they share one map.
    """
    branches: dict[str, np.ndarray] = {}
    for member in members:
        network = member.eval().network
        voxels, present, measurements = member.inputs(case)
        with torch.no_grad():
            features = network.encode(centre(voxels, member.shape), present)
        with torch.enable_grad():
            logits = network.head(
                network.embed(tuple(maps.requires_grad_() for maps in features), present), measurements
            )[0]
            others = torch.cat([logits[:target], logits[target + 1 :]])
            gradients = torch.autograd.grad(logits[target] - others.logsumexp(0), features)
        for name, maps, gradient in zip(network.streams, features, gradients, strict=True):
            # Summed, not averaged, so that a coarse branch and a fine one are on one scale.
            cells = (
                (gradient.sum(dim=(3, 4, 5), keepdim=True) * maps.detach()).sum(dim=2)[0].relu().cpu().numpy()
            )
            heat = np.stack([_stretched(phase, member.shape, network.corner_cells) for phase in cells])
            branches[name] = branches.get(name, 0) + heat * case.present[0][:, None, None, None]
    total = np.sum(list(branches.values()), axis=0)
    peak = max(total.max(), 1e-30)
    return Evidence(total / peak, {name: heat / peak for name, heat in branches.items()})


def _stretched(cells: np.ndarray, shape: tuple[int, ...], corner_cells: bool) -> np.ndarray:
    """A feature map on the input's voxels, with each cell where its receptive field is centred."""
    stride = 2 ** np.ceil(np.log2(np.divide(shape, cells.shape)))
    first = np.zeros(3) if corner_cells else (stride - 1) / 2
    return ndimage.affine_transform(
        cells, np.diag(1 / stride), -first / stride, shape, order=1, mode="nearest"
    )


def logits_without_each_phase(members: Sequence[Member], case: Crops) -> np.ndarray:
    """(1 + P, classes): with all its phases, then with each hidden. NaN where a phase is absent or the only one."""
    phases = case.present.shape[1]
    present = case.present & ~np.eye(phases + 1, phases, -1, dtype=bool)
    possible = np.append(True, case.present[0] & (case.present.sum() > 1))
    variants = replace(case.take(np.zeros(phases + 1, int)), present=present)
    found = np.mean([member.logits(variants, np.flatnonzero(possible)) for member in members], axis=0)
    logits = np.full((phases + 1, found.shape[1]), np.nan)
    logits[possible] = found
    return logits
