"""Gathering what a report shows beyond the scores: phase importance, and the worst mistakes."""

from dataclasses import replace

import numpy as np

from voxwise.core.crops import Crops
from voxwise.core.predictions import Predictions
from voxwise.core.progress import track
from voxwise.data.audit import Audit
from voxwise.evaluation.pictures import axial_views, telling_slice
from voxwise.evaluation.report import Findings, Mistake, write_report
from voxwise.inference.ensemble import Ensemble
from voxwise.inference.gradcam import grad_cam, logits_without_each_phase
from voxwise.inference.member import Member
from voxwise.io.run import Run

_MISTAKES = 6
_IMPORTANCE_CASES = 100

Scored = tuple[Crops, list[Member]]  # a case, and the members that scored it


def report(run: Run, model: Ensemble, checked: Audit, methods: str, external: bool = False) -> None:
    predictions = Predictions.of(run.predictions)
    split, main = predictions.headline()
    index = {case.name: at for at, case in enumerate(checked.cases)}

    def scored(row: int) -> Scored:
        at = index[main.table["case"][row]]
        assert checked.crops is not None
        folds = model.scans.folds_of([checked.identities[at]])[0] if split == "cv" else set()
        return checked.crops.take(checked.rows[at : at + 1]), model.held_out(folds)

    rows = np.random.default_rng(0).permutation(len(main))[:_IMPORTANCE_CASES]
    several = len(checked.cohort.phases) > 1
    confidence = main.probabilities[range(len(main)), main.predicted]
    wrong = sorted(np.flatnonzero(main.predicted != main.labels).tolist(), key=lambda row: -confidence[row])[:_MISTAKES]
    baseline = run.baseline
    findings = Findings(
        predictions=predictions,
        metrics=run.metrics,
        cohort=run.cohort,
        record=run.record,
        calibration=model.card.calibration,
        baseline=None if baseline is None else Predictions.of(baseline),
        baseline_region=model.card.baseline.region,
        blended=model.members[0].regression is not None,
        phases=_phase_importance(model, [scored(row) for row in rows], main.labels[rows]) if several else {},
        mistakes=[_mistake(model, scored(row), main, row) for row in wrong],
        methods=methods,
        synthetic=checked.cohort.synthetic,
        external=external,
    )
    write_report(run.path, findings)


def _phase_importance(
    model: Ensemble, cases: list[Scored], labels: np.ndarray
) -> dict[str, tuple[float, float | None]]:
    falls, weights = [], []
    with track("Weighing phases", len(cases)) as advance:
        for (case, members), label in zip(cases, labels, strict=True):
            right = model.card.calibration.probabilities(logits_without_each_phase(members, case))[:, label]
            falls.append(right[0] - right[1:])
            weights += [own for member in members if (own := member.phase_weights(case)) is not None]
            advance()
    fall = np.ma.masked_invalid(falls).mean(axis=0).filled(0)
    return {
        phase: (float(fall[index]), float(np.mean(weights, axis=0)[index]) if weights else None)
        for index, phase in enumerate(model.card.preparation.phases or ())
    }


def _mistake(model: Ensemble, scored: Scored, main: Predictions, row: int) -> Mistake:
    (case, members), settings, said = scored, model.card.preparation, main.predicted[row]
    heat = grad_cam(members, case, said).heat
    depth = telling_slice(heat, settings)
    plain, hot = axial_views(case, settings, depth), axial_views(case, settings, depth, heat)
    pictures = [picture for phase in plain for picture in (plain[phase], replace(hot[phase], caption="evidence"))]
    name, label, predicted = main.table.loc[row, ["case", "label", "predicted"]]
    return Mistake(name, label, predicted, main.probabilities[row, said], pictures)
