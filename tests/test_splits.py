from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from voxwise import InputError
from voxwise.core.cohort import Case, Source
from voxwise.data.split_problems import split_problems
from voxwise.identity.fingerprint import Fingerprint
from voxwise.identity.patients import Identity, with_patients
from voxwise.tasks.classification import Classification
from voxwise.validation.splits import make_splits


def classes(names):
    return Classification(classes=tuple(names))


def case(name, patient="", label="a", **more):
    return Case(str(name), {"image": Source(Path(f"{name}.nii"))}, patient=str(patient), label=label, **more)


@given(
    st.lists(st.tuples(st.integers(0, 25), st.sampled_from("aab")), max_size=60),
    st.integers(2, 6),
    st.integers(0, 9),
)
def test_folds_keep_patients_whole_and_are_never_empty(rows, count, seed):
    rows += [(100 + index, label) for index, label in enumerate("aabbcc")]
    cases = [case(index, *row) for index, row in enumerate(rows)]
    splits = make_splits(cases, classes("abc"), count, seed)
    assert set(splits.fold) == set(range(count))
    for fold in range(count):
        training, held_out = ({cases[row].patient for row in part} for part in splits.rows(fold))
        assert not training & held_out
        assert {cases[row].label for row in splits.rows(fold)[0]} == set("abc")
    assert np.array_equal(make_splits(cases[::-1], classes("abc"), count, seed).fold[::-1], splits.fold)


def test_folds_are_stratified():
    cases = [case(index, index, "ab"[index < 10]) for index in range(100)]
    counts = Counter(zip(make_splits(cases, classes("ab"), None, 0).fold, (item.label for item in cases), strict=True))
    assert sorted(counts.values()) == [2] * 5 + [18] * 5


def test_a_class_with_one_patient_is_refused():
    with pytest.raises(InputError, match="no case of b"):
        make_splits([case(index, index, "ab"[index == 0]) for index in range(9)], classes("ab"), None, 0)


def test_the_tables_own_parts_are_used():
    parts = ["train"] * 4 + ["val", "test"]
    cases = [case(index, index, "ab"[index % 2], split=split) for index, split in enumerate(parts)]
    assert make_splits(cases, classes("ab"), None, 0).split.tolist() == parts
    assert make_splits(cases[:4] + cases[5:], classes("ab"), 2, 0).split.tolist() == ["cv"] * 4 + ["test"]
    folds = make_splits(
        [case(index, index, "ab"[index % 2], fold=str(10 - index // 2)) for index in range(4)], classes("ab"), None, 0
    )
    assert (folds.names, folds.fold.tolist()) == (("9", "10"), [1, 1, 0, 0])


@pytest.mark.parametrize(
    "places",
    [({"split": "train"}, {"split": "test"}), ({}, {"split": "test"}), ({"fold": "1"}, {"fold": "2"})],
)
def test_a_patient_on_both_sides_is_a_problem(places):
    assert len(split_problems([case(index, "p", **place) for index, place in enumerate(places)])) == 2


def test_cases_that_share_a_scan_are_one_patient():
    identities = [Identity(tuple(Fingerprint((scan,)) for scan in scans)) for scans in ("x", "y", "xy", "z")]
    cases, problems = with_patients([case(name) for name in "abcd"], identities)
    assert ([item.patient for item in cases], problems) == (["a", "a", "a", "d"], [])
