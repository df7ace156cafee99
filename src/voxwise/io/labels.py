"""From the label cells that people type to classes."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from decimal import Decimal

from voxwise.core.errors import InputError

_NEGATIVE = re.compile(r"benign|normal|healthy|control|neg(ative)?|absent|false|none|0|n|non?([ _-].*)?")
_NUMBER_KEY = re.compile(r"-?\d+(\.\d+)?")


def label_key(label: str) -> str:
    """What labels are matched by: `HCC` and `hcc ` are one class, as are `1`, `1.0` and `1,0`."""
    text = " ".join(unicodedata.normalize("NFKC", label).split()).casefold().removesuffix(".")
    text = re.sub(r"\d", lambda digit: str(int(digit[0])), text)  # the digits of any script
    number = re.fullmatch(r"([-+\u2212]?)([0-9]+|(?=[.,]))(?:[.,]([0-9]+))?", text)
    if not number:
        return text
    size = f"{number[2].lstrip('0') or 0}.{number[3] or ''}".rstrip("0").rstrip(".")
    return size if number[1] in ("", "+") or size == "0" else f"-{size}"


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
        names.setdefault(matched, matched if _NUMBER_KEY.fullmatch(matched) else " ".join(label.split()))
    if all(map(_NUMBER_KEY.fullmatch, names)):
        return {name: names[name] for name in sorted(names, key=Decimal)}
    # Of two classes the last is the positive one, so `normal` goes before `cancer`.
    order = sorted(names, key=lambda name: (len(names) == 2 and not _NEGATIVE.fullmatch(name), natural(name)))
    return {name: names[name] for name in order}
