"""The experts, their blend and its calibration as one ONNX graph."""

import contextlib
import logging
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from voxwise.core.crops import FULL, Crops
from voxwise.core.errors import InputError
from voxwise.experts.contract import CLINICAL, ENCODER, MEASUREMENTS, VOXELS, Feeds
from voxwise.experts.model import Ensemble
from voxwise.experts.tabular import TableExpert

TOLERANCE = 1e-4
_MOST_BYTES = 2 * 10**9  # a protocol buffer holds 2 GiB


def table_columns(model: Ensemble) -> dict[str, list[str]]:
    """The tables that the graph takes, and the order of their columns."""
    columns = {}
    if MEASUREMENTS in model.experts:
        every = (name for expert in model.experts[MEASUREMENTS] for name in expert.columns)
        columns[MEASUREMENTS] = list(dict.fromkeys(every))
    if model.card.clinical is not None:
        columns[CLINICAL] = model.card.clinical.names
    return columns


def output_name(model: Ensemble) -> str:
    return "probabilities" if model.task.classes else "answers"


def takes_voxels(model: Ensemble) -> bool:
    return any(experts[0].needs in (VOXELS, ENCODER) for experts in model.experts.values())


class Deployed(nn.Module):
    """From prepared inputs to the task's calibrated numbers."""

    def __init__(self, model: Ensemble) -> None:
        super().__init__()
        self.networks, self.encoder = nn.ModuleList(model.networks()), model.encoder
        self.experts = {name: [expert.traced() for expert in own] for name, own in model.experts.items()}
        self.columns, self.blend = table_columns(model), model.card.blend

    def forward(
        self,
        voxels: Tensor | None = None,
        present: Tensor | None = None,
        segments: Tensor | None = None,
        measurements: Tensor | None = None,
        clinical: Tensor | None = None,
    ) -> Tensor:
        given = {MEASUREMENTS: measurements, CLINICAL: clinical}
        tables = {name: (self.columns[name], values) for name, values in given.items() if values is not None}
        if self.encoder is not None:
            tables[ENCODER] = self.encoder.columns, self.encoder(voxels, present)
        feeds = Feeds(voxels, present, segments, tables)
        outputs = {
            name: torch.stack([expert(feeds) for expert in own]).mean(dim=0) for name, own in self.experts.items()
        }
        return self.blend.calibration.numbers(self.blend.combined(outputs))


def write_onnx(model: Ensemble, path: Path) -> float:
    """Exports with a free batch size, and gives the largest difference from prediction at another batch size."""
    try:
        import onnxruntime
        import onnxscript  # noqa: F401
    except ImportError:
        raise InputError("Export needs the extra packages: pip install onnx onnxscript onnxruntime") from None
    networks = model.networks()
    if any(network.architecture.convolution == "dynamic" for network in networks):
        raise InputError("Dynamic convolutions group cases by phase as they run, which ONNX cannot express.")
    if sum(weight.nbytes for network in networks for weight in network.parameters()) > _MOST_BYTES:
        raise InputError("The weights take over 2 GB, more than one ONNX file holds. Train fewer or smaller networks.")
    example, _ = _trial(model, 2)
    batch = torch.export.Dim("batch")
    with torch.no_grad(), _quietly():
        program = torch.onnx.export(
            Deployed(model).eval(),
            kwargs={name: torch.from_numpy(array) for name, array in example.items()},
            output_names=[output_name(model)],
            dynamic_shapes={name: {0: batch} for name in example},
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    program.save(path, external_data=False)

    feeds, expected = _trial(model, 3)
    (found,) = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]).run(None, feeds)
    difference = float((np.abs(found - expected) / np.abs(expected).max().clip(1)).max())
    if not difference <= TOLERANCE:
        raise InputError(f"The exported graph differs from PyTorch by {difference:.1e}, so it was not kept.")
    return difference


def _trial(model: Ensemble, count: int) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Random cases on the training scale, as the graph's feeds, and their answers.

    One lacks a phase, one reaches outside its scan, and one has blanks.
    """
    plan, random = model.card.inputs, np.random.default_rng(count)
    voxels = random.normal(size=(count, len(plan.phases), *plan.shape))
    if networks := model.networks():
        mean, deviation, _ = networks[0].intensity.numpy()[..., None, None, None]
        voxels = mean + deviation * voxels
    voxels[0, [phase.intensity in ("cohort", "zscore") for phase in plan.phases], 0] = np.nan
    segments = random.integers(FULL + 1, size=(*voxels.shape[:2], len(plan.segments), *plan.shape), dtype=np.uint8)
    crops = Crops(voxels.astype(np.float16), np.ones(voxels.shape[:2], bool), segments if plan.segments else None)
    crops.present[1, 1:] = False

    tables = {}
    for name, columns in table_columns(model).items():
        first = model.experts[name][0]
        table = pd.DataFrame(random.normal(size=(count, len(first.columns))), columns=first.columns)
        if isinstance(first, TableExpert):
            quantiles = first.model.ranks.quantiles
            table[:] = np.take_along_axis(quantiles, random.integers(len(quantiles), size=table.shape), axis=0)
        table.iloc[-1, ::3] = np.nan
        tables[name] = table.reindex(columns=columns).astype(np.float32)
    feeds = {"voxels": crops.voxels.astype(np.float32), "present": crops.present} if takes_voxels(model) else {}
    if networks and plan.segments:
        feeds["segments"] = (segments / FULL).astype(np.float32)
    feeds |= {name: np.array(table, order="C") for name, table in tables.items()}
    inputs = model.inputs(crops, tables.get(MEASUREMENTS, pd.DataFrame()), list(feeds.get(CLINICAL, [])))
    return feeds, model.numbers(inputs)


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
