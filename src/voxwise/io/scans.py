"""Opening a scan in any format."""

import os
import stat
from dataclasses import replace
from pathlib import Path

import numpy as np

from voxwise.core.cohort import Source
from voxwise.core.errors import InputError, some
from voxwise.core.grid import Grid
from voxwise.core.scan import Scan
from voxwise.io.detached import affine_file, data_files, pair_of
from voxwise.io.listing import files_in
from voxwise.io.plausible import LOST_HEADER, is_placeholder, too_large, too_small
from voxwise.io.unreadable import reading

_ENDINGS = {"nifti": (".nii", ".nii.gz"), "itk": (".nrrd", ".nhdr", ".mha", ".mhd"), "arrays": (".npz",)}
_DICOM_SELECTORS = {"series", "acquisition", "echo", "b"}


def file_format(path: Path) -> str:
    """`nifti`, `itk`, `arrays` or, since DICOM has no fixed ending, `dicom`."""
    with reading(path):
        name = "" if stat.S_ISDIR(path.stat().st_mode) else path.name.lower()
        if name and (pair := pair_of(path)) and pair[0].is_file():  # some scanners name DICOM slices `.img` too
            return "nifti"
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
        with reading(source.path):
            scan = with_stated_spacing(opener(source), source)
    except InputError as error:
        raise (error if str(source.path) in str(error) else InputError(f"{source}: {error}.")) from None
    return replace(scan, read=reading(source.path)(scan.read))


def with_stated_spacing(scan: Scan, source: Source) -> Scan:
    """Applies `#spacing=X Y Z`, for files whose header has lost the true voxel size. A size that cannot be true
    is refused, and one that looks like a default is noted.
    """
    if "spacing" not in source.select:
        if finding := too_large(scan.grid) or too_small(scan.grid):
            raise InputError(
                f"{source}: {finding}. The header's units are probably wrong. Mend them, or give the true voxel "
                "size in millimetres after the path, as in #spacing=0.7 0.7 2.5."
            )
        lost = is_placeholder(scan.grid) and LOST_HEADER not in scan.notes
        return replace(scan, notes=(*scan.notes, LOST_HEADER)) if lost else scan
    try:
        x, y, z = map(float, source.select["spacing"].split())
    except ValueError:
        x = y = z = 0
    if not min(x, y, z) > 0:
        raise InputError(f"{source}: write the spacing as three positive numbers, #spacing=0.7 0.7 2.5.")
    affine = scan.affine.copy()
    affine[:3, :3] *= np.array([x, y, z]) / scan.grid.spacing
    grid = Grid(scan.grid.shape, affine)
    if finding := too_large(grid):
        raise InputError(f"{source}: {finding}. Give #spacing in millimetres, and check the header's origin.")
    return replace(scan, grid=grid, notes=tuple(note for note in scan.notes if note != LOST_HEADER))


def files_of(source: Source) -> list[Path]:
    """Every file that reading `source` reads, or would read if it existed."""
    path = source.path
    if os.path.isdir(path):
        return files_in(path)
    try:
        pair = pair_of(path)
        others = [*pair, affine_file(pair[0])] if pair else [*files_in(path), *data_files(path)]
    except (InputError, OSError):  # reading it will say why it cannot be opened
        others = []
    return list(dict.fromkeys([path, *others]))


def stamp(source: Source) -> list[object]:
    """A value that changes whenever a file behind `source` does."""
    states = [(file.name, file.stat()) for file in files_of(source) if os.path.exists(file)]
    return [
        str(source),
        *((name, state.st_size, state.st_mtime_ns, state.st_ctime_ns) for name, state in states),
    ]
