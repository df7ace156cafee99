"""Fitting the work into the device's memory."""

import math
import os
from dataclasses import replace
from typing import Any

import psutil
import torch
from torch import Tensor, nn

from voxwise.core.crops import Crops

# The rest is for weights, moments, gradients and the kernels' scratch space.
_SHARE_FOR_ACTIVATIONS = 0.4
_SHARE_FOR_CROPS = 0.25


def capacity(device: torch.device) -> int:
    """The bytes that this process may use. For the CPU, not what happens to be free, so that a seed fixes a run."""
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device)
    return psutil.virtual_memory().total // int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def kept_bytes(network: nn.Module, *inputs: Tensor) -> int:
    """What a forward pass keeps for its backward pass, less the weights."""
    kept = {}

    def keep(tensor: Tensor) -> Tensor:
        kept[tensor.untyped_storage()._cdata] = tensor.untyped_storage()
        return tensor.detach()  # the tensor itself would keep its own graph alive

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        network(*inputs)
    weights = {parameter.untyped_storage()._cdata for parameter in network.parameters()}
    return sum(storage.nbytes() for key, storage in kept.items() if key not in weights)


def parts_needed(bytes_a_case: float, cases: int, device: torch.device) -> int:
    """Into how many parts a batch must be split. BatchNorm needs two cases in each."""
    fitting = max(int(_SHARE_FOR_ACTIVATIONS * capacity(device) / bytes_a_case), 1)
    return max(min(math.ceil(cases / fitting), cases // 2), 1)


def resident(crops: Crops, device: torch.device) -> Crops | None:
    """A copy on a GPU that has room for one. Without it, batches are streamed from the mapped file."""
    volumes = {name: array for name, array in crops.arrays().items() if name in ("voxels", "segments", "outlines")}
    if device.type != "cuda" or sum(array.nbytes for array in volumes.values()) > _SHARE_FOR_CROPS * capacity(device):
        return None
    moved: dict[str, Any] = {name: torch.tensor(array, device=device) for name, array in volumes.items()}
    return replace(crops, **moved)
