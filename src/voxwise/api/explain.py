"""Heat maps that overlay the original scans, and what each phase contributed."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from voxwise.api.outputs import check_outputs, reading
from voxwise.api.predict import Model, load
from voxwise.core.cohort import Case, Source
from voxwise.core.errors import InputError, Problem, some
from voxwise.core.files import file_name, file_names
from voxwise.core.grid import Grid, as_shape
from voxwise.core.labels import label_key
from voxwise.core.plan import InputPlan
from voxwise.core.recipe import Columns
from voxwise.core.sampling import paint
from voxwise.core.scan import Scan
from voxwise.data.prepare import Prepared
from voxwise.explanations.gradcam import Evidence, grad_cam
from voxwise.explanations.phases import apsm_weights, probabilities_without_each_phase
from voxwise.identity.overlap import NO_FOLD
from voxwise.io.nifti import write_nifti
from voxwise.io.scans import open_scan
from voxwise.io.text import write_csv
from voxwise.reporting.pictures import Picture, axial_views, telling_slice, write_sheet

_TABLE = "explanations.csv"


@dataclass(frozen=True)
class _Explained:
    plan: InputPlan
    case: Prepared
    evidence: Evidence | None  # None for a model with no network
    row: dict[str, Any]


def explain(
    run: str | Path,
    data: str | Path | None,
    out: str | Path,
    *,
    target: str | None = None,
    against: str | Path | None = None,
    overwrite: bool = False,
    device: str | None = None,
    **columns: Any,
) -> pd.DataFrame:
    """Writes `out/<case>/<phase>.nii.gz`, `out/<case>/heat-map.png` and `out/explanations.csv`, which it returns.

    High values are evidence for the predicted class, or for the class `target`. A training case is explained by
    the fold that held it out. Heat maps are the network's, so a model without one gets the rest.
    `against` is a second run, whose maps for the same class are set beside these.
    """
    model, out, options = load(run, device), Path(out), Columns.checked(**columns)
    rival = load(against, device) if against else None
    if target is not None and label_key(target) not in map(label_key, model.classes):
        raise InputError(f"{target} is not a class. The classes are {some(model.classes)}.")
    if rival and set(rival.classes) != set(model.classes):
        raise InputError(f"{against} has other classes ({some(rival.classes)}), so its maps cannot be compared.")
    if rival and not (model.ensemble.networks() and rival.ensemble.networks()):
        raise InputError("--against compares heat maps, so both models need a network.")
    cohort = model.cohort(data, options)
    theirs = rival.cohort(data, options) if rival else cohort
    folders = {case: out / name for case, name in file_names((case.name for case in cohort.cases), [_TABLE]).items()}
    planned = [file for case in cohort.cases for file in _files(folders[case.name], case, model)]
    if rival:
        planned += [
            file for case in theirs.cases for file in _files(folders.get(case.name, out) / "against", case, rival)
        ]
    check_outputs([out / _TABLE, *planned], reading(cohorts=[cohort, theirs], runs=[run, against]), overwrite)
    their_cases = {case.name: case for case in theirs.cases}

    failed: list[Problem] = list(cohort.problems)
    rows = []
    for case, prepared in model.prepared(cohort, failed):
        folder, own = folders[case.name], _explain(model, case, prepared, options, target)
        depth = telling_slice(own.evidence.heat, own.plan) if own.evidence else own.plan.shape[0] // 2
        sheet = {"Scan": _captioned(own, axial_views(prepared.crops, own.plan, depth), plain=bool(own.evidence))}
        _write_maps(folder, case, own)
        sheet |= _heat_rows(Path(run).resolve().name, own, depth)
        if rival and case.name in their_cases:
            for their_case, theirs_prepared in rival.prepared(replace(theirs, cases=(their_cases[case.name],)), failed):
                other = _explain(rival, their_case, theirs_prepared, options, own.row["explained"])
                _write_maps(folder / "against", their_case, other)
                sheet |= _heat_rows(f"against: {rival.path.name}", other, _same_slice(own, depth, other))
        title = f"{case.name}: evidence for {own.row['explained']} (p = {own.row['p_' + own.row['explained']]:.2f})"
        write_sheet(folder / "heat-map.png", title, sheet)
        rows.append({"row": case.row, "case": case.name, **own.row, "error": ""})
    if data is None and failed:
        raise InputError(failed[0].cause)
    rows += [{"row": problem.row, "case": problem.case, "error": problem.cause} for problem in failed]
    table = pd.DataFrame(rows).sort_values("row", kind="stable").drop(columns="row").reset_index(drop=True)
    write_csv(table, out / _TABLE)
    return table


def _files(folder: Path, case: Case, model: Model) -> list[Path]:
    """All that may be written for one case."""
    streams = [name for network in model.ensemble.networks()[:1] for name in network.network.streams]
    places = [folder, *(folder / "branches" / name for name in streams)] if streams else []
    return [
        folder / "heat-map.png",
        *(place / f"{file_name(phase)}.nii.gz" for place in places for phase in case.images),
    ]


def _explain(model: Model, case: Case, prepared: Prepared, options: Columns, target: str | None) -> _Explained:
    ensemble, card, (inputs, (doubts,)) = model.ensemble, model.ensemble.card, model.inputs([(case, prepared)], options)
    fold = min(ensemble.scans.folds_of([prepared.identity])[0] - {NO_FOLD}, default=None)
    probabilities = probabilities_without_each_phase(ensemble, inputs, fold)
    predicted = int(card.blend.calibration.decide(probabilities[:1])[0])
    index = predicted if target is None else list(map(label_key, model.classes)).index(label_key(target))
    row: dict[str, Any] = {
        "predicted": model.classes[predicted],
        "explained": model.classes[index],
        "by": "all folds" if fold is None else f"fold {card.fold_names[fold] if card.fold_names else fold}",
    }
    row |= {f"p_{name}": value for name, value in zip(model.classes, probabilities[0], strict=True)}
    weights = apsm_weights(ensemble, inputs, fold)
    for at, phase in enumerate(model.phases if len(model.phases) > 1 else ()):
        row[f"change_without_{phase}"] = probabilities[1 + at, index] - probabilities[0, index]
        row |= {} if weights is None else {f"weight_{phase}": weights[at]}
    row["unusual"] = doubts
    networks = ensemble.networks(fold)
    return _Explained(card.inputs, prepared, grad_cam(networks, prepared.crops, index) if networks else None, row)


def _input_grid(item: _Explained, phase: str) -> Grid:
    """Where the network's input lies in that phase's own millimetres."""
    stored, shape = np.array(item.plan.crop_shape), np.array(item.plan.shape)
    return Grid(as_shape(stored), np.array(item.case.raw.facts.phases[phase].affine)).window(
        (stored - shape) // 2, shape
    )


def _write_maps(folder: Path, case: Case, item: _Explained) -> None:
    if item.evidence is None:
        return
    maps = {folder: item.evidence.heat}
    if len(item.evidence.branches) > 1:
        maps |= {folder / "branches" / name: heat for name, heat in item.evidence.branches.items()}
    for phase, source in case.images.items():
        index, grid = item.plan.phase_names.index(phase), open_scan(source).grid
        # A viewer places the scan by its own header, whatever spacing the table states.
        in_header = Source(source.path, tuple(pair for pair in source.selectors if pair[0] != "spacing"))
        header_affine, crop_affine = open_scan(in_header).affine, _input_grid(item, phase).affine
        for place, heat in maps.items():
            painted = paint(Scan.of(heat[index], crop_affine), grid)
            write_nifti(place / f"{file_name(phase)}.nii.gz", painted, header_affine, "Grad-CAM", slope=1 / 255)


def _same_slice(own: _Explained, depth: int, other: _Explained) -> int:
    grid, theirs = (_input_grid(item, next(iter(item.case.raw.voxels))) for item in (own, other))
    point = grid.to_world((depth, grid.shape[1] / 2, grid.shape[2] / 2))
    return int(np.clip(round(theirs.to_index(point)[0]), 0, theirs.shape[0] - 1))


def _heat_rows(name: str, item: _Explained, depth: int) -> dict[str, list[Picture]]:
    """The summed map, then each branch's."""
    if item.evidence is None:
        return {}
    crops, branches = item.case.crops, item.evidence.branches
    rows = {name: _captioned(item, axial_views(crops, item.plan, depth, item.evidence.heat))}
    for branch, heat in branches.items() if len(branches) > 1 else ():
        rows[f"{name}\n{branch}"] = list(axial_views(crops, item.plan, depth, heat / max(heat.max(), 1e-30)).values())
    return rows


def _captioned(item: _Explained, views: dict[str, Picture], plain: bool = False) -> list[Picture]:
    """Unless `plain`, each phase's picture says its weight and its effect."""
    pictures = []
    for phase, picture in views.items():
        weight, change = (item.row.get(f"{column}_{phase}", np.nan) for column in ("weight", "change_without"))
        lines = [picture.caption]
        if not plain and not np.isnan(weight):
            lines.append(f"APSM weight {weight:.2f}")
        if not plain and not np.isnan(change):
            lines.append(f"without it, p {change:+.2f}")
        pictures.append(replace(picture, caption="\n".join(lines)))
    return pictures
