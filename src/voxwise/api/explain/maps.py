"""A case's heat maps on its own scans: as files for a viewer, and as a figure."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from voxwise.api.predict import Model
from voxwise.core.cohort import Case, Source
from voxwise.core.errors import number
from voxwise.core.files import file_name
from voxwise.core.grid import Grid
from voxwise.core.plan import InputPlan
from voxwise.core.sampling import paint
from voxwise.core.scan import Scan
from voxwise.core.windows import GreyWindow, commonest, ct_window
from voxwise.data.cache import Cache
from voxwise.data.files import Files
from voxwise.data.placing import Placed, place
from voxwise.data.planes import Planes, inside
from voxwise.data.prepare import Prepared
from voxwise.experts.training_range import ct_presets
from voxwise.explanations.case import Explanation
from voxwise.explanations.methods import Method
from voxwise.io.nifti import write_nifti
from voxwise.io.scans import open_scan
from voxwise.reporting.case_figure import Triptych, write_case_figure


@dataclass(frozen=True)
class Explained:
    model: Model
    case: Case
    prepared: Prepared
    method: Method
    explanation: Explanation
    row: dict[str, Any]  # in explanations.csv

    @property
    def plan(self) -> InputPlan:
        return self.model.ensemble.card.inputs

    def input_grid(self, phase: str) -> Grid:
        """Where the network's input lies in that phase's own millimetres."""
        stored = Grid(self.plan.crop_shape, np.array(self.prepared.raw.facts.phases[phase].affine))
        return stored.window(np.subtract(stored.shape, self.plan.shape) // 2, self.plan.shape)

    def heat(self, phase: str) -> dict[str, Scan]:
        """The whole map under a blank name, then each branch's if there are several. Nothing without a network."""
        evidence = self.explanation.evidence
        if evidence is None or phase not in self.case.images:
            return {}
        maps = {"": evidence.heat} | (evidence.branches if len(evidence.branches) > 1 else {})
        index, affine = self.plan.phase_names.index(phase), self.input_grid(phase).affine
        return {name: Scan.of(own[index], affine) for name, own in maps.items()}


def map_files(folder: Path, case: Case, model: Model) -> list[Path]:
    """All that `write_maps` may write."""
    branches = [name for own in model.ensemble.networks()[:1] for name in ("", *own.network.streams)]
    return [_file(folder, branch, phase) for branch in branches for phase in case.images]


def _file(folder: Path, branch: str, phase: str) -> Path:
    return (folder / "branches" / branch if branch else folder) / f"{file_name(phase)}.nii.gz"


def write_maps(folder: Path, item: Explained) -> None:
    for phase, source in item.case.images.items() if item.explanation.evidence else ():
        # A viewer places the scan by its own header, whatever spacing the table states.
        in_header = Source(source.path, tuple(pair for pair in source.selectors if pair[0] != "spacing"))
        grid, affine = open_scan(source).grid, open_scan(in_header).affine
        for branch, heat in item.heat(phase).items():
            write_nifti(_file(folder, branch, phase), paint(heat, grid), affine, item.method.title, slope=1 / 255)


def write_picture(
    path: Path, own: Explained, other: Explained | None, window: GreyWindow | None, anatomical: bool
) -> None:
    """`window` is for CT. Without it, the one that suited the training cases is used."""
    plan, row = own.plan, own.row
    preset = own.model.ensemble.card.training_range.ct_window or commonest(ct_presets(own.prepared.raw.facts, plan))
    window = window or ct_window(preset or "soft-tissue")
    # The shifts between phases are known already.
    placed = place(own.case, Files(Cache(None)), plan.model_copy(update={"align": False}))
    triptychs = [triptych for phase, scan in placed.items() for triptych in _triptychs(phase, scan, own, other, window)]
    task = own.model.ensemble.task
    truth = f"True: {task.label_in_words(own.case.label)}. " if own.case.label else ""
    title = f"{truth}Predicted: {task.answer_in_words(row, own.model.ensemble.card.blend.calibration)}."
    evidence = task.evidence_in_words(row["explained"], row["rather_than"])
    legend = f"The network's evidence for {evidence} ({own.method.title})"
    write_case_figure(path, title, triptychs, legend if own.explanation.evidence else "", anatomical)


def _triptychs(
    phase: str, placed: Placed, own: Explained, other: Explained | None, ct: GreyWindow
) -> Iterator[Triptych]:
    """The plain scan, and then each map on it."""
    field = own.input_grid(phase)
    lesion = placed.lesion and placed.lesion.moved(np.array(own.prepared.raw.facts.phases[phase].shift))
    planes = Planes.through(inside(lesion) if lesion else _strongest(own, field), placed.scan, lesion, field)
    modality = next(item.modality for item in own.plan.phases if item.name == phase)
    window = ct if modality == "ct" else _own_window(planes, from_zero=modality == "pet")
    low, high = window
    shown = (
        f"level {(low + high) / 2:g} HU, width {high - low:g}"
        if modality == "ct"
        else f"{number(low)} to {number(high)}"
    )
    name = phase if len(own.plan.phases) > 1 else "Scan"
    plain = Triptych(
        f"{name} ({shown})", planes.voxels, planes.outlines, placed.scan.grid.spacing, window, modality == "pet"
    )
    change = own.row.get(f"change_without_{phase}", np.nan)
    yield (
        plain
        if np.isnan(change)
        else replace(
            plain, caption=f"{plain.caption}; without it, {own.model.ensemble.task.words.answer} {change:+.2g}"
        )
    )
    for item in filter(None, (own, other)):
        for branch, heat in item.heat(phase).items():
            parts = [
                "Evidence" if item is own else f"Evidence of {item.model.path.name}",
                branch and f"{branch} branch",
            ]
            if not branch and (weight := item.row.get(f"weight_{phase}")) is not None:
                parts.append(f"APSM weight {weight:.2f}")
            yield replace(plain, caption=", ".join(filter(None, parts)), heat=planes.sampled(heat))


def _strongest(own: Explained, field: Grid) -> np.ndarray:
    """Where a whole scan's planes meet: at the strongest evidence or, with no map, in the middle."""
    if own.explanation.evidence is None:
        return field.centre
    heat = own.explanation.evidence.heat.max(axis=0)
    return field.to_world(np.unravel_index(heat.argmax(), heat.shape))


def _own_window(planes: Planes, from_zero: bool) -> GreyWindow:
    values = np.concatenate([plane[np.isfinite(plane)] for plane in planes.voxels])
    low, high = np.percentile(values, [0.5, 99.7]) if values.size else (0, 1)
    low = 0 if from_zero else low
    return float(low), float(high if high > low else low + 1)
