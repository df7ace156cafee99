"""For code that is written once for NumPy and PyTorch, so that what scores a case is also what is exported."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

Array = Any  # a NumPy array or a torch tensor


def library_of(x: Array) -> Any:
    if isinstance(x, np.ndarray):
        return np
    import torch

    return torch


def constant_like(x: Array, values: ArrayLike) -> Array:
    return np.asarray(values) if isinstance(x, np.ndarray) else x.new_tensor(np.asarray(values).tolist())
