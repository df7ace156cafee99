"""Which cases of one cohort are of one patient, and which of them contradict each other."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from voxwise.core.cohort import Case, patient_key
from voxwise.core.errors import Problem, some
from voxwise.identity.fingerprint import Fingerprint
from voxwise.identity.matching import matches

# What anonymisers write in place of an id.
_PLACEHOLDER = re.compile(r"anon(ym(ous|i[sz]ed)?)?|unknown|none|null|n/?a|patient(id)?|removed|deidentified|[0x_*-]*")
_MOST_SHARERS = 3
_SAME_PLACE_MM = 1.0

Pairs = list[tuple[int, int]]


@dataclass(frozen=True)
class Identity:
    """What a case's files say about whose they are."""

    scans: tuple[Fingerprint, ...] = ()
    dicom_ids: frozenset[str] = frozenset()  # as `id_digest` gives them
    # The lesion's offset from the scan's centre, its centre, and its edges, in mm; zeros for a whole scan.
    region: np.ndarray = field(default_factory=lambda: np.zeros((3, 3)))


def id_digest(patient: str) -> str:
    """A patient id as it is compared and stored, whether a table or a DICOM header gave it."""
    return hashlib.sha256(patient_key(patient).encode()).hexdigest()[:16]


def dicom_ids(stated: Iterable[str]) -> frozenset[str]:
    return frozenset(id_digest(text) for text in stated if not _PLACEHOLDER.fullmatch(patient_key(text)))


def personal_ids(cases: Sequence[Case], identities: Sequence[Identity]) -> list[frozenset[str]]:
    """Each case's DICOM ids, less any that an anonymiser evidently gave to many people."""
    counts = Counter(digest for identity in identities for digest in identity.dicom_ids)
    sharers = defaultdict(set)
    for case, identity in zip(cases, identities, strict=True):
        for digest in identity.dicom_ids:
            sharers[digest].add(case.patient)
    common = {digest for digest in counts if len(sharers[digest]) > _MOST_SHARERS}
    if len(counts) == 1 and counts.total() > len(cases) / 2:
        common = set(counts)
    return [identity.dicom_ids - common for identity in identities]


def with_patients(
    cases: Sequence[Case], identities: Sequence[Identity], distinct_patients: bool = False
) -> tuple[list[Case], list[Problem]]:
    """Names the patient of each case that has none, and finds the rows that cannot all be true.

    Cases that share a scan or a DICOM patient id are of one person. With `distinct_patients`, the ids do not count.
    """
    owners = [index for index, identity in enumerate(identities) for _ in identity.scans]
    found = matches([scan for identity in identities for scan in identity.scans])
    same_scan = [(owners[match.first], owners[match.second]) for match in found]
    same_id = [] if distinct_patients else _sharing(personal_ids(cases, identities))
    # Two phases in one file or folder differ in content but not in patient.
    same_file = _sharing(
        [() if case.patient else [at.path for at in case.images.values() if "index" not in at.select] for case in cases]
    )

    named = list(cases)
    for group in _groups(same_scan + same_id + same_file, len(cases)):
        first = min((cases[index] for index in group), key=lambda case: case.row)
        for index in group:
            named[index] = replace(cases[index], patient=cases[index].patient or first.name)

    problems = _under_two_patients(named, same_scan, "hold the same scan", "or correct the path")
    reported = {problem.case for problem in problems}
    way_out = "or say with --distinct-patients that the ids only coincide"
    problems += [
        problem
        for problem in _under_two_patients(named, same_id, "have the same DICOM patient id", way_out)
        if problem.case not in reported
    ]
    copies = {(owners[match.first], owners[match.second], match.first) for match in found if match.exact}
    return named, problems + _under_two_labels(named, identities, Counter(copy[:2] for copy in copies))


def _sharing(keys: Sequence[Iterable[object]]) -> Pairs:
    first: dict[object, int] = {}
    return [(first.setdefault(key, index), index) for index, own in enumerate(keys) for key in own]


def _groups(pairs: Pairs, count: int) -> list[list[int]]:
    """The cases that these pairs link, directly or through others."""
    ends = np.array(pairs, int).reshape(-1, 2).T
    _, numbers = connected_components(coo_array((np.ones(len(pairs)), ends), shape=(count, count)), directed=False)
    groups = defaultdict(list)
    for index, number in enumerate(numbers):
        groups[number].append(index)
    return list(groups.values())


def _places(cases: Sequence[Case]) -> str:
    if all(case.row for case in cases):
        return f"rows {some(sorted(case.row for case in cases))}"
    return f"the cases {some(case.name for case in cases)}"


def _under_two_patients(cases: Sequence[Case], pairs: Pairs, finding: str, way_out: str) -> list[Problem]:
    problems = []
    for group in ([cases[index] for index in group] for group in _groups(pairs, len(cases))):
        if len(patients := sorted({case.patient for case in group})) > 1:
            cause = f"{_places(group)} {finding} under the patients {some(patients)}. Give them one patient, {way_out}."
            problems += [case.problem(cause) for case in group]
    return problems


def _under_two_labels(
    cases: Sequence[Case], identities: Sequence[Identity], equal_scans: Counter[tuple[int, int]]
) -> list[Problem]:
    twins = [
        (first, second)
        for (first, second), count in equal_scans.items()
        if count >= min(len(identities[first].scans), len(identities[second].scans))
        and _same_region(identities[first].region, identities[second].region)
    ]
    problems = []
    for group in ([cases[index] for index in group] for group in _groups(twins, len(cases))):
        if len(labels := sorted({case.label for case in group})) > 1:
            cause = f"{_places(group)} give the same scan and region the labels {some(labels)}. Keep the right one."
            problems += [case.problem(cause) for case in group]
    return problems


def _same_region(first: np.ndarray, second: np.ndarray) -> bool:
    """A copy may have lost either its origin or a few slices, so one of the two positions is enough."""
    same_offset, same_centre, same_edges = np.abs(first - second).max(axis=1) < _SAME_PLACE_MM
    return bool(same_edges and (same_offset or same_centre))
