"""One scan, for use in the caller's own code."""

from pathlib import Path

from voxwise.core.cohort import Source
from voxwise.core.scan import Scan
from voxwise.io.scans import open_scan


def read_scan(path: str | Path) -> Scan:
    """Reads NIfTI, NRRD, MHA or DICOM. `path` is as in a table, so it may end in `#series=3` and the like.

    `scan.array[i, j, k]` lies at `scan.affine @ (i, j, k, 1)` in RAS millimetres, as in nibabel.
    """
    scan = open_scan(Source.parse(str(path)))
    _ = scan.array  # read now, so that a damaged file is refused here and not at first use
    return scan
