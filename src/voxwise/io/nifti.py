"""NIfTI-1, NIfTI-2 and Analyze, as one file or as a `.hdr` and `.img` pair.

Headers are nibabel's business; the voxels are inflated by ISA-L, which is faster.
"""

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
from voxwise.core.grid import LPS_TO_RAS, Grid, Shape, as_shape
from voxwise.core.scan import Scan, Window
from voxwise.io.detached import affine_file, pair_of
from voxwise.io.parts import volume_index
from voxwise.io.plausible import LOST_HEADER, check_holds, too_large, too_small
from voxwise.io.unreadable import reading

_CHUNK = 2**20
_GZIP = b"\x1f\x8b\x08"
_DAMAGE: Any = (EOFError, KeyError, ValueError, OverflowError, isal_zlib.error, HeaderDataError)
_MILLIMETRES_PER_UNIT = {1: 1000.0, 3: 0.001}  # NIfTI's codes for metres and microns


def open_nifti(source: Source) -> Scan:
    pair = pair_of(source.path)
    header_path, path = pair or (source.path, source.path)
    if not path.exists():
        raise InputError(f"{header_path} is only a header. Put its voxels, {path.name}, beside it.")
    with _stream(header_path, _is_gzipped(header_path)) as file:
        header = _header(file.read(nibabel.Nifti2Header.sizeof_hdr), header_path, paired=bool(pair))
        sizes, dtype = header.get_data_shape(), header.get_data_dtype()
        slope, intercept = header.get_slope_inter()
        start = header.get_data_offset() if pair else max(header.get_data_offset(), header.single_vox_offset)
        shape = as_shape((*sizes, 1, 1)[:3])
        notes = _mend_sizes(header, header_path)
        affine, *itk_affines = _affines(header, shape, header_path, source)
    limits.check_voxels(shape, header_path)
    if dtype.kind not in "iuf":
        raise InputError(f"{path} holds colour or complex voxels, not one intensity each.")
    end = start + math.prod(sizes) * dtype.itemsize
    # The first voxels of a plain `.img` can be gzip's signature by chance.
    gzipped = _is_gzipped(path) and not (pair and path.stat().st_size == end)
    check_holds([path], end, gzipped)
    offset = start + volume_index(source, math.prod(sizes[3:])) * math.prod(shape) * dtype.itemsize

    @cache
    def stored() -> np.ndarray:
        with _stream(path, gzipped) as file:
            voxels = np.empty(shape[::-1], dtype)
            buffer = voxels.reshape(-1).view(np.uint8).data
            file.seek(offset)
            for at in range(0, len(buffer), _CHUNK):
                part = buffer[at : at + _CHUNK]
                if file.readinto(part) < len(part):  # type: ignore[attr-defined]
                    raise EOFError("it ends before its last voxel")
            file.seek(0, io.SEEK_END)  # gzip's checksum is verified on reaching the end
        return voxels.T

    def read(window: Window) -> np.ndarray:
        voxels = stored()[window].astype(dtype.newbyteorder("="), copy=False)
        if slope is None or (slope == 1 and not intercept):
            return voxels
        return voxels.astype(np.float32) * np.float32(slope) + np.float32(intercept or 0)

    return Scan(Grid(shape, affine), read, itk_affines=tuple(itk_affines), notes=notes)


def _header(start: bytes, path: Path, paired: bool) -> Any:
    kinds = [nibabel.Nifti2Header, nibabel.Nifti1Header, *([nibabel.Spm2AnalyzeHeader] if paired else [])]
    for kind in kinds:
        if kind.may_contain_header(start):
            return kind(start[: kind.sizeof_hdr], check=False)
    raise InputError(f"{path} is not a NIfTI {'or Analyze header' if paired else 'file'}. Check its name's ending.")


def _mend_sizes(header: Any, path: Path) -> tuple[str, ...]:
    """As in nibabel, a qfac of 0 is 1, a voxel size has no sign, and a size of 0 is 1. Notes what had to be assumed."""
    sizes = np.abs(header["pixdim"][1:4])
    header["pixdim"][:4] = -1 if header["pixdim"][0] < 0 else 1, *np.where(sizes == 0, 1, sizes)
    if header.get("sform_code") or _has_affine_file(header, path):
        return ()
    if header.get("qform_code"):
        return () if sizes.all() else (LOST_HEADER,)
    unoriented = f"{path.name} states no orientation, so its axes are taken as L, A, S"
    return (unoriented,) if sizes.all() and (sizes != 1).any() else (unoriented, LOST_HEADER)


def _affines(header: Any, shape: Shape, path: Path, source: Source) -> list[np.ndarray]:
    """In millimetres: the header's own, and then the others that ITK may make of it."""
    if not isinstance(header, nibabel.Nifti1Header):
        own = _spm_affine(header, affine_file(path)) if _has_affine_file(header, path) else header.get_best_affine()
        return [own, LPS_TO_RAS * np.append(header["pixdim"][1:4], 1)]
    affines = [header.get_best_affine(), *_itk_affines(header)]
    unit = _MILLIMETRES_PER_UNIT.get(int(header["xyzt_units"]) % 8, 1.0)
    scaled = [np.diag([unit, unit, unit, 1]) @ affine for affine in affines]
    grid = Grid(shape, scaled[0])
    # Where the user overrules a wrong unit with #spacing, the origin must not keep it either.
    return affines if "spacing" in source.select and (too_large(grid) or too_small(grid)) else scaled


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


def _has_affine_file(header: Any, path: Path) -> bool:
    return not isinstance(header, nibabel.Nifti1Header) and affine_file(path).is_file()


def _spm_affine(header: Any, path: Path) -> np.ndarray:
    from scipy.io.matlab import MatReadError

    with _stream(path, _is_gzipped(path)) as file, reading(path, MatReadError, TypeError, IndexError):
        parts = {"header": header.binaryblock, "image": b"", "mat": file.read()}
        files = {name: nibabel.FileHolder(fileobj=io.BytesIO(content)) for name, content in parts.items()}
        return nibabel.Spm2AnalyzeImage.from_file_map(files).affine


def _is_gzipped(path: Path) -> bool:
    """By content, since browsers and scripts often pack or unpack a file and leave its name as it was."""
    with reading(path), path.open("rb") as file:
        return file.read(len(_GZIP)) == _GZIP


@contextmanager
def _stream(path: Path, gzipped: bool) -> Iterator[IO[bytes]]:
    with reading(path, *_DAMAGE), igzip.open(path) if gzipped else path.open("rb") as file:
        yield file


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
