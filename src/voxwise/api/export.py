"""A model for use without Python or PyTorch."""

from pathlib import Path

import torch

from voxwise.api.outputs import check_outputs, reading
from voxwise.core.files import atomic
from voxwise.core.recipe import Recipe
from voxwise.evaluation import methods
from voxwise.inference.ensemble import Ensemble
from voxwise.inference.export import write_onnx
from voxwise.io.run import write_json

_VOXELS = {
    "cohort": "as stored (for CT: HU, at least -1024), with NaN outside the scan; the graph scales them",
    "zscore": "less the crop's mean, over its standard deviation, within -10 to 10, with 0 outside the scan",
    "minmax": "scaled from 0 to 1 in each crop",
    "fixed": "less intensity_scale[0], over intensity_scale[1]",
}
_EDGES = "log(1 + x) of the bounding box's edges in mm, shortest first"
_SIZES = f"{_EDGES}, then of the mask's volume in cubic mm"
_MEASUREMENTS = {
    "box": _EDGES,
    "mask": _SIZES,
    "contents": f"{_SIZES}; then, for each phase, the mean, standard deviation and maximum of the crop in the mask",
    "thickness": (
        "for each phase, with its crop scaled from 0 to 1 and over the voxels above 0.5: the mean, standard deviation "
        "and maximum of their distance in mm to the nearest other voxel, then of the scaled crop under a Gaussian "
        "blur of 1 voxel, then of 2"
    ),
}


def export(run: str | Path, out: str | Path, *, overwrite: bool = False) -> float:
    """Writes the calibrated ensemble as ONNX, and `<out>.json`, which describes its inputs.

    Returns the largest difference from PyTorch's probabilities in onnxruntime; above 1e-4 nothing is written.
    """
    out = Path(out)
    description = out.with_name(f"{out.name}.json")
    check_outputs([out, description], reading(runs=[run]), overwrite)
    model = Ensemble.load(run, torch.device("cpu"))
    with atomic(out) as scratch:
        difference = write_onnx(model, scratch)

    card, settings = model.card, model.card.preparation
    inputs = {
        "voxels": (
            "float32 (batch, phase, D, H, W): the central `shape` of each crop, with the axes running to the "
            f"patient's head, back and left. Values are {_VOXELS[str(settings.intensity)]}."
        ),
        "present": "bool (batch, phase): false for a phase that was not acquired.",
    }
    if settings.measurements != "none":
        count = model.members[0].sizes.shape[1]
        inputs["measurements"] = f"float32 (batch, {count}): {_MEASUREMENTS[str(settings.measurements)]}."
    write_json(
        description,
        {
            "inputs": inputs,
            "output": "probabilities, float32 (batch, class). Of two, the second is predicted above `threshold`.",
            "classes": card.classes,
            "threshold": card.calibration.threshold,
            "preprocessing": methods.preparation(Recipe.checked(**settings.model_dump())),
            "settings": settings.model_dump(),
        },
    )
    return difference
