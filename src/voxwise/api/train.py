"""From a table to a cross-validated model and its report."""

import hashlib
import time
from collections.abc import Callable, Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from voxwise.api.report import report
from voxwise.api.results import announce_exclusions, cohort_table, write_results
from voxwise.core.crops import Crops
from voxwise.core.errors import InputError, refusal, some
from voxwise.core.files import write_text
from voxwise.core.progress import say, track
from voxwise.core.recipe import Architecture, Preparation, Recipe
from voxwise.data.audit import Audit, audit
from voxwise.data.cache import cache_folder
from voxwise.data.cohorts import open_cohort
from voxwise.data.confounds import Caution, warnings_about
from voxwise.data.features import baseline_features, uniform_region
from voxwise.data.plan import plan_schedule
from voxwise.data.splits import Splits, make_splits
from voxwise.evaluation import methods
from voxwise.evaluation.baseline import Baseline
from voxwise.inference.device import choose_device, describe_hardware
from voxwise.inference.ensemble import Card, Ensemble
from voxwise.inference.familiar import Familiar
from voxwise.inference.member import Member
from voxwise.io.labels import label_key
from voxwise.io.run import Run, claim, staged
from voxwise.io.submissions import write_medmnist_results
from voxwise.io.unfinished import Unfinished
from voxwise.nets import catalogue
from voxwise.training.checkpoint import Checkpoint, History
from voxwise.training.loop import Fold, fit, total_epochs
from voxwise.training.scoring import calibrate
from voxwise.training.transfer import Transfer, backbone_name, check_same_backbone


def train(
    data: str | Path,
    out: str | Path,
    *,
    recipe: str | Path | None = None,
    overwrite: bool = False,
    device: str | None = None,
    cache: str | Path | None = None,
    **settings: Any,
) -> Run:
    """Trains on `data` and writes the run to the folder `out`.

    `settings` are the fields of `Recipe`, and outrank those of the named `recipe`. Bad input raises `InputError`
    before any training. Called again after an interruption, it resumes.
    """
    started, out = time.perf_counter(), Path(out)
    chosen, hardware = Recipe.read(recipe, **settings), choose_device(device)
    source = Ensemble.load(chosen.init, torch.device("cpu")) if chosen.init else None
    chosen = _with_model_defaults(chosen, source)
    with claim(out, overwrite):
        checked = audit(open_cohort(data, chosen, chosen, cache=cache), chosen, cache_folder(cache))
        crops = checked.require_readable()
        checked.require_classes()
        classes = _ordered_classes(checked.classes, chosen)
        splits = make_splits(checked.cases, classes, chosen.folds, chosen.split_seed)
        chosen = _with_schedule(checked, splits, classes)
        warnings = warnings_about(checked)
        _announce(checked, splits, warnings)
        transfer, inherited = _transfer(source, checked, chosen, classes)

        labels = np.array([classes.index(case.label) for case in checked.cases])
        unfinished = Unfinished(out)
        if unfinished.begin(_request(chosen, source), _case_digests(checked, crops), overwrite):
            say("Resuming an unfinished run.")
        members, histories = _fit_folds(checked, labels, splits, chosen, hardware, transfer, unfinished)
        logits = _held_out_logits(
            splits, len(classes), lambda fold, cases: members[fold].logits(crops, checked.rows[cases])
        )
        calibration, scores = calibrate(logits, labels, splits.split, splits.fold, chosen)
        baseline, logits = _baseline(checked, labels, splits)
        baseline_calibration, baseline_scores = calibrate(logits, labels, splits.split, splits.fold, chosen)
        learned = [facts for facts, split in zip(checked.facts, splits.split, strict=True) if split != "test"]
        card = Card(
            voxwise=version("voxwise"),
            classes=classes,
            architecture=chosen.part(Architecture),
            preparation=chosen.part(Preparation),
            calibration=calibration,
            baseline=baseline,
            baseline_calibration=baseline_calibration,
            familiar=Familiar.of(learned, shared_scale=chosen.intensity in ("cohort", "fixed")),
            synthetic=checked.cohort.synthetic,
            scans=_learned_scans(checked, splits, source),
        )
        model = Ensemble(card, members)
        cohort = cohort_table(checked).assign(split=splits.split, fold=np.append(splits.names, "")[splits.fold])
        record = {
            "init": inherited,
            "parameters": catalogue.parameter_count(members[0]),
            "hardware": describe_hardware(hardware),
            "torch": torch.__version__,
            "minutes": (time.perf_counter() - started) / 60,
            "history": histories,
        }
        with staged(out) as folder:
            model.save(folder / "model")
            write_text(folder / "recipe.toml", chosen.to_toml())
            write_results(folder, checked, cohort, classes, scores, baseline_scores, warnings, **record)
            if checked.cohort.benchmark:
                write_medmnist_results(Run(folder), checked.cohort.benchmark, checked.classes, out.resolve().name)
        text = [
            methods.preparation(chosen),
            methods.training(chosen, record),
            methods.validation(chosen, set(splits.split)),
        ]
        report(Run(out), model, checked, " ".join(text))
        unfinished.discard()
    return Run(out)


def _with_model_defaults(recipe: Recipe, source: Ensemble | None) -> Recipe:
    if source is not None:
        theirs = source.card.architecture
        same = recipe.given().get("model", theirs.model) == theirs.model and not recipe.fusion
        inherited = theirs.model_dump(exclude=set() if same else {"fusion", "merge"})
        if backbone_name(recipe.given().get("model", theirs.model)) == backbone_name(theirs.model):
            recipe = Recipe.checked(**inherited | recipe.given())
    recipe = recipe.filled(**catalogue.defaults(recipe), learning_rate=catalogue.entry(recipe.model).learning_rate)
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
    return plan_schedule(recipe, len(splits.rows(0)[0]))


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


def _transfer(
    source: Ensemble | None, checked: Audit, recipe: Recipe, classes: Sequence[str]
) -> tuple[Transfer | None, str]:
    if source is None:
        return None, ""
    seen = [
        case.problem("the run given to --init has learned from this scan.")
        for case, facts in zip(checked.cases, checked.facts, strict=True)
        if source.card.scans.keys() & facts.digests
    ]
    if seen:
        way_out = f"{len(seen)} cases overlap, which would inflate the scores. Start from a run on other patients."
        raise refusal(checked.cohort.name, seen[:20], way_out)
    transfer = Transfer(source, classes)
    summary = transfer.describe(Member(recipe.part(Architecture), recipe.part(Preparation), len(classes)))
    say(f"Starting from an earlier model. {summary.capitalize()}.")
    return transfer, summary


def _request(recipe: Recipe, source: Ensemble | None) -> dict[str, Any]:
    return recipe.model_dump(mode="json") | {"init": source and source.card.weights}


def _case_digests(checked: Audit, crops: Crops) -> dict[str, str]:
    """Of all that training takes from each case, so that a file that was only copied or moved is unchanged."""
    digests = {}
    for position, (case, row) in enumerate(zip(checked.cases, checked.rows, strict=True)):
        facts = repr((position, case.patient, case.label, case.split, case.fold)).encode()
        digests[case.name] = hashlib.sha256(
            facts + crops.voxels[row].tobytes() + crops.measurements[row].tobytes()
        ).hexdigest()[:16]
    return digests


def _fit_folds(
    checked: Audit,
    labels: np.ndarray,
    splits: Splits,
    recipe: Recipe,
    device: torch.device,
    transfer: Transfer | None,
    unfinished: Unfinished,
) -> tuple[list[Member], list[History]]:
    crops = checked.require_readable()
    by_row = np.zeros(len(crops), int)
    by_row[checked.rows] = labels
    folds = [
        Fold(index, crops, by_row, len(checked.classes), *(checked.rows[part] for part in splits.rows(index)))
        for index in range(len(splits.names))
    ]
    say(f"Training {recipe.model} for {recipe.epochs} epochs on {describe_hardware(device)}.")
    if recipe.positive:
        say(f"The positive class is {recipe.positive} (set with --positive).")
    steps = sum(
        fold.steps(recipe) * (total_epochs(recipe) - Checkpoint(unfinished.checkpoint(fold.index)).epochs_done())
        for fold in folds
    )
    fitted = []
    with track("Training", steps) as advance:
        for fold in folds:
            initialise = partial(transfer.apply, fold=fold.index) if transfer else None
            fitted.append(fit(fold, recipe, device, Checkpoint(unfinished.checkpoint(fold.index)), advance, initialise))
    return [member for member, _ in fitted], [history for _, history in fitted]


def _held_out_logits(splits: Splits, classes: int, score: Callable[[int, np.ndarray], np.ndarray]) -> np.ndarray:
    """A cv case by the fold that held it out, a val or test case by all; zeros for a case that only trained."""
    logits = np.zeros((len(splits.split), classes))
    apart = np.isin(splits.split, ["val", "test"])
    for fold in range(len(splits.names)):
        for cases, share in ((splits.fold == fold, 1), (apart, 1 / len(splits.names))):
            if cases.any():
                logits[cases] += share * score(fold, cases)
    return logits


def _baseline(checked: Audit, labels: np.ndarray, splits: Splits) -> tuple[Baseline, np.ndarray]:
    """The baseline fitted on all training cases, and its held-out logits on the network's folds."""
    region = uniform_region(checked)
    features = baseline_features(checked, region)

    def fitted(rows: np.ndarray) -> Baseline:
        return Baseline.fit(region, features[rows], labels[rows])

    logits = _held_out_logits(
        splits, len(checked.classes), lambda fold, cases: fitted(splits.rows(fold)[0]).logits(features[cases])
    )
    return fitted(np.isin(splits.split, ["train", "cv"])), logits


def _learned_scans(checked: Audit, splits: Splits, source: Ensemble | None) -> dict[str, int | None]:
    held_out_by: dict[str, int | None] = dict.fromkeys(source.card.scans if source else ())
    for facts, split, fold in zip(checked.facts, splits.split, splits.fold, strict=True):
        for digest in facts.digests if split != "test" else ():
            held_out_by[digest] = int(fold) if split == "cv" else None
    return dict(sorted(held_out_by.items()))
