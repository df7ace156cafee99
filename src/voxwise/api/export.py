"""A model for use without Python or PyTorch."""

from pathlib import Path

import torch

from voxwise.api.outputs import check_outputs, reading
from voxwise.core.files import atomic
from voxwise.experts.contract import CLINICAL, MEASUREMENTS
from voxwise.experts.export import output_name, table_columns, takes_voxels, write_onnx
from voxwise.experts.storage import load_model
from voxwise.io.run import write_json
from voxwise.reporting import methods

_VOXELS = {
    "cohort": "as stored (for CT: HU, at least -1024), over the phase's `unit`, with NaN outside the scan",
    "zscore": "less the crop's mean, over its standard deviation, within -10 to 10, with NaN outside the scan",
    "minmax": "scaled from 0 to 1 in each crop",
    "fixed": "less intensity_scale[0], over intensity_scale[1]",
}


def export(run: str | Path, out: str | Path, *, overwrite: bool = False) -> float:
    """Writes the calibrated ensemble as ONNX, and `<out>.json`, which describes its inputs.

    Returns the largest difference from PyTorch's answers in onnxruntime; above 1e-4 nothing is written.
    """
    out = Path(out)
    description = out.with_name(f"{out.name}.json")
    check_outputs([out, description], reading(runs=[run]), overwrite)
    model = load_model(run, torch.device("cpu"))
    with atomic(out) as scratch:
        difference = write_onnx(model, scratch)

    card, columns, inputs = model.card, table_columns(model), {}
    if takes_voxels(model):
        scales = "; ".join(f"{phase.name}: {_VOXELS[phase.intensity]}" for phase in card.inputs.phases)
        inputs["voxels"] = (
            "float32 (batch, phase, D, H, W): the central `shape` of each crop, with the axes running to the "
            f"patient's head, back and left. Values by phase are {scales}."
        )
        inputs["present"] = "bool (batch, phase): false for a phase that was not acquired."
    if model.networks() and card.inputs.segments:
        inputs["segments"] = (
            "float32 (batch, phase, segment, D, H, W): the masks of the `segments` in `settings`, each resampled "
            "trilinearly to the grid of `voxels`, from 0 to 1."
        )
    sources = {
        MEASUREMENTS: "as `voxwise features` gives them"
        if card.inputs.radiomics
        else "as voxwise 0.2.0 described them",
        CLINICAL: "coded as `clinical` says; a name such as sex=F is 1 for that category and 0 for any other",
    }
    for name, names in columns.items():
        inputs[name] = f"float32 (batch, {len(names)}): `columns`, {sources[name]}. NaN stands for a missing value."
    task, calibration = model.task, card.blend.calibration
    write_json(
        description,
        {
            "inputs": inputs,
            "output": f"{output_name(model)}, float32 (batch, output). {task.rule_in_words(calibration)}",
            "outputs": task.columns,
            "task": task.model_dump(exclude={"decision"}),
            "classes": task.classes,
            **calibration.model_dump(exclude={"kind"}),
            "preprocessing": methods.preparation(card.inputs, aligned=False),
            "settings": card.inputs.model_dump(),
            "clinical": card.clinical.model_dump() if card.clinical else None,
            "columns": columns,
        },
    )
    return difference
