"""DICOM SEG, through highdicom."""

from dataclasses import dataclass
from typing import Any, Self

from voxwise.core.cohort import Source
from voxwise.core.errors import InputError
from voxwise.core.grid import LPS_TO_RAS
from voxwise.core.scan import Scan
from voxwise.io.dicom.reader import frames_at
from voxwise.io.dicom.stacks import matches


@dataclass(frozen=True)
class Segmentation:
    source: Source
    dataset: Any

    @classmethod
    def find(cls, source: Source) -> Self | None:
        """The SEG file at or under `source`; None if the mask is an ordinary series."""
        wanted = source.select.get("series", "*")
        frames = frames_at(source.path)
        files = sorted(
            {frame.path for frame in frames if frame.series.modality == "SEG" and matches(wanted, frame.series)}
        )
        if len(files) > 1:
            raise InputError(f"{source} holds {len(files)} segmentations. Name one file, or add #series=NUMBER.")
        if not frames:
            raise InputError(
                f"{source} is not a mask in NIfTI, NRRD, MHA or DICOM SEG. Convert an RTSTRUCT to one of those."
            )
        if not files:
            return None
        import highdicom

        try:
            return cls(source, highdicom.seg.segread(files[0]))
        except (ValueError, AttributeError, KeyError, RuntimeError) as error:
            raise InputError(f"{source} is not a readable DICOM SEG: {error}") from None

    @property
    def segments(self) -> list[tuple[str, int]]:
        numbers = self.dataset.segment_numbers
        return [(str(self.dataset.get_segment_description(number).segment_label), int(number)) for number in numbers]

    def scan(self, number: int) -> Scan:
        try:
            volume = self.dataset.get_volume(segment_numbers=[number])
        except (ValueError, AttributeError, KeyError, RuntimeError) as error:
            raise InputError(f"{self.source} is not a segmentation on evenly spaced slices: {error}") from None
        return Scan.of(volume.array[..., 0] >= 0.5, LPS_TO_RAS @ volume.affine)
