"""Why a model said what it said of each case: heat maps, each expert's share, and the values that moved it."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from voxwise.api.explain.maps import Explained, map_files, write_maps, write_picture
from voxwise.api.outputs import check_outputs, reading
from voxwise.api.predict import Model, load
from voxwise.core.cohort import Case, Cohort
from voxwise.core.errors import InputError, Problem, some
from voxwise.core.files import file_names
from voxwise.core.progress import say
from voxwise.core.recipe import Columns
from voxwise.core.windows import ct_window
from voxwise.data.prepare import Prepared
from voxwise.explanations.case import explain_case
from voxwise.explanations.methods import DEFAULT_METHOD, METHODS, Method
from voxwise.explanations.phases import apsm_weights, outputs_without_each_phase
from voxwise.identity.overlap import NO_FOLD
from voxwise.io.text import write_csv
from voxwise.tasks.task import Task

_TABLE, _REASONS, _PICTURE = "explanations.csv", "reasons.csv", "heat-map.png"
_REASON_COLUMNS = ["case", "expert", "feature", "value", "effect", "words"]


def explain(
    run: str | Path,
    data: str | Path | None,
    out: str | Path,
    *,
    target: str | None = None,
    against: str | Path | None = None,
    method: str = DEFAULT_METHOD,
    window: str | tuple[float, float] | None = None,
    overwrite: bool = False,
    device: str | None = None,
    **columns: Any,
) -> pd.DataFrame:
    """Writes `<case>/<phase>.nii.gz`, `<case>/heat-map.png`, `reasons.csv` and `explanations.csv`, which it returns.

    All evidence is for the model's answer, or for `target`: a class or, in other tasks, `higher` or `lower`. A
    training case is explained by the fold that held it out. Heat maps are the network's, so a model without one gets
    the rest. `method` is `integrated-gradients` or `grad-cam`. `window` shows CT by a preset such as `lung`, or by a
    level and a width. `against` is a second run, whose maps for the same question are set beside these.
    """
    if method.lower() not in METHODS:
        raise InputError(f"There is no method '{method}'. The methods are {some(METHODS)}.")
    chosen, grey = METHODS[method.lower()], None if window is None else ct_window(window)
    model, out, options = load(run, device), Path(out), Columns.checked(**columns)
    rival = load(against, device) if against else None
    _check_classes(model, rival, target)
    cohort = _with_truth(model.cohort(data, options), model.ensemble.task)
    theirs = rival.cohort(data, options) if rival else cohort
    names = file_names((case.name for case in cohort.cases), [_TABLE, _REASONS])
    folders = {case: out / name for case, name in names.items()}
    planned = [out / _TABLE, out / _REASONS, *(folder / _PICTURE for folder in folders.values())]
    planned += [file for case in cohort.cases for file in map_files(folders[case.name], case, model)]
    for case in theirs.cases if rival else ():
        planned += map_files(folders.get(case.name, out) / "against", case, rival or model)
    check_outputs(planned, reading(cohorts=[cohort, theirs], runs=[run, against]), overwrite)
    their_cases = {case.name: case for case in theirs.cases}

    failed: list[Problem] = list(cohort.problems)
    rows, reasons = [], []
    for case, prepared in model.prepared(cohort, failed):
        folder, own, other = folders[case.name], _explain(model, case, prepared, options, target, chosen), None
        write_maps(folder, own)
        if rival and case.name in their_cases:
            for pair in rival.prepared(replace(theirs, cases=(their_cases[case.name],)), failed):
                other = _explain(rival, *pair, options, own.row["explained"], chosen)
                write_maps(folder / "against", other)
        write_picture(folder / _PICTURE, own, other, grey, anatomical=not cohort.arrays)
        if data is None:
            say(_in_words(own))
        rows.append({"row": case.row, "case": case.name, **own.row, "error": ""})
        reasons += [{"case": case.name} | asdict(reason) for reason in own.explanation.reasons]
    if data is None and failed:
        raise InputError(failed[0].cause)
    rows += [{"row": problem.row, "case": problem.case, "error": problem.cause} for problem in failed]
    table = pd.DataFrame(rows).sort_values("row", kind="stable").drop(columns="row").reset_index(drop=True)
    write_csv(pd.DataFrame(reasons, columns=_REASON_COLUMNS), out / _REASONS)
    write_csv(table, out / _TABLE)
    return table


def _with_truth(cohort: Cohort, task: Task) -> Cohort:
    """Labels only title the pictures, so one that is not in the model's terms is dropped."""
    try:
        known = {case.name: case.label for case in task.for_test(cohort).cases}
    except InputError:
        known = {}
    return replace(cohort, cases=tuple(replace(case, label=known.get(case.name, "")) for case in cohort.cases))


def _in_words(item: Explained) -> str:
    task, explanation = item.model.ensemble.task, item.explanation
    evidence = task.evidence_in_words(explanation.question.explained, explanation.question.rival)
    shares = ", ".join(f"{name} {share:+.0%}" for name, share in explanation.shares.items())
    answer = task.answer_in_words(explanation.answer, item.model.ensemble.card.blend.calibration)
    lines = [
        f"Predicted: {answer}.",
        f"Shares of the evidence for {evidence}: {shares}.",
    ]
    lines += [f"  {'for' if own.effect > 0 else 'against':8}{own.words}" for own in explanation.reasons]
    lines += [f"Unlike the training data: {item.row['unusual']}."] if item.row["unusual"] else []
    return "\n".join(lines)


def _check_classes(model: Model, rival: Model | None, target: str | None) -> None:
    task, calibration = model.ensemble.task, model.ensemble.card.blend.calibration
    task.question(np.zeros(task.outputs), calibration, target)  # refuses a target that the model lacks
    if rival and type(rival.ensemble.task) is not type(task):
        raise InputError(f"{rival.path} has another task, so its maps cannot be compared.")
    if rival and set(rival.classes) != set(model.classes):
        raise InputError(f"{rival.path} has other classes ({some(rival.classes)}), so its maps cannot be compared.")
    if rival and not (model.ensemble.networks() and rival.ensemble.networks()):
        raise InputError("--against compares heat maps, so both models need a network.")


def _explain(
    model: Model, case: Case, prepared: Prepared, options: Columns, target: str | None, method: Method
) -> Explained:
    ensemble, card, (inputs, (doubts,)) = model.ensemble, model.ensemble.card, model.inputs([(case, prepared)], options)
    fold = min(ensemble.scans.folds_of([prepared.identity])[0] - {NO_FOLD}, default=None)
    explanation = explain_case(ensemble, inputs, fold, target, method)
    question = explanation.question
    row: dict[str, Any] = explanation.answer | {
        "explained": question.explained,
        "rather_than": question.rival,
        "by": "all folds" if fold is None else f"fold {card.fold_names[fold] if card.fold_names else fold}",
    }
    for name, share in explanation.shares.items():
        row |= {f"share_{name}": share, f"effect_{name}": explanation.effects[name]}
    weights = apsm_weights(ensemble, inputs, fold)
    if len(model.phases) > 1:
        numbers = card.blend.calibration.numbers(outputs_without_each_phase(ensemble, inputs, fold))
        whole, *without = ensemble.task.tracked(numbers, question.explained)
        for at, phase in enumerate(model.phases):
            row[f"change_without_{phase}"] = without[at] - whole
            row |= {} if weights is None else {f"weight_{phase}": weights[at]}
    for column, sign in (("reasons_for", 1), ("reasons_against", -1)):
        row[column] = "; ".join(own.words for own in explanation.reasons if np.sign(own.effect) == sign)
    return Explained(model, case, prepared, method, explanation, row | {"unusual": doubts})
