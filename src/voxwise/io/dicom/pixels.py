"""A frame's pixels in its own units, such as HU."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from voxwise.core.errors import InputError
from voxwise.io.dicom.frames import Frame


def read_pixels(frames: Sequence[Frame], rows: slice = slice(None), columns: slice = slice(None)) -> np.ndarray:
    """(frames, rows, columns) as float32, each frame rescaled by its own slope."""
    width, height = frames[0].size
    stack = np.empty((len(frames), len(range(height)[rows]), len(range(width)[columns])), np.float32)
    decoded: dict[Path, np.ndarray] = {}
    for target, frame in zip(stack, frames, strict=True):
        if frame.plain:
            stored = _plain(frame, *frame.plain, rows, columns)
        else:
            if frame.path not in decoded:
                decoded = {frame.path: _decode(frame)}
            stored = decoded[frame.path][frame.index, rows, columns]
        slope, intercept = frame.rescale
        target[:] = stored * slope + intercept
    return stack


def check_complete(frame: Frame) -> None:
    """Refuses a truncated file even if no crop will ever touch it."""
    if frame.plain:
        dtype, _, offset = frame.plain
        end = offset + (frame.index + 1) * frame.size[0] * frame.size[1] * np.dtype(dtype).itemsize
        if frame.path.stat().st_size < end:
            raise InputError(f"{frame.path} is cut short. Copy or export it again.")


def _plain(frame: Frame, dtype: str, bits: int, offset: int, rows: slice, columns: slice) -> np.ndarray:
    count, size = frame.size[0] * frame.size[1], np.dtype(dtype).itemsize
    values = np.fromfile(frame.path, dtype, count, offset=offset + frame.index * count * size)
    unused = 8 * size - bits  # these may hold overlays, and a signed value's sign is in the highest used bit
    return (values.reshape(frame.size[::-1])[rows, columns] << unused) >> unused


def _decode(frame: Frame) -> np.ndarray:
    """Every frame of a compressed file, as stored."""
    import SimpleITK as sitk

    from voxwise.io.itk import itk_errors

    with itk_errors(frame.path):
        values = sitk.GetArrayFromImage(sitk.ReadImage(str(frame.path), sitk.sitkFloat64, imageIO="GDCMImageIO"))
    # ITK has rescaled all frames by the first one's slope, though each may have its own.
    slope, intercept = frame.file_rescale
    return np.rint((values - intercept) / slope)
