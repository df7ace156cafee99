"""A table of cases as a cohort."""

import math
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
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
from voxwise.core.labels import LabelReader, Labels, TargetCells, label_key, read_classes
from voxwise.core.progress import say
from voxwise.core.recipe import Columns
from voxwise.io import roles
from voxwise.io.header import key
from voxwise.io.markups import is_markups, read_point
from voxwise.io.region_columns import find_masks
from voxwise.io.sheet import Sheet, names_file, read_sheet, sample
from voxwise.io.split_column import find_split, split_of
from voxwise.io.workbooks.worksheet import UNCALCULATED, is_error

_REMARK = re.compile(r"(^|_)(quality|date|time|notes?|comments?|u?id|type|number|no|count|size|modality)$")
_TARGET_ROLES = ("label", "time", "event")
_TRAINING_ROLES = ("label", "split", "fold")  # prediction does without these


def read_table(
    path: str | Path,
    columns: Columns,
    phases: list[str] | None = None,
    labelled: bool = True,
    whole: bool = False,
    reader: LabelReader = read_classes,
    expected: Mapping[str, str] = {},
) -> Cohort:
    """Reads a table without opening a scan.

    With `labelled`, rows that have no wanted label are left out. With `whole`, no region is read or looked for.
    `expected` has, by role, the headings of the target where `columns` names none.
    """
    source = Source.parse(str(path))
    sheet = read_sheet(source, roles.wanted_names(columns))
    columns = columns.filled(**{role: name for role, name in expected.items() if sheet.find(name) is not None})
    layout = _Layout.of(sheet, columns, phases, source.path.parent, whole=whole)
    targets = layout.target_cells(columns.classes)
    try:
        for role, name in expected.items():
            if roles.option(columns, role) is None:
                raise InputError(f"{sheet.name} has no column '{name}', as in training. Name the {role} with --{role}.")
        labels = reader(targets)
    except InputError:
        if labelled:
            raise
        labels = Labels({})
    if labelled and "patient" not in layout.plain:
        say(f"{sheet.name} has no patient column, so rows are joined only by their scans. Name one with --patient.")
    if not columns.image:
        layout.refuse_nameless_scans()
    if not whole:
        layout = layout.with_other_masks()
    if labelled and not columns.split:
        layout = layout.with_other_split()
    if not labelled and sheet.caution:  # only checks and reports show a cohort's cautions
        say(sheet.caution)

    cases, problems, left_out = [], [], []
    for number, row in sheet.rows.items():
        name = layout.get("case", row) or f"row-{number}"
        if labelled and number in labels.left_out:
            left_out.append(Problem(number, name, labels.left_out[number]))
            continue
        try:
            case = layout.case(row, name, labelled)
            if labelled and number in labels.faults:
                raise InputError(labels.faults[number])
            cases.append(replace(case, row=number, label=labels.by_row.get(number, ""), cells=sheet.by_name(row)))
        except InputError as error:
            problems.append(Problem(number, name, str(error)))

    # P01 and p01 as two patients would be a leak.
    spelling = {patient_key(case.patient): case.patient for case in reversed(cases)}
    cases = [replace(case, patient=spelling[patient_key(case.patient)]) for case in cases]
    problems += _repeated_names(cases)
    failed = {problem.row for problem in problems}
    problems += [Problem(0, f"sheet {title}", sheet.why_unread()) for title in sheet.unread]
    return Cohort(
        sheet.name,
        tuple(layout.images),
        labels.classes,
        tuple(case for case in cases if case.row not in failed),
        tuple(problems),
        tuple(left_out),
        synthetic=sheet.find("synthetic") is not None
        and all(key(row[sheet.column("synthetic")]) in ("yes", "true", "1") for row in sheet.rows.values()),
        cautions=(sheet.caution,) if sheet.caution else (),
        table=source,
        headings={role: name for role, name in targets.headings.items() if role in labels.roles},
        quantity=labels.name,
        unit=labels.unit,
    )


def single_case(columns: Columns, phases: list[str]) -> Cohort:
    """One case whose options hold the values themselves: `--image arterial=a.nii.gz --mask m.nii.gz`."""
    cells = {"mask_value": columns.mask_value or ""}
    for role in ("image", *roles.REGION_ROLES):
        for phase, value in roles.by_phase(getattr(columns, role)).items():
            cells[f"{role}_{phase}".rstrip("_")] = value
    sheet = Sheet("the command", list(cells), {0: list(cells.values())})
    layout = _Layout.of(sheet, Columns(), phases, Path(), complete=False)
    case = layout.case(sheet.rows[0], columns.case or "case", labelled=False)
    name = columns.case or next(iter(case.images.values())).path.name.split(".nii")[0]
    return Cohort("", tuple(phases), (), (replace(case, name=name),))


@dataclass(frozen=True)
class _Layout:
    """Where one sheet keeps each role."""

    sheet: Sheet
    plain: dict[str, roles.Cell]
    scans: dict[str, roles.Cell]  # of every phase in the sheet
    images: dict[str, roles.Cell]  # of those that are used
    regions: list[tuple[str, str, roles.Cell]]  # role, phase, cell; by rank
    folder: Path

    @classmethod
    def of(
        cls,
        sheet: Sheet,
        columns: Columns,
        phases: list[str] | None,
        folder: Path,
        complete: bool = True,
        whole: bool = False,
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

        used = {phase: available[phase] for phase in wanted if phase in available}
        layout = cls(sheet, roles.plain_cells(sheet, columns), available, used, [], folder)
        return layout if whole else layout._with_named_regions(columns, renamed)

    def _with_named_regions(self, columns: Columns, renamed: dict[str, str]) -> "_Layout":
        sheet, available = self.sheet, self.scans
        by_option = any(getattr(columns, role) for role in roles.REGION_ROLES)
        regions = []
        for role in roles.REGION_ROLES:
            for named, cell in roles.phased_cells(sheet, role, getattr(columns, role) if by_option else None).items():
                phase = renamed.get(named, named)
                if phase == SHARED or phase in available:
                    regions.append((role, phase, cell))
                elif by_option or role != "mask" or _names_scans(sheet, cell, self.folder):
                    raise InputError(
                        f"{sheet.name}: '{role}_{phase}' names no phase; the phases are {some(available)}. "
                        "A region for all phases is mask, point_lps, point_ras, point_voxel, box_lps, "
                        "box_ras or box_voxel, as a column or as an option."
                    )
        return self._with_regions(regions)

    def _with_regions(self, regions: list[tuple[str, str, roles.Cell]]) -> "_Layout":
        # A region drawn on a phase that is not used still says where the lesion is.
        if not any(phase == SHARED or phase in self.images for _, phase, _ in regions):
            if any(role.endswith("voxel") for role, _, _ in regions):
                raise InputError(f"{self.sheet.name} gives voxel regions only for phases that are not used.")
            regions = [(role, SHARED, cell) for role, _, cell in regions]
        return replace(self, regions=regions)

    def _unused(self, but: tuple[str, ...] = ()) -> list[int]:
        """The columns that have no role, or only one of `but`."""
        cells = [cell for role, cell in self.plain.items() if role not in but]
        cells += [*self.scans.values(), *(cell for _, _, cell in self.regions)]
        taken = {index for cell in cells for index in cell.columns}
        return [index for index in range(len(self.sheet.header)) if index not in taken]

    def refuse_nameless_scans(self) -> None:
        """A phase under a merged heading loses its name when the workbook is saved as CSV."""
        for index in self._unused():
            cells = sample(row[index] for row in self.sheet.rows.values()) if not self.sheet.header[index] else []
            if files := [text for text in cells if names_file(text, self.folder)]:
                raise InputError(
                    f"{self.sheet.name} has a column with no name, which holds files such as {files[0]}. "
                    "Name it in the header's row, for example image_venous or mask, or delete it."
                )

    def with_other_masks(self) -> "_Layout":
        """Where no row marks a lesion, takes the masks that are under another heading."""
        if any(cell(row) for _, _, cell in self.regions for row in self.sheet.rows.values()):
            return self
        masks = find_masks(self.sheet, self._unused(), self.scans, self.folder)
        return self._with_regions([("mask", phase, cell) for phase, cell in masks.items()])

    def with_other_split(self) -> "_Layout":
        """Where no row has a split, takes it from the column that holds one."""
        if any(self.get("split", row) for row in self.sheet.rows.values()):
            return self
        index = find_split(self.sheet, self._unused(but=("fold", "site")))
        if index is None:
            return self
        say(f"Taking the column {self.sheet.title(index)} as the split.")
        others = {role: cell for role, cell in self.plain.items() if role != "fold" or index not in cell.columns}
        return replace(self, plain=others | {"split": roles.Cell.of(index)})

    def target_cells(self, groups: list[str]) -> TargetCells:
        """Without the rows whose label is an error or still to be settled, which `case` refuses."""
        having = {role: self.plain[role] for role in _TARGET_ROLES if role in self.plain}
        headings = {role: " ".join(self.sheet.header[index] for index in cell.columns) for role, cell in having.items()}
        rows = {
            number: {role: cell(row) for role, cell in having.items()}
            for number, row in self.sheet.rows.items()
            if _is_settled(self.get("label", row))
        }
        return TargetCells(self.sheet.name, self.sheet.header, headings, rows, groups)

    def get(self, role: str, row: list[str]) -> str:
        return self.plain[role](row) if role in self.plain else ""

    def case(self, row: list[str], name: str, labelled: bool) -> Case:
        needed = ["case", "patient", "mask_value", *(_TRAINING_ROLES if labelled else ())]
        for role in needed:
            _refuse_error(role, self.get(role, row))
        for role in ("case", "patient"):
            if role in self.plain and not self.get(role, row):
                raise InputError(f"its {role} is blank. Fill it in.")
        used = [self.get("patient", row), self.get("label", row), *(cell(row) for cell in self.images.values())]
        if unsettled := [text for text in used if text.startswith(UNSETTLED)]:
            raise InputError(f"a cell is still to be settled. Keep one choice, without the marks: {unsettled[0]}")
        for cell in self.images.values():
            _refuse_error("scan", cell(row))
        images = {phase: self._source(text) for phase, cell in self.images.items() if (text := cell(row))}
        if not images:
            raise InputError("it names no scan.")
        regions: dict[str, Region] = {}
        for role, phase, cell in self.regions:
            if phase not in regions and (phase == SHARED or phase in images) and (text := cell(row)):
                _refuse_error(role, text)
                regions[phase] = self._region(role, text, self.get("mask_value", row))
        best = type(next(iter(regions.values()), None))
        regions = {phase: region for phase, region in regions.items() if type(region) is best}
        split = self.get("split", row)
        if labelled and split_of(split) is None:
            raise InputError(f"its split is '{split}'. Use train, val or test.")
        others = {phase: cell(row) for phase, cell in self.scans.items() if phase not in self.images}
        return Case(
            name,
            images,
            regions,
            patient=self.get("patient", row),
            split=split_of(split) or "",
            fold=label_key(self.get("fold", row)),
            site="" if is_error(site := self.get("site", row)) else site,
            unused={phase: self._source(text) for phase, text in others.items() if text},
        )

    def _source(self, text: str) -> Source:
        source = Source.parse(text.strip('"'), self.folder)
        if self.sheet.caution and not text.isascii() and not os.path.exists(source.path):
            raise InputError(f"{source.path} does not exist. {self.sheet.caution}")
        return source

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


def _is_settled(label: str) -> bool:
    return not label.startswith(UNSETTLED) and not is_error(label)


def _refuse_error(role: str, text: str) -> None:
    if text == UNCALCULATED:
        raise InputError(
            f"its {role} is a formula that has not been calculated. Open the workbook in a spreadsheet program, "
            "recalculate it and save it."
        )
    if is_error(text):
        raise InputError(f"its {role} shows the spreadsheet error {text}. Correct the cell or clear it.")


def _names_scans(sheet: Sheet, cell: roles.Cell, folder: Path) -> bool:
    return any(names_file(text, folder, bare_folder=True) for text in sample(map(cell, sheet.rows.values())))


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
