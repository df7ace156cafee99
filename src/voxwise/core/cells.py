"""What a typed cell may mean, and what the rest of its column settles."""

import math
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass

from voxwise.core.errors import InputError, some
from voxwise.core.labels import label_key

_BLANK = re.compile(
    r"[-?./_ ]*|[\[(<]?(n[./ ]?[adk]|nan|nat|null|unk(nown)?|missing|tbd|no data"
    r"|not (available|applicable|known|reported|recorded|done|assessed|evaluated))\.?[\])>]?|#(n/a|[a-z/0]+[!?])"
)
_NUMBER = re.compile(
    r"(?P<bound>[<>]=?|[≤≥~])? ?(?P<sign>[+-])? ?(?P<digits>[.,]?\d(?:[\d.,' ]*\d)?\.?)(?P<exponent>e[+-]?\d+)?"
    r"(?: ?- ?(?P<upper>[1-9]\d*))? ?\+? ?(?P<unit>(?:[^\W\d_]|[%°/])[\w%°/^*.]*(?: old)?)? ?\+?"
)
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = re.compile(
    r"(\d{1,4}[-/.]\d\d?[-/.]\d{1,4}|(19|20)\d\d[-/]\d\d?|\d\d?/(19|20)\d\d|(19|20)\d\d(0\d|1[0-2])[0-3]\d"
    rf"|(\d\d?[-/. ]*)?{_MONTH}[-/., ]*\d[\d, ]*)([ t]\d\d?:.*)?"
)
_STAGE = re.compile(
    r"(?:(?:stage|grade|class|who|figo|ajcc|isup|ecog|nyha|[a-z]{2}-?rads) ?)*(?:[cpyr]{0,2}(?P<scale>[tnmg]) ?)?"
    r"(?P<numeral>[0-6]|i{1,3}|iv|v|(?<=t)is|x) ?(?:(?P<letter>[a-d])(?P<part>[1-3])?)?"
)
_NUMERALS = {"is": 0.5, "i": 1, "ii": 2, "iii": 3, "iv": 4, "v": 5, "x": math.nan}  # Tis is in situ; TX, not assessed
_LEVELS = {
    **{"low": 1, "intermediate": 2, "medium": 2, "high": 3},
    **{"none": 0, "mild": 1, "moderate": 2, "severe": 3},
}
_SPELLINGS = {
    "male": ("m", "man"),
    "female": ("f", "woman"),
    "yes": ("y", "true", "1"),
    "no": ("n", "false", "0"),
    "positive": ("pos", "+"),
    "negative": ("neg", "-"),
}
_UNIT_SPELLINGS = {
    "years": ("y", "yr", "yrs", "year", "yo", "y/o", "y.o", "years old"),
    "months": ("mo", "mos", "month"),
    "weeks": ("w", "wk", "wks", "week"),
    "days": ("d", "day"),
    "lb": ("lbs",),
    "ml": ("cc", "cm3"),
}
_CATEGORIES = {spelling: name for name, spellings in _SPELLINGS.items() for spelling in spellings}
_UNITS = {spelling: name for name, spellings in _UNIT_SPELLINGS.items() for spelling in spellings}
_PUNCTUATION = str.maketrans(dict.fromkeys("\N{MINUS SIGN}\N{HYPHEN}\N{EN DASH}\N{EM DASH}", "-") | {"\u2019": "'"})
_LONGEST_NUMBER = 60  # characters


@dataclass(frozen=True)
class Quantity:
    """A number as typed. `readings` has its value under each decimal mark with which it makes sense."""

    readings: dict[str, float]
    unit: str

    @property
    def ambiguous(self) -> bool:
        return len(set(self.readings.values())) > 1

    def value(self, decimal_mark: str) -> float:
        """NaN where the value turns on a decimal mark, and that is not known."""
        return self.readings.get(decimal_mark, math.nan) if self.ambiguous else next(iter(self.readings.values()))


@dataclass(frozen=True)
class Stage:
    """A step on an ordered scale, such as T2b. `scale` is its letter, if it has one."""

    scale: str
    value: float


def tidy(cell: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", cell).translate(_PUNCTUATION).split()).casefold()


def is_blank(cell: str) -> bool:
    return bool(_BLANK.fullmatch(tidy(cell)))


def is_date(cell: str) -> bool:
    return bool(_DATE.fullmatch(tidy(cell)))


def category_key(cell: str) -> str:
    """What categories are matched by: `M` is `male`, and `large_cell` is `Large cell`."""
    key = re.sub(r"(?<=[^\W\d])[-_ ]+(?=[^\W_])", "", label_key(tidy(cell)))
    return _CATEGORIES.get(key, key)


def read_quantity(cell: str) -> Quantity | None:
    """`<5` is a little under 5, `>89` a little over 89, `90+` is 90 and `50-59` is that range's middle."""
    if len(text := tidy(cell)) > _LONGEST_NUMBER or not (found := _NUMBER.fullmatch(text)):
        return None
    readings = {}
    for mark, separators in ((".", ",' "), (",", ".' ")):
        whole, _, fraction = found["digits"].partition(mark)
        if not re.fullmatch(rf"\d*|[1-9]\d{{0,2}}([{separators}]\d{{3}})+", whole) or re.search(r"\D", fraction):
            continue
        whole = re.sub(r"\D", "", whole)
        value = float(f"{found['sign'] or ''}0{whole}.{fraction}{found['exponent'] or ''}")
        if found["upper"]:
            value = (value + int(found["upper"])) / 2 if value < int(found["upper"]) else math.nan
        value += {"<": -1, ">": 1}.get(found["bound"], 0) * (abs(value) or 1) / 1000
        if math.isfinite(value):
            readings[mark] = value
    unit = (found["unit"] or "").removesuffix(".")
    return Quantity(readings, unit_name(unit)) if readings else None


def unit_name(unit: str) -> str:
    return _UNITS.get(unit, unit)


def read_stage(cell: str) -> Stage | None:
    """`IIIa` is 3.1, `pT2b` is 2.2 and `high` is 3."""
    text = tidy(cell).removesuffix(".0")
    if (word := re.sub(r"[-_ ](grade|risk)$", "", text)) in _LEVELS:
        return Stage("words", _LEVELS[word])
    if not (found := _STAGE.fullmatch(text)):
        return None
    numeral = _NUMERALS[found["numeral"]] if found["numeral"] in _NUMERALS else int(found["numeral"])
    letter = " abcd".index(found["letter"] or " ")
    return Stage(found["scale"] or "", numeral + letter / 10 + int(found["part"] or 0) / 100)


def decimal_mark(quantities: dict[str, Quantity]) -> str:
    """The mark that the plain cells show, if any. Refuses cells like 1,234 that those leave in doubt."""
    doubtful = {cell: quantity for cell, quantity in quantities.items() if quantity.ambiguous}
    plain = [quantity for quantity in quantities.values() if not quantity.ambiguous]
    marks = {mark for quantity in plain if len(quantity.readings) == 1 for mark in quantity.readings}
    shown = next(iter(marks)) if len(marks) == 1 else ""
    values = [quantity.value("") for quantity in plain]

    def settled(cell: str, quantity: Quantity) -> bool:
        decimals, thousands = sorted(quantity.readings.values(), key=abs)
        if not shown:
            # A point marks decimals, unless whole numbers in the hundreds suggest that 1.234 comes after 987.
            return "," not in cell and not any(abs(value) >= 100 and value.is_integer() for value in values)
        # Among 0.9 and 1.4, the cell 1,234 was more likely typed by someone else than a thousand times as large.
        low, high = min(values), max(values)
        return quantity.value(shown) == decimals or abs(thousands) <= 10 * max(abs(low), abs(high))

    if unsettled := [cell for cell, quantity in doubtful.items() if not settled(cell, quantity)]:
        raise InputError(
            f"has {quoted(unsettled, 3)}, whose separator may mark decimals or thousands. "
            "Write its numbers with a decimal point and no thousands separator, as 1234 or 1.2340."
        )
    return shown


def quoted(cells: Iterable[str], most: int = 6) -> str:
    return some((f"'{cell[:40]}'" for cell in dict.fromkeys(cells)), most)
