"""From the cells that people type to each case's label."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Protocol

from voxwise.core.errors import InputError, some

_NEGATIVE = re.compile(r"benign|normal|healthy|control|neg(ative)?|absent|false|none|0|n|non?([ _-].*)?")
_NUMBER = re.compile(r"[+-]?(\d+|\d*\.\d+)(e[+-]\d\d?)?")  # programs sign an exponent; `1E5` may be a code


@dataclass(frozen=True)
class Labels:
    """What a table's target cells say. A row is in exactly one of the three mappings."""

    by_row: dict[int, str]  # in one spelling
    left_out: dict[int, str] = field(default_factory=dict)  # why each is not wanted
    faults: dict[int, str] = field(default_factory=dict)  # why each cannot be used
    classes: tuple[str, ...] = ()
    roles: tuple[str, ...] = ("label",)  # those that were read
    name: str = ""  # of a quantity
    unit: str = ""


@dataclass(frozen=True)
class TargetCells:
    """The columns of a table that may hold its target."""

    table: str
    header: Sequence[str]
    headings: Mapping[str, str]  # by role: label, time or event; only those that the table has
    rows: Mapping[int, Mapping[str, str]]  # each row's cells by role
    groups: list[str]  # as given to --classes

    def column(self, role: str) -> dict[int, str]:
        if role not in self.headings:
            raise InputError(f"{self.table} has no column '{role}' among {some(self.header)}. Name it with --{role}.")
        return {number: row[role] for number, row in self.rows.items()}


class LabelReader(Protocol):
    def __call__(self, cells: TargetCells, /) -> Labels: ...


def read_classes(cells: TargetCells) -> Labels:
    labels = cells.column("label")
    names = class_names(labels.values(), cells.groups)
    known = {number: names[label_key(label)] for number, label in labels.items() if label_key(label) in names}
    left_out = {
        number: f"label {label} is outside --classes" if label else "no label"
        for number, label in labels.items()
        if number not in known
    }
    return Labels(known, left_out, classes=tuple(dict.fromkeys(names.values())))


def is_number(label: str) -> bool:
    return bool(_NUMBER.fullmatch(label_key(label)))


def label_key(label: str) -> str:
    """What labels are matched by: `HCC` and `hcc ` are one class, as are `1`, `1.0` and `1,0`."""
    text = " ".join(unicodedata.normalize("NFKC", label).split()).casefold().removesuffix(".")
    number = text.replace(",", ".").replace("\u2212", "-")
    if not _NUMBER.fullmatch(number):
        return text
    value = Decimal(number)
    whole, _, fraction = f"{value:f}".partition(".")
    return f"{whole}.{fraction.rstrip('0')}".removesuffix(".") if value else "0"


def natural(text: str) -> list[tuple[int, str]]:
    """A sort key under which 2 comes before 10."""
    return [(int(part), "") if part.isdecimal() else (-1, part) for part in re.split(r"(\d+)", text.casefold())]


def class_names(labels: Iterable[str], groups: list[str]) -> dict[str, str]:
    """Maps each wanted label's key to its class's name, in the classes' order.

    Without `groups` (NAME=VALUE,VALUE), every label is a class, under its commonest spelling.
    """
    names: dict[str, str] = {}
    for group in groups:
        name, _, values = group.partition("=")
        for value in (values or name).split(","):
            chosen = name.strip() if values else value.strip()
            if names.setdefault(label_key(value), chosen) != chosen:
                raise InputError(f"--classes puts the label '{value}' in two classes.")
    if groups:
        return names
    for label, _ in Counter(filter(None, labels)).most_common():
        matched = label_key(label)
        names.setdefault(matched, matched if _NUMBER.fullmatch(matched) else " ".join(label.split()))
    if all(map(_NUMBER.fullmatch, names)):
        return {name: names[name] for name in sorted(names, key=Decimal)}
    # Of two classes the last is the positive one, so `normal` goes before `cancer`.
    order = sorted(names, key=lambda name: (len(names) == 2 and not _NEGATIVE.fullmatch(name), natural(name)))
    return {name: names[name] for name in order}
