"""From the clinical columns of a table, as people type them, to numbers."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import BaseModel, Field

from voxwise.core.cells import (
    Quantity,
    category_key,
    decimal_mark,
    is_blank,
    is_date,
    quoted,
    read_quantity,
    read_stage,
    tidy,
)
from voxwise.core.errors import InputError, some
from voxwise.core.labels import natural

_MOST_CATEGORIES = 40
_MOST_NUMBERS_AMONG_CATEGORIES = 5
_ID_NAME = re.compile(r"(^|[\W_])(?i:id|uid|mrn|accession)$|[a-z](ID|Id)$|^(?i:patient|case|subject)$")
_DATE_NAME = re.compile(r"^(?i:date|dob)([\W_]|$)|(^|[\W_])(?i:date|dob)$|[a-z]Date$")

Encoded = tuple[list[float], str]  # a cell's features, and a remark on it or none


class _Column(BaseModel, frozen=True):
    column: str

    @property
    def names(self) -> list[str]:
        return [self.column]

    def blank(self, cell: str = "", reason: str = "") -> Encoded:
        remark = "" if is_blank(cell) else f"{self.column} is '{cell.strip()}', {reason}, so it was taken as blank."
        return [math.nan] * len(self.names), remark


class NumberColumn(_Column, frozen=True):
    kind: Literal["number"] = "number"
    unit: str
    decimal_mark: str  # blank where the training cells did not show it
    low: float
    high: float

    def encode(self, cell: str) -> Encoded:
        if not (quantity := read_quantity(cell)):
            return self.blank(cell, "which is not a number")
        if self.unit and quantity.unit not in ("", self.unit):
            return self.blank(cell, f"but the training cases were in {self.unit}")
        value = quantity.value(self.decimal_mark or ("" if "," in cell else "."))
        if math.isnan(value):
            return self.blank(cell, "whose comma may mark decimals or thousands")
        if _far_outside(value, self.low, self.high):
            return self.blank(cell, f"far outside the training cases' {self.low:g} to {self.high:g}")
        if quantity.unit and not self.unit:
            return [value], f"{self.column} is '{cell.strip()}', read as {value:g}; the training cases named no unit."
        return [value], ""


class StageColumn(_Column, frozen=True):
    kind: Literal["stage"] = "stage"
    scale: str

    def encode(self, cell: str) -> Encoded:
        stage = read_stage(cell)
        if not stage or stage.scale not in _same_scales(self.scale):
            return self.blank(cell, "which is not a stage or grade like those of the training cases")
        return [stage.value], ""

    def spelled(self, value: float) -> str:
        """`2.2` as `T2b`. A scale of words gives its step."""
        numeral, letter = divmod(math.floor(value * 10 + 1e-6), 10)
        scale = "step " if self.scale == "words" else self.scale.upper()
        return f"{scale}is" if value == 0.5 else f"{scale}{numeral}{' abcd'[letter].strip()}"


class CategoryColumn(_Column, frozen=True):
    kind: Literal["category"] = "category"
    categories: list[str]
    signs: bool  # whether a minus is a result, as it is beside a plus, and not a blank

    @property
    def names(self) -> list[str]:
        """Of two categories, the first says it all."""
        named = self.categories[:1] if len(self.categories) == 2 else self.categories
        return [f"{self.column}={category}" for category in named]

    def encode(self, cell: str) -> Encoded:
        key = category_key(cell)
        matches = [float(key == category_key(category)) for category in self.categories]
        if not any(matches) or (is_blank(cell) and not self.signs):
            return self.blank(cell, f"which is not among the model's categories ({some(self.categories)})")
        return matches[: len(self.names)], ""


Column = NumberColumn | StageColumn | CategoryColumn


class Coding(BaseModel, frozen=True):
    """How each clinical column becomes features. It is decided from the cells alone, never from the labels.

    >>> coding = Coding.fit({"age": ["63", "71 y", "NA", "48,5"], "sex": ["F", "male", "M", "f"]})
    >>> coding.names
    ['age', 'sex=F']
    >>> coding.encode({"age": "055Y", "sex": "Female"})
    (array([55.,  1.]), [])
    """

    columns: list[Annotated[Column, Field(discriminator="kind")]]

    @classmethod
    def fit(cls, cells: Mapping[str, Sequence[str]]) -> Self:
        """Raises one InputError for all the columns that cannot be used."""
        columns, refusals = [], []
        for name, own in cells.items():
            try:
                columns.append(_fit_column(name, own))
            except InputError as error:
                refusals.append(f"The clinical column '{name}' {error}")
        if refusals:
            raise InputError("\n".join(refusals))
        return cls(columns=columns)

    @property
    def names(self) -> list[str]:
        return [name for column in self.columns for name in column.names]

    def column_of(self, feature: str) -> Column:
        return next(column for column in self.columns if feature in column.names)

    def encode(self, row: Mapping[str, str]) -> tuple[np.ndarray, list[str]]:
        """The features under `names`, with NaN for a blank, and a sentence for each cell that was not plain."""
        features, remarks = [], []
        for column in self.columns:
            values, remark = column.encode(row.get(column.column, ""))
            features += values
            if column.column not in row:
                remarks.append(f"There is no column {column.column}, so it was taken as blank.")
            elif remark:
                remarks.append(remark)
        return np.array(features), remarks


def _fit_column(name: str, cells: Sequence[str]) -> Column:
    cells = [" ".join(cell.split()) for cell in cells]
    rows, signs = len(cells), "+" in cells
    cells = [cell for cell in cells if not is_blank(cell) or (signs and tidy(cell) == "-")]
    if not cells:
        raise InputError("is blank in every row. Leave it out of --clinical.")
    if len(cells) < rows and {category_key(cell) for cell in cells} <= {"yes", "positive", "x", "\N{CHECK MARK}"}:
        raise InputError(f"holds only {quoted(cells)} and blanks, and a blank means unknown. Write yes and no.")
    if _DATE_NAME.search(name) or sum(map(is_date, cells)) > len(cells) / 2:
        raise InputError(f"holds dates ({quoted(cells, 3)}). Give an age or a number of days in their place.")
    if _are_ids(name, cells):
        raise InputError(f"holds ids ({quoted(cells, 3)}), which say nothing of a new case. Leave it out.")

    quantities = {cell: quantity for cell in dict.fromkeys(cells) if (quantity := read_quantity(cell))}
    words = [cell for cell in cells if cell not in quantities]
    # 3a is a stage, and not three of some unit.
    if (words or any(quantity.unit in ("a", "b", "c") for quantity in quantities.values())) and (
        staged := _fit_stages(name, cells)
    ):
        return staged
    if not words:
        return _fit_numbers(name, quantities)
    yes_or_no = {category_key(cell) for cell in cells} <= {"yes", "no"}
    if not yes_or_no and (len(words) <= len(cells) / 2 or len(quantities) > _MOST_NUMBERS_AMONG_CATEGORIES):
        raise InputError(
            f"holds numbers, but also {quoted(words)}. Write those as numbers or leave them blank. "
            "If the numbers stand for categories, write each as a word."
        )
    return _fit_categories(name, cells)


def _are_ids(name: str, cells: list[str]) -> bool:
    distinct = set(cells)
    if len(distinct) < 5 or len(distinct) <= min(len(cells) / 4, _MOST_CATEGORIES):
        return False
    if _ID_NAME.search(name) or all(re.fullmatch(r"[^\W\d][\w-]*?\d{3,}", cell) for cell in distinct):
        return True
    if not all(re.fullmatch(r"\d{1,30}", cell) for cell in distinct):
        return False
    numbers, widths = [int(cell) for cell in distinct], {len(cell) for cell in distinct}
    counted = len(distinct) == len(cells) >= 10 and max(numbers) - min(numbers) < 1.1 * len(cells)
    padded = any(re.match(r"0\d{3}", cell) for cell in distinct)
    return counted or padded or (len(widths) == 1 and min(widths) >= 7)


def _fit_stages(name: str, cells: list[str]) -> StageColumn | None:
    stages = [read_stage(cell) for cell in set(cells)]
    scales = {stage.scale for stage in stages if stage}
    if all(stages) and scales <= _same_scales(max(scales)):
        return StageColumn(column=name, scale=max(scales))
    return None


def _same_scales(scale: str) -> set[str]:
    """Among T1 and T3, a bare 2 is T2. Among low and high it could be anything."""
    return {scale} if scale == "words" else {scale, ""}


def _fit_numbers(name: str, quantities: dict[str, Quantity]) -> NumberColumn:
    examples = {quantity.unit: cell for cell, quantity in quantities.items() if quantity.unit}
    if len(examples) > 1:
        raise InputError(f"mixes units ({quoted(examples.values())}). Convert its cells to one unit.")
    mark = decimal_mark(quantities)
    values = {cell: quantity.value(mark or ".") for cell, quantity in quantities.items()}
    bare = [cell for cell, quantity in quantities.items() if not quantity.unit and values[cell]]
    if "%" in examples and bare and all(abs(values[cell]) < 1 for cell in bare):
        raise InputError(f"mixes percentages ('{examples['%']}') and fractions ({quoted(bare, 3)}). Use one of them.")
    unit = next(iter(examples), "")
    return NumberColumn(column=name, unit=unit, decimal_mark=mark, low=min(values.values()), high=max(values.values()))


def _fit_categories(name: str, cells: list[str]) -> CategoryColumn:
    counts = Counter(map(category_key, cells))
    # A category with one case teaches nothing, and may be a note that names someone.
    kept = {key for key, count in counts.items() if count > 1}
    singles = len(counts) - len(kept)
    if not kept or singles > max(len(cells) / 2, 3) or len(counts) > min(max(len(cells) / 3, 10), _MOST_CATEGORIES):
        raise InputError(
            f"has {len(counts)} different values in {len(cells)} cells ({quoted(cells, 3)}), like ids or free text. "
            "Group them into a few categories, or leave it out."
        )
    spellings: dict[str, str] = {}
    for cell in sorted(dict.fromkeys(cells), key=Counter(cells).__getitem__, reverse=True):
        spellings.setdefault(category_key(cell), cell)
    order = sorted(kept, key=lambda key: (key not in ("yes", "positive"), natural(key), key))
    return CategoryColumn(column=name, categories=[spellings[key] for key in order], signs="+" in cells)


def _far_outside(value: float, low: float, high: float) -> bool:
    """Further from the range than the range is wide."""
    return not low - (high - low) <= value <= high + (high - low)
