"""The parallel slices of one series, as volumes that each hold one time, echo and b-value."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from voxwise.core.errors import InputError
from voxwise.core.labels import natural
from voxwise.io.dicom.frames import Frame
from voxwise.io.dicom.pixels import read_pixels

Key = TypeVar("Key", bound=Hashable)

PARTS = ("b", "echo", "acquisition")
_SAME_PLACE_MM = 0.02
_SEAM = 0.05  # the share of a volume's length by which the acquisitions that make it up may overlap


def grouped(frames: Iterable[Frame], key: Callable[[Frame], Key]) -> dict[Key, list[Frame]]:
    groups = defaultdict(list)
    for frame in frames:
        groups[key(frame)].append(frame)
    return groups


def normal(frame: Frame) -> np.ndarray:
    direction = np.cross(frame.orientation[:3], frame.orientation[3:])
    return direction / np.linalg.norm(direction)


def split_volumes(frames: list[Frame]) -> tuple[list[list[Frame]], list[str]]:
    """Each volume's frames by position along the normal, and notes on the frames that were set aside."""
    kept = _without_duplicates(frames)
    if len(_places(kept)) == 1 and len(kept) > 1:
        raise InputError(f"its {len(kept)} images are all at one position, so it is not a volume")
    volumes = _split(kept)
    aside = {
        "duplicated slices": len(frames) - len(kept),
        "slices that repeat a position": len(kept) - sum(map(len, volumes)),
    }
    return volumes, [f"{count} {kind} set aside" for kind, count in aside.items() if count]


def _places(frames: list[Frame]) -> list[list[Frame]]:
    """The frames at each position along the normal."""
    along = np.array([frame.position for frame in frames]) @ normal(frames[0])
    order = along.argsort(kind="stable")
    breaks = np.flatnonzero(np.diff(along[order]) > _SAME_PLACE_MM) + 1
    return [[frames[index] for index in place] for place in np.split(order, breaks)]


def _stated(frame: Frame) -> tuple[object, ...]:
    """What the scanner says of a frame's place in order. Dixon water and fat differ only in their image type."""
    return frame.kinds, frame.time_point, frame.trigger_time, frame.acquisition_time


def _without_duplicates(frames: list[Frame]) -> list[Frame]:
    """A duplicate has the same place, part and pixels. UIDs prove nothing, since a PACS may renew or reuse them."""
    places = _places(frames)
    # Where every position repeats alike these are time points, whose blank edge slices may well be equal.
    regular = len({len(place) for place in places}) == 1

    def header(frame: Frame) -> Hashable:
        order = (_stated(frame), frame.content_time, frame.number, frame.index) if regular else ()
        return *frame.part.items(), order

    kept = []
    for alike in (alike for place in places for alike in grouped(place, header).values()):
        if len(alike) > 1:
            pixels = read_pixels(alike)
            alike = list({image.tobytes(): frame for image, frame in zip(pixels, alike, strict=True)}.values())
        kept += alike
    return kept


def _split(frames: list[Frame]) -> list[list[Frame]]:
    places = _places(frames)
    for name in PARTS:
        parts = grouped(frames, lambda frame: frame.part.get(name, ""))  # noqa: B023
        # Sequential CT gives each rotation its own acquisition number, so those differ within one volume too.
        if _are_stacks(parts.values()) and (name != "acquisition" or _overlap(list(parts.values()))):
            return [volume for value in sorted(parts, key=natural) for volume in _split(parts[value])]
    times = grouped(frames, lambda frame: frame.time_point)
    if _are_stacks(times.values()) and any(len(_places(time)) < len(places) for time in times.values()):
        return [volume for time in sorted(times) for volume in _split(times[time])]
    repeats = {len(place) for place in places}
    if len(repeats) == 1:
        return _in_order(places)
    if sum(len(place) > 1 for place in places) > max(len(places) // 10, min(len(places) // 4, 3)):
        raise InputError(
            f"some positions have {max(repeats)} different images and some {min(repeats)}, "
            "and nothing in the headers tells them apart. Export the series again"
        )
    return [[place[0] if len(place) == 1 else _best_fit(places, index) for index, place in enumerate(places)]]


def _are_stacks(parts: Iterable[list[Frame]]) -> bool:
    """Whether there are several, each of several slices."""
    counts = [len({frame.position for frame in part}) for part in parts]
    return len(counts) > 1 and min(counts) > 1


def _overlap(parts: list[list[Frame]]) -> bool:
    """Whether these parts overlap, as phases do, and do not lie end to end or interleave into one."""
    direction = normal(parts[0][0])
    along = [np.sort(np.array([frame.position for frame in part]) @ direction) for part in parts]
    steps = np.diff(np.sort(np.concatenate(along)))
    own_step = np.median(np.diff(np.unique(along[0].round(2)))) if np.ptp(along[0]) > _SAME_PLACE_MM else 0
    shared = steps <= _SAME_PLACE_MM
    # Interleaved packages fill each other's gaps; two phases that are offset by part of a slice overlap instead.
    if not shared.any() and own_step > 1.5 * parts[0][0].thickness:
        return False
    overlap = sum(positions[-1] - positions[0] for positions in along) - steps.sum()
    return bool(overlap > max(0.25 * own_step, _SEAM * steps.sum() if shared.any() else 0))


def _best_fit(places: list[list[Frame]], index: int) -> Frame:
    """Of the images at a position that repeats, the one that was acquired with the slices around it.

    Where that leaves a choice, as at the seam of two acquisitions, the one with the lower instance number.
    """
    sides = (reversed(places[:index]), places[index + 1 :])
    neighbours = [single for side in sides if (single := next((place[0] for place in side if len(place) == 1), None))]

    def difference(frame: Frame, other: Frame) -> tuple[float, ...]:
        unlike = (frame.part, frame.kinds, frame.time_point) != (other.part, other.kinds, other.time_point)
        return unlike, abs(frame.acquisition_time - other.acquisition_time)

    return min(places[index], key=lambda frame: (min(difference(frame, other) for other in neighbours), frame.number))


def _one_after_another(earlier: list[Any], later: list[Any]) -> bool:
    return bool(max(earlier) <= min(later))


def _counted(earlier: list[Any], later: list[Any]) -> bool:
    """Numbers run through one volume after another, or through one position after another; shuffled ones do not."""
    return _one_after_another(earlier, later) or len(np.unique(np.subtract(later, earlier), axis=0)) == 1


# What may order the repeats where the scanner states nothing, best first, each with the test of whether to believe it.
_CLUES: list[tuple[Callable[[Frame], Any], Callable[[list[Any], list[Any]], bool] | None]] = [
    (lambda frame: frame.content_time, _one_after_another),
    (lambda frame: (frame.number, frame.index), _counted),
    (lambda frame: frame.dimensions, None),
    (lambda frame: frame.content_time, None),
    (lambda frame: (frame.series.folder, frame.series.study), _one_after_another),
]


def _in_order(places: list[list[Frame]]) -> list[list[Frame]]:
    """The volumes of a series whose every position repeats alike."""
    for clue, believable in _CLUES:
        ordered = [sorted(place, key=lambda frame: (_stated(frame), clue(frame))) for place in places]
        volumes = [list(volume) for volume in zip(*ordered, strict=True)]
        if all(_told_apart(earlier, later, clue, believable) for earlier, later in pairwise(volumes)):
            return volumes
    raise InputError(
        f"each position has {len(places[0])} different images, and no time or number in the headers says which "
        "belong together. Export the series again, with its times"
    )


def _told_apart(
    earlier: Sequence[Frame],
    later: Sequence[Frame],
    clue: Callable[[Frame], Any],
    believable: Callable[[list[Any], list[Any]], bool] | None,
) -> bool:
    tied = [(clue(a), clue(b)) for a, b in zip(earlier, later, strict=True) if _stated(a) == _stated(b)]
    if not tied:
        return True
    first, second = map(list, zip(*tied, strict=True))
    return all(a != b for a, b in tied) and (believable is None or believable(first, second))
