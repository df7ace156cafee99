"""The headers of DICOM files, as one record for each 2D frame."""

import hashlib
import os
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pydicom

from voxwise.core import limits
from voxwise.io.dicom import values, without_validation
from voxwise.io.dicom.header import DAMAGE, Header, read_header, seconds
from voxwise.io.zips import File, Opener

_SIEMENS_B, _GE_B, _PHILIPS_B = 0x0019100C, 0x00431039, 0x20011003
_KEYWORDS = """
    SpecificCharacterSet ImageType SOPClassUID SOPInstanceUID StudyDate SeriesDate AcquisitionDate AcquisitionDateTime
    ContentDate SeriesTime AcquisitionTime ContentTime Modality Manufacturer SeriesDescription PatientName PatientID
    SequenceName SliceThickness EchoTime EchoNumbers SpacingBetweenSlices ProtocolName TriggerTime DiffusionBValue
    StudyInstanceUID SeriesInstanceUID SeriesNumber AcquisitionNumber InstanceNumber ImagePositionPatient
    ImageOrientationPatient FrameOfReferenceUID TemporalPositionIdentifier SamplesPerPixel PhotometricInterpretation
    NumberOfFrames Rows Columns PixelSpacing BitsAllocated BitsStored PixelRepresentation
    SharedFunctionalGroupsSequence PerFrameFunctionalGroupsSequence
"""
_TAGS = [*map(pydicom.tag.Tag, (_KEYWORDS + values.TAGS).split()), _SIEMENS_B, _GE_B, _PHILIPS_B]
# CT, MR and PET, classic and enhanced.
_IMAGE_CLASSES = [f"1.2.840.10008.5.1.4.1.1.{ending}" for ending in ("2", "2.1", "4", "4.1", "128", "130")]
# Old archives hold files with no preamble. They begin with an early tag of group 2 or 8, and its VR or a short length.
_BARE_START = re.compile(rb"[\x02\x08]\0[\0-\x20]\0([A-Z]{2}|.\0\0\0)", re.DOTALL)
_FLOAT_ELEMENTS = {0x0008: "f4", 0x0009: "f8"}
_UNDEFINED_LENGTH = 0xFFFFFFFF


@dataclass(frozen=True)
class Series:
    uid: str
    number: str
    description: str
    modality: str
    patient: str
    study: str
    date: str
    # These only tell series apart where their UIDs do not.
    patient_name: str = field(repr=False)
    time: str
    frame_of_reference: str
    folder: tuple[str, str]

    def __str__(self) -> str:
        return f"series {self.number or '?'} '{self.description}'"

    @property
    def alias(self) -> str:
        """A name for `#series=` where the UID is blank or shared. It stays the same when the files are moved."""
        facts = {**vars(self), "folder": self.folder[1]}
        return "id" + hashlib.sha256(ascii(facts).encode()).hexdigest()[:10]


@dataclass(frozen=True)
class Storage:
    """How a file holds its pixels."""

    syntax: str
    dtype: str
    bits_allocated: int
    bits_stored: int
    frames: int
    offset: int  # of the pixels; for a deflated file, in what it inflates to
    length: int | None  # the bytes of them that are there; None if they are compressed


@dataclass(frozen=True)
class Frame:
    """Geometry is in LPS, as stored; it is empty where the file has none."""

    file: File
    index: int  # within a multi-frame file
    uid: str
    series: Series
    size: tuple[int, int]  # columns, rows
    position: tuple[float, ...]
    orientation: tuple[float, ...]
    pixel_spacing: tuple[float, ...]  # between rows, between columns
    thickness: float
    storage: Storage
    scale: values.Scale
    quantity: str
    kinds: tuple[str, ...]  # ImageType
    colour: bool
    part: dict[str, str]  # its acquisition, echo and b-value, where stated
    acquired: str  # YYYYMMDDhhmmss
    # What may put the images of one position in order. Each is 0 where it is not stated, and times are in seconds.
    time_point: float
    trigger_time: float
    acquisition_time: float
    content_time: float
    number: float  # InstanceNumber
    dimensions: tuple[float, ...]  # an enhanced file's DimensionIndexValues

    @property
    def path(self) -> Path:
        return self.file.path


@without_validation()
def read_frames(path: Path) -> list[Frame]:
    """Those of a file, or of every file in a zip. Nothing for a file that is not a DICOM image."""
    if os.path.exists(path) and not (path.is_file() or path.is_dir()):
        return []  # opening a pipe would wait for ever
    with Opener() as opener:
        return [frame for file in opener.files(path) for frame in _read(file, opener)]


def _read(file: File, opener: Opener) -> list[Frame]:
    with opener.open(file, *DAMAGE) as stream:
        start = stream.read(132)
        if start[128:] != b"DICM" and not _BARE_START.match(start):
            return []
        stream.seek(0)
        data, rest = read_header(stream, _TAGS)
        at, element = rest.tell(), rest.read(12)
        if "Rows" not in data or len(element) < 8:
            if data.file_meta.get("MediaStorageSOPClassUID") in _IMAGE_CLASSES:
                raise EOFError("it ends before its pixels")
            return []
        size = file.size if rest is stream else len(rest.getvalue())
        return list(_frames(file, data, _storage(data, element, at, size)))


def _storage(data: pydicom.FileDataset, element: bytes, at: int, file_size: int) -> Storage:
    """`element` is the start of the pixel data's element, which lies `at` bytes into the file."""
    top, order = Header(data), "<" if data.original_encoding[1] else ">"
    explicit = element[4:6] in (b"OB", b"OW", b"OF", b"OD", b"UN")
    _, number, length = struct.unpack_from(f"{order}HH4xI" if explicit else f"{order}HHI", element)
    offset, bits = at + (12 if explicit else 8), int(top.number("BitsAllocated"))
    whole_number = f"{'i' if top.number('PixelRepresentation') else 'u'}{max(bits // 8, 1)}"
    return Storage(
        str(data.file_meta.get("TransferSyntaxUID") or pydicom.uid.ImplicitVRLittleEndian),
        order + _FLOAT_ELEMENTS.get(number, whole_number),
        bits,
        int(top.number("BitsStored")) or bits,
        int(top.number("NumberOfFrames")) or 1,
        offset,
        None if length == _UNDEFINED_LENGTH else min(length, file_size - offset),
    )


def series_of(data: pydicom.Dataset, folder: tuple[str, str] = ("", "")) -> Series:
    top = Header(data)
    return Series(
        uid=top.text("SeriesInstanceUID"),
        number=top.text("SeriesNumber"),
        description=top.text("SeriesDescription", "ProtocolName"),
        modality=top.text("Modality"),
        patient="\\".join(top.texts("PatientID")),  # a backslash is not allowed in it, but is found there
        study=top.text("StudyInstanceUID"),
        date=top.text("StudyDate"),
        patient_name=top.text("PatientName"),
        time=top.text("SeriesTime"),
        frame_of_reference=top.text("FrameOfReferenceUID"),
        folder=folder,
    )


def _frames(file: File, data: pydicom.Dataset, storage: Storage) -> Iterator[Frame]:
    top, series = Header(data), series_of(data, file.folder)
    size = int(top.number("Columns")), int(top.number("Rows"))
    limits.check_voxels((*size, storage.frames), file)
    described = bool(data.get("PerFrameFunctionalGroupsSequence"))
    enhanced = described or "SharedFunctionalGroupsSequence" in data
    for index in range(storage.frames if described else 1):
        header = Header.of_frame(data, index) if enhanced else top
        day = header.text("AcquisitionDate", "SeriesDate", "StudyDate")
        time = header.text("AcquisitionTime", "SeriesTime")
        if moment := header.text("FrameAcquisitionDateTime", "AcquisitionDateTime"):
            day, time = moment[:8], moment[8:]
        elif not time:
            day = ""
        part = {
            "acquisition": header.optional("AcquisitionNumber"),
            "echo": header.optional("EchoNumbers", "EffectiveEchoTime"),
            "b": _b_value(header),
        }
        yield Frame(
            file=file,
            index=index,
            uid=top.text("SOPInstanceUID"),
            series=series,
            size=size,
            position=header.numbers("ImagePositionPatient") if described or storage.frames == 1 else (),
            orientation=header.numbers("ImageOrientationPatient"),
            pixel_spacing=header.numbers("PixelSpacing"),
            thickness=abs(header.number("SliceThickness", "SpacingBetweenSlices")) or 1,
            storage=storage,
            scale=values.Scale.of(header, series.modality),
            quantity=values.quantity(header, series.modality),
            kinds=header.texts("FrameType") or header.texts("ImageType"),
            colour=top.number("SamplesPerPixel") > 1 or top.text("PhotometricInterpretation") == "PALETTE COLOR",
            part={name: f"{value:g}" for name, value in part.items() if value is not None},
            acquired="".join(filter(str.isdecimal, day + time))[:14],
            time_point=header.number("TemporalPositionIndex", "TemporalPositionIdentifier"),
            trigger_time=header.number("TriggerTime", "NominalCardiacTriggerDelayTime"),
            acquisition_time=seconds(day, time) or 0,
            content_time=seconds(top.text("ContentDate"), top.text("ContentTime")) or 0,
            number=top.number("InstanceNumber"),
            dimensions=header.numbers("DimensionIndexValues") if described else (),
        )


def _b_value(header: Header) -> float | None:
    """From the standard tag, or the vendor's own. Siemens also has it in a name that anonymisers leave alone."""
    if (standard := header.optional("DiffusionBValue")) is not None:
        return standard
    maker = header.text("Manufacturer").upper()
    value: Any = header.value(_PHILIPS_B) if maker.startswith("PHILIPS") else None
    if value is not None:
        return struct.unpack("<f", value[:4])[0] if isinstance(value, bytes) else float(value)
    if maker.startswith("GE") and (value := header.optional(_GE_B)) is not None:
        return value % 10**9  # GE may add 10^9
    if maker.startswith("SIEMENS") and (value := header.optional(_SIEMENS_B)) is not None:
        return value
    # `*ep_b800t` is a trace and `*ep_b800#3` one direction, but `*ep_b50_800` is a map made from several b-values.
    named = re.fullmatch(r"\*?(?:ep|re|ez)_b(\d+)(?:t|[#rps]\d*)?", header.text("SequenceName"))
    return float(named[1]) if named else None
