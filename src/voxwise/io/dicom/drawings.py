"""Finding the SEG or RTSTRUCT that a mask's cell names, and the scan that it belongs to."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

import pydicom
from pydicom.dataelem import RawDataElement
from pydicom.filereader import read_partial

from voxwise.core.cohort import Mask, Source, patient_key
from voxwise.core.errors import InputError, some
from voxwise.core.scan import Scan
from voxwise.io.dicom import without_validation
from voxwise.io.dicom.frames import series_of
from voxwise.io.dicom.header import DAMAGE
from voxwise.io.dicom.rtstruct import read_structures
from voxwise.io.dicom.segmentation import read_segmentation
from voxwise.io.dicom.stacks import matches
from voxwise.io.listing import files_in
from voxwise.io.placement import stated_place
from voxwise.io.slices import Drawing
from voxwise.io.unreadable import reading
from voxwise.io.zips import File, Opener, is_zip

_SERIES_NUMBER = pydicom.tag.Tag("SeriesNumber")
_UNDEFINED_LENGTH = 0xFFFFFFFF


@without_validation()
def read_drawing(mask: Mask, scans: Mapping[str, Scan], own: str) -> Drawing | None:
    """None if the mask is neither a SEG nor an RTSTRUCT, and so perhaps an ordinary series."""
    source = mask.source
    meant = {own: scans[own]} if own in scans else scans
    with Opener() as opener:
        files = _find(source, opener)
        if not files:
            return None
        file = files[0] if len(files) == 1 else _only_one_for(meant, files, source, opener)
        data = _read(file, opener)
    with _interpreting(file):
        phases = _referenced(data, scans)
        _check_belongs(data, source, meant)
        in_order = {phase: scans[phase] for phase in (*phases, *meant, *scans)}
        if data.Modality == "SEG":
            drawing = read_segmentation(data, mask, in_order)
        else:
            drawing = read_structures(data, mask, in_order, drawn_here=bool(phases))
    return replace(drawing, phases=phases or drawing.phases)


def _find(source: Source, opener: Opener) -> list[File]:
    """Zips come second, since they are often what the files beside them came from."""
    paths = [path for path in files_in(source.path) if path.is_file()]
    loose = [File(path) for path in paths if not is_zip(path)]
    zipped = (file for path in filter(is_zip, paths) for file in opener.files(path))
    found = [file for file in loose if _is_wanted(file, source, opener)]
    return found or [file for file in zipped if _is_wanted(file, source, opener)]


def _is_wanted(file: File, source: Source, opener: Opener) -> bool:
    try:
        with opener.open(file, *DAMAGE) as stream:
            series = series_of(read_partial(stream, lambda tag, *_: tag > _SERIES_NUMBER, force=True))
    except InputError:
        return False  # some other file; if nothing is found, the series reader says what is wrong with it
    return series.modality in ("SEG", "RTSTRUCT") and matches(source.select.get("series", "*"), series)


def _read(file: File, opener: Opener) -> pydicom.Dataset:
    with opener.open(file, *DAMAGE) as stream:
        data = pydicom.dcmread(stream, force=True)
        last = data.get_item(max(data.keys()), keep_deferred=True)
        # pydicom takes whatever there is of a value, which would lose the last contours silently.
        if isinstance(last, RawDataElement) and len(last.value or b"") < last.length < _UNDEFINED_LENGTH:
            raise EOFError("it ends in the middle of a value")
    data.file_meta.setdefault("TransferSyntaxUID", pydicom.uid.ImplicitVRLittleEndian)
    return data


@contextmanager
def _interpreting(file: File) -> Iterator[None]:
    """A file that is whole may still lack what a segmentation needs, such as its frames' positions."""
    try:
        with reading(file):
            yield
    except InputError as error:
        raise (error if str(error).endswith(".") else InputError(f"{file}: {error}.")) from None
    except (*DAMAGE, AttributeError, LookupError, TypeError, RuntimeError) as error:
        raise InputError(
            f"{file} cannot be read as a segmentation ({error}). Export it again, or convert it to NIfTI."
        ) from None


def _only_one_for(scans: Mapping[str, Scan], files: list[File], source: Source, opener: Opener) -> File:
    own = []
    for file in files:
        with _interpreting(file):
            if _referenced(_read(file, opener), scans):
                own.append(file)
    if len(own) != 1:
        names = some(file.member.filename if file.member else file.path.name for file in own or files)
        raise InputError(f"{source} holds {len(own or files)} segmentations: {names}. Name one, or add #series=NUMBER.")
    return own[0]


def _values(data: pydicom.Dataset, *keywords: str) -> set[str]:
    """Of these attributes, at any depth. Only sequences are opened, since converting every contour is slow."""
    values = {str(data.get(keyword)) for keyword in keywords if data.get(keyword)}
    for tag in data.keys():  # noqa: SIM118
        if pydicom.datadict.dictionary_has_tag(tag) and pydicom.datadict.dictionary_VR(tag) == "SQ":
            values.update(*(_values(item, *keywords) for item in data[tag].value))
    return values


def _referenced(data: pydicom.Dataset, scans: Mapping[str, Scan]) -> list[str]:
    """The phases whose images the file names, else those whose series it names: one series may hold several."""
    known = {phase: scan.uids for phase, scan in scans.items() if scan.uids}
    named = _values(data, "ReferencedSOPInstanceUID", "SeriesInstanceUID") if known else set()
    by_image = [phase for phase, uids in known.items() if named & uids.instances]
    return by_image or [phase for phase, uids in known.items() if uids.series in named]


def _check_belongs(data: pydicom.Dataset, source: Source, scans: Mapping[str, Scan]) -> None:
    """Another series will do if it shares the frame of reference, as the PET and CT of one visit do."""
    if stated_place(source) == "voxels":
        raise InputError(f"{source} is placed by the positions that it holds. Remove #place=voxels.")
    if "spacing" in source.select:
        raise InputError(f"{source} is placed by the positions that it holds. Remove #spacing.")
    if not scans or stated_place(source) == "header" or _referenced(data, scans):
        return
    listed = [*data.get("ReferencedFrameOfReferenceSequence", []), *data.get("StructureSetROISequence", [])]
    frames = {str(data.get("FrameOfReferenceUID") or "")} - {""}
    frames.update(*(_values(item, "FrameOfReferenceUID", "ReferencedFrameOfReferenceUID") for item in listed))
    patient = patient_key(str(data.get("PatientID") or ""))
    for scan in scans.values():
        if patient and scan.patient and patient_key(scan.patient) != patient:
            finding = "another patient"
        elif frames and scan.uids and scan.uids.frame_of_reference not in {*frames, ""}:
            finding = "another series and frame of reference"
        else:
            return
    raise InputError(
        f"the mask {source} belongs to another scan: it names {finding}. "
        "Give the scan that it was drawn on, or add #place=header after its path if its millimetres hold for this one."
    )
