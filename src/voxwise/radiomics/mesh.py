"""A mask's marching-cubes surface: its area, volume, diameters and convex hull, without building the mesh."""

from functools import cache

import numpy as np
from scipy.spatial import ConvexHull
from scipy.spatial.distance import pdist
from skimage.measure import marching_cubes

from voxwise.radiomics.lattice import DIRECTIONS, STEPS

FACES = np.flatnonzero(np.abs(STEPS).sum(axis=1) == 1)  # which of the 26 neighbours share a face


@cache
def _triangles() -> tuple[np.ndarray, np.ndarray]:
    """For the 256 ways to fill a cube's corners: its five triangles' vector areas, and their cones' volume."""
    areas, volumes = np.zeros((256, 5, 3)), np.zeros(256)
    for code in range(1, 255):
        cube = (code >> np.arange(8) & 1).reshape(2, 2, 2)
        vertices, faces, _, _ = marching_cubes(cube, 0.5, method="lorensen")
        first, second, third = vertices[faces].transpose(1, 0, 2).astype(float)
        areas[code, : len(faces)] = own = np.cross(second - first, third - first) / 2
        volumes[code] = (first * own).sum() / 3
    return areas, volumes


def area_and_volume(mask: np.ndarray, spacing: np.ndarray) -> tuple[float, float]:
    """Of a padded mask, in mm² and mm³."""
    codes = mask.view(np.uint8)
    codes = codes[:, :, :-1] + codes[:, :, 1:] * 2
    codes = codes[:, :-1] + codes[:, 1:] * 4
    codes = codes[:-1] + codes[1:] * 16
    cubes = np.flatnonzero((codes != 0) & (codes != 255))
    kinds = codes.take(cubes)
    counts = np.bincount(kinds, minlength=256)
    areas, volumes = _triangles()
    area = counts @ np.linalg.norm(areas * (spacing.prod() / spacing), axis=2).sum(axis=1)
    moved = sum(
        place @ along.take(kinds)
        for place, along in zip(np.unravel_index(cubes, codes.shape), areas.sum(axis=1).T, strict=True)
    )
    return area, abs(counts @ volumes + moved / 3) * spacing.prod()


def hull(indices: np.ndarray, around: np.ndarray, spacing: np.ndarray) -> tuple[float, float, float]:
    """The convex hull's area, volume and diameter, from the surface voxels and their (26, voxels) neighbours."""
    # A voxel between two others is no corner of the hull.
    corner = ~(around[:DIRECTIONS] & around[DIRECTIONS:]).any(axis=0)
    face, voxel = np.nonzero(~around[FACES][:, corner])
    vertices = indices[corner][voxel] + STEPS[FACES[face]] / 2
    # On whole and half indices Qhull's arithmetic is exact, however unequal the voxel's sides are.
    found = ConvexHull(vertices, qhull_options="Q5")
    first, second, third = (vertices * spacing)[found.simplices].transpose(1, 0, 2)
    area = np.linalg.norm(np.cross(second - first, third - first), axis=1).sum() / 2
    return area, found.volume * spacing.prod(), pdist(vertices[found.vertices] * spacing).max()


def diameter_in_slices(mask: np.ndarray, spacing: np.ndarray, axis: int) -> float:
    """The longest distance between two points of the surface in one slice across `axis`."""
    rows, columns = sorted({0, 1, 2} - {axis}, key=lambda other: mask.shape[other])
    slices = np.ascontiguousarray(mask.transpose(axis, rows, columns))
    # The longest chord runs from the first voxel of one row to the last of another.
    filled = slices.any(axis=2)
    first = np.where(filled, slices.argmax(axis=2), np.inf).astype(np.float32)
    last = np.where(filled, slices.shape[2] - 1 - slices[:, :, ::-1].argmax(axis=2), -np.inf).astype(np.float32)
    across = (last[:, :, None] - first[:, None, :]).max(axis=0)
    one, other = np.nonzero(across >= 0)
    height, width = np.abs(one - other) * spacing[rows], across[one, other].astype(float) * spacing[columns]
    return np.maximum(np.hypot(height + spacing[rows], width), np.hypot(height, width + spacing[columns])).max()
