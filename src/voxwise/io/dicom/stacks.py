"""From a heap of frames to the one stack of parallel slices that is meant."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import TypeVar

import numpy as np

from voxwise.core.cohort import Source
from voxwise.core.errors import InputError, some
from voxwise.io.dicom.frames import Frame, Series
from voxwise.io.dicom.pixels import read_pixels
from voxwise.io.labels import label_key, natural
from voxwise.io.parts import volume_index

Key = TypeVar("Key", bound=Hashable)

_SAME_PLACE_MM = 0.02
_PARTS = ("b", "echo", "acquisition")
_NOT_SCANS = {"SEG", "RTDOSE"}


@dataclass(frozen=True)
class Stack:
    frames: list[Frame]  # by position along the normal, one for each position
    notes: list[str]
    selector: str = ""  # what picks it out of its series, such as `#b=800`


def grouped(frames: Iterable[Frame], key: Callable[[Frame], Key]) -> dict[Key, list[Frame]]:
    groups = defaultdict(list)
    for frame in frames:
        groups[key(frame)].append(frame)
    return groups


def by_series(frames: Iterable[Frame]) -> dict[Series, list[Frame]]:
    groups = grouped(frames, lambda frame: frame.series.uid).values()
    return {group[0].series: group for group in sorted(groups, key=lambda group: natural(group[0].series.number))}


def normal(frame: Frame) -> np.ndarray:
    direction = np.cross(frame.orientation[:3], frame.orientation[3:])
    return direction / np.linalg.norm(direction)


def matches(pattern: str, series: Series) -> bool:
    """By number, by UID, or by description with `*` and `?` as wildcards and letter case ignored."""
    wildcard = pattern.casefold().replace("[", "[[]")
    return label_key(pattern) in (label_key(series.number), series.uid) or fnmatchcase(
        series.description.casefold(), wildcard
    )


def choose_series(frames: list[Frame], source: Source) -> tuple[list[Frame], list[str]]:
    """The only series, or the one that `#series=` picks. Scouts, screenshots and segmentations do not compete."""
    series, wanted = by_series(frames), source.select.get("series")
    chosen = [item for item in series if wanted is None or matches(wanted, item)]
    scans = [item for item in chosen if item.modality not in _NOT_SCANS and any(map(_is_slice, series[item]))]
    if len(chosen) > 1 and len(scans) == 1:
        return series[scans[0]], [f"{some(item for item in chosen if item != scans[0])} set aside: not a scan"]
    if len(chosen) != 1:
        listing = "; ".join(f"{item}, {len(group)} slices" for item, group in list(series.items())[:40])
        found = f"#series={wanted} matches {len(chosen)} of them" if wanted else "one is needed"
        numbers = [item.number for item in chosen]
        how = "#series=NUMBER or #series=DESCRIPTION"
        if len(set(numbers)) < len(numbers):
            how = f"a folder further down, or #series=UID ({some((item.uid for item in chosen), 4)})"
        raise InputError(
            f"{source.path} holds {len(series)} series and {found}: {listing}. Pick it with {how} after the path."
        )
    return series[chosen[0]], []


def choose_stack(frames: list[Frame], source: Source) -> Stack:
    for name in _PARTS:
        if (wanted := source.select.get(name)) is not None:
            values = sorted({frame.part.get(name, "none") for frame in frames}, key=natural)
            frames = [frame for frame in frames if frame.part.get(name) == label_key(wanted)]
            if not frames:
                raise InputError(f"{source.path} has no {name} {wanted}; it has {some(values)}.")
    stacks = split_stacks(frames)
    if len(stacks) > 1 and "volume" not in source.select:
        raise InputError(
            f"{source} holds {len(stacks)} volumes in one series. "
            f"Pick one, or make each a phase, with {some(stack.selector for stack in stacks)} after the path."
        )
    return stacks[volume_index(source, len(stacks))]


def split_stacks(frames: list[Frame]) -> list[Stack]:
    """Every volume in one series. Slices are split only where positions repeat, since sequential CT gives each
    rotation its own acquisition number.
    """
    frames, notes = _parallel_slices(frames)
    frames, duplicates = _without_duplicates(frames)
    notes += [f"{duplicates} duplicated slices set aside"] if duplicates else []
    if len(_places(frames)) == 1 and len(frames) > 1:
        raise InputError(f"its {len(frames)} images are all at one position, so it is not a volume")
    volumes = _split(frames)
    for name in _PARTS:
        values = [{frame.part.get(name) for frame in volume} for volume in volumes]
        if (
            len(volumes) > 1
            and all(len(own) == 1 for own in values)
            and len(set().union(*values) - {None}) == len(volumes)
        ):
            return [Stack(volume, notes, f"#{name}={volume[0].part[name]}") for volume in volumes]
    return [
        Stack(volume, notes, f"#volume={index}" if len(volumes) > 1 else "") for index, volume in enumerate(volumes)
    ]


def _is_slice(frame: Frame) -> bool:
    located = (len(frame.position), len(frame.orientation), len(frame.pixel_spacing)) == (3, 6, 2)
    return located and any(frame.orientation) and not frame.colour and not {"LOCALIZER", "MOSAIC"} & set(frame.kinds)


def _parallel_slices(frames: list[Frame]) -> tuple[list[Frame], list[str]]:
    slices = list(filter(_is_slice, frames))
    if not slices:
        kinds = set(frames[0].kinds)
        raise InputError(
            "it is in colour, with no single intensity for a voxel" if frames[0].colour
            else "it is a localizer, not a volume" if "LOCALIZER" in kinds
            else "it is a Siemens mosaic; convert it with dcm2niix" if "MOSAIC" in kinds
            else "its images have no position or pixel size, so it is not a volume"
        )  # fmt: skip
    planes: list[list[Frame]] = []
    for group in grouped(slices, lambda frame: (frame.size, frame.orientation, frame.pixel_spacing)).values():
        alike = [plane for plane in planes if _same_plane(plane[0], group[0])]
        if alike:
            alike[0] += group
        else:
            planes.append(group)
    main = max(planes, key=len)
    others = len(slices) - len(main)
    if others > max(len(main) // 10, min(len(main) // 3, 3)):
        raise InputError(
            f"its slices have {len(planes)} different orientations or sizes "
            f"({some(len(plane) for plane in planes)} slices), as in a localizer, so it is not one volume"
        )
    aside = len(frames) - len(main)
    return main, [f"{aside} scout or other images set aside"] if aside else []


def _same_plane(first: Frame, second: Frame) -> bool:
    geometry = [(*frame.orientation, *frame.pixel_spacing) for frame in (first, second)]
    return first.size == second.size and np.allclose(geometry[0], geometry[1], rtol=0, atol=1e-3)


def _places(frames: list[Frame]) -> list[list[Frame]]:
    """The frames at each position along the normal."""
    along = np.array([frame.position for frame in frames]) @ normal(frames[0])
    order = along.argsort(kind="stable")
    breaks = np.flatnonzero(np.diff(along[order]) > _SAME_PLACE_MM) + 1
    return [[frames[index] for index in place] for place in np.split(order, breaks)]


def _without_duplicates(frames: list[Frame]) -> tuple[list[Frame], int]:
    """A duplicate has the same place, part and pixels; a PACS may have given it a new UID."""
    kept = []
    places = _places(frames)
    # Where every position repeats alike these are time points, whose blank edge slices may well be equal.
    regular = len({len(place) for place in places}) == 1
    for place in places:
        if len(place) > 1:
            place = list(
                {
                    (frame.uid or frame.path, frame.index, *frame.part.values(), frame.order): frame for frame in place
                }.values()
            )
        if len(place) > 1 and not regular:
            place = list({(*frame.part.values(), read_pixels([frame]).tobytes()): frame for frame in place}.values())
        kept += place
    return kept, len(frames) - len(kept)


def _split(frames: list[Frame]) -> list[list[Frame]]:
    places = _places(frames)
    for name in _PARTS:
        parts = grouped(frames, lambda frame: frame.part.get(name, ""))  # noqa: B023
        if len(parts) > 1 and _are_volumes(list(parts.values())):
            return [volume for value in sorted(parts, key=natural) for volume in _split(parts[value])]
    repeats = {len(place) for place in places}
    if len(repeats) > 1:
        raise InputError(
            f"some positions have {max(repeats)} different images and some {min(repeats)}, "
            "and nothing in the headers tells them apart. Export the series again"
        )
    # Dixon water and fat, or magnitude and phase, differ only in their image type.
    ordered = [sorted(place, key=lambda frame: (frame.kinds, frame.order)) for place in places]
    return [list(volume) for volume in zip(*ordered, strict=True)]


def _are_volumes(parts: list[list[Frame]]) -> bool:
    """Whether these parts overlap, as phases do, and do not lie end to end or interleave into one."""
    if min(len(_places(part)) for part in parts) < 2:
        return False
    direction = normal(parts[0][0])
    along = [np.sort(np.array([frame.position for frame in part]) @ direction) for part in parts]
    steps = np.diff(np.sort(np.concatenate(along)))
    own_step = np.median(np.diff(np.unique(along[0].round(2))))
    # Interleaved packages fill each other's gaps; two phases that are offset by part of a slice overlap instead.
    if steps.min() > _SAME_PLACE_MM and own_step > 1.5 * parts[0][0].thickness:
        return False
    spans = sum(positions[-1] - positions[0] for positions in along)
    return bool(spans > steps.sum() + 0.25 * own_step)
