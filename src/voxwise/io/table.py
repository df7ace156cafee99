"""A table of cases as a cohort."""

import math
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

from voxwise.core import limits
from voxwise.core.cohort import (
    SHARED,
    SINGLE_PHASE,
    UNSETTLED,
    Box,
    Case,
    Cohort,
    Frame,
    Mask,
    Point,
    Region,
    Source,
    patient_key,
)
from voxwise.core.errors import InputError, Problem, some
from voxwise.core.progress import say
from voxwise.core.recipe import Columns
from voxwise.io import roles
from voxwise.io.labels import class_names, label_key
from voxwise.io.markups import is_markups, read_point
from voxwise.io.sheet import Sheet, key, read_sheet

_SCAN_ENDING = re.compile(r"\.(nii|nrrd|nhdr|mh[ad]|dcm)\b", re.IGNORECASE)
_REMARK = re.compile(r"(^|_)(quality|date|time|notes?|comments?|u?id|type|number|no|count|size|modality)$")
_SPLITS = {
    **dict.fromkeys(("train", "training", "cv"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
    "": "",
}


def read_table(path: str | Path, columns: Columns, phases: list[str] | None = None, labelled: bool = True) -> Cohort:
    """Reads a table without opening a scan. With `labelled`, rows that have no wanted label are left out."""
    source = Source.parse(str(path))
    sheet = read_sheet(source, roles.wanted_names(columns))
    layout = _Layout.of(sheet, columns, phases, source.path.parent)
    if labelled and "label" not in layout.plain:
        raise InputError(f"{sheet.name} has no column 'label' among {some(sheet.header)}. Name it with --label.")
    if labelled and "patient" not in layout.plain:
        say(f"{sheet.name} has no patient column, so rows are joined only by their scans. Name one with --patient.")
    labels = (layout.get("label", row) for row in sheet.rows.values())
    names = class_names((label for label in labels if not label.startswith(UNSETTLED)), columns.classes)

    cases, problems, left_out = [], [], []
    for number, row in sheet.rows.items():
        name = layout.get("case", row) or f"row-{number}"
        label = layout.get("label", row)
        if labelled and label_key(label) not in names and not label.startswith(UNSETTLED):
            left_out.append(Problem(number, name, f"label {label} is outside --classes" if label else "no label"))
            continue
        try:
            case = layout.case(row, name)
            cases.append(replace(case, row=number, label=names.get(label_key(label), ""), cells=sheet.by_name(row)))
        except InputError as error:
            problems.append(Problem(number, name, str(error)))

    # P01 and p01 as two patients would be a leak.
    spelling = {patient_key(case.patient): case.patient for case in reversed(cases)}
    cases = [replace(case, patient=spelling[patient_key(case.patient)]) for case in cases]
    problems += _repeated_names(cases)
    failed = {problem.row for problem in problems}
    return Cohort(
        sheet.name,
        tuple(layout.images),
        tuple(dict.fromkeys(names.values())),
        tuple(case for case in cases if case.row not in failed),
        tuple(problems),
        tuple(left_out),
        synthetic=sheet.find("synthetic") is not None
        and all(key(row[sheet.column("synthetic")]) in ("yes", "true", "1") for row in sheet.rows.values()),
    )


def single_case(columns: Columns, phases: list[str]) -> Cohort:
    """One case whose options hold the values themselves: `--image arterial=a.nii.gz --mask m.nii.gz`."""
    cells = {"mask_value": columns.mask_value or ""}
    for role in ("image", *roles.REGION_ROLES):
        for phase, value in roles.by_phase(getattr(columns, role)).items():
            cells[f"{role}_{phase}".rstrip("_")] = value
    sheet = Sheet("the command", list(cells), {0: list(cells.values())})
    layout = _Layout.of(sheet, Columns(), phases, Path(), complete=False)
    case = layout.case(sheet.rows[0], columns.case or "case")
    name = columns.case or next(iter(case.images.values())).path.name.split(".nii")[0]
    return Cohort("", tuple(phases), (), (replace(case, name=name),))


@dataclass(frozen=True)
class _Layout:
    """Where one sheet keeps each role."""

    plain: dict[str, roles.Cell]
    images: dict[str, roles.Cell]
    regions: list[tuple[str, str, roles.Cell]]  # role, phase, cell; by rank
    folder: Path
    unused: dict[str, roles.Cell]

    @classmethod
    def of(
        cls, sheet: Sheet, columns: Columns, phases: list[str] | None, folder: Path, complete: bool = True
    ) -> "_Layout":
        found = roles.phased_cells(sheet, "image", columns.image or None)
        if not columns.image and len(found) > 1:
            found = _without_remarks(found, sheet, folder)
        if not found:
            raise InputError(
                f"{sheet.name} has no column 'image' or 'image_<phase>' among {some(sheet.header)}. "
                "Name a column or a template with --image."
            )
        if SHARED in found and len(found) > 1:
            raise InputError(f"{sheet.name} has both 'image' and 'image_<phase>'. Give every phase a name.")
        if len(found) > limits.PHASES:
            raise InputError(f"{sheet.name} has more than the limit of {limits.PHASES} phases.")
        available = {phase or SINGLE_PHASE: cell for phase, cell in found.items()}
        # With one scan on each side, and no name on one of them, there is nothing to confuse.
        renamed = {}
        if phases and len(phases) == len(available) == 1 and SINGLE_PHASE in (*phases, *available):
            renamed = {next(iter(available)): key(phases[0])}
            available = {renamed[phase]: cell for phase, cell in available.items()}
        wanted = list(dict.fromkeys(map(key, phases or available)))
        unknown = [phase for phase in wanted if phase not in available]
        if unknown and (complete or set(available) - set(wanted)):
            raise InputError(
                f"{sheet.name} has the phases {some(available)}, but {some(wanted)} are needed. "
                "A phase that was not acquired is a column with blank cells."
            )

        by_option = any(getattr(columns, role) for role in roles.REGION_ROLES)
        regions = []
        for role in roles.REGION_ROLES:
            for named, cell in roles.phased_cells(sheet, role, getattr(columns, role) if by_option else None).items():
                phase = renamed.get(named, named)
                if phase == SHARED or phase in available:
                    regions.append((role, phase, cell))
                elif by_option or role != "mask" or _names_scans(sheet, cell, folder):
                    raise InputError(
                        f"{sheet.name}: '{role}_{phase}' names no phase; the phases are {some(available)}. "
                        "A region for all phases is mask, point_lps, point_ras, point_voxel, box_lps, "
                        "box_ras or box_voxel, as a column or as an option."
                    )
        if not regions and (bare := [name for name in sheet.header if key(name) in ("box", "bbox")]):
            raise InputError(
                f"{sheet.name}: the frame of '{bare[0]}' is unknown. Name it box_lps, box_ras or box_voxel."
            )
        # A region drawn on a phase that is not used still says where the lesion is.
        if not any(phase == SHARED or phase in wanted for _, phase, _ in regions):
            if any(role.endswith("voxel") for role, _, _ in regions):
                raise InputError(f"{sheet.name} gives voxel regions only for phases that are not used.")
            regions = [(role, SHARED, cell) for role, _, cell in regions]
        used = {phase: available[phase] for phase in wanted if phase in available}
        unused = {phase: cell for phase, cell in available.items() if phase not in used}
        return cls(roles.plain_cells(sheet, columns), used, regions, folder, unused)

    def get(self, role: str, row: list[str]) -> str:
        return self.plain[role](row) if role in self.plain else ""

    def case(self, row: list[str], name: str) -> Case:
        for role in ("case", "patient"):
            if role in self.plain and not self.get(role, row):
                raise InputError(f"its {role} is blank. Fill it in.")
        used = [self.get("patient", row), self.get("label", row), *(cell(row) for cell in self.images.values())]
        if unsettled := [text for text in used if text.startswith(UNSETTLED)]:
            raise InputError(f"a cell is still to be settled. Keep one choice, without the marks: {unsettled[0]}")
        images = {phase: self._source(text) for phase, cell in self.images.items() if (text := cell(row))}
        if not images:
            raise InputError("it names no scan.")
        regions: dict[str, Region] = {}
        for role, phase, cell in self.regions:
            if phase not in regions and (phase == SHARED or phase in images) and (text := cell(row)):
                regions[phase] = self._region(role, text, self.get("mask_value", row))
        best = type(next(iter(regions.values()), None))
        regions = {phase: region for phase, region in regions.items() if type(region) is best}
        split = self.get("split", row)
        if key(split) not in _SPLITS:
            raise InputError(f"its split is '{split}'. Use train, val or test.")
        return Case(
            name,
            images,
            regions,
            patient=self.get("patient", row),
            split=_SPLITS[key(split)],
            fold=label_key(self.get("fold", row)),
            site=self.get("site", row),
            unused={phase: self._source(text) for phase, cell in self.unused.items() if (text := cell(row))},
        )

    def _source(self, text: str) -> Source:
        return Source.parse(text.strip('"'), self.folder)

    def _region(self, role: str, text: str, mask_value: str) -> Region:
        if role == "mask":
            source = self._source(text)
            return Mask(source, source.select.get("segment", mask_value))
        kind, _, frame = role.partition("_")
        if kind == "point" and is_markups(text):
            return read_point(self._source(text))
        if not frame:
            raise InputError(
                f"point '{text}' is not a 3D Slicer file, so its frame is unknown. "
                "Name the column point_lps, point_ras or point_voxel."
            )
        x, y, z, *rest = _numbers(text, 3 if kind == "point" else 6, role)
        if kind == "point":
            return Point((x, y, z), cast(Frame, frame))
        return Box((x, y, z), (rest[0], rest[1], rest[2]), cast(Frame, frame))


def _names_scans(sheet: Sheet, cell: roles.Cell, folder: Path) -> bool:
    texts = (text for row in sheet.rows.values() if (text := cell(row)))
    return any(_SCAN_ENDING.search(text) or os.path.exists(Source.parse(text, folder).path) for text in texts)


def _without_remarks(found: dict[str, roles.Cell], sheet: Sheet, folder: Path) -> dict[str, roles.Cell]:
    """Leaves out columns such as `Image quality`, which begin like a phase but name no scan."""
    remarks = [
        phase
        for phase, cell in found.items()
        if phase and (SHARED in found or _REMARK.search(phase)) and not _names_scans(sheet, cell, folder)
    ]
    if remarks:
        say(f"Ignoring {some(f'image_{name}' for name in remarks)}: no scan is named there.")
    return {phase: cell for phase, cell in found.items() if phase not in remarks}


def _numbers(text: str, count: int, role: str) -> list[float]:
    bare = re.sub(r"[\[\]()]", " ", text).replace("\u2212", "-").strip()
    # Commas either separate the numbers or are decimal commas; only one reading gives the right count.
    for parts in (re.split(r"[\s,;]+", bare), re.split(r"[\s;]+", bare.replace(", ", " ").replace(",", "."))):
        try:
            numbers = [float(part) for part in parts]
        except ValueError:
            continue
        if len(numbers) == count and all(map(math.isfinite, numbers)):
            return numbers
    raise InputError(f"{role} '{text}' is not {count} numbers. Write it as {' '.join(['x y z'] * (count // 3))}.")


def _repeated_names(cases: Iterable[Case]) -> list[Problem]:
    named = defaultdict(list)
    for case in cases:
        named[case.name].append(case)
    problems = []
    for same in (same for same in named.values() if len(same) > 1):
        cause = f"rows {some(case.row for case in same)} have the same case name. Make each unique."
        problems += [case.problem(cause) for case in same]
    return problems
