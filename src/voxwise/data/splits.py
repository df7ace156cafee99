"""Patients, and which of them train, tune and test each model."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from voxwise.core.cohort import Case
from voxwise.core.errors import InputError, Problem, some
from voxwise.io.labels import natural

DEFAULT_FOLDS = 5


@dataclass(frozen=True)
class Splits:
    """For each case: `cv`, `train`, `val` or `test`, and under `cv` the fold that holds it out, else -1."""

    split: np.ndarray
    fold: np.ndarray
    names: tuple[str, ...]  # each fold's name in `predictions.csv`

    def rows(self, model: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows that train one model, and those held out to validate it."""
        if len(self.names) == 1:
            return np.flatnonzero(self.split == "train"), np.flatnonzero(self.split == "val")
        return np.flatnonzero((self.split == "cv") & (self.fold != model)), np.flatnonzero(self.fold == model)


def split_problems(cases: Sequence[Case]) -> list[Problem]:
    """Rows whose own split or fold would put a patient on both sides, or is missing."""
    problems = []
    # A column that marks only the test rows is common, and leaves no doubt about the rest.
    if any(case.split == "train" for case in cases):
        problems += [case.problem("its split is blank. Use train, val or test.") for case in cases if not case.split]
    training = [case for case in cases if case.split in ("", "train")]
    if any(case.fold for case in training):
        problems += [
            case.problem("its fold is blank, where other rows have one.") for case in training if not case.fold
        ]
    places = defaultdict(set)
    for case in cases:
        held = case.split in ("val", "test")
        places[case.patient].add(case.split if held else f"fold {case.fold}" if case.fold else "train")
    return problems + [
        case.problem(f"patient {case.patient} is in {' and '.join(sorted(places[case.patient]))}. Keep each in one.")
        for case in cases
        if len(places[case.patient]) > 1
    ]


def make_splits(cases: Sequence[Case], classes: Sequence[str], folds: int | None, seed: int) -> Splits:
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
            [given.index(case.fold) for case in training] if given else _deal(training, count, seed)
        )
        split[split == "train"] = "cv"
    splits = Splits(split, fold, tuple(given or map(str, range(count))))
    for model in range(count):
        if absent := set(classes) - {cases[row].label for row in splits.rows(model)[0]}:
            raise InputError(
                f"{f'Fold {splits.names[model]}' if count > 1 else 'The model'} would train on no case of "
                f"{some(sorted(absent))}. A class needs training patients in two folds; "
                "merge or leave out rare classes with --classes."
            )
    return splits


def _deal(cases: Sequence[Case], count: int, seed: int) -> list[int]:
    """Deals patients to folds, rarest class first, each to the fold that has least of their classes.

    Unlike scikit-learn's StratifiedGroupKFold, this leaves no fold empty, and ignores the order of rows.
    """
    labels: dict[str, Counter[str]] = defaultdict(Counter)
    for case in cases:
        labels[case.patient][case.label] += 1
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
