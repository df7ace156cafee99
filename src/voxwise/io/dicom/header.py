"""Reading a DICOM header's attributes as text, numbers and times, however a scanner spelled them."""

import math
import re
import struct
from collections.abc import Sequence
from datetime import date
from functools import lru_cache
from typing import Any, BinaryIO

import pydicom
from pydicom.dataelem import RawDataElement
from pydicom.errors import BytesLengthException, InvalidDicomError

# What pydicom raises for bytes that it cannot parse. NotImplementedError is for a VR that does not exist.
DAMAGE = (
    InvalidDicomError,
    BytesLengthException,
    EOFError,
    ValueError,
    LookupError,
    OverflowError,
    NotImplementedError,
    struct.error,
)
DAY = 86400

_PLAIN_TEXT = ("DS", "IS", "CS", "UI", "DA", "TM", "DT", "PN")
_TIME = re.compile(r"(\d\d):?(\d\d)?:?(\d\d([.,]\d+)?)?")


def read_header(stream: BinaryIO, tags: list[Any] | None = None) -> tuple[pydicom.FileDataset, Any]:
    """The attributes before the pixels, and a stream that stands at the pixels: for a deflated file, another one."""
    data = pydicom.dcmread(stream, stop_before_pixels=True, force=True, specific_tags=tags)
    deflated = data.file_meta.get("TransferSyntaxUID") == pydicom.uid.DeflatedExplicitVRLittleEndian
    return data, data.buffer if deflated else stream


class Header:
    """A frame's attributes, looked up in its own functional groups, then the shared ones, then the file."""

    def __init__(self, data: pydicom.Dataset, groups: Sequence[pydicom.Dataset] = ()) -> None:
        nested = [
            element.value[0]
            for group in groups
            for element in group
            if element.VR == "SQ" and element.value and not element.is_private
        ]
        self._groups = groups
        self._sets = [*nested, data]

    @classmethod
    def of_frame(cls, data: pydicom.Dataset, index: int) -> "Header":
        own = data.get("PerFrameFunctionalGroupsSequence")
        return cls(data, [*([own[index]] if own else []), *(data.get("SharedFunctionalGroupsSequence") or [])])

    def value(self, name: str | int) -> Any:
        """As pydicom gives it; None where it is absent."""
        tag, _ = _entry(name)
        return next((data[tag].value for data in (*self._groups, *self._sets) if tag in data), None)

    def items(self, name: str) -> list["Header"]:
        return [Header(item) for item in self.value(name) or ()]

    def texts(self, name: str | int) -> tuple[str, ...]:
        tag, representation = _entry(name)
        for data in self._sets:
            element = data.get_item(tag)
            if element is None:
                continue
            # Plain text is split here: pydicom's conversion would be most of the cost of reading a series.
            if isinstance(element, RawDataElement) and (representation or element.VR) in _PLAIN_TEXT:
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

    def numbers(self, name: str | int) -> tuple[float, ...]:
        """For what a volume depends on: text that is no number raises. Some writers use their locale's comma."""
        numbers = tuple(float(text.replace(",", ".")) for text in self.texts(name) if text)
        if not all(map(math.isfinite, numbers)):
            raise ValueError(f"its {name} is not a number")
        return numbers

    def optional(self, *names: str | int) -> float | None:
        """The first of these that is a number. An anonymiser may leave any text in a tag that is not needed."""
        for name in names:
            try:
                if numbers := self.numbers(name):
                    return numbers[0]
            except ValueError:
                continue
        return None

    def number(self, *names: str | int, default: float = 0) -> float:
        number = self.optional(*names)
        return default if number is None else number


@lru_cache(maxsize=256)
def _entry(name: str | int) -> tuple[pydicom.tag.BaseTag, str]:
    tag = pydicom.tag.Tag(name)
    return tag, "" if tag.is_private else pydicom.datadict.dictionary_VR(tag)


def seconds(day: str, time: str) -> float | None:
    """A DICOM date and time as seconds from one fixed midnight; from that day's own if the date is lacking."""
    clock = _TIME.match(time)
    if not clock:
        return None
    try:
        days = date.fromisoformat(day.replace(".", "")).toordinal()
    except ValueError:
        days = 0
    return days * DAY + int(clock[1]) * 3600 + int(clock[2] or 0) * 60 + float((clock[3] or "0").replace(",", "."))
