"""The headers of DICOM files, as one record for each 2D frame."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import pydicom
from pydicom.dataelem import RawDataElement
from pydicom.errors import InvalidDicomError

from voxwise.core import limits
from voxwise.core.errors import InputError
from voxwise.io.dicom import without_validation

_SIEMENS_B, _GE_B, _PHILIPS_B = 0x0019100C, 0x00431039, 0x20011003
_KEYWORDS = """
    SpecificCharacterSet ImageType SOPClassUID SOPInstanceUID StudyDate SeriesDate AcquisitionDate AcquisitionDateTime
    SeriesTime AcquisitionTime Modality Manufacturer SeriesDescription PatientID SliceThickness EchoTime EchoNumbers
    SpacingBetweenSlices ProtocolName TriggerTime DiffusionBValue StudyInstanceUID SeriesInstanceUID SeriesNumber
    AcquisitionNumber InstanceNumber ImagePositionPatient ImageOrientationPatient TemporalPositionIdentifier
    SamplesPerPixel PhotometricInterpretation NumberOfFrames Rows Columns PixelSpacing BitsAllocated BitsStored HighBit
    PixelRepresentation RescaleIntercept RescaleSlope SharedFunctionalGroupsSequence PerFrameFunctionalGroupsSequence
    FrameOfReferenceUID
"""
_TAGS = [*map(pydicom.tag.Tag, _KEYWORDS.split()), *map(pydicom.tag.Tag, (_SIEMENS_B, _GE_B, _PHILIPS_B))]
_IMAGE_CLASSES = ("1.2.840.10008.5.1.4.1.1.2", "1.2.840.10008.5.1.4.1.1.4")  # CT and MR


@dataclass(frozen=True)
class Series:
    uid: str
    number: str
    description: str
    modality: str
    patient: str
    study: str
    date: str
    frame_of_reference: str

    def __str__(self) -> str:
        return f"series {self.number or '?'} '{self.description}'"


@dataclass(frozen=True)
class Frame:
    """Geometry is in LPS, as stored; it is empty where the file has none."""

    path: Path
    index: int  # within a multi-frame file
    uid: str
    series: Series
    size: tuple[int, int]  # columns, rows
    position: tuple[float, ...]
    orientation: tuple[float, ...]
    pixel_spacing: tuple[float, ...]  # between rows, between columns
    thickness: float
    rescale: tuple[float, float]
    file_rescale: tuple[float, float]  # that of the first frame in the file
    kinds: tuple[str, ...]  # ImageType
    colour: bool
    part: dict[str, str]  # its acquisition, echo and b-value, where stated
    order: tuple[float, ...]  # sorts the repeats of one position in time
    acquired: str
    plain: tuple[str, int, int] | None  # for uncompressed pixels: dtype, bits stored, and the data's offset


@without_validation()
def read_frames(path: Path) -> list[Frame]:
    """Nothing for a file that is not a DICOM image."""
    try:
        with path.open("rb") as file:
            start = file.read(132)
            # Old archives hold files with no preamble, which begin straight away with group 2 or 8.
            if start[128:] != b"DICM" and start[:2] not in (b"\x02\x00", b"\x08\x00"):
                return []
            file.seek(0)
            data = pydicom.dcmread(file, stop_before_pixels=True, force=True, specific_tags=_TAGS)
            pixels_at, following = file.tell(), file.read(4)
        if "Rows" not in data or not following:
            if data.file_meta.get("MediaStorageSOPClassUID") in _IMAGE_CLASSES:
                raise EOFError("it ends before its pixels")
            return []
        return list(_frames(path, data, pixels_at if following == b"\xe0\x7f\x10\x00" else None))
    except (
        InvalidDicomError,
        OSError,
        EOFError,
        ValueError,
        KeyError,
        IndexError,
        struct.error,
        pydicom.errors.BytesLengthException,
    ) as error:
        raise InputError(f"{path} is damaged or cut short ({error}). Copy or export it again.") from None


class _Header:
    """A frame's attributes, looked up in its own functional groups, then the shared ones, then the file."""

    def __init__(self, data: pydicom.Dataset, groups: list[pydicom.Dataset]) -> None:
        nested = [
            element.value[0]
            for group in groups
            for element in group
            if element.VR == "SQ" and element.value and not element.is_private
        ]
        self._sets = [*nested, data]

    def texts(self, name: str | int) -> tuple[str, ...]:
        tag, representation = _entry(name)
        for data in self._sets:
            element = data.get_item(tag)
            if element is None:
                continue
            # Plain text is split here: pydicom's conversion would be most of the cost of reading a series.
            if isinstance(element, RawDataElement) and representation in ("DS", "IS", "CS", "UI", "DA", "TM"):
                values: Any = (element.value or b"").decode("latin-1").split("\\")
            else:
                value = data[tag].value
                value = value.decode("latin-1").split("\\") if isinstance(value, bytes) else value
                values = value if isinstance(value, list | pydicom.multival.MultiValue) else [value]
            texts = tuple("" if item is None else str(item).strip(" \0") for item in values)
            if any(texts):
                return texts
        return ()

    def text(self, *names: str | int) -> str:
        return next((texts[0] for name in names if (texts := self.texts(name))), "")

    def numbers(self, name: str) -> tuple[float, ...]:
        return tuple(map(float, self.texts(name)))

    def number(self, *names: str, default: float = 0) -> float:
        return float(self.text(*names) or default)

    def rescale(self) -> tuple[float, float]:
        return self.number("RescaleSlope", default=1) or 1, self.number("RescaleIntercept")


@lru_cache
def _entry(name: str | int) -> tuple[pydicom.tag.BaseTag, str]:
    tag = pydicom.tag.Tag(name)
    return tag, "" if tag.is_private else pydicom.datadict.dictionary_VR(tag)


def series_of(data: pydicom.Dataset) -> Series:
    top = _Header(data, [])
    return Series(
        top.text("SeriesInstanceUID"),
        top.text("SeriesNumber"),
        top.text("SeriesDescription", "ProtocolName"),
        top.text("Modality"),
        top.text("PatientID"),
        top.text("StudyInstanceUID"),
        top.text("StudyDate"),
        top.text("FrameOfReferenceUID"),
    )


def _frames(path: Path, data: pydicom.Dataset, pixels_at: int | None) -> Iterator[Frame]:
    top, series = _Header(data, []), series_of(data)
    size, count = (
        (int(top.number("Columns")), int(top.number("Rows"))),
        int(top.number("NumberOfFrames", default=1)),
    )
    limits.check_voxels((*size, count), path)
    shared, own = (
        list(data.get("SharedFunctionalGroupsSequence") or []),
        data.get("PerFrameFunctionalGroupsSequence"),
    )
    plain = _plain(data, top, pixels_at)
    file_rescale = (_Header(data, [own[0], *shared]) if own else top).rescale()
    for index in range(count if own else 1):
        header = _Header(data, [own[index], *shared]) if own else top
        time = header.text("AcquisitionTime", "SeriesTime")
        acquired = header.text("FrameAcquisitionDateTime", "AcquisitionDateTime") or (
            time and header.text("AcquisitionDate", "SeriesDate", "StudyDate") + time
        )
        part = {
            "acquisition": header.text("AcquisitionNumber"),
            "echo": header.text("EchoNumbers", "EffectiveEchoTime"),
            "b": _b_value(header, data),
        }
        yield Frame(
            path=path,
            index=index,
            uid=top.text("SOPInstanceUID"),
            series=series,
            size=size,
            position=header.numbers("ImagePositionPatient") if own or count == 1 else (),
            orientation=header.numbers("ImageOrientationPatient"),
            pixel_spacing=header.numbers("PixelSpacing"),
            thickness=abs(header.number("SliceThickness", "SpacingBetweenSlices", default=1)) or 1,
            rescale=header.rescale(),
            file_rescale=file_rescale,
            kinds=header.texts("FrameType") or header.texts("ImageType"),
            colour=top.number("SamplesPerPixel") > 1 or top.text("PhotometricInterpretation") == "PALETTE COLOR",
            part={name: f"{float(value):g}" for name, value in part.items() if value},
            order=(
                header.number("TemporalPositionIndex", "TemporalPositionIdentifier"),
                header.number("TriggerTime"),
                float("".join(filter(str.isdecimal, acquired))[:14].ljust(14, "0")),
                top.number("InstanceNumber"),
                index,
            ),
            acquired="".join(filter(str.isdecimal, acquired))[:14],
            plain=plain,
        )


def _b_value(header: _Header, data: pydicom.Dataset) -> str:
    """From the standard tag, or the vendor's own."""
    if standard := header.text("DiffusionBValue"):
        return standard
    maker = header.text("Manufacturer").upper()
    if maker.startswith("PHILIPS") and _PHILIPS_B in data:
        value = data[_PHILIPS_B].value
        return str(struct.unpack("<f", value[:4])[0] if isinstance(value, bytes) else value or 0)
    text = (
        header.text(_SIEMENS_B) if maker.startswith("SIEMENS") else header.text(_GE_B) if maker.startswith("GE") else ""
    )
    return str(int(text) % 10**9) if text.isdecimal() else ""  # GE may add 10^9


def _plain(data: pydicom.Dataset, top: _Header, pixels_at: int | None) -> tuple[str, int, int] | None:
    implicit, little = data.original_encoding
    syntax = data.file_meta.get("TransferSyntaxUID", pydicom.uid.ImplicitVRLittleEndian)
    bits = int(top.number("BitsAllocated"))
    uncompressed = syntax in (pydicom.uid.ImplicitVRLittleEndian, pydicom.uid.ExplicitVRLittleEndian)
    if pixels_at is None or not (uncompressed and little) or bits not in (8, 16, 32):
        return None
    dtype = f"<{'i' if top.number('PixelRepresentation') else 'u'}{bits // 8}"
    return dtype, int(top.number("BitsStored", default=bits)), pixels_at + (8 if implicit else 12)
