"""Everything that is settled, or refused, before training starts."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from voxwise.api.learned import learned_by
from voxwise.api.outputs import reading, refuse_inputs
from voxwise.api.results import announce_exclusions
from voxwise.core.crops import Crops
from voxwise.core.errors import InputError, some
from voxwise.core.progress import say
from voxwise.core.recipe import Architecture, Preparation, Recipe
from voxwise.data.audit import Audit, audit
from voxwise.data.cache import cache_folder
from voxwise.data.cohorts import open_cohort
from voxwise.data.confounds import Caution, warnings_about
from voxwise.data.plan import plan_schedule
from voxwise.data.splits import Splits, make_splits
from voxwise.data.symmetry import find_symmetry, plan_augmentation
from voxwise.evaluation import methods
from voxwise.inference.ensemble import Ensemble
from voxwise.inference.member import Member
from voxwise.io.labels import label_key
from voxwise.io.run import own_files
from voxwise.nets import catalogue
from voxwise.training import team
from voxwise.training.loop import Fold
from voxwise.training.pretrained import Pretrained
from voxwise.training.transfer import Transfer, backbone_name, check_same_backbone


@dataclass(frozen=True)
class Job:
    recipes: list[Recipe]  # each fold's, with every automatic setting resolved; only the augmentation can differ
    recipe: Recipe  # what they share
    checked: Audit
    crops: Crops
    classes: tuple[str, ...]
    splits: Splits
    warnings: list[Caution]
    start: Transfer | Pretrained | None
    inherited: str  # what the start keeps, in words

    @property
    def labels(self) -> np.ndarray:
        return np.array([self.classes.index(case.label) for case in self.checked.cases])

    @property
    def source(self) -> Ensemble | None:
        """The model given to --init."""
        return self.start.source if isinstance(self.start, Transfer) else None

    def networks(self, folds: Sequence[int]) -> list[Fold]:
        """The work for each network of these folds."""
        rows, by_row = self.checked.rows, np.zeros(len(self.crops), int)
        by_row[rows] = self.labels
        parts = {index: [rows[part] for part in self.splits.rows(index)] for index in folds}
        return [
            Fold(index, repeat, self.recipes[index], self.crops, by_row, len(self.classes), training, held_out)
            for index, (training, held_out) in parts.items()
            for repeat in range(self.recipe.repeats or 1)
        ]

    def settings(self) -> dict[str, Any]:
        """With `case_digests`, all that the trained weights depend on."""
        return self.recipe.model_dump(mode="json") | {"init": self.source and self.source.card.weights}

    def case_digests(self) -> dict[str, str]:
        """Of what training takes from each case, so that a file that was only copied or moved is unchanged."""
        digests = {}
        for position, (case, row) in enumerate(zip(self.checked.cases, self.checked.rows, strict=True)):
            digest = hashlib.sha256(repr((position, case.patient, case.label, case.split, case.fold)).encode())
            digest.update(self.crops.voxels[row].tobytes() + self.crops.measurements[row].tobytes())
            digests[case.name] = digest.hexdigest()[:16]
        return digests


def prepare(
    data: str | Path, recipe: Recipe, cache: str | Path | None, out: Path, recipe_file: str | Path | None
) -> Job:
    source = Ensemble.load(recipe.init, torch.device("cpu")) if recipe.init else None
    recipe = _with_model_defaults(recipe, source)
    cohort = open_cohort(data, recipe, recipe, cache=cache)
    refuse_inputs(own_files(out), reading(recipe_file, cohorts=[cohort], runs=[recipe.init]))
    checked = audit(cohort, recipe, cache_folder(cache))
    crops = checked.require_readable(fewest_classes=2)
    checked.require_classes()
    classes = _ordered_classes(checked.classes, recipe)
    splits = make_splits(checked.cases, classes, recipe.folds, recipe.split_seed)
    recipe, warnings = _with_schedule(checked, splits, classes), warnings_about(checked)
    _announce(checked, splits, warnings)
    if recipe.positive:
        say(f"The positive class is {recipe.positive} (set with --positive).")
    recipes = [_with_augmentation(recipe, checked, crops, splits.rows(index)[0]) for index in range(len(splits.names))]
    if recipe.flips is None and recipe.region == "whole":
        say(f"From the training cases: {methods.symmetry(recipes)} (set with --flips or --no-flips).")
    shared = recipes[0] if all(own == recipes[0] for own in recipes) else recipe
    return Job(recipes, shared, checked, crops, classes, splits, warnings, *_start(source, checked, recipe, classes))


def _with_model_defaults(recipe: Recipe, source: Ensemble | None) -> Recipe:
    if source is not None:
        theirs = source.card.architecture
        same = recipe.given().get("model", theirs.model) == theirs.model and not recipe.fusion
        inherited = theirs.model_dump(exclude=set() if same else {"fusion", "merge"})
        if backbone_name(recipe.given().get("model", theirs.model)) == backbone_name(theirs.model):
            recipe = Recipe.checked(**inherited | recipe.given())
    own = catalogue.entry(recipe.model)
    recipe = recipe.filled(**catalogue.defaults(recipe), learning_rate=own.learning_rate, optimizer=own.optimizer)
    if source is not None and recipe.pretrained:
        raise InputError("--init and --pretrained are two starts for one network. Give one of them.")
    if source is None and backbone_name(recipe.model) == "dinov2":
        recipe = recipe.filled(pretrained="hub")
    if source is not None:
        check_same_backbone(source.card.architecture, recipe.part(Architecture))
    return recipe


def _ordered_classes(classes: tuple[str, ...], recipe: Recipe) -> tuple[str, ...]:
    """Of two classes, the positive one goes last."""
    if len(classes) > 2 and (recipe.positive or recipe.sensitivity or recipe.threshold == "youden"):
        raise InputError(
            f"An operating point needs two classes, and there are {len(classes)}. Group them with --classes."
        )
    if recipe.positive is None:
        return classes
    if label_key(recipe.positive) not in map(label_key, classes):
        raise InputError(f"--positive {recipe.positive} is not a class. The classes are {some(classes)}.")
    return tuple(sorted(classes, key=lambda name: label_key(name) == label_key(str(recipe.positive))))


def _with_schedule(checked: Audit, splits: Splits, classes: Sequence[str]) -> Recipe:
    recipe = checked.recipe
    tuning = {case.label for case, split in zip(checked.cases, splits.split, strict=True) if split in ("cv", "val")}
    if len(tuning) == 1:
        raise InputError(f"The val rows have only the class {tuning.pop()}, so nothing can be tuned on them.")
    if recipe.keep == "best" and (len(splits.names) > 1 or "val" not in splits.split):
        raise InputError(
            "keep = best needs val rows and one fold: under cross-validation it would choose the epoch on the "
            "cases being scored. Use --keep last."
        )
    if (recipe.sensitivity or recipe.threshold == "youden") and not {"cv", "val"} & set(splits.split):
        raise InputError("An operating point is fitted on held-out cases. Use several folds, or mark val rows.")
    recipe = recipe.filled(folds=len(splits.names), positive=classes[1] if len(classes) == 2 else None)
    recipe = plan_schedule(recipe, len(splits.rows(0)[0]), team.size(), catalogue.entry(recipe.model).length)
    if recipe.batch and (recipe.batch % team.size() or recipe.batch < 2 * team.size()):
        raise InputError(f"{team.size()} processes need a --batch that gives each the same two or more cases.")
    return recipe


def _with_augmentation(recipe: Recipe, checked: Audit, crops: Crops, training: np.ndarray) -> Recipe:
    """Finding the symmetry uses labels, so each fold does it on its own training cases."""
    labels = np.array([case.label for case in checked.cases])[training]
    surveys = [checked.surveys[case.name] for case in checked.cases if case.split not in ("val", "test")]
    return plan_augmentation(recipe, surveys, partial(find_symmetry, crops, checked.rows[training], labels))


def _announce(checked: Audit, splits: Splits, warnings: list[Caution]) -> None:
    announce_exclusions(checked)
    counts = pd.Series([case.label for case in checked.cases]).value_counts()
    folds = f"{len(splits.names)} folds by patient" if len(splits.names) > 1 else "the data's own split"
    say(
        f"{len(checked.cases)} {'synthetic ' * checked.cohort.synthetic}cases of "
        f"{len({case.patient for case in checked.cases})} patients "
        f"({some(f'{count} {name}' for name, count in counts.items())}); {folds}."
    )
    for warning in warnings:
        say(f"Warning: {warning}")


def _start(
    source: Ensemble | None, checked: Audit, recipe: Recipe, classes: Sequence[str]
) -> tuple[Transfer | Pretrained | None, str]:
    untrained = partial(Member, recipe.part(Architecture), recipe.part(Preparation), len(classes))
    if recipe.pretrained:
        pretrained = Pretrained(recipe.pretrained, backbone_name(recipe.model))
        pretrained.apply(untrained())  # so that weights that do not fit are refused now
        say(f"Starting from the weights of {pretrained.name}.")
        return pretrained, ""
    if source is None:
        return None, ""
    learned_by(str(recipe.init), source.scans, recipe.distinct_patients).refuse_overlap(
        checked.cohort.name,
        checked.as_tabled,
        checked.identities,
        "the run given to --init",
        "which would inflate the scores. Start from a run on other patients.",
    )
    transfer = Transfer(source, classes)
    summary = transfer.describe(untrained())
    say(f"Starting from an earlier model. {summary.capitalize()}.")
    return transfer, summary
