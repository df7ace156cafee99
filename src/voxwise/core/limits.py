"""Sizes past which input is refused before memory is allocated for it."""

import math
from collections.abc import Sequence

from voxwise.core.errors import InputError

VOXELS = 2**31  # a photon-counting whole-body CT, 1024 x 1024 x 1800, still fits
ARCHIVE_BYTES = 2**34
CROP_VOXELS = 2**24
SERIES_FILES = 100_000
EXPORT_FILES = 5_000_000
TABLE_ROWS = 200_000
TABLE_CELLS = 20_000_000
TABLE_BYTES = 200 * 2**20
PHASES = 64
CLASSES = 100
SEGMENTS = 200  # chosen from one mask
INFLATION = 1032  # the most that zlib can compress anything by


def check_voxels(shape: Sequence[int], name: object) -> None:
    if math.prod(int(size) for size in shape) > VOXELS:
        claimed = " x ".join(str(size) for size in shape)
        raise InputError(
            f"{name} claims {claimed} voxels, above the limit of {VOXELS:,}. Its header is probably damaged."
        )
