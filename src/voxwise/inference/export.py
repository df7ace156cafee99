"""The ensemble and its calibration as one ONNX graph."""

import contextlib
import logging
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from voxwise.core.crops import Crops
from voxwise.core.errors import InputError
from voxwise.inference.ensemble import Ensemble

TOLERANCE = 1e-4
_MOST_BYTES = 2 * 10**9  # a protocol buffer holds 2 GiB


class Deployed(nn.Module):
    """From prepared crops to calibrated probabilities."""

    def __init__(self, model: Ensemble) -> None:
        super().__init__()
        self.members = nn.ModuleList(model.members)
        self.model = model

    def forward(self, voxels: Tensor, present: Tensor, measurements: Tensor | None = None) -> Tensor:
        sizes = voxels.new_zeros(voxels.shape[0], 0) if measurements is None else measurements
        logits = [
            member(member.scale_voxels(voxels), present, member.scale_sizes(sizes)) for member in self.model.members
        ]
        return (torch.stack(logits).mean(dim=0) / self.model.card.calibration.temperature).softmax(dim=1)


def write_onnx(model: Ensemble, path: Path) -> float:
    """Exports with a free batch size, and gives the largest difference from PyTorch at another batch size."""
    try:
        import onnxruntime
        import onnxscript  # noqa: F401
    except ImportError:
        raise InputError("Export needs the extra packages: pip install onnx onnxscript onnxruntime") from None
    if model.card.architecture.convolution == "dynamic":
        raise InputError("Dynamic convolutions group cases by phase as they run, which ONNX cannot express.")
    if sum(weight.nbytes for member in model.members for weight in member.parameters()) > _MOST_BYTES:
        raise InputError("The weights take over 2 GB, more than one ONNX file holds. Train fewer or smaller networks.")
    example = _feed(_trial(model, 2))
    batch = torch.export.Dim("batch")
    with torch.no_grad(), _quietly():
        program = torch.onnx.export(
            Deployed(model).eval(),
            kwargs={name: torch.from_numpy(array) for name, array in example.items()},
            output_names=["probabilities"],
            dynamic_shapes={name: {0: batch} for name in example},
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    program.save(path, external_data=False)

    trial = _trial(model, 3)
    (found,) = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]).run(None, _feed(trial))
    expected = model.card.calibration.probabilities(model.logits(trial, np.arange(3)).mean(axis=1))
    difference = float(np.abs(found - expected).max())
    if not difference <= TOLERANCE:
        raise InputError(f"The exported graph differs from PyTorch by {difference:.1e}, so it was not kept.")
    return difference


def _trial(model: Ensemble, count: int) -> Crops:
    """Random cases on the training scale, of which one lacks a phase and one reaches outside its scan."""
    member, random = model.members[0], np.random.default_rng(count)
    mean, deviation, _ = member.intensity.tolist()
    phases = len(member.preparation.phases or ())
    voxels = random.normal(mean, deviation, (count, phases, *member.shape)).astype(np.float16)
    if member.preparation.intensity == "cohort":
        voxels[0, :, 0] = np.nan
    present = np.ones((count, phases), bool)
    present[1, 1:] = False
    sizes = member.sizes.numpy()
    return Crops(voxels, present, random.normal(sizes[0], sizes[1], (count, sizes.shape[1])).astype(np.float32))


def _feed(crops: Crops) -> dict[str, np.ndarray]:
    feed = {"voxels": crops.voxels.astype(np.float32), "present": crops.present}
    return feed | ({"measurements": crops.measurements} if crops.measurements.size else {})


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """The exporter remarks on its own internals, such as a missing torchvision."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
