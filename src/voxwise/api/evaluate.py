"""An external test: a frozen model, with its frozen threshold, on new patients."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from voxwise.api.report import report
from voxwise.api.results import Scores, announce_exclusions, cohort_table, write_results
from voxwise.core.cohort import Cohort, uniform_region
from voxwise.core.errors import InputError, Problem, refusal, some
from voxwise.core.progress import say
from voxwise.core.recipe import Columns, Recipe
from voxwise.data.audit import Audit, audit
from voxwise.data.cache import cache_folder
from voxwise.data.cohorts import open_cohort
from voxwise.data.confounds import warnings_about
from voxwise.data.features import baseline_features
from voxwise.evaluation import methods
from voxwise.evaluation.calibration import Calibration
from voxwise.inference.device import choose_device
from voxwise.inference.ensemble import Ensemble, model_folder
from voxwise.io.labels import label_key
from voxwise.io.run import Run, claim, is_run, staged


def evaluate(
    run: str | Path,
    data: str | Path,
    out: str | Path,
    *,
    distinct_patients: bool = False,
    overwrite: bool = False,
    device: str | None = None,
    cache: str | Path | None = None,
    **columns: Any,
) -> Run:
    """Scores every labelled row of a table, or an archive's test split, and writes a report to `out`.

    A scan or a patient that the model has learned from is refused. `distinct_patients` says that equal ids are
    a coincidence, as between two hospitals that both count from 1; equal scans are refused all the same.
    """
    model, out = Ensemble.load(run, choose_device(device)), Path(out)
    card = model.card
    if (out / "model" / "model.json").exists():
        raise InputError(f"{out} holds a trained model. Write the external test to another folder.")
    settings = Recipe.checked(**card.preparation.model_dump(), **Columns.checked(**columns).given())
    with claim(out, overwrite):
        cohort = _as_test(open_cohort(data, settings, settings, cache=cache), card.classes)
        checked = audit(cohort, settings, cache_folder(cache))
        crops = checked.require_readable()
        named = {case.patient for case in cohort.cases} if not cohort.arrays else set()
        shared = set() if distinct_patients else named & _training_patients(model_folder(run).resolve().parent)
        _refuse_overlap(checked, model, shared)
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
            "applied with the temperature and operating point fixed at training. It had learned from no test scan."
        )
        report(Run(out), model, checked, f"{methods.preparation(settings)} {text}", external=True)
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


def _training_patients(folder: Path) -> set[str]:
    if not is_run(folder):
        say("This model is apart from its run, which has the patient ids, so overlap is checked by scan content only.")
        return set()
    cohort = Run(folder).cohort
    return set(cohort["patient"][cohort["split"] != "test"])


def _refuse_overlap(checked: Audit, model: Ensemble, shared_patients: set[str]) -> None:
    scans: list[Problem] = []
    patients: list[Problem] = []
    for case, facts in zip(checked.cases, checked.facts, strict=True):
        if model.card.scans.keys() & facts.digests:
            scans.append(case.problem("the model has learned from this scan."))
        elif case.patient in shared_patients:
            patients.append(case.problem(f"the model has learned from a patient {case.patient}."))
    if scans or patients:
        way_out = f"{len(scans) + len(patients)} cases overlap with training, so this is no external test. Remove them."
        way_out += " If the same ids belong to different people, say so with --distinct-patients." * bool(patients)
        raise refusal(checked.cohort.name, scans[:50] + patients[:50], way_out)
