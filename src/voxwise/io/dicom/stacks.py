"""From a heap of frames to the one stack of parallel slices that is meant."""

import math
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase

import numpy as np

from voxwise.core.cohort import Source
from voxwise.core.errors import InputError, some
from voxwise.core.labels import label_key, natural
from voxwise.io.dicom.frames import Frame, Series
from voxwise.io.dicom.volumes import PARTS, grouped, split_volumes
from voxwise.io.parts import volume_index

_NOT_SCANS = {"SEG", "RTDOSE"}


@dataclass(frozen=True)
class Stack:
    frames: list[Frame]  # by position along the normal, one for each position
    notes: list[str]
    selector: str = ""  # what picks it out of its series, such as `#b=800`


def series_key(series: Series) -> Hashable:
    """What the frames of one series share. Anonymisers blank UIDs, or write one for all, so the UID is not enough."""
    return (*_label(series), series.uid) if series.uid else series


def _label(series: Series) -> tuple[str, ...]:
    return series.patient, series.patient_name, series.date, series.number, series.modality


def is_lone_slice(frames: list[Frame]) -> bool:
    return len({frame.position for frame in frames}) == 1


# Some scanners and anonymisers give each slice a series UID of its own, and sometimes its own frame of reference,
# folder or study too. Slices that are still alone are joined by each of these in turn.
_JOINS: list[Callable[[Series], Hashable]] = [
    lambda series: (series.study, series.time, series.folder, series.frame_of_reference),
    lambda series: (series.study, series.time, series.folder),
    lambda series: (series.study, series.time, series.folder if not (series.study or series.patient) else None),
    lambda series: (series.folder, series.study if not series.patient else None),
]


def by_series(frames: Iterable[Frame]) -> dict[Series, list[Frame]]:
    groups = list(grouped(frames, lambda frame: series_key(frame.series)).values())
    for join in _JOINS:
        lone = [frame for group in groups if is_lone_slice(group) for frame in group]
        joined = grouped(lone, lambda frame: (_label(frame.series), frame.series.description, join(frame.series)))  # noqa: B023
        groups = [*(group for group in groups if not is_lone_slice(group)), *joined.values()]
    named = {min((frame.series for frame in group), key=lambda series: series.uid): group for group in groups}
    return {series: named[series] for series in sorted(named, key=lambda series: natural(series.number))}


def matches(pattern: str, series: Series) -> bool:
    """By number, by UID or its alias, or by description with `*` and `?` as wildcards and letter case ignored."""
    wildcard = pattern.casefold().replace("[", "[[]")
    return (
        label_key(pattern) == label_key(series.number)
        or pattern in (series.uid, series.alias)
        or fnmatchcase(series.description.casefold(), wildcard)
    )


def selector_among(series: Series, others: list[Series]) -> str:
    """The plainest value of `#series=` that picks `series` and none of the `others`; blank if there is none."""
    names = (name for name in (series.number, series.uid, series.alias) if name)
    return next((name for name in names if not any(matches(name, other) for other in others if other != series)), "")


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
            names = [name for item in chosen[:4] if (name := selector_among(item, list(series)))]
            how = "a folder further down" + (f", or #series=UID ({some(names)})" if names else "")
        patients = len({(item.patient, item.patient_name) for item in series})
        whose = f" of {patients} patients" if patients > 1 else ""
        raise InputError(
            f"{source.path} holds {len(series)} series{whose} and {found}: {listing}. "
            f"Pick it with {how} after the path."
        )
    return series[chosen[0]], []


def choose_stack(frames: list[Frame], source: Source) -> Stack:
    for name in PARTS:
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
    """Every volume in one series."""
    frames, notes = _parallel_slices(frames)
    volumes, aside = split_volumes(frames)
    notes += aside
    for name in PARTS:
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
    usable = located and _are_directions(frame.orientation[:3], frame.orientation[3:])
    return usable and not frame.colour and not {"LOCALIZER", "MOSAIC"} & set(frame.kinds)


def _are_directions(row: tuple[float, ...], column: tuple[float, ...]) -> bool:
    """Whether these are roughly unit vectors at right angles."""
    errors = math.hypot(*row) - 1, math.hypot(*column) - 1, sum(a * b for a, b in zip(row, column, strict=True))
    return max(map(abs, errors)) < 0.1


def _parallel_slices(frames: list[Frame]) -> tuple[list[Frame], list[str]]:
    slices = list(filter(_is_slice, frames))
    if not slices:
        kinds = set(frames[0].kinds)
        raise InputError(
            "it is in colour, with no single intensity for a voxel" if frames[0].colour
            else "it is a localizer, not a volume" if "LOCALIZER" in kinds
            else "it is a Siemens mosaic; convert it with dcm2niix" if "MOSAIC" in kinds
            else "its images have no position, orientation or pixel size, so it is not a volume"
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
