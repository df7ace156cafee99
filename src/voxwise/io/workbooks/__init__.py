"""Workbooks (xlsx, xls and ods) as their spreadsheet program displays them."""

import io
import struct
import zipfile
import zlib
from pathlib import Path

import xlrd

from voxwise.core import limits
from voxwise.core.errors import InputError
from voxwise.io.workbooks import ods, xls, xlsx
from voxwise.io.workbooks.worksheet import Worksheet

_READERS = {"xlsx": xlsx.worksheets, "xls": xls.worksheets, "ods": ods.worksheets}
# The libraries have no error of their own for a file that stops short or holds nonsense.
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, SyntaxError, struct.error, xlrd.XLRDError),
    *(xlrd.compdoc.CompDocError, ArithmeticError, AssertionError, LookupError, RuntimeError, TypeError, ValueError),
)


def read_workbook(path: Path) -> list[Worksheet] | None:
    """Its worksheets, or None if it is no workbook. The content decides, since programs export text as `.xls`."""
    content = path.read_bytes()
    try:
        kind = xlrd.inspect_format(path, content)
        if kind is None:
            return None
        if kind not in _READERS:
            raise InputError(f"{path.name} is in a format that voxwise does not read. Save it as xlsx or CSV.")
        if kind != "xls" and _unpacked_size(content) > limits.TABLE_BYTES:
            raise InputError(
                f"{path.name} unpacks to more than the limit of {limits.TABLE_BYTES // 2**20} MB. Save it as CSV."
            )
        return _READERS[kind](content)
    except _DAMAGE as error:
        raise InputError(
            f"{path.name} cannot be opened as a workbook ({error}). It has a password, is another kind of document, "
            "or is incomplete. Save it again as xlsx or CSV, without a password."
        ) from None


def _unpacked_size(content: bytes) -> int:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return sum(part.file_size for part in archive.infolist() if part.filename.endswith(".xml"))
