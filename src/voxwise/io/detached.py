"""Scans whose header and voxels are in separate files."""

import re
from itertools import islice
from pathlib import Path

from voxwise.core import limits

_PAIR = re.compile(r"(.*)\.(hdr|img)(\.gz)?", re.IGNORECASE | re.DOTALL)
_DATA_FIELD = re.compile(rb"^(?:ElementDataFile\s*=|data ?file:)[ \t]*(.+?)[ \t\r]*$", re.MULTILINE | re.IGNORECASE)
_NUMBERED = re.compile(r"([^%]*%\d*d[^%]*?)\s+(-?\d+)\s+(-?\d+)\s+(-?[1-9]\d*)(\s+\d+)?")
_HEADER_BYTES = 2**23


def pair_of(path: Path) -> tuple[Path, Path] | None:
    """The `.hdr` and `.img` files of which `path` is one, whether or not the other exists. Either may be gzipped."""
    found = _PAIR.fullmatch(path.name)
    if not found:
        return None
    stem, half, packed = found[1], found[2].lower(), found[3] or ""
    ending = ".img" if half == "hdr" else ".hdr"
    # The named file's own compression comes first, since a folder may hold both `a.img` and `a.img.gz`.
    endings = [ending + packed, ending, ending + ".gz"]
    others = [path.with_name(stem + spelling) for ending in endings for spelling in (ending, ending.upper())]
    other = next((file for file in others if file.is_file()), others[0])
    return (path, other) if half == "hdr" else (other, path)


def data_files(header: Path) -> list[Path]:
    """The files that hold the voxels of a `.mhd` or `.nhdr` header: one, a list, or a numbered run."""
    if header.suffix.lower() not in (".mhd", ".nhdr") or not header.is_file():
        return []
    with header.open("rb") as file:
        text = file.read(_HEADER_BYTES)
    field = _DATA_FIELD.search(text)
    if not field or field[1].upper() == b"LOCAL":
        return []
    value = field[1].decode(errors="surrogateescape")
    if re.fullmatch(r"LIST(\s+\dD?)?", value):
        names = [line.strip() for line in text[field.end() :].decode(errors="surrogateescape").splitlines()]
    elif numbered := _NUMBERED.fullmatch(value):
        first, last, step = map(int, numbered.group(2, 3, 4))
        numbers = range(first, last + (1 if step > 0 else -1), step)
        names = [numbered[1] % number for number in islice(numbers, limits.SERIES_FILES)]
    else:
        names = [value]
    return [header.parent / name for name in names if name]
