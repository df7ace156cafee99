"""From the folds' networks to a finished run: calibration, the baseline, the saved model and the report."""

from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch

from voxwise.api.learned import learned_by
from voxwise.api.report import report
from voxwise.api.results import cohort_table, write_results
from voxwise.api.train.job import Job
from voxwise.core.cohort import uniform_region
from voxwise.core.files import write_text
from voxwise.core.recipe import Architecture, Preparation
from voxwise.data.audit import Audit
from voxwise.data.features import baseline_features
from voxwise.data.splits import Splits
from voxwise.evaluation import methods
from voxwise.evaluation.baseline import Baseline
from voxwise.identity.overlap import NO_FOLD, LearnedScans
from voxwise.identity.patients import personal_ids
from voxwise.inference.ensemble import Card, Ensemble
from voxwise.inference.familiar import Familiar
from voxwise.inference.member import Member
from voxwise.io.run import Run, staged
from voxwise.io.submissions import write_medmnist_results
from voxwise.nets import catalogue
from voxwise.training.checkpoint import History
from voxwise.training.pretrained import Pretrained
from voxwise.training.scoring import calibrate


def finish(job: Job, fitted: list[tuple[Member, History]], out: Path, hardware: str, minutes: float) -> None:
    recipe, checked, splits, labels = job.recipe, job.checked, job.splits, job.labels
    members = [member for member, _ in fitted]
    repeats = len(members) // len(splits.names)

    def fold_logits(fold: int, cases: np.ndarray) -> np.ndarray:
        own = members[fold * repeats : (fold + 1) * repeats]
        return np.mean([member.logits(job.crops, checked.rows[cases]) for member in own], axis=0)

    logits = _held_out_logits(splits, len(job.classes), fold_logits)
    calibration, scores = calibrate(logits, labels, splits.split, splits.fold, recipe)
    baseline, logits = _baseline(checked, labels, splits)
    baseline_calibration, baseline_scores = calibrate(logits, labels, splits.split, splits.fold, recipe)
    learned = [facts for facts, split in zip(checked.facts, splits.split, strict=True) if split != "test"]
    card = Card(
        voxwise=version("voxwise"),
        classes=job.classes,
        architecture=recipe.part(Architecture),
        preparation=recipe.part(Preparation),
        calibration=calibration,
        baseline=baseline,
        baseline_calibration=baseline_calibration,
        familiar=Familiar.of(learned, shared_scale=recipe.intensity in ("cohort", "fixed")),
        synthetic=checked.cohort.synthetic,
        repeats=repeats,
    )
    model = Ensemble(card, members, _learned_scans(checked, splits, job.source))
    cohort = cohort_table(checked).assign(split=splits.split, fold=np.append(splits.names, "")[splits.fold])
    record = {
        "init": job.inherited,
        "pretrained": job.start.credit if isinstance(job.start, Pretrained) else "",
        "parameters": catalogue.parameter_count(members[0]),
        "hardware": hardware,
        "torch": torch.__version__,
        "minutes": minutes,
        "history": [history for _, history in fitted],
        "other_patient_ids": _other_patient_ids(job),
    }
    text = (
        methods.preparation(recipe),
        methods.training(job.recipes, record),
        methods.validation(recipe, set(splits.split)),
    )
    with staged(out) as folder:
        model.save(folder / "model")
        write_text(folder / "recipe.toml", recipe.to_toml())
        write_results(folder, checked, cohort, job.classes, scores, baseline_scores, job.warnings, **record)
        if checked.cohort.benchmark:
            write_medmnist_results(Run(folder), checked.cohort.benchmark, checked.classes, out.resolve().name)
        report(Run(folder), model, checked, " ".join(text))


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
    region = uniform_region(checked.cases)
    features = baseline_features(checked, region)

    def fitted(rows: np.ndarray) -> Baseline:
        return Baseline.fit(region, features[rows], labels[rows])

    logits = _held_out_logits(
        splits, len(checked.classes), lambda fold, cases: fitted(splits.rows(fold)[0]).logits(features[cases])
    )
    return fitted(np.isin(splits.split, ["train", "cv"])), logits


def _learned_scans(checked: Audit, splits: Splits, source: Ensemble | None) -> LearnedScans:
    inherited = [(scan, NO_FOLD) for scan in source.scans.prints] if source else []
    own = [
        (scan, int(fold))
        for identity, split, fold in zip(checked.identities, splits.split, splits.fold, strict=True)
        for scan in identity.scans
        if split != "test"
    ]
    return LearnedScans(*zip(*inherited, *own, strict=True))


def _other_patient_ids(job: Job) -> list[str]:
    """Digests of the ids that `cohort.csv` lacks: those in DICOM headers, and those of the run given to --init."""
    in_headers = personal_ids(job.checked.as_tabled, job.checked.identities)
    own = {digest for ids, split in zip(in_headers, job.splits.split, strict=True) if split != "test" for digest in ids}
    return sorted(own | (learned_by(job.recipe.init, LearnedScans()).patients if job.recipe.init else set()))
