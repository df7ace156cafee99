"""A synthetic three-phase liver CT cohort. No patient is behind any of it."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy import ndimage

from voxwise.core.grid import Grid, as_shape
from voxwise.core.progress import track
from voxwise.io.nifti import write_nifti
from voxwise.io.text import write_csv

PHASES = ("arterial", "venous", "delayed")
# Brighter (+) or darker (-) than the liver in each phase. Any one phase shows two of the classes alike;
# any two phases tell all three apart.
ENHANCEMENT = {"HCC": (+1, -1, -1), "haemangioma": (+1, +1, +1), "cholangiocarcinoma": (-1, -1, +1)}
_LIVER_HU = (70, 110, 90)
_FIELD_MM = np.array([96.0, 96.0, 84.0])


def file_list(patients: int) -> list[str]:
    """What `write_cohort` writes."""
    scans = [f"{_patient(index)}/{name}.nii.gz" for index in range(patients) for name in (*PHASES, "lesions")]
    return ["cases.csv", *scans]


def _patient(index: int) -> str:
    return f"synthetic-{index + 1:03}"


def write_cohort(folder: Path, patients: int = 90, seed: int = 0) -> Path:
    """Writes scans, masks and `cases.csv`, and returns the table's path. Every fourth patient has two lesions."""
    rows = []
    with track("Writing synthetic scans", patients) as advance:
        for index in range(patients):
            random = np.random.default_rng([seed, index])
            patient = _patient(index)
            labels = [list(ENHANCEMENT)[index % 3], *random.choice(list(ENHANCEMENT), int(index % 4 == 0))]
            _write_patient(folder / patient, labels, random)
            images = {f"image_{phase}": f"{patient}/{phase}.nii.gz" for phase in PHASES}
            rows += [
                {"case": f"{patient}-{value}", "patient": patient, "label": label, **images}
                | {"mask": f"{patient}/lesions.nii.gz", "mask_value": value, "synthetic": "yes"}
                for value, label in enumerate(labels, 1)
            ]
            advance()
    write_csv(pd.DataFrame(rows), folder / "cases.csv")
    return folder / "cases.csv"


def _write_patient(folder: Path, labels: list[str], random: np.random.Generator) -> None:
    origin = random.uniform(-100, 100, 3)
    direction = random.normal(size=3) * (1, 1, 0.3)
    lesions = [
        (
            side * 18 * direction / np.linalg.norm(direction),
            random.uniform(6, 13) * random.uniform(0.85, 1.15, 3),
        )
        for side in (1, -1)[: len(labels)]
    ]
    texture, perfusion = ndimage.gaussian_filter(random.normal(size=(24, 24, 24)), 1), random.normal(0, 8)
    for phase, name in enumerate(PHASES):
        # Each phase has its own voxel size and origin, as reconstructions do.
        spacing = np.array([*[random.uniform(1.2, 1.5)] * 2, 3.0])
        shape = as_shape(_FIELD_MM / spacing)
        affine = np.diag([*spacing * (-1, -1, 1), 1])
        affine[:3, 3] = origin + _FIELD_MM / 2 * (1, 1, -1) + random.uniform(-2, 2, 3)
        at = Grid(shape, affine).to_world(np.indices(shape).reshape(3, -1).T) - origin
        pattern = ndimage.map_coordinates(texture, (at / 4.5 + 12).T, order=1, mode="nearest")
        liver = _LIVER_HU[phase] + perfusion + random.normal(0, 5)
        hu = liver + 30 * pattern + 80 * (pattern > 0.32)  # parenchyma, and vessels
        hu = np.where(np.linalg.norm(at / (52, 46, 60), axis=1) < 1, hu, -90)  # fat beyond the capsule
        mask = np.zeros(len(at), np.uint8)
        for value, (label, (centre, radii)) in enumerate(zip(labels, lesions, strict=True), 1):
            depth = 1 + 0.4 * pattern - np.linalg.norm((at - centre) / radii, axis=1)
            inside = np.clip(depth * 6 + 0.5, 0, 1)
            hu += inside * (liver + ENHANCEMENT[label][phase] * random.uniform(18, 50) - hu)
            mask[depth > 0] = value
        hu += random.normal(0, 12, len(at))
        write_nifti(folder / f"{name}.nii.gz", hu.reshape(shape).astype(np.int16), affine, "synthetic")
        if phase == 0:
            write_nifti(folder / "lesions.nii.gz", mask.reshape(shape), affine, "synthetic")
