"""What a table says: cases, their files and where their lesions are."""

import os
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, Self

from voxwise.core.errors import Problem

Frame = Literal["lps", "ras", "voxel"]
Triple = tuple[float, float, float]

SINGLE_PHASE = "image"  # the name of the phase in a table that has only `image`
SHARED = ""  # the key of a region that serves every phase
UNSETTLED = "??"  # how `import dicom` marks a cell that the user has to decide

_SELECTOR = re.compile(
    r"#\s*(series|acquisition|echo|b|volume|spacing|segment|place|point|sheet|encoding)\s*=([^#]*)$", re.IGNORECASE
)


def patient_key(id: str) -> str:
    """What patient ids are matched by: letter case, spacing and invisible characters do not count. `007` is not `7`."""
    # Cf is Unicode's category of zero-width characters and marks of direction.
    visible = "".join(letter for letter in id if unicodedata.category(letter) != "Cf")
    return "".join(unicodedata.normalize("NFKC", visible).casefold().split())


@dataclass(frozen=True)
class Source:
    """A file or folder, and which part of it is meant: `path#series=3#b=800`."""

    path: Path
    selectors: tuple[tuple[str, str], ...] = ()

    @classmethod
    def parse(cls, cell: str, folder: Path = Path()) -> Self:
        selectors = []
        while found := _SELECTOR.search(cell):
            selectors.append((found[1].lower(), found[2].strip()))
            cell = cell[: found.start()]
        path = folder / Path(cell.strip().replace("\\", "/")).expanduser()
        # A link to a file keeps its own name, whose ending gives the format.
        return cls(
            path.resolve() if os.path.isdir(path) else path.parent.resolve() / path.name, tuple(sorted(selectors))
        )

    @property
    def select(self) -> dict[str, str]:
        return dict(self.selectors)

    def __str__(self) -> str:
        return str(self.path) + "".join(f"#{key}={value}" for key, value in self.selectors)


@dataclass(frozen=True)
class Mask:
    source: Source
    value: str = ""  # a voxel value or a segment's name; blank where the file holds one lesion
    foreground: bool = False  # whether `source` is the scan itself, whose higher value is the lesion


@dataclass(frozen=True)
class Box:
    first: Triple
    second: Triple
    frame: Frame


@dataclass(frozen=True)
class Point:
    position: Triple
    frame: Frame
    source: Source | None = field(default=None, compare=False, repr=False)  # the file that it was read from


Region = Mask | Box | Point


@dataclass(frozen=True)
class Case:
    name: str
    images: dict[str, Source]  # by phase; an absent phase has no entry
    regions: dict[str, Region] = field(default_factory=dict)  # by phase, or SHARED
    row: int = 0
    patient: str = ""
    label: str = ""
    split: str = ""
    fold: str = ""
    site: str = ""
    unused: dict[str, Source] = field(default_factory=dict)  # phases left out, on which a mask may have been drawn
    cells: dict[str, str] = field(default_factory=dict, compare=False, repr=False)  # its row, by column name

    @property
    def region_kind(self) -> Literal["mask", "box", "point", "whole"]:
        """`mask`, `box`, `point` or `whole`: the least informative kind among this case's regions."""
        kinds = {type(region) for region in self.regions.values()}
        return "point" if Point in kinds else "box" if Box in kinds else "mask" if kinds else "whole"

    @property
    def sources(self) -> list[Source]:
        """Its scans, masks and point files."""
        marks = [region.source for region in self.regions.values() if not isinstance(region, Box)]
        return [*self.images.values(), *filter(None, marks)]

    def problem(self, cause: object) -> Problem:
        return Problem(self.row, self.name, str(cause))


def uniform_region(cases: Iterable[Case]) -> Literal["mask", "box", "none"]:
    """`mask` or `box` where every case has that kind, else `none`.

    People segment the interesting cases, so a measurement that only some rows have would leak the label.
    """
    kinds = {case.region_kind for case in cases}
    return "mask" if kinds == {"mask"} else "box" if kinds == {"box"} else "none"


@dataclass(frozen=True)
class Cohort:
    """The readable rows of a table, with an account of all the others."""

    name: str
    phases: tuple[str, ...]
    classes: tuple[str, ...]
    cases: tuple[Case, ...]
    problems: tuple[Problem, ...] = ()  # rows that cannot be used as they are
    left_out: tuple[Problem, ...] = ()  # rows that are not wanted: no label, or outside --classes
    arrays: bool = False  # bare arrays with a split of their own, not scans with a geometry
    benchmark: str = ""  # the official MedMNIST name, for an official file
    synthetic: bool = False
    cautions: tuple[str, ...] = ()  # doubts about how the table was read
    table: Source | None = None
    foreground: bool = False  # whether each scan is its own mask
    headings: dict[str, str] = field(default_factory=dict)  # of the columns that hold the target, by role
    quantity: str = ""  # the name of the labels, where they are numbers
    unit: str = ""  # of those numbers, or of times

    @property
    def sources(self) -> list[Source]:
        """The table, and the files that its cases name."""
        named = [source for case in self.cases for source in (*case.sources, *case.unused.values())]
        return [self.table, *named] if self.table else named


def with_foreground_masks(cohort: Cohort) -> Cohort:
    """A scan with only two values is a segmentation, and so its own mask."""
    cases = [
        replace(case, regions={phase: Mask(source, foreground=True) for phase, source in case.images.items()})
        for case in cohort.cases
    ]
    return replace(cohort, cases=tuple(cases), foreground=True)
