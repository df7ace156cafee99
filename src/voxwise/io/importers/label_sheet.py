"""Joining a user's label sheet to imported studies, by patient."""

import re
from collections import Counter, defaultdict
from pathlib import Path

from voxwise.core.cohort import UNSETTLED, Source, patient_key
from voxwise.core.errors import InputError, some
from voxwise.core.progress import say
from voxwise.core.recipe import Columns
from voxwise.io import roles
from voxwise.io.header import key
from voxwise.io.importers.rows import Row, relative
from voxwise.io.sheet import read_sheet


def read_labels(path: str | Path, columns: Columns, folder: Path) -> list[Row]:
    """The sheet's rows, with every column kept and paths made relative to `folder`."""
    source = Source.parse(str(path))
    sheet = read_sheet(source, roles.wanted_names(columns))
    if sheet.unread:
        raise InputError(f"{sheet.name} sheet {sheet.unread[0]}: {sheet.why_unread()}")
    if sheet.caution:
        say(sheet.caution)
    cells = roles.plain_cells(sheet, columns)
    for role in ("patient", "label"):
        if role not in cells:
            raise InputError(f"{sheet.name} has no column '{role}' among {some(sheet.header)}. Name it with --{role}.")
    rows = []
    for line in sheet.rows.values():
        row = {
            key(name): text
            for name, text in zip(sheet.header, line, strict=True)
            if name and not key(name).startswith("image")
        }
        for name, text in row.items():
            if name.startswith(("mask", "point")) and re.search(
                r"\.(nii|nrrd|mh[ad]|dcm|json|fcsv)|[/\\]", text, re.IGNORECASE
            ):
                file = Source.parse(text, source.path.parent)
                row[name] = relative(file.path, folder) + str(file).removeprefix(str(file.path))
        rows.append(row | {role: cell(line) for role, cell in cells.items()})
    return rows


def join(studies: list[Row], labels: list[Row]) -> list[Row]:
    """A row for each of a patient's lesions. Where several studies could be meant, the label is left unsettled."""
    # One spelling for each patient, and the scans' where they have one.
    spelling = {patient_key(row["patient"]): row["patient"] for row in reversed([*studies, *labels])}
    studies = [row | {"patient": spelling[patient_key(row["patient"])]} for row in studies]
    labels = [row | {"patient": spelling[patient_key(row["patient"])]} for row in labels]
    by_patient = defaultdict(list)
    for row in labels:
        by_patient[row["patient"]].append(row)
    counts = Counter(study["patient"] for study in studies)
    if missing := sorted(set(by_patient) - set(counts)):
        unpadded = {patient_key(name).lstrip("0") for name in counts}
        near = [name for name in missing if patient_key(name).lstrip("0") in unpadded]
        hint = f" {some(near)} would match but for leading zeros; correct the sheet." if near else ""
        say(f"{len(missing)} patients of the label sheet have no scan: {some(missing)}.{hint}")
    if unlabelled := sorted(set(counts) - set(by_patient)):
        say(f"{len(unlabelled)} patients have no row in the label sheet: {some(unlabelled)}.")

    dates = defaultdict(list)
    for study in studies:
        dates[study["patient"]].append(study["study_date"])
    rows = []
    for study in studies:
        own = dates[study["patient"]]
        for lesion in by_patient.get(study["patient"], [{"label": ""}]):
            date = "".join(filter(str.isdecimal, lesion.get("study_date", "")))[:8]
            if date and date in own and date != study["study_date"]:
                continue
            row = study | {"label": ""} | {name: text for name, text in lesion.items() if name != "study_date"}
            if row["label"] and (own.count(date) if date else len(own)) != 1:
                doubt = f"the sheet says {lesion['study_date']}" if date else "the sheet has no study_date"
                row["label"] = f"{UNSETTLED} {row['label']} ({doubt}; the studies are of {some(own)})"
            rows.append(row)
    return rows


def with_case_names(rows: list[Row]) -> list[Row]:
    """The patient's id, numbered where a patient has several rows."""
    totals, seen = Counter(row["patient"] for row in rows), Counter[str]()
    for row in rows:
        seen[row["patient"]] += 1
        row["case"] = row["case"] or row["patient"] + (f"-{seen[row['patient']]}" if totals[row["patient"]] > 1 else "")
    return rows
