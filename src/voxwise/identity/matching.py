"""Finding the fingerprints that are of one scan.

Two landmarks whose strong contrasts agree lie in the same anatomy, but similar anatomy agrees in those too. The
evidence is in the faint contrasts, which are a scan's own noise. It is counted in standard deviations of the
agreement that chance gives.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from voxwise.identity.fingerprint import POINTS, Fingerprint, finest_level

_SCREENED = POINTS // 4  # the points nearest to a landmark, by which most pairs are ruled out cheaply
_BLOCK = 1024
_SCREEN = 0.5
_ALIKE = 0.7  # the correlation of strong contrasts
_FEWEST_POINTS = 20
_HINT = 2.5
_PROOF = 6.5
_PROOF_FROM_THREE = 10.5


@dataclass(frozen=True)
class Match:
    first: int
    second: int
    exact: bool  # the same voxels but for rounding or trimming, and not merely resampled


class _Hint(NamedTuple):
    """A pair of landmarks that agree."""

    first: tuple[int, int]  # its level, and its row there
    second: tuple[int, int]
    evidence: float
    exact: bool


class _Landmarks:
    """One level of many fingerprints, a row for each landmark."""

    def __init__(self, prints: Sequence[Fingerprint], level: int) -> None:
        def gathered(name: str) -> np.ndarray:
            return np.concatenate([getattr(own, name)[own.levels == level] for own in prints])

        self.level, self.hashes, self.grain = level, gathered("hashes"), gathered("grain")
        self.offsets, self.whole_numbers = gathered("offsets").astype(np.float32), gathered("whole_numbers")
        self.owners = np.repeat(range(len(prints)), [(own.levels == level).sum() for own in prints])
        self.spacing = np.array([own.spacing for own in prints])[self.owners]
        self.finest = finest_level(self.spacing) == level
        self.overview = finest_level(self.spacing) + 2 < level

    def screened(self, start: int) -> np.ndarray:
        hashes = self.hashes[start : start + _BLOCK, :_SCREENED].astype(np.float32)
        return hashes / np.linalg.norm(hashes, axis=1, keepdims=True).clip(1)


def matches(first: Sequence[Fingerprint], second: Sequence[Fingerprint] | None = None) -> list[Match]:
    """The pairs that are one scan: between two lists or, without `second`, within one."""
    within, others = second is None, first if second is None else second
    hints: dict[tuple[int, int], list[_Hint]] = defaultdict(list)
    for level in set.intersection(*({at for own in side for at in own.levels.tolist()} for side in (first, others))):
        _add_hints(hints, _Landmarks(first, level), _Landmarks(others, level), within)
    found = {pair: any(hint.exact for hint in own) for pair, own in hints.items() if _is_proof(own)}

    by_digest = defaultdict(list)
    for index, other in enumerate(others):
        for digest in other.digests:
            by_digest[digest].append(index)
    found |= {(at, index): True for at, own in enumerate(first) for key in own.digests for index in by_digest[key]}
    return [Match(*pair, exact) for pair, exact in sorted(found.items()) if not within or pair[0] < pair[1]]


def _add_hints(hints: dict[tuple[int, int], list[_Hint]], ours: _Landmarks, theirs: _Landmarks, within: bool) -> None:
    for start in range(0, len(ours.owners), _BLOCK):
        block = ours.screened(start)
        for their_start in range(start if within else 0, len(theirs.owners), _BLOCK):
            near = block @ theirs.screened(their_start).T > _SCREEN
            if within:
                near &= ours.owners[start : start + _BLOCK, None] < theirs.owners[their_start : their_start + _BLOCK]
            rows, columns = start + np.flatnonzero(near.any(axis=1)), their_start + np.flatnonzero(near.any(axis=0))
            evidence, exact = _evidence(ours, rows, theirs, columns)
            telling = near[np.ix_(rows - start, columns - their_start)] & (np.abs(evidence) >= _HINT)
            for row, column in np.argwhere(telling):
                pair = int(ours.owners[rows[row]]), int(theirs.owners[columns[column]])
                names = (ours.level, rows[row]), (ours.level, columns[column])
                hints[pair].append(_Hint(*names, evidence[row, column], bool(exact[row, column])))


def _evidence(
    ours: _Landmarks, rows: np.ndarray, theirs: _Landmarks, columns: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each pair of these landmarks: the evidence that they are one (negative if not), and if it is exact."""
    strong, strong_count = _agreement(ours.hashes[rows], theirs.hashes[columns], strength=2)
    faint, faint_count = _agreement(ours.hashes[rows], theirs.hashes[columns], strength=1)
    evidence = faint * np.sqrt(faint_count) * ((strong >= _ALIKE) & (strong_count >= _FEWEST_POINTS))
    same_size = np.all(np.isclose(ours.spacing[rows, None], theirs.spacing[columns], rtol=0.05), axis=2)
    finest = ours.finest[rows, None]
    # Where voxels are of one size, little of their noise is lost in a copy, so more is asked.
    least = np.where(finest, 0.4, np.where(ours.overview[rows, None], 0.5, 0.9))
    convincing = (faint >= least) & (evidence >= np.where(finest, 5.5, 10)) & (faint_count >= 100)
    # Interpolation would move a landmark within its voxel. Without it, a copy has the very same grain, and one
    # structure with other noise is a second scan, as of a phantom.
    shift = ours.offsets[rows, None] - theirs.offsets[columns]
    on_one_lattice = same_size & finest & (np.abs(shift - shift.round()).max(axis=2, initial=0) < 0.25)
    grain, grain_count = _agreement(ours.grain[rows], theirs.grain[columns], strength=1)
    exact = on_one_lattice & (strong >= 0.9) & (faint >= 0.85) & (grain >= 0.65) & (grain_count >= _FEWEST_POINTS)
    rescanned = on_one_lattice & (strong >= 0.995) & (strong_count >= _FEWEST_POINTS) & (faint < 0.95) & ~exact
    rescanned &= ours.whole_numbers[rows, None] == theirs.whole_numbers[columns]  # rounding is new noise too
    return np.where(rescanned, -np.inf, evidence.clip(0) * (exact | convincing | ~same_size)), exact


def _agreement(ours: np.ndarray, theirs: np.ndarray, strength: int) -> tuple[np.ndarray, np.ndarray]:
    """For each pair of hashes: the correlation of the signs that have this strength in both, and their number."""
    first, second = ((own == strength).astype(np.float32) - (own == -strength) for own in (ours, theirs))
    count = np.abs(first) @ np.abs(second).T
    return first @ second.T / count.clip(1), count


def _is_proof(hints: list[_Hint]) -> bool:
    """One landmark's strong evidence, or that of the best three, with no landmark counted twice."""
    if any(hint.exact for hint in hints):
        return True
    if any(hint.evidence < 0 for hint in hints):
        return False
    best: list[_Hint] = []
    for hint in sorted(hints, key=lambda hint: -hint.evidence):
        if all(hint.first != other.first and hint.second != other.second for other in best):
            best.append(hint)
    return best[0].evidence >= _PROOF or sum(hint.evidence for hint in best[:3]) >= _PROOF_FROM_THREE
