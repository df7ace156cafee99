"""A PACS export as a table: one row a study, with each phase's series chosen by the user's patterns."""

import os
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import joblib

from voxwise.core import limits
from voxwise.core.cohort import UNSETTLED
from voxwise.core.errors import InputError
from voxwise.core.files import file_name
from voxwise.core.labels import natural
from voxwise.core.progress import say, track
from voxwise.io.dicom.frames import Frame, Series, read_frames
from voxwise.io.dicom.stacks import by_series, is_lone_slice, matches, selector_among, series_key, split_stacks
from voxwise.io.dicom.volumes import grouped
from voxwise.io.importers.rows import Row, is_text, path_from, relative
from voxwise.io.listing import LIST_ENDING, files_in, write_list
from voxwise.io.zips import is_zip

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
    paths: tuple[Path, ...]  # its files, or the zips that hold them

    def cells(self, folder: Path) -> list[str]:
        return [f"{relative(self.place, folder)}{self.selector}{part}" for part in self.parts]


def find_series(root: Path, lists: Path) -> list[Found]:
    """Every series below a folder or in a zip, each with a way to name it.

    A series whose folder also holds other patients, or very many series, gets a list of its own files in `lists`,
    so that opening it does not mean reading all the others. So does one that a table's cell could not name.
    """
    if not (root.is_dir() or is_zip(root)):
        raise InputError(f"{root} is not a folder or a zip.")
    found = _summaries(files_in(root, limits.EXPORT_FILES))
    if not found:
        raise InputError(f"{root} holds no DICOM image.")
    found.sort(key=lambda item: (item.series.patient, item.series.date, item.acquired, natural(item.series.number)))

    zips = {path for item in found for path in item.paths if is_zip(path)}
    under: dict[Path, list[Series]] = defaultdict(list)
    for item in found:
        holders = {path if path in zips else path.parent for path in item.paths}
        for holder in {parent for path in holders for parent in (path, *path.parents)}:
            under[holder].append(item.series)
    crowded = {
        folder
        for folder, series in under.items()
        if folder not in zips and (len(series) > _CROWDED or len({item.patient for item in series}) > 1)
    }
    uids = Counter(item.series.uid for item in found)
    for index, item in enumerate(found):
        own_zips = zips.intersection(item.paths)
        in_place = item.place not in crowded and own_zips <= {item.place} and is_text(path_from(lists, item.place))
        if in_place and (selector := _selector(item.series, under[item.place])) is not None:
            found[index] = replace(item, selector=selector)
            continue
        name = item.series.uid if item.series.uid and uids[item.series.uid] == 1 else f"series-{index + 1}"
        listing = lists / f"{file_name(name)}{LIST_ENDING}"
        write_list(listing, (path_from(lists, path) for path in item.paths))
        selector = _selector(item.series, [series for path in own_zips for series in under[path]])
        found[index] = replace(item, place=listing, selector=selector or "")
    return found


def _summaries(files: list[Path]) -> list[Found]:
    """Reads every header once, and sums up a series as soon as the walk has left it, to keep memory flat.

    One that turns up again is read anew at the end. Lone slices are kept until then, as they may belong together.
    """
    current: dict[Hashable, list[Frame]] = defaultdict(list)
    found: dict[Hashable, Found] = {}
    scattered: dict[Hashable, list[Path]] = defaultdict(list)
    lone: dict[Hashable, list[Frame]] = {}
    for chunk in chain(_read(files), [[]]):
        groups = grouped(chunk, lambda frame: series_key(frame.series))
        for key in [key for key in current if key not in groups]:
            frames = lone.pop(key, []) + current.pop(key)
            if key in found:
                scattered[key] += (frame.path for frame in frames)
            elif is_lone_slice(frames):
                lone[key] = frames
            else:
                found[key] = _summary(frames[0].series, frames)
        for key, frames in groups.items():
            current[key] += frames
    for key, paths in scattered.items():
        again = [frame for path in dict.fromkeys([*found[key].paths, *paths]) for frame in read_frames(path)]
        found[key] = _summary(found[key].series, [frame for frame in again if series_key(frame.series) == key])
    joined = by_series(chain.from_iterable(lone.values()))
    return [*found.values(), *(_summary(series, frames) for series, frames in joined.items())]


def _read(files: list[Path]) -> Iterator[list[Frame]]:
    loose = [file for file in files if not is_zip(file)]
    chunks = [loose[start : start + _FILES_A_JOB] for start in range(0, len(loose), _FILES_A_JOB)]
    chunks += [[file] for file in files if is_zip(file)]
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


def _summary(series: Series, frames: list[Frame]) -> Found:
    try:
        parts, fault = tuple(stack.selector for stack in split_stacks(frames) if len(stack.frames) > 1), ""
    except InputError as error:
        parts, fault = (), str(error)
    if series.modality == "SEG":
        parts, fault = (), "a segmentation"
    paths = tuple(dict.fromkeys(frame.path for frame in frames))
    values = frozenset(f"#{name}={value}" for frame in frames for name, value in frame.part.items())
    acquired = min(frame.acquired for frame in frames)
    fault = fault or ("" if parts else "a single image")
    return Found(series, Path(os.path.commonpath(paths)), "", len(frames), acquired, parts, fault, values, paths)


def _selector(series: Series, neighbours: list[Series]) -> str | None:
    """None if nothing picks it out."""
    if all(other == series for other in neighbours):
        return ""
    name = selector_among(series, neighbours)
    return f"#series={name}" if name else None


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
    studies: dict[tuple[str, ...], list[Found]] = defaultdict(list)
    for item in found:
        series = item.series  # an anonymiser may have left one study UID, or none, for all dates and patients
        studies[series.patient, series.study, series.date, "" if series.patient else series.patient_name].append(item)
    rows = []
    for (patient, *_), items in studies.items():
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
