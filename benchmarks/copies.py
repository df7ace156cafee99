"""How often an altered copy of a real scan is recognised, and how often two patients are confused.

python benchmarks/copies.py TABLE...
"""

import sys

import numpy as np
from common import publish
from scipy import ndimage

from voxwise.core.recipe import Columns
from voxwise.core.scan import Scan
from voxwise.identity.fingerprint import fingerprint
from voxwise.identity.matching import matches
from voxwise.io.scans import open_scan
from voxwise.io.table import read_table

EVERY = 5  # one scan in five is copied


def zoomed(scan, factors):
    voxels = ndimage.zoom(scan.array.astype(np.float32), factors, order=1)
    return Scan.of(voxels, scan.affine @ np.diag([*np.divide(scan.grid.shape, voxels.shape), 1]))


def with_voxels(scan, voxels):
    return Scan.of(voxels, scan.affine)


CHANGES = {
    "rounded to whole numbers": lambda scan: with_voxels(scan, scan.array.round()),
    "one slice short": lambda scan: with_voxels(scan, scan.array[1:]),
    "cropped by a sixth in plane": lambda scan: with_voxels(
        scan, scan.array[:, scan.grid.shape[1] // 6 :, scan.grid.shape[2] // 6 :]
    ),
    "resampled to voxels of half the size": lambda scan: zoomed(scan, 2),
    "resampled to voxels a quarter larger": lambda scan: zoomed(scan, 0.8),
    "resampled to pixels of twice the size": lambda scan: zoomed(scan, (1, 0.5, 0.5)),
    "resampled to voxels of twice the size": lambda scan: zoomed(scan, 0.5),
    "shifted by half a voxel": lambda scan: with_voxels(
        scan, ndimage.shift(scan.array.astype(np.float32), 0.5, order=1, mode="nearest")
    ),
}


def main(tables):
    cases = [case for table in tables for case in read_table(table, Columns(), whole=True).cases]
    patients = [case.patient for case in cases for _ in case.images]
    scans = [open_scan(source).upright() for case in cases for source in case.images.values()]
    prints = list(map(fingerprint, scans))
    confused = sum(patients[match.first] != patients[match.second] for match in matches(prints))
    rows = []
    for name, change in CHANGES.items():
        found = matches([fingerprint(change(scan)) for scan in scans[::EVERY]], prints[::EVERY])
        rows.append((name, f"{sum(match.first == match.second for match in found)} of {len(scans[::EVERY])}"))
    rows.append(("a scan of another patient", f"{confused} of {len(scans) * (len(scans) - 1) // 2:,} pairs"))
    publish("copies", ["the copy was", "recognised"], rows, "leaks.md")


if __name__ == "__main__":
    main(sys.argv[1:])
