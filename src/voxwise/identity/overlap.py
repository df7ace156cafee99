"""What a model has learned from, and whether new cases are among it."""

import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from voxwise.core.cohort import Case
from voxwise.core.errors import refusal
from voxwise.identity.fingerprint import GRAIN_POINTS, POINTS, Fingerprint
from voxwise.identity.matching import matches
from voxwise.identity.patients import Identity, id_digest

_BY_LANDMARK = ("levels", "hashes", "offsets", "grain", "whole_numbers")  # as in a fingerprint
_PACKED = {"hashes": POINTS, "grain": GRAIN_POINTS}
NO_FOLD = -1
SCAN, PATIENT = "this scan", "this patient"


@dataclass(frozen=True)
class LearnedScans:
    """The scans that a model was fitted or tuned on, and for each the fold that held it out."""

    prints: tuple[Fingerprint, ...] = ()
    folds: tuple[int, ...] = ()

    def folds_of(self, identities: Sequence[Identity]) -> list[set[int]]:
        """For each case, the folds of those of its scans that are here; an empty set for a new case."""
        owners = [index for index, identity in enumerate(identities) for _ in identity.scans]
        folds: list[set[int]] = [set() for _ in identities]
        for match in matches([scan for identity in identities for scan in identity.scans], self.prints):
            folds[owners[match.first]].add(self.folds[match.second])
        return folds

    def arrays(self) -> dict[str, np.ndarray]:
        digests = "\n".join(" ".join(own.digests) for own in self.prints)
        by_landmark = {name: np.concatenate([own.arrays()[name] for own in self.prints]) for name in _BY_LANDMARK}
        packed = {name: np.frombuffer(zlib.compress(by_landmark[name].tobytes(), 1), np.uint8) for name in _PACKED}
        by_scan: dict[str, np.ndarray] = {
            "folds": np.array(self.folds, np.int32),
            "digests": np.frombuffer(digests.encode(), np.uint8),
            "spacings": np.array([own.spacing for own in self.prints]),
            "landmarks": np.array([len(own.levels) for own in self.prints], np.int32),
        }
        return by_scan | by_landmark | packed

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> Self:
        arrays = arrays | {
            name: np.frombuffer(zlib.decompress(arrays[name].tobytes()), np.int8).reshape(-1, points)
            for name, points in _PACKED.items()
        }
        digests = [tuple(line.split()) for line in arrays["digests"].tobytes().decode().split("\n")]
        parts = [np.split(arrays[name], np.cumsum(arrays["landmarks"])[:-1]) for name in _BY_LANDMARK]
        return cls(tuple(map(Fingerprint, digests, arrays["spacings"], *parts)), tuple(arrays["folds"].tolist()))


@dataclass(frozen=True)
class Learned:
    """`patients` are id digests. They are kept with a run and not with its model, so a moved model has none."""

    scans: LearnedScans
    patients: frozenset[str]

    def overlap(self, cases: Sequence[Case], identities: Sequence[Identity]) -> list[str]:
        """For each case: SCAN, PATIENT, or a blank for one that is new to the model."""
        found = []
        for case, identity, folds in zip(cases, identities, self.scans.folds_of(identities), strict=True):
            # Where a table has no patient column, a case's own name stands for its patient.
            named = case.patient or case.name
            tabled = case.row and not re.fullmatch(r"row-\d+", named)
            ids = identity.dicom_ids | ({id_digest(named)} if tabled else set())
            found.append(SCAN if folds else PATIENT if ids & self.patients else "")
        return found

    def refuse_overlap(
        self, table: str, cases: Sequence[Case], identities: Sequence[Identity], learner: str, way_out: str
    ) -> None:
        found = self.overlap(cases, identities)
        problems = [
            case.problem(f"{learner} has learned from {what}.") for case, what in zip(cases, found, strict=True) if what
        ]
        if PATIENT in found:
            way_out += " If the same ids belong to different people, say so with --distinct-patients."
        if problems:
            raise refusal(table, problems, f"{len(problems)} of the cases overlap with its training, {way_out}")
