"""LLD-MMRI (Lou et al.; CC BY-NC 4.0), in any of its three layouts."""

import json
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from voxwise.core.cohort import Source
from voxwise.core.errors import InputError
from voxwise.io.importers.rows import Row, numbers, relative
from voxwise.io.scans import open_scan
from voxwise.io.text import read_text

# In the order of the challenge's class numbers.
CLASSES = ("haemangioma", "cholangiocarcinoma", "abscess", "metastasis", "cyst", "FNH", "HCC")
PHASES = {
    "T2WI": "t2wi",
    "DWI": "dwi",
    "In Phase": "in_phase",
    "Out Phase": "out_phase",
    "C-pre": "pre",
    "C+A": "arterial",
    "C+V": "venous",
    "C+Delay": "delayed",
}
_MARGIN = np.array([16, 16, 2])  # what the official crop adds around a box, in (x, y, z)


def read_lld_mmri(root: Path, table_folder: Path) -> list[Row]:
    """Whole scans are preferred to ready crops, since only they keep their millimetres."""
    annotations = sorted(path for path in root.rglob("*Annotation.json") if not path.name.startswith("."))
    lists = {path.stem: _labels(path) for path in sorted(root.rglob("labels/*.txt"))}
    files = {path.relative_to(root).parts[-3:]: path for path in sorted(root.rglob("*.nii.gz"))}
    rows = _from_annotation(annotations[0], files, table_folder) if annotations else {}
    rows = rows or _from_crops(files, table_folder)
    if not rows:
        raise InputError(
            f"{root} holds no LLD-MMRI scans. Expected images/ beside Annotation.json or "
            "LLD_MMRI_Annotation.json, or classification_dataset/images/<patient>/<phase>.nii.gz."
        )
    for case, row in rows.items():
        known = [labels[case] for labels in lists.values() if labels.get(case, "")]
        row["label"] = row.get("label") or (known[0] if known else "")
        row |= _split(str(row["patient"]), lists)
    columns = ["case", "patient", "label", "split", "fold"]
    columns += [f"{role}_{phase}" for role in ("image", "box_voxel") for phase in PHASES.values()]
    used = [
        column for column in columns if column in ("case", "label") or any(row.get(column) for row in rows.values())
    ]
    return [{column: ({"case": case} | row).get(column, "") for column in used} for case, row in sorted(rows.items())]


def _class(number: int) -> str:
    return CLASSES[number] if 0 <= number < len(CLASSES) else ""


def _labels(path: Path) -> dict[str, str]:
    return {
        case: _class(int(label)) for case, label in re.findall(r"^(\S+)\s+(-?\d+)\s*$", read_text(path), re.MULTILINE)
    }


def _split(patient: str, lists: dict[str, dict[str, str]]) -> Row:
    """The challenge's own parts: `labels` trains, in its folds; `labels_val*` and `labels_test*` are held out."""
    names = [name for name, labels in lists.items() if patient in labels]
    folds = [name.removeprefix("val_fold") for name in names if name.startswith("val_fold")]
    for split in ("test", "val"):
        if any(name.startswith(f"labels_{split}") for name in names):
            return {"split": split}
    return {
        "split": "train" if names else "test" if lists else "",
        "fold": folds[0] if len(folds) == 1 else "",
    }


def _from_annotation(path: Path, files: dict[tuple[str, ...], Path], folder: Path) -> dict[str, Row]:
    whole = {parts: file for parts, file in files.items() if len(parts) == 3}
    repacked = {
        (found[1], found[2]): file
        for file in files.values()
        if (found := re.fullmatch(r"(MR-?\d+)_\d+_(.+)_0000\.nii\.gz", file.name))
    }
    rows: dict[str, Row] = defaultdict(dict)
    any_found = False
    try:
        for patient, series in json.loads(path.read_bytes())["Annotation_info"].items():
            for item in series:
                parts = (patient, item["studyUID"], f"{item['seriesUID']}.nii.gz")
                file = whole.get(parts) or repacked.get((patient, item["phase"].replace(" ", "")))
                any_found |= file is not None
                # A file that is missing keeps its expected path, so that training names it.
                image = relative(file or path.parent.parent.joinpath("images", *parts), folder)
                phase = PHASES[item["phase"]]
                spacing = numbers([*item["pixel_spacing"], abs(float(item["slice_spacing"]))])
                for index, lesion in item["annotation"]["lesion"].items():
                    rows[patient if int(index) == 0 else f"{patient}_{index}"] |= {
                        "patient": patient,
                        "label": _class(int(lesion["category"])),
                        f"image_{phase}": f"{image}#spacing={spacing}",
                        f"box_voxel_{phase}": numbers(_box(lesion["bbox"])),
                    }
    except (KeyError, ValueError, TypeError) as error:
        raise InputError(f"{path} is not in LLD-MMRI's form ({error!r}).") from None
    return rows if any_found else {}


def _box(bbox: dict[str, Any]) -> list[int]:
    """First and last voxel. In the annotation `z_max` is inclusive, but `x_max` and `y_max` are not."""
    boxes = (
        [bbox["3D_box"]]
        if bbox.get("3D_box")
        else [box | {"z_min": box["slice_idx"], "z_max": box["slice_idx"]} for box in bbox["2D_box"]]
    )
    first = [min(int(box[f"{axis}_min"]) for box in boxes) for axis in "xyz"]
    return first + [max(int(box[f"{axis}_max"]) for box in boxes) - (axis != "z") for axis in "xyz"]


def _from_crops(files: dict[tuple[str, ...], Path], folder: Path) -> dict[str, Row]:
    """A ready crop has no origin, so each phase gets the box that it was cut around."""
    rows: dict[str, Row] = defaultdict(dict)
    for file in files.values():
        if phase := PHASES.get(file.name.removesuffix(".nii.gz")):
            last = np.array(open_scan(Source(file)).grid.shape) - 1
            margin = np.minimum(_MARGIN, last // 2)
            rows[file.parent.name] |= {
                "patient": file.parent.name.split("_")[0],
                f"image_{phase}": relative(file, folder),
                f"box_voxel_{phase}": numbers([*margin, *(last - margin)]),
            }
    return rows
