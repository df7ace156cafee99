"""The size and shape of a mask."""

import numpy as np
from scipy import ndimage

from voxwise.core.scan import Scan
from voxwise.radiomics import lattice, mesh
from voxwise.radiomics.lattice import DIRECTIONS, STEPS
from voxwise.radiomics.summaries import at_most, mean_and_sd, percentiles

FULLNESS_SCALES = {"fine": 2.0, "medium": 4.0, "coarse": 8.0}  # mm

_MOST_VOXELS = 60_000
_MOST_CURVATURES = 1500


def mask_shape(mask: Scan) -> dict[str, float]:
    """Of an upright mask that is cropped to its voxels."""
    voxels, spacing = mask.array, lattice.spacing_of(mask.grid)
    volume = np.count_nonzero(voxels) * abs(np.linalg.det(mask.affine[:3, :3]))
    features = {"volume": volume} | _foci(voxels)

    shape = lattice.coarse_shape(voxels, spacing, _MOST_VOXELS)
    if (shape != voxels.shape).any():
        sizes = list(zip(voxels.shape, shape, strict=True))
        weights = [lattice.averaging(np.linspace(0, length, cells + 1), length) for length, cells in sizes]
        voxels, spacing = lattice.majority(lattice.filtered(voxels, weights)), spacing * voxels.shape / shape
    voxels = lattice.padded(voxels)
    inside = np.flatnonzero(voxels)
    indices = np.array(np.unravel_index(inside, voxels.shape), float)
    on_surface = _on_surface(voxels, inside)
    surface = inside[on_surface]

    area, mesh_volume = mesh.area_and_volume(voxels, spacing)
    hull_area, hull_volume, diameter = mesh.hull(indices[:, on_surface].T, lattice.neighbours(voxels, surface), spacing)
    positions = (indices - indices.mean(axis=1, keepdims=True)) * spacing[:, None]
    variances = np.linalg.eigvalsh(positions @ positions.T / max(len(inside) - 1, 1))
    least, minor, major = 4 * np.sqrt(np.where(variances > 1e-12 * variances[-1], variances, 0))
    radii = np.sqrt((positions[:, on_surface] ** 2).sum(axis=0))
    radius, radius_sd = mean_and_sd(radii)
    features |= {
        "mesh_volume": mesh_volume,
        "surface_area": area,
        "surface_to_volume": area / mesh_volume,
        "sphericity": (36 * np.pi * mesh_volume**2) ** (1 / 3) / area,
        "diameter": diameter,
        "axial_diameter": mesh.diameter_in_slices(voxels, spacing, 0),
        "coronal_diameter": mesh.diameter_in_slices(voxels, spacing, 1),
        "sagittal_diameter": mesh.diameter_in_slices(voxels, spacing, 2),
        "major_axis": major,
        "minor_axis": minor,
        "least_axis": least,
        "elongation": minor / major,
        "flatness": least / major,
        "solidity": mesh_volume / hull_volume,
        "hull_area_ratio": area / hull_area,
        "box_fill": mesh_volume / (shape * spacing).prod(),
        "ellipsoid_fill": mesh_volume / (np.pi / 6 * major * minor * least),
        "radius_variation": radius_sd / radius,
    }
    features |= _thickness(voxels, inside, spacing) | _fullness(voxels, inside, surface, spacing)
    return features | _curvature(voxels, at_most(surface, _MOST_CURVATURES), spacing)


def box_shape(corners: np.ndarray) -> dict[str, float]:
    short, middle, long = np.sort(np.linalg.norm(corners[[1, 2, 4]] - corners[0], axis=1))
    return {"box_volume": short * middle * long, "box_long": long, "box_middle": middle, "box_short": short}


def _foci(mask: np.ndarray) -> dict[str, float]:
    pieces, count = ndimage.label(mask, np.ones((3, 3, 3)))
    sizes = np.bincount(pieces[mask]) if count > 1 else np.ones(1)
    return {"foci": count, "largest_focus_share": sizes.max() / sizes.sum()}


def _on_surface(mask: np.ndarray, inside: np.ndarray) -> np.ndarray:
    buried = mask.ravel().copy()
    for offset in lattice.flat_steps(mask.shape)[mesh.FACES[:3]].tolist():
        buried[offset:] &= mask.ravel()[:-offset]
        buried[:-offset] &= mask.ravel()[offset:]
    return ~buried[inside]


def _thickness(mask: np.ndarray, inside: np.ndarray, spacing: np.ndarray) -> dict[str, float]:
    depth = lattice.depth_in(mask, spacing).ravel()
    # Off the midline, some step deepens by half its length or more. Just under a half keeps clear of exact ties.
    steepest = np.zeros_like(depth)
    lengths = np.linalg.norm(STEPS[:DIRECTIONS] * spacing, axis=1)
    for offset, length in zip(lattice.flat_steps(mask.shape)[:DIRECTIONS].tolist(), lengths.tolist(), strict=True):
        deeper = np.maximum(depth[: -2 * offset], depth[2 * offset :]) - 0.47 * length
        np.maximum(steepest[offset:-offset], deeper, out=steepest[offset:-offset])
    depths = depth[inside]
    depth_mean, depth_sd = mean_and_sd(depths)
    thickness = np.sort(2 * depths[steepest[inside] <= depths]).astype(float)
    # Every bump on the surface has a midline of its own, so each point counts for its cross-section.
    weights = thickness**2 / (thickness @ thickness)
    mean = weights @ thickness
    p10, median, p90 = thickness[weights.cumsum().searchsorted([0.1, 0.5, 0.9])]
    return {
        "depth_mean": depth_mean,
        "depth_sd": depth_sd,
        "thickness_mean": mean,
        "thickness_sd": np.sqrt(weights @ (thickness - mean) ** 2) if thickness[0] < thickness[-1] else 0,
        "thickness_p10": p10,
        "thickness_p90": p90,
        "thickness_max": thickness[-1],
        "bulge": thickness[-1] / median,
    }


def _fullness(mask: np.ndarray, inside: np.ndarray, surface: np.ndarray, spacing: np.ndarray) -> dict[str, float]:
    features: dict[str, float] = {}
    for scale, sigma in FULLNESS_SCALES.items():
        fullness = lattice.smoothed(mask, spacing, sigma).ravel()
        outer = np.sort(fullness[surface])
        mean, sd = mean_and_sd(outer)
        p10, p90 = percentiles(outer, [10, 90])
        found = {"mean": mean, "sd": sd, "p10": p10, "p90": p90, "max": fullness[inside].max()}
        features |= {f"{scale}_fullness_{name}": value for name, value in found.items()}
    return features


def _curvature(mask: np.ndarray, surface: np.ndarray, spacing: np.ndarray) -> dict[str, float]:
    """Of the smoothed mask's level surfaces, where they pass through the surface voxels."""
    field = lattice.smoothed(mask, spacing, 1.5 * np.sort(spacing)[1])
    around = lattice.neighbours(field, surface).astype(float) - field.take(surface)
    slope, bend = _difference_weights(spacing)
    gradient, hessian = slope @ around, (bend @ around).reshape(3, 3, -1)
    steepness = np.sqrt((gradient**2).sum(axis=0))
    # In the middle of a thin part the field is level, and gives no direction.
    sloped = steepness * spacing.min() > 1e-3
    if not sloped.any():
        return {}
    normal, hessian = gradient[:, sloped] / steepness[sloped], hessian[..., sloped] / steepness[sloped]
    turned = (hessian * normal).sum(axis=1)
    along = (turned * normal).sum(axis=0)
    mean = (along - np.trace(hessian)) / 2
    squares = (hessian**2).sum(axis=(0, 1)) - 2 * (turned**2).sum(axis=0) + along**2  # of both principal curvatures
    index = 2 / np.pi * np.arctan2(mean, np.sqrt(np.maximum(squares / 2 - mean**2, 0)))
    # A flat patch has no shape index but rounding's.
    index = np.where(np.sqrt(np.abs(squares)) * spacing.min() > 1e-3, index, np.nan)
    p10, median, p90 = percentiles(np.sort(mean), [10, 50, 90])
    # Koenderink's classes of the shape index.
    kinds = {"cap": (0.625, 2), "ridge": (0.375, 0.625), "saddle": (-0.375, 0.375), "hollow": (-2, -0.375)}
    return {"curvature_p10": p10, "curvature_median": median, "curvature_p90": p90} | {
        f"{kind}_share": np.count_nonzero((index > low) & (index <= high)) / len(index)
        for kind, (low, high) in kinds.items()
    }


def _difference_weights(spacing: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What turns the 26 differences from a voxel into its gradient (3, 26) and flattened Hessian (9, 26)."""
    face, edge = (np.abs(STEPS).sum(axis=1) == moves for moves in (1, 2))
    steps = (STEPS / spacing).T
    second = steps[:, None] * steps * np.where(np.eye(3)[..., None], face, edge / 4)
    return steps * face / 2, second.reshape(9, -1)
