"""Points saved by 3D Slicer, as `.mrk.json` or `.fcsv`."""

import csv
import json
import re
from dataclasses import replace

from voxwise.core.cohort import Frame, Point, Source
from voxwise.core.errors import InputError, some
from voxwise.io.text import decode

# Slicer before 4.11 wrote the frame of an .fcsv as a number.
_FRAMES: dict[str, Frame] = {"LPS": "lps", "RAS": "ras", "0": "ras", "1": "lps"}


def is_markups(cell: str) -> bool:
    return bool(re.search(r"\.(json|fcsv)(\s*#.*)?$", cell, re.IGNORECASE))


def read_point(source: Source) -> Point:
    """The file's only point, or the one named by `#point=`, in the frame that the file declares."""
    text, _ = decode(source)
    try:
        points = _from_fcsv(text) if source.path.suffix.lower() == ".fcsv" else _from_json(text)
    except (KeyError, ValueError, TypeError) as error:
        raise InputError(f"{source.path} is not a 3D Slicer point file with a frame ({error!r}).") from None
    wanted = source.select.get("point")
    chosen = [point for label, point in points if wanted is None or label.casefold() == wanted.casefold()]
    if len(chosen) != 1:
        labels = some(label for label, _ in points) or "none"
        raise InputError(f"{source} gives {len(chosen)} points. It holds: {labels}. Pick one with #point=NAME.")
    return replace(chosen[0], source=source)


def _point(position: list[str], frame: str) -> Point:
    x, y, z = map(float, position)
    return Point((x, y, z), _FRAMES[frame.upper()])


def _from_json(text: str) -> list[tuple[str, Point]]:
    return [
        (point.get("label", ""), _point(point["position"], markup["coordinateSystem"]))
        for markup in json.loads(text)["markups"]
        for point in markup.get("controlPoints", [])
        if point.get("positionStatus", "defined") == "defined"
    ]


def _from_fcsv(text: str) -> list[tuple[str, Point]]:
    header = dict(re.findall(r"^#\s*(\w+)\s*=\s*(\S+)", text, re.MULTILINE))
    lines = [line for line in text.splitlines() if line.strip() and not line.startswith("#")]
    rows = csv.DictReader(lines, header["columns"].split(","))
    return [(row["label"], _point([row[axis] for axis in "xyz"], header["CoordinateSystem"])) for row in rows]
