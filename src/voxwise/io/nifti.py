"""NIfTI-1 and NIfTI-2. Headers are nibabel's business; the voxels are inflated by ISA-L, which is faster."""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO, Any

import nibabel
import numpy as np
from isal import igzip, isal_zlib
from nibabel.spatialimages import HeaderDataError

from voxwise.core import limits
from voxwise.core.cohort import Source
from voxwise.core.errors import InputError
from voxwise.core.files import atomic
from voxwise.core.grid import LPS_TO_RAS, Grid, as_shape
from voxwise.core.scan import Scan, Window
from voxwise.io.parts import volume_index

_CHUNK = 2**20
_DAMAGE: Any = (OSError, EOFError, KeyError, ValueError, isal_zlib.error, HeaderDataError)
_MILLIMETRES_PER_UNIT = {1: 1000.0, 3: 0.001}  # NIfTI's codes for metres and microns


def open_nifti(source: Source) -> Scan:
    path = source.path
    with _stream(path) as file:
        start = file.read(nibabel.Nifti2Header.sizeof_hdr)
        kind = nibabel.Nifti2Header if nibabel.Nifti2Header.may_contain_header(start) else nibabel.Nifti1Header
        if not kind.may_contain_header(start):
            raise InputError(f"{path} is not a NIfTI file.")
        header = kind(start[: kind.sizeof_hdr], check=False)
        header["pixdim"][0] = -1 if header["pixdim"][0] < 0 else 1  # the standard reads a qfac of 0 as 1
        sizes, dtype = header.get_data_shape(), header.get_data_dtype()
        slope, intercept = header.get_slope_inter()
        affine = header.get_best_affine()
    shape = as_shape((*sizes, 1, 1)[:3])
    limits.check_voxels(shape, path)
    if dtype.kind not in "iuf":
        raise InputError(f"{path} holds colour or complex voxels, not one intensity each.")
    volume = volume_index(source, math.prod(sizes[3:]))
    itk_affines = _itk_affines(header)
    for matrix in (affine, *itk_affines):
        matrix[:3] *= _MILLIMETRES_PER_UNIT.get(int(header["xyzt_units"]) % 8, 1.0)
    offset = max(header.get_data_offset(), kind.single_vox_offset) + volume * math.prod(shape) * dtype.itemsize

    @cache
    def stored() -> np.ndarray:
        voxels = np.empty(shape[::-1], dtype)
        buffer = voxels.reshape(-1).view(np.uint8).data
        with _stream(path) as file:
            file.seek(offset)
            for at in range(0, len(buffer), _CHUNK):
                part = buffer[at : at + _CHUNK]
                if file.readinto(part) < len(part):  # type: ignore[attr-defined]
                    raise EOFError("it ends before its last voxel")
            file.seek(0, io.SEEK_END)  # gzip's checksum is verified on reaching the end
        return voxels.T

    def read(window: Window) -> np.ndarray:
        voxels = stored()[window].astype(dtype.newbyteorder("="), copy=False)
        if slope is None or (slope, intercept) == (1, 0):
            return voxels
        return voxels.astype(np.float32) * np.float32(slope) + np.float32(intercept)

    oriented = header["sform_code"] or header["qform_code"]
    notes = () if oriented else (f"{path.name} states no orientation, so its axes are taken as L, A, S",)
    return Scan(Grid(shape, affine), read, itk_affines=itk_affines, notes=notes)


def _itk_affines(header: Any) -> tuple[np.ndarray, ...]:
    """ITK often takes the qform where nibabel takes the sform, and always takes the voxel size from pixdim."""
    sizes = np.append(np.abs(header["pixdim"][1:4]), 1)
    affines = [] if header["sform_code"] or header["qform_code"] else [LPS_TO_RAS * sizes]
    sform = header.get_sform()
    lengths = np.append(np.linalg.norm(sform[:3, :3], axis=0), 1)
    if header["sform_code"] and lengths.all():
        affines.append(sform / lengths * sizes)
    if header["qform_code"]:
        with suppress(ValueError, HeaderDataError):  # a faulty qform does no harm beside a sound sform
            affines.append(header.get_qform())
    return tuple(matrix for matrix in affines if np.isfinite(matrix).all() and sizes.all())


@contextmanager
def _stream(path: Path) -> Iterator[IO[bytes]]:
    try:
        with igzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            yield file
    except _DAMAGE as error:
        raise InputError(f"{path} is damaged or cut short ({error}). Copy or export it again.") from None


def write_nifti(path: Path, array: np.ndarray, affine: np.ndarray, description: str = "", slope: float = 1) -> None:
    """Writes `.nii.gz` with both sform and qform, since viewers differ in which they read."""
    image = nibabel.Nifti1Image(array, affine)
    image.set_qform(affine, code="scanner")
    image.set_sform(affine, code="scanner")
    image.header.set_xyzt_units("mm")
    image.header.set_slope_inter(slope, 0)
    image.header["descrip"] = description
    with atomic(path) as scratch:
        scratch.write_bytes(igzip.compress(image.to_bytes(), compresslevel=1, mtime=0))
