"""An external test: a frozen model, with its frozen threshold, on new patients."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from voxwise.api.learned import learned_by
from voxwise.api.outputs import reading, refuse_inputs
from voxwise.api.report import report
from voxwise.api.results import Scores, announce_exclusions, cohort_table, write_results
from voxwise.core.cohort import Cohort, uniform_region
from voxwise.core.errors import InputError, some
from voxwise.core.recipe import Columns, Recipe
from voxwise.data.audit import audit
from voxwise.data.cache import cache_folder
from voxwise.data.cohorts import open_cohort
from voxwise.data.confounds import warnings_about
from voxwise.data.features import baseline_features
from voxwise.evaluation import methods
from voxwise.evaluation.calibration import Calibration
from voxwise.inference.device import choose_device
from voxwise.inference.ensemble import Ensemble
from voxwise.io.labels import label_key
from voxwise.io.run import Run, claim, own_files, staged


def evaluate(
    run: str | Path,
    data: str | Path,
    out: str | Path,
    *,
    overwrite: bool = False,
    device: str | None = None,
    cache: str | Path | None = None,
    **columns: Any,
) -> Run:
    """Scores every labelled row of a table, or an archive's test split, and writes a report to `out`.

    A scan or a patient that the model has learned from is refused. `distinct_patients=True` says that equal ids are
    a coincidence, as between two hospitals that both count from 1; equal scans are refused all the same.
    """
    model, out = Ensemble.load(run, choose_device(device)), Path(out)
    card = model.card
    if (out / "model" / "model.json").exists():
        raise InputError(f"{out} holds a trained model. Write the external test to another folder.")
    settings = Recipe.checked(**card.preparation.model_dump(), **Columns.checked(**columns).given())
    with claim(out, overwrite):
        cohort = _as_test(open_cohort(data, settings, settings, cache=cache), card.classes)
        refuse_inputs(own_files(out), reading(cohorts=[cohort], runs=[run]))
        checked = audit(cohort, settings, cache_folder(cache))
        crops = checked.require_readable()
        learned_by(run, model.scans, settings.distinct_patients).refuse_overlap(
            cohort.name, checked.as_tabled, checked.identities, "the model", "so this is no external test. Remove them."
        )
        announce_exclusions(checked)

        baseline = None
        if card.baseline.region in ("none", uniform_region(checked.cases)):
            baseline = _scores(
                card.baseline.logits(baseline_features(checked, card.baseline.region)),
                card.baseline_calibration,
            )
        network = _scores(model.logits(crops, checked.rows).mean(axis=1), card.calibration)
        with staged(out) as folder:
            write_results(
                folder,
                checked,
                cohort_table(checked),
                card.classes,
                network,
                baseline,
                warnings_about(checked),
            )
            text = (
                f"A frozen model ({card.architecture.model}, the mean of {len(model.members)} networks' logits) was "
                "applied with the temperature and operating point fixed at training. No test scan was recognised "
                "as one that it had learned from."
            )
            report(Run(folder), model, checked, f"{methods.preparation(settings)} {text}", external=True)
    return Run(out)


def _scores(logits: np.ndarray, calibration: Calibration) -> Scores:
    probabilities = calibration.probabilities(logits)
    return probabilities, calibration.decide(probabilities)


def _as_test(cohort: Cohort, classes: tuple[str, ...]) -> Cohort:
    names = {label_key(name): name for name in classes}
    cases = [case for case in cohort.cases if case.split == "test" or not cohort.arrays]
    unknown = [
        case.problem(f"its label {case.label} is not one of the model's: {some(classes)}. Map labels with --classes.")
        for case in cases
        if label_key(case.label) not in names
    ]
    known = [
        replace(case, label=names[label_key(case.label)], split="test", fold="")
        for case in cases
        if label_key(case.label) in names
    ]
    return replace(cohort, classes=classes, cases=tuple(known), problems=(*cohort.problems, *unknown))
