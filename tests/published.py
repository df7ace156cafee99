"""Small synthetic files in the forms of the public data sets."""

import json

import numpy as np
import safetensors.torch
import torch
from phantoms import LPS, dicom_slices, phantom, save, save_dicom
from pydicom.uid import generate_uid

from voxwise.datasets.lld_mmri import PHASES


def official_crop(volume, box):
    """The challenge's rule, on a (z, y, x) array."""
    padded = np.pad(volume, ((0, 0), (16, 16), (16, 16)))
    return padded[
        max(box["z_min"] - 2, 0) : box["z_max"] + 3,
        box["y_min"] : box["y_max"] + 32,
        box["x_min"] : box["x_max"] + 32,
    ]


def lld_mmri_tree(root, layout, patients=("MR-1", "MR22")):
    """Writes one of the three layouts, and returns each (patient, phase)'s official crop."""
    random, annotation, crops = np.random.default_rng(0), {}, {}
    for category, patient in enumerate(patients):
        for index, phase in enumerate(PHASES):
            volume = random.integers(5, 900, (9, 44, 44)).astype(np.int16)
            box = {
                "x_min": 3 + index,
                "x_max": 21,
                "y_min": 18,
                "y_max": 25 + index,
                "z_min": index % 4,
                "z_max": 4 + index % 3,
            }
            slices = [
                box | {"slice_idx": box["z_min"], "x_max": 15},
                box | {"slice_idx": box["z_max"], "x_min": 12},
            ]
            lesion = {
                "category": 6 * (category % 2),
                "bbox": {"2D_box": slices, "3D_box": box if index % 2 else None},
            }
            annotation.setdefault(patient, []).append(
                {
                    "studyUID": "1.2",
                    "seriesUID": f"1.2.{index}",
                    "phase": phase,
                    "pixel_spacing": [0.7, 0.8],
                    "slice_spacing": 3,
                }
                | {"slice_thickness": 6, "origin": [0, 0, 0], "annotation": {"lesion": {"0": lesion}}}
            )
            crops[patient, PHASES[phase]] = official_crop(volume, box)
            name = {
                "whole": f"images/{patient}/1.2/1.2.{index}",
                "repack": f"images/{patient}_1_{phase.replace(' ', '')}_0000",
                "crops": f"classification_dataset/images/{patient}/{phase}",
            }[layout]
            save(
                root / f"{name}.nii.gz",
                (crops[patient, PHASES[phase]] if layout == "crops" else volume).T,
                LPS,
            )
    file = (
        root
        / {
            "whole": "labels/Annotation.json",
            "repack": "LLD_MMRI_Annotation.json",
            "crops": "classification_dataset/labels/labels.txt",
        }[layout]
    )
    file.parent.mkdir(exist_ok=True)
    file.write_bytes(
        b"MR-1 0\r\nMR22 6\r\n" if layout == "crops" else json.dumps({"Annotation_info": annotation}).encode()
    )
    return crops


def lidc_nodule(score, i, j, half, slices=(7, 8)):
    """A square outline on the pixels just outside a nodule of (2 * half - 1) squared pixels."""
    side = range(-half, half)
    ring = (
        [(s, -half) for s in side]
        + [(half, s) for s in side]
        + [(-s, half) for s in side]
        + [(-half, -s) for s in side]
    )
    edge = "".join(f"<edgeMap><xCoord>{i + x}</xCoord><yCoord>{j + y}</yCoord></edgeMap>" for x, y in ring or [(0, 0)])
    rois = "".join(
        f"<roi><imageZposition>{100 + 2.5 * k}</imageZposition><inclusion>TRUE</inclusion>{edge}</roi>" for k in slices
    )
    traits = f"<characteristics><malignancy>{score}</malignancy></characteristics>" if score else ""
    return f"<unblindedReadNodule><noduleID>n</noduleID>{traits}{rois}</unblindedReadNodule>"


def lidc_patient(root, patient, seed=0):
    """Four readers' outlines, of which the protocol keeps one malignant and one benign nodule."""
    uid = generate_uid()
    folder = save_dicom(
        root / patient / "study/series",
        dicom_slices(phantom(seed=seed), PatientID=patient, SeriesInstanceUID=uid),
    )
    sessions = [
        lidc_nodule((5, 4, 3, 3)[reader], 14, 7, (2, 2, 3, 4)[reader])
        + lidc_nodule(1, 4, 4, 2) * (reader < 3)
        + lidc_nodule(5, 4, 15, 2) * (reader < 2)
        + lidc_nodule(3, 19, 16, 2)
        + lidc_nodule(0, 10, 17, 0, [2])
        for reader in range(4)
    ]
    body = "".join(f"<readingSession>{session}</readingSession>" for session in sessions)
    (folder / "069.xml").write_text(
        f'<LidcReadMessage xmlns="http://www.nih.gov"><ResponseHeader>'
        f"<SeriesInstanceUid>{uid}</SeriesInstanceUid></ResponseHeader>{body}</LidcReadMessage>"
    )


def write_archive(path):
    random, arrays = np.random.default_rng(0), {}
    for split in ("train", "val", "test"):
        arrays[f"{split}_images"] = random.integers(256, size=(8, 6, 7, 8), dtype=np.uint8)
        arrays[f"{split}_labels"] = (np.arange(8) % 2)[:, None]
    np.savez_compressed(path, **arrays)
    return arrays


def write_dinov2(folder, channels):
    """Narrow random weights in the published layout."""
    torch.manual_seed(0)
    weights = {
        "embeddings.cls_token": torch.randn(1, 1, channels),
        "embeddings.position_embeddings": torch.randn(1, 1 + 11 * 11, channels),
    }

    def add(name, *shape):
        weights[f"{name}.weight"] = torch.randn(shape) / np.prod(shape[1:]) ** 0.5
        weights[f"{name}.bias"] = torch.randn(shape[0]) / 4

    add("embeddings.patch_embeddings.projection", channels, 3, 14, 14)
    add("layernorm", channels)
    for layer in (f"encoder.layer.{index}" for index in range(12)):
        for name in ("attention.query", "attention.key", "attention.value", "output.dense"):
            add(f"{layer}.attention.{name}", channels, channels)
        add(f"{layer}.mlp.fc1", 4 * channels, channels)
        add(f"{layer}.mlp.fc2", channels, 4 * channels)
        for branch in (1, 2):
            add(f"{layer}.norm{branch}", channels)
            weights[f"{layer}.layer_scale{branch}.lambda1"] = torch.rand(channels) / 2
    folder.mkdir(exist_ok=True)
    safetensors.torch.save_file(weights, folder / "model.safetensors")
    return folder
