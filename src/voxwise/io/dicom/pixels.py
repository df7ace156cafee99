"""A frame's pixels in its own units, such as HU.

Every encoding is first read as the stored numbers, and one `Scale` is applied to those.
"""

import io
from collections.abc import Sequence

import numpy as np
import pydicom
from pydicom import uid

from voxwise.core.errors import InputError
from voxwise.io.dicom import without_validation
from voxwise.io.dicom.frames import Frame
from voxwise.io.dicom.header import DAMAGE, read_header
from voxwise.io.unreadable import damaged
from voxwise.io.zips import File, Opener

_COMPRESSED = {
    *uid.JPEGTransferSyntaxes,
    *uid.JPEGLSTransferSyntaxes,
    *uid.JPEG2000TransferSyntaxes,
    *uid.RLETransferSyntaxes,
}
_KNOWN = {*_COMPRESSED, *uid.UncompressedTransferSyntaxes}  # a file that was decompressed may still name its old syntax


def read_pixels(frames: Sequence[Frame], rows: slice = slice(None), columns: slice = slice(None)) -> np.ndarray:
    """(frames, rows, columns) as float32, each frame rescaled by its own slope."""
    for frame in frames:
        check_readable(frame)
    width, height = frames[0].size
    stack = np.empty((len(frames), len(range(height)[rows]), len(range(width)[columns])), np.float32)
    decoded: dict[File, np.ndarray] = {}
    with Opener() as opener:
        for target, frame in zip(stack, frames, strict=True):
            if _is_plain(frame):
                stored = _plain(frame, opener)
            else:
                if frame.file not in decoded:
                    decoded = {frame.file: _decode(frame, opener)}
                stored = decoded[frame.file][frame.index]
            target[:] = frame.scale.apply(stored, frame.storage.bits_stored, (rows, columns))
    return stack


def check_readable(frame: Frame) -> None:
    """Refuses a truncated file or an unknown encoding even if no crop will ever touch it."""
    storage, encoding = frame.storage, ""
    if storage.syntax not in (_COMPRESSED if storage.length is None else _KNOWN):
        encoding = f"the transfer syntax {uid.UID(storage.syntax, pydicom.config.IGNORE).name}"
    elif storage.bits_allocated not in (1, 8, 16, 32, 64):
        encoding = f"{storage.bits_allocated} bits a pixel"
    if encoding:
        raise InputError(f"{frame.file} is stored with {encoding}, which is not supported. Export it uncompressed.")
    needed = (frame.size[0] * frame.size[1] * storage.frames * storage.bits_allocated + 7) // 8
    if storage.length is not None and storage.length < needed:
        raise damaged(frame.file, f"its header claims {needed:,} bytes of pixels, and it has {storage.length:,}")


def _is_plain(frame: Frame) -> bool:
    """Whether one frame can be read from the disk without the rest of its file."""
    storage = frame.storage
    packed = storage.length is None or storage.syntax == uid.DeflatedExplicitVRLittleEndian
    return not (packed or frame.file.member or storage.bits_allocated == 1)


def _plain(frame: Frame, opener: Opener) -> np.ndarray:
    size = frame.size[0] * frame.size[1] * frame.storage.bits_allocated // 8
    with opener.open(frame.file, *DAMAGE) as stream:
        stream.seek(frame.storage.offset + frame.index * size)
        return np.frombuffer(stream.read(size), frame.storage.dtype).reshape(frame.size[::-1])


@without_validation()
def _decode(frame: Frame, opener: Opener) -> np.ndarray:
    """Every frame of a file, as stored."""
    storage = frame.storage
    shape = (storage.frames, *frame.size[::-1])
    with opener.open(frame.file, *DAMAGE) as stream:
        if storage.syntax == uid.DeflatedExplicitVRLittleEndian:
            _, stream = read_header(stream)
        stream.seek(storage.offset)
        content = stream.read(-1)  # to the end, where a zip's checksum is verified
        if storage.length is None:
            return _decompress(frame, content).reshape(shape)
        if storage.bits_allocated == 1:
            bits = np.unpackbits(np.frombuffer(content, np.uint8), count=np.prod(shape), bitorder="little")
            return bits.reshape(shape)
        return np.frombuffer(content, storage.dtype, np.prod(shape)).reshape(shape)


def _decompress(frame: Frame, fragments: bytes) -> np.ndarray:
    """SimpleITK reads only files, and would rescale and invert by the header. So it is given a scratch file with
    the compressed pixels and their shape, and nothing else.
    """
    import SimpleITK as sitk

    from voxwise.io.itk import itk_reader, scratch_folder

    storage, data = frame.storage, pydicom.Dataset()
    data.file_meta = pydicom.dataset.FileMetaDataset()
    data.file_meta.TransferSyntaxUID = uid.UID(storage.syntax)
    data.SOPClassUID, data.SOPInstanceUID = uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage, "2.25.1"
    data.SamplesPerPixel, data.PhotometricInterpretation = 1, "MONOCHROME2"
    data.Columns, data.Rows, data.NumberOfFrames = *frame.size, storage.frames
    data.BitsAllocated, data.BitsStored = storage.bits_allocated, storage.bits_stored
    data.HighBit, data.PixelRepresentation = storage.bits_stored - 1, int("i" in storage.dtype)
    data.PixelData = pydicom.fileutil.read_undefined_length_value(
        io.BytesIO(fragments), True, pydicom.tag.SequenceDelimiterTag
    )
    data["PixelData"].VR = "OB"
    with scratch_folder() as folder:
        data.save_as(folder / "pixels.dcm", enforce_file_format=True)
        with itk_reader(folder / "pixels.dcm", frame.file, "GDCMImageIO") as reader:
            return sitk.GetArrayFromImage(reader.Execute())
