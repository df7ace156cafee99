"""Gathering what a report shows beyond the scores: which phases and features matter, and the worst mistakes."""

from dataclasses import replace

import numpy as np

from voxwise.core.crops import Inputs
from voxwise.core.predictions import Predictions
from voxwise.core.progress import track
from voxwise.data.audit import Audit
from voxwise.experts.model import Ensemble
from voxwise.explanations.case import explain_case
from voxwise.explanations.contributions import against_rival
from voxwise.explanations.importance import feature_importance
from voxwise.explanations.methods import DEFAULT_METHOD, METHODS
from voxwise.explanations.phases import apsm_weights, probabilities_without_each_phase
from voxwise.io.run import Run
from voxwise.io.text import write_csv
from voxwise.reporting.pictures import axial_views, telling_slice
from voxwise.reporting.run_report import Findings, Mistake, write_report

_MISTAKES = 6
_IMPORTANCE_CASES = 100

Scored = tuple[Inputs, int | None]  # a case, and the fold that scored it; None for all


def report(run: Run, model: Ensemble, checked: Audit, inputs: Inputs, folds: np.ndarray, methods: str) -> None:
    """`folds` has the fold that held each case out, or -1."""
    predictions = Predictions.of(run.predictions)
    _, main = predictions.headline()
    index = {case.name: at for at, case in enumerate(checked.cases)}

    def scored(row: int) -> Scored:
        at = index[main.table["case"][row]]
        return inputs.take(np.array([at])), int(folds[at]) if folds[at] >= 0 else None

    rows = np.random.default_rng(0).permutation(len(main))[:_IMPORTANCE_CASES]
    several = len(inputs.phases) > 1
    confidence = main.probabilities[range(len(main)), main.predicted]
    wrong = sorted(np.flatnonzero(main.predicted != main.labels).tolist(), key=lambda row: -confidence[row])[:_MISTAKES]
    cases = np.array([index[name] for name in main.table["case"]])
    contrasts = np.array(list(map(against_rival, main.probabilities, main.labels)))
    features = feature_importance(model, inputs.take(cases), folds[cases], main.labels, contrasts)
    if len(features):
        write_csv(features, run.path / "feature-importance.csv")
    baseline = run.baseline
    findings = Findings(
        predictions=predictions,
        metrics=run.metrics,
        experts=run.metrics_by_expert,
        cohort=run.cohort,
        record=run.record,
        operating_point=model.card.blend.calibration.in_words(model.card.classes),
        baseline=None if baseline is None else Predictions.of(baseline),
        baseline_region=model.card.baseline.region,
        phases=_phase_importance(model, [scored(row) for row in rows], main.labels[rows]) if several else {},
        features=features,
        mistakes=[_mistake(model, scored(row), main, row) for row in wrong],
        heat_maps=bool(model.networks()),
        methods=methods,
        synthetic=checked.cohort.synthetic,
        external=not (run.path / "model").exists(),
    )
    write_report(run.path, findings)


def _phase_importance(
    model: Ensemble, cases: list[Scored], labels: np.ndarray
) -> dict[str, tuple[float, float | None]]:
    falls, weights = [], []
    with track("Weighing phases", len(cases)) as advance:
        for (case, fold), label in zip(cases, labels, strict=True):
            right = probabilities_without_each_phase(model, case, fold)[:, label]
            falls.append(right[0] - right[1:])
            if (own := apsm_weights(model, case, fold)) is not None:
                weights.append(own)
            advance()
    fall = np.ma.masked_invalid(falls).mean(axis=0).filled(0)
    return {
        phase: (float(fall[index]), float(np.mean(weights, axis=0)[index]) if weights else None)
        for index, phase in enumerate(model.card.inputs.phase_names)
    }


def _mistake(model: Ensemble, scored: Scored, main: Predictions, row: int) -> Mistake:
    (case, fold), plan, said = scored, model.card.inputs, main.predicted[row]
    pictures = list(axial_views(case.crops, plan).values())
    explanation = explain_case(model, case, fold, main.probabilities[row], said, METHODS[DEFAULT_METHOD])
    if explanation.evidence:
        heat = explanation.evidence.heat
        depth = telling_slice(heat, plan)
        plain, hot = axial_views(case.crops, plan, depth), axial_views(case.crops, plan, depth, heat)
        pictures = [picture for phase in plain for picture in (plain[phase], replace(hot[phase], caption="evidence"))]
    name, label, predicted = main.table.loc[row, ["case", "label", "predicted"]]
    reasons = [own.words for own in explanation.reasons if own.log_odds > 0]
    return Mistake(name, label, predicted, main.probabilities[row, said], pictures, explanation.shares, reasons)
