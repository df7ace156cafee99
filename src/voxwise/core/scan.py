"""A volume with its geometry, whose voxels are read only when and where they are needed."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from voxwise.core.grid import Grid

Window = tuple[slice, ...]
EVERYTHING: Window = (slice(None),) * 3


@dataclass(frozen=True)
class Gap:
    """Slices missing from a series: between two positions, in mm, along a unit normal in RAS."""

    normal: tuple[float, ...]
    start: float
    end: float

    def __str__(self) -> str:
        return f"between {self.start:.1f} and {self.end:.1f} mm along the slice normal"


@dataclass(frozen=True)
class DicomUids:
    """What a DICOM segmentation knows its scan by."""

    series: str
    frame_of_reference: str
    instances: frozenset[str]


@dataclass(frozen=True, eq=False)
class Scan:
    """`array[i, j, k]` lies at `affine @ (i, j, k, 1)` in RAS millimetres, as in nibabel."""

    grid: Grid
    read: Callable[[Window], np.ndarray]
    modality: str = ""  # "ct", "mr", "pet" or "adc" where the file says so
    acquired: str = ""  # YYYYMMDDhhmmss where the file says so
    patient: str = ""  # DICOM's PatientID
    gaps: tuple[Gap, ...] = ()
    # For DICOM, (slices, 3): the first voxel of each acquired slice in RAS mm, in the order of the third axis.
    # Where steps are uneven, the grid's own slices are interpolated between these.
    slice_origins: np.ndarray | None = None
    uids: DicomUids | None = None
    itk_affines: tuple[np.ndarray, ...] = ()  # for NIfTI, the other ways in which ITK may read its header
    notes: tuple[str, ...] = ()
    suv_factor: float | None = None  # for PET whose header allows it: body-weight SUV is `array * suv_factor`

    @classmethod
    def of(cls, array: np.ndarray, affine: np.ndarray, **facts: Any) -> Self:
        first, second, third = array.shape
        return cls(Grid((first, second, third), affine), array.__getitem__, **facts)

    @cached_property
    def array(self) -> np.ndarray:
        return self.read(EVERYTHING)

    @property
    def affine(self) -> np.ndarray:
        return self.grid.affine

    def upright(self) -> "Scan":
        """The same scan on the network's axes, so that nothing downstream depends on a file's layout."""
        grid, order, flipped = self.grid.upright()

        def read(window: Window) -> np.ndarray:
            stored = list(EVERYTHING)
            for part, size, axis, flip in zip(window, grid.shape, order, flipped, strict=True):
                wanted = range(size)[::-1][part][::-1] if flip else range(size)[part]
                stored[axis] = slice(wanted.start, wanted.stop, wanted.step)
            return np.flip(self.read(tuple(stored)).transpose(order), tuple(np.flatnonzero(flipped)))

        return replace(self, grid=grid, read=read)
