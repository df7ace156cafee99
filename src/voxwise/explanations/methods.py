"""The kinds of heat map, by the name that `--method` gives them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from voxwise.core.crops import Crops
from voxwise.explanations.evidence import Evidence
from voxwise.explanations.gradcam import grad_cam
from voxwise.explanations.integrated_gradients import integrated_gradients
from voxwise.training.network import FoldNetwork


@dataclass(frozen=True)
class Method:
    title: str
    evidence: Callable[[Sequence[FoldNetwork], Crops, np.ndarray], Evidence]


DEFAULT_METHOD = "integrated-gradients"
METHODS = {
    DEFAULT_METHOD: Method("Integrated gradients", integrated_gradients),
    "grad-cam": Method("Grad-CAM", grad_cam),
}
