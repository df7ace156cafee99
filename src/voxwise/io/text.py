"""Text files and CSV, in and out."""

import codecs
import csv
import io
import re
from pathlib import Path

import pandas as pd
from bs4 import UnicodeDammit

from voxwise.core import limits
from voxwise.core.cohort import Source
from voxwise.core.errors import InputError
from voxwise.core.files import atomic

# What a spreadsheet would run as a formula. A plain signed number is harmless and stays as it is.
_FORMULA = re.compile(r"'*(?![+-]?[\d.]+$)[=+\-@\t\r]")


def check_size(path: Path) -> None:
    if not path.is_file():
        raise InputError(f"{path} {'is a folder, not a file' if path.is_dir() else 'does not exist'}.")
    if path.stat().st_size > limits.TABLE_BYTES:
        raise InputError(f"{path} is larger than the limit of {limits.TABLE_BYTES // 2**20} MB.")


def read_text(path: Path) -> str:
    return decode(Source(path))[0]


def decode(source: Source) -> tuple[str, str]:
    """A file's text, and a caution where its letters depend on an encoding that nobody named with `#encoding=`."""
    path, named = source.path, source.select.get("encoding")
    check_size(path)
    encodings = ["utf-8", "cp1252"] if named is None else [_codec(named)]
    decoded = UnicodeDammit(path.read_bytes(), user_encodings=encodings)
    text, used = decoded.unicode_markup, decoded.original_encoding or "utf-8"
    if text is None or "\0" in text:
        raise InputError(f"{path} is not a text file. Save it as CSV (UTF-8) or xlsx.")
    if text.isascii() or used.startswith("utf") or (named and _codec(used) == _codec(named)):
        return text, ""
    if named:
        raise InputError(f"{path.name} is not {named} text. Name its true encoding, or save it as CSV (UTF-8).")
    return text, (
        f"{path.name} is not Unicode, and was read as {used}. If its letters look wrong, name its encoding, "
        f"as in '{path.name}#encoding=gbk', or save it as CSV (UTF-8)."
    )


def _codec(name: str) -> str:
    try:
        "a".encode(name)  # unlike a look-up, this also refuses codecs that are not for text
    except (LookupError, ValueError):
        raise InputError(
            f"'{name}' is not a known encoding. Some are gbk, big5, shift_jis, euc_kr, cp1250 and cp1251."
        ) from None
    return codecs.lookup(name).name


def escaped(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def unescaped(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Text that a spreadsheet would take for a formula gets an apostrophe, which our readers remove."""
    with atomic(path) as scratch:
        table.map(escaped).rename(columns=escaped).to_csv(scratch, index=False, lineterminator="\n")


def read_csv(path: Path) -> pd.DataFrame:
    """A file from `write_csv`, every cell as text."""
    check_size(path)
    try:
        text = path.read_bytes().decode("utf-8-sig")
        lines = [line for line in csv.reader(io.StringIO(text, newline=""), strict=True) if line]
    except (UnicodeDecodeError, csv.Error) as error:
        finding = str(error)
    else:
        if len(lines) < 2:
            finding = "it has no rows"
        elif ragged := [number for number, line in enumerate(lines, 1) if len(line) != len(lines[0])]:
            finding = f"row {ragged[0]} does not have the header's {len(lines[0])} cells"
        elif not text.endswith("\n"):
            finding = "its last row is cut short"
        else:
            header, *rows = ([unescaped(cell) for cell in line] for line in lines)
            return pd.DataFrame(rows, columns=header, dtype=str)
    raise InputError(f"{path} is damaged: {finding}. Restore it from a copy, or run the command that wrote it again.")
