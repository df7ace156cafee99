"""Exports and public data sets, as tables of cases. Paths in each table are relative to it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from voxwise.api.outputs import Inputs, check_outputs, renewed
from voxwise.core import limits
from voxwise.core.cohort import Source
from voxwise.core.errors import InputError
from voxwise.core.progress import say
from voxwise.core.recipe import Columns
from voxwise.datasets import lidc, lld_mmri
from voxwise.io.importers import label_sheet, pacs
from voxwise.io.importers.rows import Row
from voxwise.io.listing import files_in
from voxwise.io.roles import by_phase
from voxwise.io.text import write_csv


def import_dicom(
    folder: str | Path,
    out: str | Path,
    *,
    phase: dict[str, str] | list[str] | str | None = None,
    labels: str | Path | None = None,
    overwrite: bool = False,
    **columns: Any,
) -> pd.DataFrame:
    """A row for each study, or for each lesion in `labels`, whose `patient` and `label` columns can be named.

    `phase` maps each phase to a pattern for its series' description. A cell with several candidates begins
    with `??`. Every series is also listed in `<out>-series.csv`.
    """
    out = Path(out)
    inventory = out.with_name(f"{out.stem}-series.csv")
    lists = inventory.with_suffix("")
    inputs = _inputs(Path(folder), lists, labels)
    check_outputs([out], inputs, overwrite)
    patterns = by_phase(Columns.checked(image=phase or ["*"]).image)
    sheet = label_sheet.read_labels(labels, Columns.checked(**columns), out.parent) if labels else None
    with renewed(out.parent, [inventory.name], inputs, overwrite), renewed(lists, None, inputs, overwrite):
        found = pacs.find_series(Path(folder).resolve(), lists)
        write_csv(pd.DataFrame(pacs.series_rows(found, out.parent)), inventory)
    say(
        f"Found {len(found)} series of {len({item.series.patient for item in found})} patients; {inventory} lists them."
    )
    rows = pacs.study_rows(found, patterns, out.parent)
    for name, pattern in patterns.items():
        if absent := sum(not row[f"image_{name}".rstrip("_")] for row in rows):
            say(f"No series matches '{pattern}' in {absent} of {len(rows)} studies; those cells are blank.")
    rows = [row | {"label": ""} for row in rows] if sheet is None else label_sheet.join(rows, sheet)
    return _written(label_sheet.with_case_names(rows), out)


def import_lld_mmri(folder: str | Path, out: str | Path, *, overwrite: bool = False) -> pd.DataFrame:
    """LLD-MMRI in any of its three layouts, with true spacings and each phase's own box."""
    check_outputs([Path(out)], _inputs(Path(folder)), overwrite)
    return _written(lld_mmri.read_lld_mmri(Path(folder), Path(out).parent), Path(out))


def import_lidc(folder: str | Path, out: str | Path, *, overwrite: bool = False) -> pd.DataFrame:
    """TCIA's LIDC-IDRI download, with consensus masks written to `<out>-masks/`."""
    out = Path(out)
    masks = out.with_name(f"{out.stem}-masks")
    inputs = _inputs(Path(folder), masks)
    check_outputs([out], inputs, overwrite)
    with renewed(masks, None, inputs, overwrite):
        return _written(lidc.read_lidc(Path(folder).resolve(), out.parent, masks), out)


def _inputs(folder: Path, beside: Path | None = None, labels: str | Path | None = None) -> Inputs:
    """The label sheet and all in `folder`, but for what an earlier import may have put there: tables and `beside`."""

    def listed() -> Iterator[Path]:
        yield from [Source.parse(str(labels)).path] if labels else []
        for file in files_in(folder.resolve(), limits.EXPORT_FILES):
            if file.suffix.lower() != ".csv" and not (beside and file.parent == beside.resolve()):
                yield file

    return listed


def _written(rows: list[Row], out: Path) -> pd.DataFrame:
    if not rows:
        raise InputError("No case was found, so no table was written.")
    table = pd.DataFrame(rows).fillna("")
    write_csv(table, out)
    return table
