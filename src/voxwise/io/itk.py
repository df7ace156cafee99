"""NRRD and MetaImage, and every other read that goes through SimpleITK."""

import math
import os
import re
import shutil
import tempfile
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
from voxwise.core.switch import Switch
from voxwise.io.detached import data_files, header_text, with_data_files
from voxwise.io.parts import volume_index
from voxwise.io.plausible import check_holds
from voxwise.io.unreadable import damaged, reading

_PACKED = re.compile(r"^(CompressedData\s*=\s*[T1]|BinaryData\s*=\s*[F0]|encoding: *(?! |raw))", re.I | re.MULTILINE)
_BZIP2 = re.compile(r"^encoding: *bz", re.I | re.MULTILINE)


@contextmanager
def _warnings_off() -> Iterator[None]:
    shown = sitk.ProcessObject.GetGlobalWarningDisplay()
    sitk.ProcessObject.SetGlobalWarningDisplay(False)
    try:
        yield
    finally:
        sitk.ProcessObject.SetGlobalWarningDisplay(shown)


without_warnings = Switch(_warnings_off)


@contextmanager
def itk_reader(path: Path, name: object, image_io: str = "") -> Iterator[sitk.ImageFileReader]:
    """A reader of `path`, whose failures are refusals that speak of `name`."""
    with reading(name), without_warnings(), _ascii_path(path) as usable:
        reader = sitk.ImageFileReader()
        reader.SetImageIO(image_io)
        reader.SetFileName(str(usable))
        try:
            yield reader
        except RuntimeError as error:
            if re.search("allocate|bad.alloc", str(error)):
                raise MemoryError from None
            if "Unable to determine ImageIO" in str(error):
                raise InputError(f"{name} is not a NRRD or MetaImage file. Check its name's ending.") from None
            raise damaged(name, re.sub(r"^.*\((0x)?\w+\): ", "", str(error).strip().splitlines()[-1])) from None


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A private folder that SimpleITK can open, removed afterwards. Windows' own has the user's name in its path."""
    places = [tempfile.gettempdir(), os.environ.get("PUBLIC", ""), "/tmp"]
    place = next((place for place in places if place.isascii() and os.path.isdir(place)), None)
    if place is None:
        raise InputError(f"SimpleITK cannot open files in {places[0]}. Set TMPDIR to a folder with an ASCII path.")
    with tempfile.TemporaryDirectory(prefix="voxwise-", dir=place) as folder:
        yield Path(folder)


@contextmanager
def _ascii_path(path: Path) -> Iterator[Path]:
    """SimpleITK opens only ASCII paths on Windows, and aborts on a name that is not UTF-8 on Linux. So any file
    whose path is not ASCII is read through a link. So is one with a capital ending, which it does not know.
    """
    data = data_files(path)
    if all(str(file).isascii() for file in (path, *data)) and path.suffix.islower():
        yield path
        return
    with scratch_folder() as folder:
        stand_in = folder / f"scan{path.suffix.lower()}"
        names = [f"{index}.raw" for index in range(len(data))]
        for file, name in zip(data, names, strict=True):
            _link(file, folder / name)
        if data:
            stand_in.write_bytes(with_data_files(path, names))
        else:
            _link(path, stand_in)
        yield stand_in


def _link(file: Path, link: Path) -> None:
    try:
        link.symlink_to(file.absolute())
    except OSError:  # Windows lets few users make links
        shutil.copyfile(file, link)


class ItkFile:
    """A file's header, and on demand its volumes: those along a fourth axis, or a voxel's components."""

    def __init__(self, path: Path) -> None:
        self.path = path
        text, data = header_text(path), data_files(path)
        for file in data:  # SimpleITK would not say why it cannot open one
            with reading(f"{path} keeps its voxels in {file}, which", ValueError):
                file.open("rb").close()
        if _BZIP2.search(text):
            raise InputError(f"{path} is compressed with bzip2, which is not supported. Save it with gzip.")
        with itk_reader(path, path) as reader:
            reader.ReadImageInformation()
        sizes, dimensions = reader.GetSize(), reader.GetDimension()
        if dimensions not in (3, 4):
            raise InputError(f"{path} has {dimensions} dimensions, not 3.")
        self._components = reader.GetNumberOfComponents()
        self.volumes = math.prod(sizes[3:]) * self._components
        limits.check_voxels((*sizes[:3], self.volumes), path)
        voxel_bytes = sitk.Image([1, 1], reader.GetPixelID()).GetSizeOfPixelComponent()
        check_holds([path, *data], math.prod(sizes) * self._components * voxel_bytes, bool(_PACKED.search(text)))
        affine = np.eye(4)
        affine[:3, :3] = (np.reshape(reader.GetDirection(), (dimensions, -1)) * reader.GetSpacing())[:3, :3]
        affine[:3, 3] = reader.GetOrigin()[:3]
        self.grid = Grid(as_shape(sizes[:3]), LPS_TO_RAS @ affine)
        self.fields = {name: reader.GetMetaData(name) for name in reader.GetMetaDataKeys() if name.isascii()}

    def scan(self, volume: int) -> Scan:
        @cache
        def stored() -> np.ndarray:
            with itk_reader(self.path, self.path) as reader:
                voxels = sitk.GetArrayFromImage(reader.Execute())
            if self._components > 1:
                voxels = np.moveaxis(voxels, -1, 0)
            return voxels.reshape(self.volumes, *self.grid.shape[::-1])[volume].T

        return Scan(self.grid, lambda window: stored()[window])


def open_itk(source: Source) -> Scan:
    file = ItkFile(source.path)
    return file.scan(volume_index(source, file.volumes))
