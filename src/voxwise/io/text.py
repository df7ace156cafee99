"""Text files and CSV, in and out."""

import re
from pathlib import Path

import pandas as pd
from bs4 import UnicodeDammit

from voxwise.core import limits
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
    check_size(path)
    text = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "cp1252"]).unicode_markup
    if text is None or "\0" in text:
        raise InputError(f"{path} is not a text file. Save it as CSV (UTF-8) or xlsx.")
    return text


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
    return pd.read_csv(path, dtype=str, keep_default_na=False).map(unescaped)
