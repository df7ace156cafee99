"""Small synthetic scans and tables, written with other libraries than the readers under test."""

import itertools

import nibabel
import numpy as np
import pandas as pd
import pydicom
import SimpleITK as sitk
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, generate_uid
from scipy.spatial.transform import Rotation

QUICK = {"width": 0.25, "epochs": 1, "folds": 2, "shape": (12, 12, 12), "batch": 4, "align": False}
LPS = np.diag([-1.0, -1, 1, 1])
SHAPE = (24, 20, 14)
AFFINE = np.array([[1.5, 0, 0, -40], [0, 2, 0, 15], [0, 0, 2.5, 100], [0, 0, 0, 1]])
BLOB = np.array([-19.0, 29, 120])  # RAS mm: the centre of voxel (14, 7, 8)
LAYOUTS = list(itertools.product(itertools.permutations(range(3)), itertools.product((1, -1), repeat=3)))


def world(shape, affine):
    return nibabel.affines.apply_affine(affine, np.moveaxis(np.indices(shape), 0, -1))


def distance(shape=SHAPE, affine=AFFINE, centre=BLOB):
    return np.linalg.norm(world(shape, affine) - centre, axis=-1)


def phantom(shape=SHAPE, affine=AFFINE, centre=BLOB, height=1000, seed=0):
    """One bright off-centre blob in faint noise."""
    noise = np.random.default_rng(seed).normal(0, 5, shape)
    return (height * np.exp(-(distance(shape, affine, centre) ** 2) / 32) + noise - 100).astype(np.int16)


def blob_position(array, affine):
    weights = (np.nan_to_num(array.astype(float), nan=-1e9) - 150).clip(0)
    return (world(array.shape, affine) * weights[..., None]).sum(axis=(0, 1, 2)) / weights.sum()


def oblique(affine=AFFINE, degrees=(12, -9, 20), about=BLOB):
    turn = np.eye(4)
    turn[:3, :3] = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix()
    turn[:3, 3] = about - turn[:3, :3] @ about
    return turn @ affine


def laid_out(array, affine, layout):
    """The same voxels at the same millimetres, stored in another order."""
    image = nibabel.Nifti1Image(array, affine).as_reoriented(np.array(layout).T)
    return np.asarray(image.dataobj), image.affine


def itk_image(array, affine):
    image, lps = sitk.GetImageFromArray(array.T, isVector=array.ndim == 4), LPS @ affine
    spacing = np.linalg.norm(lps[:3, :3], axis=0)
    image.SetSpacing(spacing.tolist())
    image.SetDirection((lps[:3, :3] / spacing).ravel().tolist())
    image.SetOrigin(lps[:3, 3].tolist())
    return image


def save(path, array, affine=AFFINE):
    path.parent.mkdir(parents=True, exist_ok=True)
    array = array.astype(np.uint8) if array.dtype == bool else array
    if ".nii" in path.name:
        nibabel.save(nibabel.Nifti1Image(array, affine), path)
    elif path.suffix:
        sitk.WriteImage(itk_image(array, affine), str(path))
    else:
        save_dicom(path, dicom_slices(array, affine))
    return path


def dicom_slices(array, affine=AFFINE, **tags):
    lps, slices = LPS @ affine, []
    spacing = np.linalg.norm(lps[:3, :3], axis=0)
    common = {
        "SOPClassUID": CTImageStorage,
        "StudyInstanceUID": generate_uid(),
        "SeriesInstanceUID": generate_uid(),
        "FrameOfReferenceUID": generate_uid(),
        "PatientID": "p",
        "Modality": "CT",
        "SeriesNumber": 1,
        "SeriesDescription": "phantom",
        "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
        "ImageOrientationPatient": (lps[:3, :2] / spacing[:2]).T.ravel().round(8).tolist(),
        "PixelSpacing": spacing[1::-1].round(6).tolist(),
        "SliceThickness": round(spacing[2], 4),
        "InstanceNumber": 1,
    }
    for k in range(array.shape[2]):
        data = pydicom.Dataset()
        data.update(common | tags)
        data.set_pixel_data(np.ascontiguousarray(array[:, :, k].T), "MONOCHROME2", 16)
        data.ImagePositionPatient = (lps @ (0, 0, k, 1))[:3].round(5).tolist()
        data.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        slices.append(data)
    return slices


def save_dicom(folder, slices, prefix=""):
    """Under shuffled names with no extension."""
    folder.mkdir(parents=True, exist_ok=True)
    for number, data in zip(np.random.default_rng(0).permutation(len(slices)), slices, strict=True):
        data.save_as(folder / f"{prefix}IM{number}", enforce_file_format=True)
    return folder


def write_cohort(folder, patients=8, seed=0, phases=("early", "late")):
    """The last phase's lesion is bright or dark by class; the other phases are alike in both."""
    rows = []
    for index in range(patients):
        name, label = f"s{seed}p{index}", ("dark", "bright")[index % 2]
        row = {"case": name, "patient": f"patient-{name}", "label": label}
        for number, phase in enumerate(phases):
            height = (-300, 300)[index % 2] if phase == phases[-1] else 150
            save(folder / f"{name}-{phase}.nii.gz", phantom(height=height, seed=[seed, index, number]))
            row[f"image_{phase}"] = f"{name}-{phase}.nii.gz"
        save(folder / f"{name}-mask.nii.gz", distance() < 5 + index // 2 % 3)
        rows.append(row | {"mask": f"{name}-mask.nii.gz"})
    pd.DataFrame(rows).to_csv(folder / "cases.csv", index=False)
    return folder / "cases.csv"


def edited(table, path, change):
    """A copy of a table with absolute paths, after `change` has had its way with the DataFrame."""
    rows = pd.read_csv(table, dtype=str, keep_default_na=False)
    for column in rows.filter(regex="^image|^mask$"):
        rows[column] = [str(table.parent / cell) for cell in rows[column]]
    changed = change(rows)
    (rows if changed is None else changed).to_csv(path, index=False)
    return path


def write_rows(folder, count, draw, spacing=2.0):
    """A table whose rows come from `draw(index, random)`. Cells that are arrays are saved, and named in the table."""
    rows = []
    for index in range(count):
        row = {"case": f"c{index}", "patient": f"{folder.name}-{index}"} | draw(
            index, np.random.default_rng([7, index])
        )
        size = row.pop("spacing", spacing)
        for column, cell in row.items():
            if isinstance(cell, np.ndarray):
                voxels = cell.astype(np.float32) if cell.dtype.kind == "f" else cell.astype(np.uint8)
                row[column] = save(folder / f"{index}-{column}.nii", voxels, np.diag([size, size, size, 1])).name
        rows.append(row)
    pd.DataFrame(rows).to_csv(folder / "cases.csv", index=False)
    return folder / "cases.csv"


def ball(side, radius, centre=None):
    centre = np.full(3, (side - 1) / 2) if centre is None else centre
    return distance((side,) * 3, np.eye(4), centre) <= radius


def auc_of(run, expert=None, split="cv"):
    return (run.metrics_by_expert[expert] if expert else run.metrics)[split]["auc"]["value"]
