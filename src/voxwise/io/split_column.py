"""Recognising the split by its values, since a test set under another heading would be trained on."""

import re
from collections.abc import Iterable

from voxwise.core.errors import InputError, some
from voxwise.core.labels import label_key
from voxwise.io.header import key
from voxwise.io.sheet import Sheet
from voxwise.io.workbooks.worksheet import is_error

_SPLITS = {
    **dict.fromkeys(("train", "training", "cv"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
    "": "",
}
# By themselves these mean other things: cardiovascular, or a record that has been checked.
_EVERYDAY = ({"cv"}, {"valid"})
_HINT = re.compile(
    r"((is|in|for|internal|external|independent|temporal|int|ext)_?)?"
    r"(train(ing)?|test(ing)?|validation|h[eo]ld_?out)"
    r"(_?(set|cohort|data|dataset|group|split))?(_?\d|_[a-z])?"
)
_FLAGS = {"0", "1", "yes", "no", "y", "n", "true", "false", "x"}
_FEW_VALUES = 10  # free text has more
_WAY_OUT = "If the table has no split, say --split none."


def split_of(text: str) -> str | None:
    """`train`, `val`, `test` or blank, from any spelling of them."""
    return _SPLITS.get(label_key(text))


def find_split(sheet: Sheet, candidates: Iterable[int]) -> int | None:
    """The column whose values are train, val and test. One that nearly is so is refused."""
    found = [index for index in candidates if _is_split(sheet, index)]
    parts = {tuple(split_of(row[index]) or "train" for row in sheet.rows.values()) for index in found}
    if len(parts) > 1:
        raise InputError(
            f"{sheet.name}: {' and '.join(map(sheet.title, found))} could each be the split, and they disagree. "
            f"Name one with --split. {_WAY_OUT}"
        )
    return found[0] if found else None


def _is_split(sheet: Sheet, index: int) -> bool:
    texts = {row[index] for row in sheet.rows.values()}
    values = {key(label_key(text)) for text in texts if text and not is_error(text)}
    if values <= _SPLITS.keys():
        return bool(values) and values not in _EVERYDAY
    if len(texts) == 1:  # it sets no row apart
        return False

    odd = {number: row[index] for number, row in sheet.rows.items() if split_of(row[index]) is None}
    filled = sum(bool(row[index]) for row in sheet.rows.values())
    hinted = any(map(_HINT.fullmatch, values)) and (len(values) <= _FEW_VALUES or len(odd) < filled / 2)
    flagged = values <= _FLAGS and _HINT.fullmatch(key(sheet.header[index]))
    if hinted or flagged:
        raise InputError(
            f"{sheet.name}: {sheet.title(index)} looks like the split, but holds "
            f"{some(dict.fromkeys(odd.values()), 5)} (rows {some(odd, 5)}). Write train, val or test in it. {_WAY_OUT}"
        )
    return False
