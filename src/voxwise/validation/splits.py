"""Patients, and which of them train, tune and test each model."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from voxwise.core.cohort import Case
from voxwise.core.errors import InputError
from voxwise.core.labels import natural
from voxwise.tasks.task import Task

DEFAULT_FOLDS = 5


@dataclass(frozen=True)
class Splits:
    """For each case: `cv`, `train`, `val` or `test`, and under `cv` the fold that holds it out, else -1."""

    split: np.ndarray
    fold: np.ndarray
    names: tuple[str, ...]  # each fold's name in `predictions.csv`
    # With one split, the val rows in parts by patient, so that a blend can be fitted without the part that it scores.
    val_parts: tuple[np.ndarray, ...] = ()

    def rows(self, model: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows that train one model, and those held out to validate it."""
        if len(self.names) == 1:
            return np.flatnonzero(self.split == "train"), np.flatnonzero(self.split == "val")
        return np.flatnonzero((self.split == "cv") & (self.fold != model)), np.flatnonzero(self.fold == model)


def make_splits(cases: Sequence[Case], task: Task, folds: int | None, seed: int) -> Splits:
    targets = task.targets([case.label for case in cases])
    split = np.array([case.split or "train" for case in cases], dtype="U5")
    training = [case for case in cases if case.split in ("", "train")]
    given = sorted({case.fold for case in training} - {""}, key=natural)
    if given and folds not in (None, len(given)):
        raise InputError(f"The table has {len(given)} folds of its own, so --folds {folds} cannot apply.")
    patients = len({case.patient for case in training})
    count = len(given) or folds or (1 if "val" in split else min(DEFAULT_FOLDS, max(patients, 2)))
    if count == 1 and not {"val", "test"} & set(split):
        raise InputError("One fold leaves no case to score. Use --folds 2 or more, or mark val or test rows.")
    if count > patients:
        raise InputError(f"{count} folds need as many patients, and there are {patients}.")

    fold = np.full(len(cases), -1)
    if count > 1:
        fold[split == "train"] = (
            [given.index(case.fold) for case in training] if given else _deal(training, task, count, seed)
        )
        split[split == "train"] = "cv"
    val_parts = _parts(cases, task, np.flatnonzero(split == "val"), seed) if count == 1 else ()
    splits = Splits(split, fold, tuple(given or map(str, range(count))), val_parts)
    for model in range(count):
        if lack := task.lacking(targets[splits.rows(model)[0]]):
            raise InputError(f"{f'Fold {splits.names[model]}' if count > 1 else 'The model'} would train on {lack}")
    return splits


def _parts(cases: Sequence[Case], task: Task, rows: np.ndarray, seed: int) -> tuple[np.ndarray, ...]:
    dealt = np.array(_deal([cases[row] for row in rows], task, DEFAULT_FOLDS, seed))
    return tuple(rows[dealt == part] for part in np.unique(dealt))


def _deal(cases: Sequence[Case], task: Task, count: int, seed: int) -> list[int]:
    """Deals patients to folds, rarest stratum first, each to the fold that has least of their strata.

    Unlike scikit-learn's StratifiedGroupKFold, this leaves no fold empty, and ignores the order of rows.
    """
    labels: dict[str, Counter[str]] = defaultdict(Counter)
    for case, stratum in zip(cases, task.strata([case.label for case in cases]), strict=True):
        labels[case.patient][stratum] += 1
    patients_with = Counter(label for own in labels.values() for label in own)
    rarest = {name: min(own, key=lambda label: (patients_with[label], label)) for name, own in labels.items()}
    order = np.random.default_rng(seed).permutation(sorted(labels)).tolist()
    order.sort(key=lambda name: (patients_with[rarest[name]], rarest[name], -labels[name].total()))
    held: list[Counter[str]] = [Counter() for _ in range(count)]
    fold_of = {}
    for name in order:
        loads = [(fold[rarest[name]], fold.total()) for fold in held]
        fold_of[name] = loads.index(min(loads))
        held[fold_of[name]] += labels[name]
    return [fold_of[case.patient] for case in cases]
