"""A methods paragraph, from what was really run."""

from typing import Any

from voxwise.core.crops import SIZE_COUNT
from voxwise.core.recipe import Recipe
from voxwise.evaluation.metrics import RESAMPLES


def _listing(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def _times(values: tuple[float, ...] | None) -> str:
    return " x ".join(f"{value:g}" for value in values or ())


def preparation(recipe: Recipe) -> str:
    phases = recipe.phases or []
    scans = f"The phases ({', '.join(phases)}) were" if len(phases) > 1 else "Each scan was"
    if recipe.crop == "box":
        sizes = f"resized to {_times(recipe.crop_shape)} and cropped to {_times(recipe.shape)} voxels"
        crop = f"cut to the lesion's box and a margin, {sizes}"
    else:
        place = "centred on the lesion" if recipe.region == "lesion" else "covering the scan"
        unit = "stored voxels" if recipe.modality == "other" else "mm"
        crop = f"resampled to {_times(recipe.shape)} voxels of {_times(recipe.spacing)} {unit}, {place}"
    scale = {
        "cohort": "Intensities were standardised on one scale, fitted to each model's training cases.",
        "zscore": "Each crop was standardised by its own mean and standard deviation.",
        "minmax": "Each crop was scaled to the range 0 to 1.",
        "fixed": "Intensities were scaled as (x - {:g}) / {:g}.".format(*recipe.intensity_scale),
    }[str(recipe.intensity)]
    regressed = {
        "contents": "that size and on each phase's mean, standard deviation and maximum in the mask",
        "thickness": "nine measures of the segmented shape's thickness",
    }.get(str(recipe.measurements))
    aligned = recipe.align and len(phases) > 1 and recipe.region == "lesion"
    sentences = [
        f"{scans} {crop}.",
        "Phases that shared a region were aligned by a local translation where that clearly improved the match."
        * aligned,
        scale,
        f"The size of the lesion's {recipe.measured_region} was an additional input."
        * bool(SIZE_COUNT[str(recipe.measurements)]),
        f"The network's logits were averaged with those of a logistic regression on {regressed}." * bool(regressed),
    ]
    return " ".join(filter(None, sentences))


def symmetry(recipes: list[Recipe]) -> str:
    """The flips, turns and rotations of each fold's recipe; once, where the folds agree."""
    described = []
    for recipe in recipes:
        changes = {
            f"flips along {'/'.join(recipe.mirrored.upper())}": recipe.mirrored,
            "axis swaps": len(recipe.axis_orders) > 1,
            f"in-plane rotations of up to {recipe.rotation:g} degrees": recipe.rotation,
            f"tilts of up to {recipe.tilt:g} degrees": recipe.tilt,
        }
        described.append(", ".join(name for name, used in changes.items() if used))
    if len(set(described)) == 1:
        return described[0]
    return f"changes of pose (fold by fold: {'; '.join(own or 'none' for own in described)})"


def training(recipes: list[Recipe], record: dict[str, Any]) -> str:
    recipe, poses = recipes[0], symmetry(recipes)
    changes = {
        poses: poses,
        f"scaling by up to {recipe.zoom:.0%}": recipe.zoom,
        "shifts": recipe.shift,
        "Gaussian noise": recipe.noise,
        "erasing": recipe.erasing,
        "mixup": recipe.mixup and recipe.cccl != "joint",
        "phase dropout": recipe.phase_dropout and len(recipe.phases or []) > 1,
    }
    augmentation = _listing([name for name, used in changes.items() if used])
    contrastive = {
        "off": "",
        "pretrain": f", after {recipe.cccl_epochs} epochs of class-consistent contrastive pre-training",
        "joint": " and class-consistent contrastive learning",
    }[recipe.cccl]
    options = recipe.model_dump(
        include={"width", "branches", "bcim", "attention", "feed_forward", "convolution"},
        exclude_defaults=True,
    )
    options |= {"fusion": recipe.fusion, "merge": recipe.merge} if len(recipe.phases or []) > 1 else {}
    described = "".join(f", {name} {value}" for name, value in options.items() if value is not None)
    kept = "the last epoch" if recipe.keep == "last" else "the epoch with the best validation AUC"
    start = "an earlier model's weights" if record["init"] else "random weights"
    start = f"the weights of {record['pretrained']}" if recipe.pretrained else start
    optimizer = {"muon": "Muon and AdamW", "adamw": "AdamW", "adam": "Adam"}[str(recipe.optimizer)]
    balanced = (
        f" Classes were drawn in proportion to their size to the power {1 - recipe.balance:g}, "
        "with the loss's logits adjusted to match."
    )
    averaged = {
        f"{recipe.repeats} networks trained alike": (recipe.repeats or 1) > 1,
        "mirrored views": any(own.mirrored and own.test_flips for own in recipes),
    }
    over = _listing([name for name, used in averaged.items() if used])
    return (
        f"The network ({recipe.model}{described}; {record['parameters'] / 1e6:.2f} million parameters) was "
        f"trained from {start} for {recipe.epochs} epochs with cross-entropy{contrastive} "
        f"({optimizer}, learning rate {recipe.learning_rate:g}, "
        f"{recipe.decay} schedule, weight decay {recipe.weight_decay:g}, label smoothing {recipe.label_smoothing:g}, "
        f"batch {recipe.batch}, seed {recipe.seed}), "
        f"{f'with random {augmentation}' if augmentation else 'without augmentation'}. "
        f"The weights of {kept} were kept.{balanced * bool(recipe.balance)}"
        + f" Logits were averaged over {over}."
        * bool(over)
    )


def validation(recipe: Recipe, splits: set[str]) -> str:
    rule = {
        "prevalence": "the positive class's share of the training cases",
        "youden": "the maximum of Youden's index",
        "half": "0.5",
    }[recipe.threshold]
    rule = f"a sensitivity of {recipe.sensitivity:.0%}" if recipe.sensitivity else rule
    sentences = [
        (
            f"Scores come from {recipe.folds}-fold cross-validation by patient, pooled over folds. Each fold's "
            "probabilities were calibrated by a temperature fitted on the other folds."
        )
        * ("cv" in splits),
        "Probabilities were calibrated by a temperature fitted on the validation cases."
        * ("val" in splits and "cv" not in splits),
        f"The operating point was set at {rule}{', without the cases being scored' * bool({'cv', 'test'} & splits)}."
        * bool(recipe.positive),
        f"The test cases were scored once{', by the ensemble of the folds' * ('cv' in splits)}." * ("test" in splits),
    ]
    return " ".join(filter(None, sentences))


def intervals(version: str) -> str:
    return (
        f"Intervals are 95% percentile intervals from {RESAMPLES:,} bootstrap resamples of patients, or exact binomial "
        f"bounds where no resample differed. The software was voxwise {version}."
    )
