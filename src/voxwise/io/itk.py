"""NRRD and MetaImage, through SimpleITK."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from voxwise.core import limits
from voxwise.core.cohort import Source
from voxwise.core.errors import InputError
from voxwise.core.grid import LPS_TO_RAS, Grid, as_shape
from voxwise.core.scan import Scan
from voxwise.io.parts import volume_index

sitk.ProcessObject.SetGlobalWarningDisplay(False)


@contextmanager
def itk_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        cause = re.sub(r"^.*\(0x\w+\): ", "", str(error).strip().splitlines()[-1])
        raise InputError(f"{path} is damaged or cut short ({cause}). Copy or export it again.") from None


class ItkFile:
    """A file's header, and on demand its volumes: those along a fourth axis, or a voxel's components."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._reader = reader = sitk.ImageFileReader()
        reader.SetFileName(str(path))
        with itk_errors(path):
            reader.ReadImageInformation()
        sizes, dimensions = reader.GetSize(), reader.GetDimension()
        if dimensions not in (3, 4):
            raise InputError(f"{path} has {dimensions} dimensions, not 3.")
        self.volumes = int(np.prod(sizes[3:])) * reader.GetNumberOfComponents()
        limits.check_voxels((*sizes[:3], self.volumes), path)
        affine = np.eye(4)
        affine[:3, :3] = (np.reshape(reader.GetDirection(), (dimensions, -1)) * reader.GetSpacing())[:3, :3]
        affine[:3, 3] = reader.GetOrigin()[:3]
        self.grid = Grid(as_shape(sizes[:3]), LPS_TO_RAS @ affine)
        self.fields = {name: reader.GetMetaData(name) for name in reader.GetMetaDataKeys()}

    def scan(self, volume: int) -> Scan:
        @cache
        def stored() -> np.ndarray:
            with itk_errors(self.path):
                voxels = sitk.GetArrayFromImage(self._reader.Execute())
            if self._reader.GetNumberOfComponents() > 1:
                voxels = np.moveaxis(voxels, -1, 0)
            return voxels.reshape(self.volumes, *self.grid.shape[::-1])[volume].T

        return Scan(self.grid, lambda window: stored()[window])


def open_itk(source: Source) -> Scan:
    file = ItkFile(source.path)
    return file.scan(volume_index(source, file.volumes))
