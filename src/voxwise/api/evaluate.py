"""An external test: a frozen model, with its frozen calibration, on new patients."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from voxwise.api import clinical
from voxwise.api.cohorts import cache_for, open_cohort
from voxwise.api.learned import learned_by
from voxwise.api.outputs import reading, refuse_inputs
from voxwise.api.report import report
from voxwise.api.results import Scores, announce_exclusions, cohort_table, write_results
from voxwise.core.cohort import Cohort, uniform_region
from voxwise.core.crops import Inputs
from voxwise.core.errors import InputError, some
from voxwise.core.progress import say
from voxwise.core.recipe import Columns
from voxwise.data.audit import Audit, audit, require_readable
from voxwise.data.baseline_features import baseline_features
from voxwise.data.cache import cache_folder
from voxwise.data.confounds import Caution, warnings_about
from voxwise.data.survey import survey
from voxwise.experts.model import Ensemble
from voxwise.experts.storage import load_model
from voxwise.identity.overlap import NO_FOLD
from voxwise.io.run import Run, claim, own_files, staged
from voxwise.nets.device import choose_device
from voxwise.reporting import methods
from voxwise.tasks.task import Task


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
    model, out, options = load_model(run, choose_device(device)), Path(out), Columns.checked(**columns)
    card = model.card
    if (out / "model" / "model.json").exists():
        raise InputError(f"{out} holds a trained model. Write the external test to another folder.")
    with claim(out, overwrite):
        cohort = _as_test(open_cohort(data, options, card.inputs, cache=cache, task=model.task), model.task)
        refuse_inputs(own_files(out), reading(cohorts=[cohort], runs=[run]))
        kept = cache_for(cohort, cache)
        checked = audit(
            survey(cohort, kept), card.inputs, kept, cache_folder(cache), options.distinct_patients, model.measurements
        )
        require_readable(cohort.name, checked.problems, checked.cases, options.skip_invalid)
        learned_by(run, model.scans, options.distinct_patients).refuse_overlap(
            cohort.name, checked.cases, checked.identities, "the model", "so this is no external test. Remove them."
        )
        announce_exclusions(checked)
        values, remarks = zip(
            *(clinical.for_prediction(case, card.clinical, options) for case in checked.cases), strict=True
        )
        warnings = [
            *warnings_about(checked, model.task.groupings(checked.labels)[0]),
            *clinical.remarks_as_cautions(checked.cases, remarks),
            *_unusual(model, checked),
        ]
        for warning in warnings:
            say(f"Warning: {warning}")
        inputs = model.inputs(checked.crops, checked.measurements, values)
        text = (
            f"A frozen model ({some(model.experts)}) was applied with the weights and the calibration "
            "that were fixed at training. No test scan was recognised as one that it had learned from."
        )
        with staged(out) as folder:
            write_results(folder, checked, cohort_table(checked), model.task, _scores(model, checked, inputs), warnings)
            no_folds = np.full(len(inputs), NO_FOLD)
            report(
                Run(folder),
                model,
                checked,
                inputs,
                no_folds,
                f"{methods.preparation(card.inputs, checked.aligned)} {text}",
            )
    return Run(out)


def _scores(model: Ensemble, checked: Audit, inputs: Inputs) -> Scores:
    card, task, baseline = model.card, model.task, None
    if card.baseline.region in ("none", uniform_region(checked.cases)):
        logits = card.baseline.logits(baseline_features(checked, card.baseline.region))
        baseline = task.predictions(logits, card.baseline_calibration)
    outputs = {name: own.mean(axis=0) for name, own in model.outputs(inputs).items()}
    alone = {name: task.predictions(outputs[name], card.alone[name]) for name in outputs if name in card.alone}
    blended = task.predictions(card.blend.combined(outputs), card.blend.calibration)
    return Scores(blended, baseline, alone, outputs, card.blend.weights)


def _unusual(model: Ensemble, checked: Audit) -> list[Caution]:
    doubts = {
        case.name: model.card.training_range.doubts(facts)
        for case, facts in zip(checked.cases, checked.facts, strict=True)
    }
    if not (unusual := [name for name, own in doubts.items() if own]):
        return []
    text = f"{len(unusual)} of the {len(doubts)} cases are unlike the training cases. In one, {doubts[unusual[0]][0]}."
    return [Caution(text, f" They are: {some(unusual)}.")]


def _as_test(cohort: Cohort, task: Task) -> Cohort:
    cases = [replace(case, split="test", fold="") for case in cohort.cases if case.split == "test" or not cohort.arrays]
    return task.for_test(replace(cohort, cases=tuple(cases)))
