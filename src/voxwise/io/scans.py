"""Opening a scan in any format."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from voxwise.core.cohort import Source
from voxwise.core.errors import InputError, some
from voxwise.core.grid import Grid
from voxwise.core.scan import Scan
from voxwise.io.detached import data_files, pair_of
from voxwise.io.listing import files_in

_ENDINGS = {"nifti": (".nii", ".nii.gz"), "itk": (".nrrd", ".nhdr", ".mha", ".mhd"), "arrays": (".npz",)}
_DICOM_SELECTORS = {"series", "acquisition", "echo", "b"}


def file_format(path: Path) -> str:
    """`nifti`, `itk`, `arrays` or, since DICOM has no fixed ending, `dicom`."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Paths in a table are relative to the table.")
    name = "" if path.is_dir() else path.name.lower()
    return next((kind for kind, endings in _ENDINGS.items() if name.endswith(endings)), "dicom")


def open_scan(source: Source) -> Scan:
    """Reads the header now and the voxels on demand."""
    kind = file_format(source.path)
    if kind != "dicom" and (misplaced := _DICOM_SELECTORS & set(source.select)):
        raise InputError(f"{source}: only DICOM has {some(misplaced)}. Pick a 4D file's part with #volume=N.")
    # Each reader's library is slow to import, and most cohorts need only one.
    if kind == "nifti":
        from voxwise.io.nifti import open_nifti as opener
    elif kind == "itk":
        from voxwise.io.itk import open_itk as opener
    elif kind == "arrays":
        from voxwise.io.arrays import open_array as opener
    else:
        from voxwise.io.dicom.reader import open_dicom as opener
    try:
        return with_stated_spacing(opener(source), source)
    except InputError as error:
        raise (error if str(source.path) in str(error) else InputError(f"{source}: {error}.")) from None


def with_stated_spacing(scan: Scan, source: Source) -> Scan:
    """Applies `#spacing=X Y Z`, for files whose header has lost the true voxel size."""
    if "spacing" not in source.select:
        return scan
    try:
        x, y, z = map(float, source.select["spacing"].split())
    except ValueError:
        x = y = z = 0
    if not min(x, y, z) > 0:
        raise InputError(f"{source}: write the spacing as three positive numbers, #spacing=0.7 0.7 2.5.")
    affine = scan.affine.copy()
    affine[:3, :3] *= np.array([x, y, z]) / scan.grid.spacing
    return replace(scan, grid=Grid(scan.grid.shape, affine))


def files_of(source: Source) -> list[Path]:
    """Every file that reading `source` reads, or would read if it existed."""
    path = source.path
    if path.is_dir():
        return files_in(path)
    return list(dict.fromkeys([path, *files_in(path), *data_files(path), *(pair_of(path) or ())]))


def stamp(source: Source) -> list[object]:
    """A value that changes whenever a file behind `source` does."""
    states = [(file.name, file.stat()) for file in files_of(source) if file.exists()]
    return [
        str(source),
        *((name, state.st_size, state.st_mtime_ns, state.st_ctime_ns) for name, state in states),
    ]
