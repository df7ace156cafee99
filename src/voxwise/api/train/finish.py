"""From the folds' networks to a finished run: the other experts, the blend, the saved model and the report."""

import time
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch

from voxwise.api.learned import learned_by
from voxwise.api.report import report
from voxwise.api.results import Scores, cohort_table, write_results
from voxwise.api.train.job import Job
from voxwise.core.cohort import uniform_region
from voxwise.core.crops import Inputs
from voxwise.core.files import write_text
from voxwise.data.baseline_features import baseline_features
from voxwise.datasets.submissions import write_medmnist_results
from voxwise.experts.baseline import Baseline
from voxwise.experts.contract import CLINICAL, ENCODER, MEASUREMENTS, NETWORK, Learner
from voxwise.experts.encoder import Encoder
from voxwise.experts.model import Card, Ensemble, inputs_of
from voxwise.experts.network import NetworkLearner
from voxwise.experts.storage import save_model
from voxwise.experts.tabular import TableLearner
from voxwise.experts.training_range import TrainingRange
from voxwise.identity.overlap import NO_FOLD, LearnedScans
from voxwise.identity.patients import personal_ids
from voxwise.io.run import Run, staged
from voxwise.nets import catalogue
from voxwise.nets.device import describe_hardware
from voxwise.reporting import methods
from voxwise.training.pretrained import Pretrained
from voxwise.validation.cross_validation import Scored, cross_fit, cross_validate, held_out_outputs


def finish(job: Job, networks: NetworkLearner, out: Path, started: float) -> None:
    """`started` is the run's beginning by `time.perf_counter`."""
    plan, checked, splits = job.plan, job.checked, job.splits
    learned = np.flatnonzero(splits.split != "test")
    encoder = None
    if job.encoder is not None:
        encoder = Encoder(job.encoder, plan.inputs).to(networks.device)
        encoder.fit_windows(checked.crops, learned)
    inputs = inputs_of(
        plan.inputs, checked.crops, checked.measurements, job.clinical.coding, job.clinical.values, encoder
    )
    validated = cross_validate(_learners(job, networks), inputs, job.targets, splits, job.task)
    baseline, baseline_scored = _baseline(job)
    card = Card(
        voxwise=version("voxwise"),
        task=job.task,  # type: ignore[arg-type]
        inputs=plan.inputs,
        clinical=job.clinical.coding,
        folds=plan.folds,
        fold_names=splits.names,
        blend=validated.blended.blend,
        alone={name: own.blend.calibration for name, own in validated.alone.items()},
        baseline=baseline,
        baseline_calibration=baseline_scored.blend.calibration,
        training_range=TrainingRange.of([checked.facts[row] for row in learned], plan.inputs),
        synthetic=checked.cohort.synthetic,
    )
    scores = Scores(
        validated.blended.predictions,
        baseline_scored.predictions,
        {name: own.predictions for name, own in validated.alone.items()},
        validated.outputs,
        card.blend.weights,
    )
    model = Ensemble(card, validated.experts, _learned_scans(job), encoder)
    record = {
        "init": job.inherited,
        "pretrained": job.start.credit if isinstance(job.start, Pretrained) else "",
        "parameters": catalogue.parameter_count(model.networks()[0]) if plan.networks else 0,
        "hardware": describe_hardware(networks.device),
        "torch": torch.__version__,
        "minutes": (time.perf_counter() - started) / 60,
        "history": [history for _, history in sorted(networks.histories.items())],
        "other_patient_ids": _other_patient_ids(job),
    }
    _write(job, model, inputs, scores, record, out)


def _learners(job: Job, networks: NetworkLearner) -> dict[str, Learner]:
    plan = job.plan
    tables = {MEASUREMENTS: plan.inputs.radiomics, CLINICAL: plan.clinical, ENCODER: plan.encoder}
    learners: dict[str, Learner] = {NETWORK: networks} if plan.networks else {}
    return learners | {name: TableLearner(name, job.task, plan.seed) for name, used in tables.items() if used}


def _write(job: Job, model: Ensemble, inputs: Inputs, scores: Scores, record: dict[str, Any], out: Path) -> None:
    plan, checked, splits = job.plan, job.checked, job.splits
    cohort = cohort_table(checked).assign(split=splits.split, fold=np.append(splits.names, "")[splits.fold])
    text = (
        methods.preparation(plan.inputs, checked.aligned),
        methods.experts(plan, job.task, record, measurements=checked.measurements.shape[1]),
        methods.validation(plan, job.task, set(splits.split), blended=len(model.experts) > 1),
    )
    with staged(out) as folder:
        save_model(model, folder / "model")
        write_text(folder / "recipe.toml", plan.as_recipe(job.request).to_toml())
        write_results(folder, checked, cohort, job.task, scores, job.warnings, **record)
        if checked.cohort.benchmark:
            write_medmnist_results(Run(folder), checked.cohort.benchmark, checked.classes, out.resolve().name)
        report(Run(folder), model, checked, inputs, splits.fold, " ".join(text))


def _baseline(job: Job) -> tuple[Baseline, Scored]:
    """The baseline fitted on all training cases, and its held-out predictions on the model's folds."""
    region, splits, targets = uniform_region(job.checked.cases), job.splits, job.targets
    features = baseline_features(job.checked, region)

    def fitted(rows: np.ndarray) -> Baseline:
        return Baseline.fit(region, features[rows], job.task.response(targets, rows).take(rows))

    outputs = held_out_outputs(
        splits, job.task.outputs, lambda fold: lambda rows: fitted(splits.rows(fold)[0]).logits(features[rows])
    )
    return fitted(np.flatnonzero(np.isin(splits.split, ["train", "cv"]))), cross_fit(
        {"baseline": outputs}, targets, splits, job.task
    )


def _learned_scans(job: Job) -> LearnedScans:
    inherited = [(scan, NO_FOLD) for scan in job.source.scans.prints] if job.source else []
    own = [
        (scan, int(fold))
        for identity, split, fold in zip(job.checked.identities, job.splits.split, job.splits.fold, strict=True)
        for scan in identity.scans
        if split != "test"
    ]
    return LearnedScans(*zip(*inherited, *own, strict=True))


def _other_patient_ids(job: Job) -> list[str]:
    """Digests of the ids that `cohort.csv` lacks: those in DICOM headers, and those of the run given to --init."""
    in_headers = personal_ids(job.checked.cases, job.checked.identities)
    own = {digest for ids, split in zip(in_headers, job.splits.split, strict=True) if split != "test" for digest in ids}
    return sorted(own | (learned_by(job.request.init, LearnedScans()).patients if job.request.init else set()))
