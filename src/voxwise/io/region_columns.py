"""Masks and coordinates under other headings, which a table with no region would otherwise lose without a word."""

import re
from collections.abc import Collection
from pathlib import Path

from voxwise.core.cohort import SHARED
from voxwise.core.errors import InputError
from voxwise.core.progress import say
from voxwise.io.header import key
from voxwise.io.roles import Cell
from voxwise.io.sheet import Sheet, names_file, sample

# Not `liver_mask` or `brain_mask`, which may not be the lesion.
_MASK = re.compile(
    r"((lesion|tumou?r|nodule)_?)?(seg|segmentation|mask|roi|voi|label_?map|contour|annotation)s?"
    r"(_(?!(path|file|filename)$)(?P<phase>.+?))??(_?(path|file|filename))?"
)
_NOT_A_POSITION = re.compile(
    r"spac|size|shape|dim|res(ol|_|$)|origin|diam|extent|fov|matrix|thick|orient|direction|length|axes|date|time"
)
_NUMBER = r"[-+\u2212]?\d+([.,]\d+)?(e[-+]?\d+)?"
_TRIPLE = re.compile(rf"[\s\[(]*{_NUMBER}([\s,;\[\]()]+{_NUMBER}){{2}}(([\s,;\[\]()]+{_NUMBER}){{3}})?[\s\])]*")
_WAY_OUT = "To classify whole scans, say --region whole."


def find_masks(sheet: Sheet, unused: list[int], scans: dict[str, Cell], folder: Path) -> dict[str, Cell]:
    """Mask columns by phase, where their headings leave no doubt. Any other sign of a region is refused."""
    files = [index for index in unused if _names_other_files(sheet, index, scans.values(), folder)]
    masks = {}
    for index in files:
        named = _MASK.fullmatch(key(sheet.header[index]))
        if named and (phase := named["phase"] or SHARED) in (SHARED, *scans):
            masks[phase] = index
    doubtful = [index for index in files if index not in masks.values()]
    if doubtful and (not masks or any(_MASK.search(key(sheet.header[index])) for index in doubtful)):
        raise InputError(
            f"{sheet.name} marks no lesion, but names other files under {' and '.join(map(sheet.title, files))}. "
            f"Name the lesion's column with --mask, or with --point for 3D Slicer points. {_WAY_OUT}"
        )
    if masks:
        say(f"Taking {' and '.join(map(sheet.title, masks.values()))} as the mask.")
    else:
        _refuse_coordinates(sheet, unused)
    return {phase: Cell.of(index) for phase, index in masks.items()}


def _names_other_files(sheet: Sheet, index: int, scans: Collection[Cell], folder: Path) -> bool:
    """Not counting a phase that is not used, or a column that repeats the scan's own file name or folder."""
    name = key(sheet.header[index])
    if name.startswith("image") and not _MASK.search(name):
        return False
    bare_folder = bool(_MASK.fullmatch(name))
    rows = (row for row in sheet.rows.values() if row[index])
    others = (row[index] for row in rows if not any(_is_part(row[index], scan(row)) for scan in scans))
    return any(names_file(text, folder, bare_folder) for text in sample(others))


def _is_part(text: str, path: str) -> bool:
    part, whole = (name.replace("\\", "/").strip("/") for name in (text, path))
    return f"/{whole}".endswith(f"/{part}") or whole.startswith(f"{part}/")


def _refuse_coordinates(sheet: Sheet, unused: list[int]) -> None:
    cells = {
        key(sheet.header[index]): (index, own)
        for index in unused
        if not _NOT_A_POSITION.search(key(sheet.header[index]))
        and (own := sample(row[index] for row in sheet.rows.values()))
    }

    def mostly(pattern: str | re.Pattern[str], name: str) -> bool:
        own = cells[name][1] if name in cells else []
        return sum(bool(re.fullmatch(pattern, text)) for text in own) > len(own) / 2

    for name, (index, _) in cells.items():
        # Such as x and y, coordX and coordY, or x_min and y_min.
        twins = [f"{name[:at]}y{name[at + 1 :]}" for at, letter in enumerate(name) if letter == "x"]
        if mostly(_TRIPLE, name) or (mostly(_NUMBER, name) and any(mostly(_NUMBER, twin) for twin in twins)):
            raise InputError(
                f"{sheet.name} marks no lesion, but {sheet.title(index)} looks like coordinates, whose frame is "
                "unknown. Name the columns with --point-lps, --point-ras or --point-voxel, as in "
                f"--point-lps '{{x}} {{y}} {{z}}', or with --box-lps, --box-ras or --box-voxel. {_WAY_OUT}"
            )
