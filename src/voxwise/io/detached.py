"""Scans whose header and voxels are in separate files."""

import re
from itertools import islice
from pathlib import Path

from voxwise.core import limits
from voxwise.io.unreadable import reading

_PAIR = re.compile(r"(.*)\.(hdr|img)(\.gz)?", re.IGNORECASE | re.DOTALL)
_DATA_FIELD = re.compile(r"^(ElementDataFile\s*=|data ?file:)[ \t]*(.+?)[ \t\r]*$", re.MULTILINE | re.IGNORECASE)
_LIST = re.compile(r"LIST(?P<dimensions>\s+\dD?)?")
_NUMBERED = re.compile(r"([^%]*%\d{0,2}d[^%]*?)\s+(-?\d+)\s+(-?\d+)\s+(-?[1-9]\d*)(?P<dimensions>\s+\d+)?")
_NRRD_END = re.compile(rb"\r?\n")
_METAIMAGE_END = re.compile(rb"ElementDataFile\s*=\s*LOCAL\s*", re.IGNORECASE)
_LINE_BYTES = 2**20


def pair_of(path: Path) -> tuple[Path, Path] | None:
    """The `.hdr` and `.img` files of which `path` is one, whether or not the other exists. Either may be gzipped."""
    found = _PAIR.fullmatch(path.name)
    if not found:
        return None
    return (path, _beside(path, ".img")) if found[2].lower() == "hdr" else (_beside(path, ".hdr"), path)


def affine_file(header: Path) -> Path:
    """Where SPM keeps the orientation that an Analyze header cannot hold."""
    return _beside(header, ".mat")


def _beside(path: Path, ending: str) -> Path:
    """The named file's own compression comes first, since a folder may hold both `a.img` and `a.img.gz`."""
    found = _PAIR.fullmatch(path.name)
    assert found
    endings = [ending + (found[3] or ""), ending, ending + ".gz"]
    others = [path.with_name(found[1] + spelling) for ending in endings for spelling in (ending, ending.upper())]
    return next((file for file in others if file.is_file()), others[0])


def data_files(header: Path) -> list[Path]:
    """The files that hold the voxels of a `.mhd` or `.nhdr` header: one, a list, or a numbered run."""
    if header.suffix.lower() not in (".mhd", ".nhdr", ".mha", ".nrrd") or not header.is_file():
        return []
    field = _DATA_FIELD.search(text := header_text(header))
    if not field or field[2].upper() == "LOCAL":
        return []
    if _LIST.fullmatch(field[2]):
        names = [line.strip() for line in text[field.end() :].splitlines()]
    elif numbered := _NUMBERED.fullmatch(field[2]):
        first, last, step = map(int, numbered.group(2, 3, 4))
        numbers = range(first, last + (1 if step > 0 else -1), step)
        names = [numbered[1] % number for number in islice(numbers, limits.SERIES_FILES)]
    else:
        names = [field[2]]
    return [header.parent / name for name in names if name]


def with_data_files(header: Path, names: list[str]) -> bytes:
    """A detached header whose data files have other names."""
    text = header_text(header)
    field = _DATA_FIELD.search(text)
    assert field
    listed = _LIST.fullmatch(field[2])
    value = names[0]
    if several := listed or _NUMBERED.fullmatch(field[2]):
        value = "\n".join([f"LIST{several['dimensions'] or ''}", *names])
    others = text[: field.start()] + ("" if listed else text[field.end() + 1 :])
    return f"{others.rstrip()}\n{field[1]} {value}\n".encode(errors="surrogateescape")


def header_text(path: Path) -> str:
    """The header of a NRRD or MetaImage file, which ends at a blank line or where its voxels begin."""
    with reading(path), path.open("rb") as file:
        lines = [file.readline(_LINE_BYTES)]
        end = _NRRD_END if lines[0].startswith(b"NRRD") else _METAIMAGE_END
        while lines[-1].endswith(b"\n") and not end.fullmatch(lines[-1]) and len(lines) < limits.SERIES_FILES:
            lines.append(file.readline(_LINE_BYTES))
    return b"".join(lines).decode(errors="surrogateescape")
