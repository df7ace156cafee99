"""Archives in MedMNIST's form: `{train,val,test}_{images,labels}` in one `.npz`."""

import threading
import zipfile
import zlib
from functools import lru_cache
from pathlib import Path

import numpy as np

from voxwise.core import limits
from voxwise.core.cohort import Source
from voxwise.core.errors import InputError, some
from voxwise.core.grid import Grid, as_shape
from voxwise.core.scan import Scan

SPLITS = ("train", "val", "test")

_loading = threading.Lock()  # so that workers do not each inflate the archive


def read_archive(path: Path) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Images (N, D, H, W) and labels (N,) by split."""
    if not path.is_file():
        raise InputError(f"{path} does not exist.")
    with _loading:
        return _read_archive(path, path.stat().st_mtime_ns)


def forget_archive() -> None:
    _read_archive.cache_clear()


@lru_cache(maxsize=1)
def _read_archive(path: Path, modified: int) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > limits.ARCHIVE_BYTES:
                raise InputError(f"{path} inflates to more than {limits.ARCHIVE_BYTES // 2**30} GB, the limit.")
        with np.load(path) as arrays:
            found = list(arrays)
            splits = {
                split: (arrays[f"{split}_images"], arrays[f"{split}_labels"])
                for split in SPLITS
                if f"{split}_images" in found
            }
    except (ValueError, KeyError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is damaged, or not an archive of images and labels ({error}).") from None
    if not splits:
        raise InputError(f"{path} holds {some(found)}, but not train_images and train_labels.")
    for split, (images, labels) in splits.items():
        if images.ndim != 4 or images.shape[-1] == 3 or images.dtype.kind not in "biuf":
            raise InputError(f"{path}: {split}_images has shape {images.shape}; 3D volumes are (N, D, H, W).")
        if labels.size != len(images) or labels.dtype.kind not in "biuf" or (labels % 1 != 0).any():
            raise InputError(f"{path}: {split}_labels must hold one whole number for each image.")
    return {split: (images, labels.reshape(-1).astype(int)) for split, (images, labels) in splits.items()}


def open_array(source: Source) -> Scan:
    """One volume, on 1 mm voxels whose axes are the network's, so that it reaches the network as stored."""
    if "index" not in source.select:
        raise InputError(f"{source.path} is an archive of many cases. Give it in place of the table.")
    volume = read_archive(source.path)[source.select["split"]][0][int(source.select["index"])]
    return Scan.of(volume, Grid.around((0, 0, 0), as_shape(volume.shape), 1).affine, modality="other")
