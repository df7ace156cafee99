"""Rows whose own split or fold cannot be right."""

from collections import defaultdict
from collections.abc import Sequence

from voxwise.core.cohort import Case
from voxwise.core.errors import Problem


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
