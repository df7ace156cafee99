"""Preparing lesion crops from whole synthetic 512x512x200 CT scans, against MONAI's best ordering.

MONAI loads, crops, then resamples, in as many worker processes as there are cores; it is given each lesion's
voxel index for free. voxwise runs its whole audit, with an empty cache and then a full one. Imports are left
out of both, and the files are in the page cache.
"""

import os
import statistics
import tempfile
import time
from pathlib import Path

import nibabel
import numpy as np
import pydicom
from common import publish
from monai import transforms
from monai.data import DataLoader, Dataset
from scipy import ndimage

from voxwise.api.cohorts import read_for_training
from voxwise.core.recipe import Columns, Recipe
from voxwise.io.nifti import write_nifti
from voxwise.io.table import read_table

SCANS, ROUNDS = 12, 3
AFFINE = np.diag([-0.7, -0.7, 1.5, 1])
CENTRE = (200, 300, 120)


def write_scans(folder, dicom=True):
    random = np.random.default_rng(0)
    anatomy = ndimage.zoom(random.normal(0, 300, (32, 32, 25)).astype(np.float32), (16, 16, 8), order=0)
    outside = np.hypot(*np.ogrid[-256:256, -256:256]) > 250
    base = np.asfortranarray(
        np.where(outside[..., None], -1024, anatomy + 15 * random.standard_normal(anatomy.shape, np.float32)),
        np.int16,
    )
    for index in range(SCANS):
        volume = base + np.int16(index)
        write_nifti(folder / f"{index}.nii.gz", volume, AFFINE)
        if not dicom:
            continue
        (folder / str(index)).mkdir()
        data = pydicom.Dataset()
        data.update(
            {
                "SOPClassUID": pydicom.uid.CTImageStorage,
                "Modality": "CT",
                "SeriesInstanceUID": pydicom.uid.generate_uid(),
            }
            | {
                "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
                "PixelSpacing": [0.7, 0.7],
                "SliceThickness": 1.5,
            }
            | {"RescaleSlope": 1, "RescaleIntercept": 0}
        )
        for k in range(volume.shape[2]):
            data.set_pixel_data(volume[:, :, k].T, "MONOCHROME2", 16)
            data.ImagePositionPatient, data.InstanceNumber = [0, 0, 1.5 * k], k + 1
            data.save_as(folder / str(index) / f"{k}.dcm", enforce_file_format=True)


def with_monai(paths, reader):
    pipeline = transforms.Compose(
        [
            transforms.LoadImage(reader=reader, ensure_channel_first=True, dtype=None),
            transforms.SpatialCrop(roi_center=CENTRE, roi_size=(72, 72, 34)),
            transforms.Spacing((1.25,) * 3, dtype=np.float32),
            transforms.ResizeWithPadOrCrop((40, 40, 40)),
        ]
    )
    assert len(list(DataLoader(Dataset(list(map(str, paths)), pipeline), num_workers=os.cpu_count()))) == len(paths)


def with_voxwise(table, cache):
    checked = read_for_training(
        read_table(table, Columns()), Recipe(shape=(32, 32, 32), spacing=(1.25,) * 3, measurements="none"), cache
    )
    assert len(checked.cases) == SCANS


def seconds_a_scan(work, *arguments):
    started = time.perf_counter()
    work(*arguments)
    return (time.perf_counter() - started) / SCANS


def measure(folder, name, ending, reader):
    paths, point = (
        [folder / f"{index}{ending}" for index in range(SCANS)],
        nibabel.affines.apply_affine(AFFINE, CENTRE),
    )
    (folder / "cases.csv").write_text(
        "label,image,point_ras\n" + "".join(f"a,{path},{' '.join(map(str, point))}\n" for path in paths)
    )
    times = []
    for _ in range(ROUNDS):
        cache = Path(tempfile.mkdtemp(dir=folder))
        peer = seconds_a_scan(with_monai, paths, reader)
        for path in folder.glob("*/*.dcm"):
            path.touch()  # so that no headers are remembered from the last round
        times.append([peer, *(seconds_a_scan(with_voxwise, folder / "cases.csv", cache) for _ in range(2))])
    peer, first, again = map(statistics.median, zip(*times, strict=True))
    return name, reader, f"{peer:.3f}", f"{first:.3f}", f"{peer / first:.1f}x", f"{again:.3f}"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write_scans(Path(scratch))
        formats = [
            (".nii.gz", ".nii.gz", "NibabelReader"),
            ("DICOM", "", "PydicomReader"),
            ("DICOM", "", "ITKReader"),
        ]
        header = ["files", "MONAI's reader", "MONAI, s a scan", "voxwise", "gain", "voxwise, second run"]
        publish("crops", header, (measure(Path(scratch), *item) for item in formats))
