"""The one function from a request to the plan of a run."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from voxwise.core.cohort import uniform_region
from voxwise.core.errors import InputError
from voxwise.core.plan import AXES, InputPlan, NetworkPlan, Plan
from voxwise.core.recipe import Architecture, Augmentation, Decision, Recipe, Schedule, Settings
from voxwise.data.audit import Audit
from voxwise.nets import catalogue
from voxwise.tasks.task import Task
from voxwise.training.symmetry import Symmetry, find_symmetry
from voxwise.training.transfer import backbone_name, check_same_backbone

_AUTO_WIDTH = 0.5


def resolve(
    request: Recipe,
    checked: Audit,
    training_rows: Sequence[np.ndarray],
    task: Task,
    architecture: Architecture | None,
    processes: int = 1,
) -> Plan:
    """`training_rows` are each fold's. Nothing is taken from a clock, so a seed fixes the result."""

    def settled(kind: type[Settings]) -> dict[str, Any]:
        return {name: value for name, value in task.settings.items() if name in kind.model_fields}

    networks, groups = [], np.array(task.groupings(checked.labels)[0])
    if architecture is not None:
        shared = architecture.model_dump() | checked.plan.model_dump(include={"shape", "crop_shape", "spacing"})
        shared |= _schedule(request, architecture.model, len(training_rows), len(training_rows[0]), processes)
        shared |= settled(Schedule) | {"outlining": _outlining(request, architecture.model, checked)}
        native = np.median([checked.geometry[checked.cases[row].name].spacing for row in training_rows[0]], axis=0)
        # A whole scan's edge is the same in training and in use.
        padded = checked.plan.region == "lesion" and any(np.isnan(crop).any() for crop in checked.crops.voxels)
        for rows in training_rows:
            augmentation = _augmentation(request, checked.plan, _symmetry(request, checked, rows, groups), native)
            augmentation["filling"] = request.filling if padded else 0
            networks.append(NetworkPlan(**shared, **augmentation))
    return Plan(
        inputs=checked.plan,
        networks=tuple(networks),
        encoder=encoder_source(request),
        clinical=tuple(request.clinical),
        folds=len(training_rows),
        decision=Decision.checked(**request.part(Decision).model_dump() | settled(Decision)),
        seed=request.seed,
    )


def encoder_source(request: Recipe) -> str:
    chosen = request.encoder or ("dinov2" if request.effort == "best" else "none")
    return {"none": "", "dinov2": "hub"}.get(chosen, chosen)


def plan_architecture(request: Recipe, source: Architecture | None = None, on_cpu: bool = False) -> Architecture | None:
    """The network, if there is one. It needs no data, so a mistake is refused before any is read.

    `source` is that of the run given to --init.
    """
    if request.model == "none":
        if request.init or request.pretrained:
            raise InputError("--init and --pretrained start a network, and --model none has none.")
        if request.measurements == "none" and not request.clinical and not encoder_source(request):
            raise InputError("With --model none and --measurements none, nothing is left to learn from.")
        return None
    if request.init and request.pretrained:
        raise InputError("--init and --pretrained are two starts for one network. Give one of them.")
    given = {name: value for name, value in request.given().items() if name in Architecture.model_fields}
    if source is None and request.model == "auto":
        given.setdefault("width", _AUTO_WIDTH)
    elif source is None:
        own = catalogue.entry(request.model)
        given["fusion"] = request.fusion or own.trained_fusion
        if on_cpu and own.cpu_width:
            given.setdefault("width", own.cpu_width)
    if source is not None:
        given["model"] = catalogue.lasting_name(given.get("model", source.model))
        same = given["model"] == source.model and not request.fusion
        if backbone_name(given["model"]) == backbone_name(source.model):
            given = source.model_dump(exclude=set() if same else {"fusion", "merge"}) | given
    wanted = Architecture.checked(**given | {"model": catalogue.lasting_name(given.get("model", request.model))})
    wanted = wanted.filled(**catalogue.defaults(wanted))
    if source is not None:
        check_same_backbone(source, wanted)
    return wanted


def needs_small_input(architecture: Architecture | None, on_cpu: bool) -> bool:
    return on_cpu and architecture is not None and catalogue.entry(architecture.model).cpu_width is not None


def _schedule(request: Recipe, model: str, folds: int, cases_per_fold: int, processes: int) -> dict[str, Any]:
    own = catalogue.entry(model)
    usual_batch = 16 if cases_per_fold >= 256 else 8 if cases_per_fold >= 32 else 4
    batch = request.batch or processes * max(math.ceil(usual_batch / processes), 2)
    if batch % processes or batch < 2 * processes:
        raise InputError(f"{processes} processes need a --batch that gives each the same two or more cases.")
    cases_shown, most = (40_000, 60) if folds == 1 else (8_000, 40)
    length = own.length * min(max(cases_shown / cases_per_fold, 20), most) / (3 if request.effort == "quick" else 1)
    epochs = request.epochs or round(length)
    # Folds are an ensemble already. Without them, a network as cheap as the default is worth training twice.
    standard = 2 if folds == 1 and model == catalogue.DEFAULT else 1
    from_hub = not request.init and backbone_name(model) == "dinov2"
    return request.part(Schedule).model_dump() | {
        "folds": folds,
        "batch": batch,
        "epochs": epochs,
        "repeats": request.repeats or {"quick": 1, "standard": standard, "best": 3 * standard}[request.effort],
        "cccl_epochs": request.cccl_epochs or (max(epochs // 4, 1) if request.cccl == "pretrain" else None),
        "optimizer": request.optimizer or own.optimizer,
        "learning_rate": request.learning_rate or own.learning_rate,
        "mixup": own.mixup if request.mixup is None else request.mixup,
        "pretrained": request.pretrained or ("hub" if from_hub else None),
    }


def _outlining(request: Recipe, model: str, checked: Audit) -> float:
    """A network that is given segments, or a silhouette, has nothing to find."""
    hidden = checked.plan.region == "lesion" and not checked.plan.segments and uniform_region(checked.cases) == "mask"
    if request.outlining and not hidden:
        raise InputError("--outlining needs a mask in every row, and no segment channels.")
    return catalogue.entry(model).outlining * hidden if request.outlining is None else request.outlining


def _symmetry(request: Recipe, checked: Audit, rows: np.ndarray, groups: np.ndarray) -> Symmetry:
    """A marked lesion has no pose. Other scans are tested, which uses labels, so each fold does it on its own rows."""
    if checked.plan.region == "lesion":
        return Symmetry(AXES, turns=True, tilts=True)
    if request.flips is not None:
        return Symmetry()
    rows = rows[groups[rows] != ""]
    return find_symmetry(checked.crops, rows, groups[rows])


def _augmentation(request: Recipe, inputs: InputPlan, symmetry: Symmetry, native: np.ndarray) -> dict[str, Any]:
    chosen = request.part(Augmentation)
    if request.flips is None:
        axes = "".join(axis for axis in symmetry.mirrors if axis in request.flip_axes)
        chosen = chosen.model_copy(update={"flips": bool(axes), "flip_axes": axes or request.flip_axes})
    # A swap of two axes is a mirroring too, and would undo a limit on the flips.
    turning = symmetry.turns and "hw" in chosen.mirrored
    chosen = chosen.filled(turns=turning, rotation=20 if turning else 10)
    # Thick slices look different from the side, so they are not tilted, whatever they are resampled to.
    isotropic = native.max() < 1.3 * native.min() and max(inputs.spacing) < 1.05 * min(inputs.spacing)
    # With tilt, turns swap all three axes.
    tilt = 10 if not chosen.turns else 20 if symmetry.tilts and chosen.mirrored == AXES else 0
    return chosen.filled(tilt=tilt if isotropic else 0).model_dump()
