"""A PACS export as a table: one row a study, with each phase's series chosen by the user's patterns."""

import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import joblib

from voxwise.core import limits
from voxwise.core.cohort import UNSETTLED
from voxwise.core.errors import InputError
from voxwise.core.files import file_name, write_text
from voxwise.core.progress import say, track
from voxwise.io.dicom.frames import Frame, Series, read_frames
from voxwise.io.dicom.stacks import by_series, matches, split_stacks
from voxwise.io.importers.rows import Row, relative
from voxwise.io.labels import natural
from voxwise.io.listing import LIST_ENDING, files_in

_FILES_A_JOB = 400
_CROWDED = 40  # series in one folder


@dataclass(frozen=True)
class Found:
    """One series of an export."""

    series: Series
    place: Path  # its one file, or the deepest folder that holds all of its files
    selector: str  # what picks it among the other series in that folder
    slices: int
    acquired: str
    parts: tuple[str, ...]  # a selector for each of its volumes; empty if it has none
    fault: str
    values: frozenset[str]  # every part that its frames state, such as `#b=800`

    def cells(self, folder: Path) -> list[str]:
        return [f"{relative(self.place, folder)}{self.selector}{part}" for part in self.parts]


def find_series(root: Path, lists: Path) -> list[Found]:
    """Reads every header once, keeping only a summary of each series.

    A series whose folder also holds other patients, or very many series, gets a list of its own files in `lists`,
    so that opening it does not mean reading all the others.
    """
    if not root.is_dir():
        raise InputError(f"{root} is not a folder.")
    files = files_in(root, limits.EXPORT_FILES)
    frames: dict[str, list[Frame]] = defaultdict(list)
    paths: dict[str, list[Path]] = defaultdict(list)
    found: dict[str, Found] = {}
    # A series is summed up as soon as the walk has left it. One that turns up again is read anew at the end.
    scattered = set()
    for chunk in _read(files):
        current = by_series(chunk)
        for uid in set(frames) - {series.uid for series in current}:
            found[uid] = _summary(frames.pop(uid))
        for series, own in current.items():
            scattered |= {series.uid} & found.keys()
            frames[series.uid] += own
            paths[series.uid] += dict.fromkeys(frame.path for frame in own)
    found |= {uid: _summary(own) for uid, own in frames.items()}
    found |= {uid: _summary([frame for path in paths[uid] for frame in read_frames(path)]) for uid in scattered}
    if not found:
        raise InputError(f"{root} holds no DICOM image.")

    under: dict[Path, list[Series]] = defaultdict(list)
    for item in found.values():
        for folder in {
            parent for path in {path.parent for path in paths[item.series.uid]} for parent in (path, *path.parents)
        }:
            under[folder].append(item.series)
    ordered = sorted(
        found.values(),
        key=lambda item: (item.series.patient, item.series.date, item.acquired, natural(item.series.number)),
    )
    crowded = {
        folder
        for folder, series in under.items()
        if len(series) > _CROWDED or len({item.patient for item in series}) > 1
    }
    for index, item in enumerate(ordered):
        if item.place in crowded:
            listing = lists / f"{file_name(item.series.uid)}{LIST_ENDING}"
            write_text(listing, "".join(f"{relative(path, lists)}\n" for path in paths[item.series.uid]))
            ordered[index] = replace(item, place=listing)
        else:
            ordered[index] = replace(item, selector=_selector(item.series, under[item.place]))
    return ordered


def _read(files: list[Path]) -> Iterator[list[Frame]]:
    chunks = [files[start : start + _FILES_A_JOB] for start in range(0, len(files), _FILES_A_JOB)]
    parallel = joblib.Parallel(-1 if len(chunks) > 8 else 1, return_as="generator")
    with track("Reading headers", len(chunks)) as advance:
        for frames, faults in parallel(map(joblib.delayed(_read_chunk), chunks)):
            for fault in faults:
                say(f"Skipped: {fault}")
            yield frames
            advance()


def _read_chunk(files: list[Path]) -> tuple[list[Frame], list[str]]:
    frames, faults = [], []
    for file in files:
        try:
            frames += read_frames(file)
        except InputError as error:
            faults.append(str(error))
    return frames, faults


def _summary(frames: list[Frame]) -> Found:
    try:
        parts, fault = tuple(stack.selector for stack in split_stacks(frames) if len(stack.frames) > 1), ""
    except InputError as error:
        parts, fault = (), str(error)
    if frames[0].series.modality == "SEG":
        parts, fault = (), "a segmentation"
    place = Path(os.path.commonpath({frame.path for frame in frames}))
    values = frozenset(f"#{name}={value}" for frame in frames for name, value in frame.part.items())
    acquired = min(frame.acquired for frame in frames)
    return Found(
        frames[0].series, place, "", len(frames), acquired, parts, fault or ("" if parts else "a single image"), values
    )


def _selector(series: Series, neighbours: list[Series]) -> str:
    if len(neighbours) <= 1:
        return ""
    unique = series.number and sum(matches(series.number, other) for other in neighbours) == 1
    return f"#series={series.number if unique else series.uid}"


def series_rows(found: list[Found], folder: Path) -> list[Row]:
    """The inventory from which a user writes patterns and settles cells."""
    return [
        {
            "patient": item.series.patient,
            "study_date": item.series.date,
            "study": item.series.study,
            "series": item.series.number,
            "description": item.series.description,
            "modality": item.series.modality,
            "time": ":".join(item.acquired[at : at + 2] for at in (8, 10, 12)) if len(item.acquired) == 14 else "",
            "slices": str(item.slices),
            "cell": " | ".join(item.cells(folder)),
            "not_usable": item.fault,
        }
        for item in found
    ]


def study_rows(found: list[Found], phases: dict[str, str], folder: Path) -> list[Row]:
    """`phases` maps a name ('' for a lone phase) to patterns, `a|b`, each of which may end in a part: `*dwi*#b=800`."""
    studies: dict[tuple[str, str], list[Found]] = defaultdict(list)
    for item in found:
        studies[item.series.patient, item.series.study].append(item)
    rows = []
    for (patient, _), items in studies.items():
        choices = {phase: _candidates(items, patterns, folder) for phase, patterns in phases.items()}
        taken = [cells[0] for cells in choices.values() if len(cells) == 1]
        row = {
            "case": "",
            "patient": patient or f"{UNSETTLED} no patient id",
            "study_date": items[0].series.date,
        }
        for phase, cells in choices.items():
            settled = not cells or (len(cells) == 1 and taken.count(cells[0]) == 1)
            row[f"image_{phase}".rstrip("_")] = "".join(cells) if settled else f"{UNSETTLED} {' | '.join(cells)}"
        rows.append((row, any(choices.values())))
    # A study with no wanted series is dropped, unless its patient would then vanish from the table.
    served = {row["patient"] for row, matched in rows if matched}
    return [row for row, matched in rows if matched or row["patient"] not in served]


def _candidates(items: list[Found], patterns: str, folder: Path) -> list[str]:
    """The cells that match; failing that, the matching series that cannot be used, for the user to decide."""
    cells, unusable = [], []
    for pattern in patterns.split("|"):
        description, mark, rest = pattern.strip().partition("#")
        part = mark + rest
        for item in (item for item in items if matches(description, item.series)):
            if item.fault:
                unusable.append(f"{UNSETTLED} {item.series} cannot be used: {item.fault}")
            elif not part or part in item.parts:
                cells += [cell for cell in item.cells(folder) if cell.endswith(part)]
            elif part in item.values:
                cells.append(f"{relative(item.place, folder)}{item.selector}{part}")
    return list(dict.fromkeys(cells)) or unusable[:1]
