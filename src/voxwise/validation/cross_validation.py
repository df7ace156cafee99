"""Fitting experts fold by fold, and scoring each case by what was fitted without it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from voxwise.core.crops import Inputs
from voxwise.core.progress import track
from voxwise.experts.blend import Blend
from voxwise.experts.contract import Expert, Learner
from voxwise.tasks.task import Task
from voxwise.validation.blending import fit_blend
from voxwise.validation.splits import Splits


@dataclass(frozen=True)
class Scored:
    blend: Blend  # for new cases
    predictions: pd.DataFrame  # a row for every case; those that only trained mean nothing


@dataclass(frozen=True)
class Validated:
    experts: dict[str, list[Expert]]  # fold after fold
    outputs: dict[str, np.ndarray]  # held out, by expert
    blended: Scored
    alone: dict[str, Scored]


def cross_validate(
    learners: Mapping[str, Learner], inputs: Inputs, targets: np.ndarray, splits: Splits, task: Task
) -> Validated:
    experts: dict[str, list[Expert]] = {name: [] for name in learners}
    outputs = {}
    with track("Fitting and scoring experts", len(learners) * len(splits.names)) as advance:
        for name, learner in learners.items():

            def fit(fold: int, name: str = name, learner: Learner = learner) -> Callable[[np.ndarray], np.ndarray]:
                fitted = learner.fit(inputs, targets, splits.rows(fold)[0], fold)
                experts[name] += fitted
                advance()
                return lambda rows: np.mean([expert.outputs(inputs, rows) for expert in fitted], axis=0)

            outputs[name] = held_out_outputs(splits, task.outputs, fit)
    alone = {name: cross_fit({name: own}, targets, splits, task) for name, own in outputs.items()}
    return Validated(experts, outputs, cross_fit(outputs, targets, splits, task), alone)


def held_out_outputs(
    splits: Splits, width: int, fit: Callable[[int], Callable[[np.ndarray], np.ndarray]]
) -> np.ndarray:
    """A cv case by the fold that held it out, a val or test case by all; zeros for a case that only trained.

    `fit` takes a fold, and gives the function that scores rows.
    """
    outputs = np.zeros((len(splits.split), width))
    apart = np.isin(splits.split, ["val", "test"])
    for fold in range(len(splits.names)):
        score = fit(fold)
        for cases, share in ((splits.fold == fold, 1), (apart, 1 / len(splits.names))):
            if cases.any():
                outputs[cases] += share * score(np.flatnonzero(cases))
    return outputs


def cross_fit(outputs: Mapping[str, np.ndarray], targets: np.ndarray, splits: Splits, task: Task) -> Scored:
    """A fold's cases are scored by a blend and a calibration that were fitted on the other folds.

    The model's own are fitted on all folds or, without folds, on the val rows. They score the test rows.
    Weights, and a single output's cuts and intervals, could flatter the val rows that they were fitted on, so those
    are scored part by part as folds are.
    """

    def fitted(tuning: np.ndarray, training: np.ndarray) -> Blend:
        return fit_blend({name: own[tuning] for name, own in outputs.items()}, targets[tuning], targets[training], task)

    cv, val, training = (splits.split == name for name in ("cv", "val", "train"))
    final = fitted(cv, cv) if cv.any() else fitted(val, training)
    parts = []
    for own in (splits.fold == fold for fold in np.unique(splits.fold[cv])):
        parts.append((own, fitted(cv & ~own, cv & ~own)))
    for rows in splits.val_parts if len(outputs) > 1 or task.outputs == 1 else ():
        own = np.isin(np.arange(len(val)), rows)
        parts.append((own, fitted(val & ~own, training)))
    parts.append((~np.any([np.zeros_like(val), *(own for own, _ in parts)], axis=0), final))
    tables = [
        task.predictions(blend.combined(outputs)[rows], blend.calibration).set_index(np.flatnonzero(rows))
        for rows, blend in parts
        if rows.any()
    ]
    return Scored(final, pd.concat(tables).sort_index())
