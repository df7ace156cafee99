"""Gathering what a report shows beyond the scores: which phases and features matter, and the worst mistakes."""

from dataclasses import replace

import numpy as np
import pandas as pd

from voxwise.core.crops import Inputs
from voxwise.core.predictions import Predictions
from voxwise.core.progress import track
from voxwise.data.audit import Audit
from voxwise.experts.model import Ensemble
from voxwise.explanations.case import explain_case
from voxwise.explanations.importance import feature_importance
from voxwise.explanations.methods import DEFAULT_METHOD, METHODS
from voxwise.explanations.phases import apsm_weights, outputs_without_each_phase
from voxwise.io.run import Run
from voxwise.io.text import write_csv
from voxwise.reporting.pictures import axial_views, telling_slice
from voxwise.reporting.run_report import Findings, Mistake, write_report

_MISTAKES = 6
_IMPORTANCE_CASES = 100

Scored = tuple[Inputs, int | None]  # a case, and the fold that scored it; None for all


def report(run: Run, model: Ensemble, checked: Audit, inputs: Inputs, folds: np.ndarray, methods: str) -> None:
    """`folds` has the fold that held each case out, or -1."""
    task, predictions = model.task, Predictions.of(run.predictions)
    _, main = predictions.headline()
    index = {case.name: at for at, case in enumerate(checked.cases)}
    cases = np.array([index[name] for name in main.table["case"]])

    def scored(row: int) -> Scored:
        return inputs.take(cases[[row]]), int(folds[cases[row]]) if folds[cases[row]] >= 0 else None

    sampled, errors = np.random.default_rng(0).permutation(len(main))[:_IMPORTANCE_CASES], task.errors(main)
    worst = np.argsort(-errors, kind="stable")[: min(_MISTAKES, np.count_nonzero(errors))]
    features = feature_importance(model, inputs.take(cases), folds[cases], main)
    if len(features):
        write_csv(features, run.path / "feature-importance.csv")
    baseline = run.baseline
    findings = Findings(
        task=task,
        predictions=predictions,
        metrics=run.metrics,
        experts=run.metrics_by_expert,
        cohort=run.cohort,
        record=run.record,
        operating_point=task.rule_in_words(model.card.blend.calibration),
        baseline=None if baseline is None else Predictions.of(baseline),
        baseline_region=model.card.baseline.region,
        phases=_phase_importance(model, list(map(scored, sampled)), main.table.iloc[sampled]),
        features=features,
        mistakes=[_mistake(model, scored(row), main.table.iloc[row]) for row in worst],
        heat_maps=bool(model.networks()),
        methods=methods,
        synthetic=checked.cohort.synthetic,
        external=not (run.path / "model").exists(),
    )
    write_report(run.path, findings)


def _phase_importance(
    model: Ensemble, cases: list[Scored], table: pd.DataFrame
) -> dict[str, tuple[float, float | None]]:
    """For each of several phases: how much worse the answers are without it, and its APSM weight."""
    task, phases, outputs, weights = model.task, model.card.inputs.phase_names, [], []
    if len(phases) == 1:
        return {}
    with track("Weighing phases", len(cases)) as advance:
        for case, fold in cases:
            outputs.append(outputs_without_each_phase(model, case, fold))
            if (own := apsm_weights(model, case, fold)) is not None:
                weights.append(own)
            advance()
    (whole, *without), importance = np.swapaxes(outputs, 0, 1), {}
    for index, (phase, hidden) in enumerate(zip(phases, without, strict=True)):
        having = ~np.isnan(hidden[:, 0])
        truth = table[["patient", "label"]][having].reset_index(drop=True)
        both = (
            task.scored(truth, task.predictions(own[having], model.card.blend.calibration)) for own in (whole, hidden)
        )
        fall = float(np.nan_to_num(task.phase_effect(*both))) if having.any() else 0.0
        importance[phase] = fall, float(np.mean(weights, axis=0)[index]) if weights else None
    return importance


def _mistake(model: Ensemble, scored: Scored, row: pd.Series) -> Mistake:
    (case, fold), plan, task = scored, model.card.inputs, model.task
    pictures = list(axial_views(case.crops, plan).values())
    explanation = explain_case(model, case, fold, task.mistaken_for(row), METHODS[DEFAULT_METHOD])
    if explanation.evidence:
        heat = explanation.evidence.heat
        depth = telling_slice(heat, plan)
        plain, hot = axial_views(case.crops, plan, depth), axial_views(case.crops, plan, depth, heat)
        pictures = [picture for phase in plain for picture in (plain[phase], replace(hot[phase], caption="evidence"))]
    reasons = [own.words for own in explanation.reasons if own.effect > 0]
    truth, answer = task.label_in_words(row["label"]), task.answer_in_words(row)
    return Mistake(row["case"], truth, answer, pictures, explanation.shares, reasons)
