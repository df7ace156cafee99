"""From the numbers that a DICOM file stores to the quantity that they stand for, whatever the encoding."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from voxwise.io.dicom.header import Header

TAGS = """
    RescaleIntercept RescaleSlope RealWorldValueMappingSequence ModalityLUTSequence PixelPaddingValue
    PixelPaddingRangeLimit FloatPixelPaddingValue FloatPixelPaddingRangeLimit DoubleFloatPixelPaddingValue
    DoubleFloatPixelPaddingRangeLimit
"""

_AIR_HU, _METAL_HU = -1024, 3071
_ADC_CODE = "113041"  # DICOM's own code for the apparent diffusion coefficient


@dataclass(frozen=True)
class Scale:
    slope: float
    intercept: float
    table: tuple[int, tuple[float, ...]] | None  # in place of the line: the first stored value, and each one's result
    padding: tuple[float, float] | None  # the lowest and highest stored value that mean "outside the image"
    ct: bool

    @classmethod
    def of(cls, header: Header, modality: str) -> Self:
        """The rescale slope and intercept; or, where those say nothing, a real-world mapping or lookup table."""
        slope, intercept = header.numbers("RescaleSlope"), header.numbers("RescaleIntercept")
        line, table = ((slope or (1,))[0] or 1, (intercept or (0,))[0]), None
        # For CT and PET even a slope of 1 gives the standard units, and a mapping gives others beside them.
        if line == (1, 0) and not (slope and modality in ("CT", "PT")):
            if mappings := header.items("RealWorldValueMappingSequence"):
                mapping = mappings[0]
                line = mapping.number("RealWorldValueSlope") or 1, mapping.number("RealWorldValueIntercept")
                if results := mapping.numbers("RealWorldValueLUTData"):
                    table = _stored(mapping.value("RealWorldValueFirstValueMapped") or 0, header), results
            elif tables := header.items("ModalityLUTSequence"):
                entries = tables[0].value("LUTData")
                entries = np.frombuffer(entries, "<u2") if isinstance(entries, bytes) else entries
                table = _stored(tables[0].value("LUTDescriptor")[1], header), tuple(map(float, entries))
        return cls(*line, table, _padding(header), modality == "CT")

    def apply(self, stored: np.ndarray, bits: int, window: tuple[slice, slice]) -> np.ndarray:
        """A window of one slice, of which `bits` bits a pixel are used. Padding becomes air, or no signal."""
        used = _used_bits(stored[window], bits)
        if self.table:
            values = np.take(self.table[1], used.astype(int) - self.table[0], mode="clip")
        else:
            values = used * float(self.slope) + self.intercept
        if self.padding is None:
            return values
        low, high = self.padding
        brightest = max(low * self.slope, high * self.slope) + self.intercept
        if self.ct and brightest <= _AIR_HU:
            return values  # left as other readers give it, so that a converted copy is the same scan
        used = _used_bits(stored, bits)
        padded = ((stored >= low) & (stored <= high)) | ((used >= low) & (used <= high))
        if self.ct and brightest <= _METAL_HU:
            padded = _joined_to_edge(padded)  # tissue can have this value too, as when a header outlives a rescaling
        return np.where(padded[window], np.minimum(values, _AIR_HU) if self.ct else self.intercept, values)


def _used_bits(stored: np.ndarray, bits: int) -> np.ndarray:
    """The others may hold overlays, and a signed value's sign is in the highest used bit."""
    unused = 8 * stored.itemsize - bits
    return (stored << unused) >> unused if unused > 0 and stored.dtype.kind != "f" else stored


def _padding(header: Header) -> tuple[float, float] | None:
    for kind in ("", "Float", "DoubleFloat"):
        if (value := header.value(f"{kind}PixelPaddingValue")) is not None:
            limit = header.value(f"{kind}PixelPaddingRangeLimit")
            ends = [end if kind else _stored(end, header) for end in (value, limit) if end is not None]
            return min(ends), max(ends)
    return None


def _stored(value: int | bytes, header: Header) -> int:
    """A 16-bit attribute with the sign of the pixels, which writers often fail to give it."""
    unsigned = (int.from_bytes(value[:2], "little") if isinstance(value, bytes) else int(value)) % 2**16
    return unsigned - 2**16 if unsigned >= 2**15 and header.number("PixelRepresentation") else unsigned


def _joined_to_edge(marked: np.ndarray) -> np.ndarray:
    from scipy import ndimage

    pieces, _ = ndimage.label(np.pad(marked, 1, constant_values=True))
    return pieces[1:-1, 1:-1] == pieces[0, 0]


def quantity(header: Header, modality: str) -> str:
    """`ct`, `mr`, `pet` or `adc`; blank for anything else."""
    if modality in ("CT", "PT"):
        return "ct" if modality == "CT" else "pet"
    if modality == "MR" and "ADC" in (header.texts("FrameType") or header.texts("ImageType")):
        return "adc"
    for mapping in header.items("RealWorldValueMappingSequence")[:1]:
        definitions = mapping.items("QuantityDefinitionSequence")
        codes = [code.text("CodeValue") for item in definitions for code in item.items("ConceptCodeSequence")]
        if _ADC_CODE in codes or mapping.text("LUTLabel").upper() == "ADC":
            return "adc"
    return "mr" if modality == "MR" else ""
