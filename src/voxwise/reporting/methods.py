"""A methods paragraph, from what was really run."""

from collections.abc import Mapping, Sequence
from typing import Any

from voxwise.core.plan import InputPlan, NetworkPlan, Plan
from voxwise.statistics.bootstrap import RESAMPLES
from voxwise.tasks.task import Task


def _listing(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def _used(items: Mapping[str, object]) -> list[str]:
    return [text for text, used in items.items() if used]


def _times(values: tuple[float, ...]) -> str:
    return " x ".join(f"{value:g}" for value in values)


def preparation(plan: InputPlan, aligned: bool) -> str:
    """`aligned` says whether any phase was moved."""
    scans = f"The phases ({', '.join(plan.phase_names)}) were" if len(plan.phases) > 1 else "Each scan was"
    if plan.crop == "box":
        sizes = f"resized to {_times(plan.crop_shape)} and cropped to {_times(plan.shape)} voxels"
        crop = f"cut to the lesion's box and a margin, {sizes}"
    else:
        places = {"lesion": "centred on the lesion", "foreground": "centred on its foreground"}
        crop = f"resampled to {_times(plan.shape)} voxels of {_times(plan.spacing)} mm, "
        crop += places.get(plan.region, "covering the scan")
    sentences = [f"{scans} {crop}."]
    if plan.crop == "fitted":
        sentences.append("The voxel size was scaled for lesions that would have been cut off or very small.")
    if aligned:
        sentences.append("Phases that shared a region were aligned by a local translation where that clearly helped.")
    scales = {
        "cohort": "standardised on one scale, fitted to each fold's training cases",
        "zscore": "standardised by each crop's own mean and standard deviation",
        "minmax": "scaled to the range 0 to 1 in each crop",
        "fixed": "scaled as (x - {:g}) / {:g}".format(*plan.intensity_scale),
    }
    for kind, how in scales.items():
        if names := [phase.name for phase in plan.phases if phase.intensity == kind]:
            which = "Intensities" if len(names) == len(plan.phases) else f"The intensities of {_listing(names)}"
            sentences.append(f"{which} were {how}.")
    return " ".join(sentences)


def experts(plan: Plan, task: Task, record: dict[str, Any], measurements: int) -> str:
    ridge = f"ridge {task.words.regression}"
    learners = f"{ridge} and extremely randomised trees" if task.words.trees else ridge
    sentences = [_network(plan.networks, plan.inputs, task, record)] if plan.networks else []
    if plan.inputs.radiomics:
        where = {"mask": "each mask", "box": "each box", "point": "spheres at each centre", "whole": "each scan"}
        sentences.append(
            f"In {where[plan.inputs.outline]}, {measurements:,} features were measured on the unscaled values, by the "
            f"IBSI definitions where those apply. Their ranks were modelled by {learners}."
        )
    if plan.clinical:
        names = [column.partition("=")[0] for column in plan.clinical]
        sentences.append(f"The clinical values ({', '.join(names)}) were modelled by {learners}.")
    if plan.encoder:
        sentences.append(f"Six slices of each crop were encoded by a frozen DINOv2, and modelled by {ridge}.")
    return " ".join(sentences)


def symmetry(plans: Sequence[NetworkPlan]) -> str:
    """The flips, turns and rotations of each fold; once, where the folds agree."""
    described = []
    for plan in plans:
        changes = {
            f"flips along {'/'.join(plan.mirrored.upper())}": plan.mirrored,
            "axis swaps": len(plan.axis_orders) > 1,
            f"in-plane rotations of up to {plan.rotation:g} degrees": plan.rotation,
            f"tilts of up to {plan.tilt:g} degrees": plan.tilt,
        }
        described.append(", ".join(_used(changes)))
    if len(set(described)) == 1:
        return described[0]
    return f"changes of pose (fold by fold: {'; '.join(own or 'none' for own in described)})"


def _network(plans: Sequence[NetworkPlan], inputs: InputPlan, task: Task, record: dict[str, Any]) -> str:
    plan, poses, phases = plans[0], symmetry(plans), len(inputs.phases)
    changes = {
        poses: poses,
        f"scaling by up to {plan.zoom:.0%}": plan.zoom,
        "shifts": plan.shift,
        "Gaussian noise": plan.noise,
        "erasing": plan.erasing,
        "filling of what lay beyond a scan with other cases' tissue": plan.filling,
        "mixup": plan.mixup and plan.cccl != "joint",
        "phase dropout": plan.phase_dropout and phases > 1,
    }
    augmentation = _listing(_used(changes))
    contrastive = {
        "off": "",
        "pretrain": f", after {plan.cccl_epochs} epochs of class-consistent contrastive pre-training",
        "joint": " and class-consistent contrastive learning",
    }[plan.cccl]
    options = plan.model_dump(
        include={"width", "branches", "bcim", "attention", "feed_forward", "convolution"},
        exclude_defaults=True,
    )
    options |= {"fusion": plan.fusion, "merge": plan.merge} if phases > 1 else {}
    described = "".join(f", {name} {value}" for name, value in options.items() if value is not None)
    kept = "the last epoch" if plan.keep == "last" else "the epoch with the best ranking of the validation cases"
    start = "an earlier model's weights" if record["init"] else "random weights"
    start = f"the weights of {record['pretrained']}" if plan.pretrained else start
    optimizer = {"muon": "Muon and AdamW", "adamw": "AdamW", "adam": "Adam"}[plan.optimizer]
    sentences = [
        f"A network ({plan.model}{described}; {record['parameters'] / 1e6:.2f} million parameters) was "
        f"trained from {start} for {plan.epochs} epochs with {task.words.loss}{contrastive} "
        f"({optimizer}, learning rate {plan.learning_rate:g}, "
        f"{plan.decay} schedule, weight decay {plan.weight_decay:g}, label smoothing {plan.label_smoothing:g}, "
        f"batch {plan.batch}, seed {plan.seed}), "
        f"{f'with random {augmentation}' if augmentation else 'without augmentation'}.",
        f"The weights of {kept} were kept.",
    ]
    if inputs.segments:
        sentences.append(f"Beside the voxels, it was given the segments {_listing(inputs.segments)} as channels.")
    if plan.outlining:
        sentences.append(
            f"As a side task (weight {plan.outlining:g}), it learned to mark the lesion in its last feature maps."
        )
    if plan.balance:
        sentences.append(
            f"Classes were drawn in proportion to their size to the power {1 - plan.balance:g}, with logit adjustment."
        )
    averaged = {
        f"{plan.repeats} networks trained alike": plan.repeats > 1,
        "flips of each case (test-time augmentation)": any(own.mirrored and own.test_flips for own in plans),
    }
    if over := _listing(_used(averaged)):
        sentences.append(f"Its {task.words.outputs} were averaged over {over}.")
    return " ".join(sentences)


def validation(plan: Plan, task: Task, splits: set[str], blended: bool) -> str:
    outputs, calibration = task.words.outputs, task.words.calibration
    fitted = (
        f"The weights of these experts' {outputs}, and {calibration}, were" if blended else f"A{calibration[1:]} was"
    )
    sentences = []
    if "cv" in splits:
        sentences.append(f"Scores come from {plan.folds}-fold cross-validation by patient, pooled over folds.")
        sentences.append(f"{fitted} fitted for each fold on the held-out outputs of the other folds.")
    elif "val" in splits:
        sentences.append(f"{fitted} fitted on the validation cases.")
    elif blended:
        sentences.append(f"The experts' {outputs} were averaged.")
    sentences += filter(None, [task.methods(splits)])
    if "test" in splits:
        sentences.append(
            f"The test cases were scored once{', by the ensemble of the folds' if 'cv' in splits else ''}."
        )
    return " ".join(sentences)


def intervals(version: str) -> str:
    return (
        f"Intervals are 95% percentile intervals from {RESAMPLES:,} bootstrap resamples of patients, or exact binomial "
        f"bounds where no resample differed. The software was voxwise {version}."
    )
