"""Files on disk or inside a zip. A zip is read in memory, and never unpacked."""

import io
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any, BinaryIO

from voxwise.core import limits
from voxwise.core.errors import InputError
from voxwise.io.unreadable import reading

_DAMAGE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError)


@dataclass(frozen=True)
class File:
    path: Path
    member: zipfile.ZipInfo | None = None  # where `path` is a zip

    def __str__(self) -> str:
        return f"{self.member.filename} in {self.path}" if self.member else str(self.path)

    @property
    def size(self) -> int:
        return self.member.file_size if self.member else self.path.stat().st_size

    @property
    def folder(self) -> tuple[str, str]:
        """Its folder or its zip, and its folder within that zip."""
        if self.member:
            return str(self.path), PureWindowsPath(self.member.filename).parent.as_posix()
        return str(self.path.parent), ""


def is_zip(path: Path) -> bool:
    return path.suffix.lower() == ".zip" and path.is_file()


class Opener(ExitStack):
    """Keeps each zip open for the length of a `with` block, since opening one reads its whole directory."""

    def __init__(self) -> None:
        super().__init__()
        self._zips: dict[Path, zipfile.ZipFile] = {}

    def files(self, path: Path) -> list[File]:
        """The files in a zip, less the hidden ones that macOS adds; for anything else, the file itself."""
        if not is_zip(path):
            return [File(path)]
        members = [member for member in self._zip(path).infolist() if not member.is_dir() and not _hidden(member)]
        if len(members) > limits.SERIES_FILES or sum(member.file_size for member in members) > limits.ARCHIVE_BYTES:
            raise InputError(
                f"{path} holds more than the limit of {limits.SERIES_FILES:,} files or "
                f"{limits.ARCHIVE_BYTES // 2**30} GB. Unpack the series that you need."
            )
        return [File(path, member) for member in sorted(members, key=lambda member: member.filename)]

    @contextmanager
    def open(self, file: File, *signs_of_damage: type[Exception]) -> Iterator[BinaryIO]:
        with reading(file, *_DAMAGE, *signs_of_damage), self._stream(file) as stream:
            yield stream

    def _stream(self, file: File) -> BinaryIO:
        if file.member is None:
            return file.path.open("rb")
        try:
            member: Any = self._zip(file.path).open(file.member)
        except RuntimeError:
            raise InputError(
                f"{file.path} has a password, or a kind of compression that is not supported. Unpack it first."
            ) from None
        return io.BufferedReader(member)  # parsers step back a few bytes, which would otherwise inflate it anew

    def _zip(self, path: Path) -> zipfile.ZipFile:
        if path not in self._zips:
            with reading(path, ValueError, NotImplementedError, *_DAMAGE):
                self._zips[path] = self.enter_context(zipfile.ZipFile(path))
        return self._zips[path]


def _hidden(member: zipfile.ZipInfo) -> bool:
    parts = PureWindowsPath(member.filename).parts  # zips made on Windows may have either separator
    return any(part == "__MACOSX" or (part.startswith(".") and part != "..") for part in parts)
