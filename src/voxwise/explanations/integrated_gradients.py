"""Integrated gradients (Sundararajan et al., 2017): how much each voxel moved the networks' answer."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
import torch
from scipy import ndimage

from voxwise.core.crops import Crops, centre
from voxwise.explanations.evidence import Evidence
from voxwise.training.network import FoldNetwork

_STEPS = 16
_SMOOTHING = 2.0  # the Gaussian's standard deviation, in the input's finest voxel size
_BATCH_VOXELS = 2**19


def integrated_gradients(networks: Sequence[FoldNetwork], case: Crops, contrast: np.ndarray) -> Evidence:
    """Shares out the change in `outputs @ contrast` on the way from a blank crop to the case, and smooths it.

    The steps of that way are dealt out to the networks and their mirrored views, so an ensemble costs no more than
    one network.
    """
    count = math.ceil(_STEPS / len(networks)) * len(networks)
    way = (np.arange(count) + 0.5) / count
    parts = [attributions(fitted, case, contrast, way[at :: len(networks)]) for at, fitted in enumerate(networks)]
    spacing = np.array(networks[0].plan.spacing)
    sigma = [0, *(_SMOOTHING * spacing.min() / spacing)]
    return Evidence.of(
        {name: ndimage.gaussian_filter(sum(own[name] for own in parts), sigma, mode="constant") for name in parts[0]}
    )


def blank(inputs: torch.Tensor, channels: int = 1) -> torch.Tensor:
    """A network's inputs with nothing in them: each phase is its own median throughout, and has no segments."""
    levels = inputs.flatten(2).median(dim=2).values.unflatten(1, (-1, channels))
    levels[:, :, 1:] = 0
    return levels.flatten(1)[..., None, None, None].expand_as(inputs)


def attributions(fitted: FoldNetwork, case: Crops, contrast: np.ndarray, way: np.ndarray) -> dict[str, np.ndarray]:
    """(P, *shape) for what passes through each branch, from the gradients at these shares of the way."""
    network = fitted.eval().network
    stored, present = fitted.inputs(case)
    voxels = centre(stored, fitted.shape)
    start, weights = blank(voxels, network.channels), voxels.new_tensor(contrast)
    sums = {name: torch.zeros_like(voxels[0]) for name in network.streams}
    steps = list(zip(way.tolist(), itertools.cycle(fitted.flips), strict=False))
    size = max(_BATCH_VOXELS // voxels.numel(), 1)
    for first in range(0, len(steps), size):
        shares, flips = zip(*steps[first : first + size], strict=True)
        with torch.enable_grad():
            between = start.lerp(voxels, voxels.new_tensor(shares).view(-1, 1, 1, 1, 1)).requires_grad_()
            views = torch.cat([own.flip(flip) for own, flip in zip(between.split(1), flips, strict=True)])
            having = present.expand(len(views), -1)
            features = network.encode(views, having)
            score = (network.head(network.embed(features, having)) @ weights).sum()
            for name, maps, gradient in zip(sums, features, torch.autograd.grad(score, features), strict=True):
                sums[name] += torch.autograd.grad(maps, between, gradient, retain_graph=True)[0].sum(dim=0)
    moved = {name: (total * (voxels - start)[0]).unflatten(0, (-1, network.channels)) for name, total in sums.items()}
    return {name: (own.sum(dim=1) / len(way)).cpu().numpy() for name, own in moved.items()}
