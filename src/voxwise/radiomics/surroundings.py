"""A region's rim and core, its edge, and the tissue around it."""

import numpy as np

from voxwise.radiomics import lattice
from voxwise.radiomics.intensity import TISSUES
from voxwise.radiomics.patch import Patch, shell_width
from voxwise.radiomics.summaries import mean_and_sd, percentiles

_SLACK = 1.0001  # distances on a lattice often equal a limit exactly


def rim_and_core(patch: Patch) -> dict[str, float]:
    if not len(patch.own):
        return {}
    depths = lattice.depth_in(lattice.padded(patch.inside[patch.box]), patch.spacing)[1:-1, 1:-1, 1:-1][patch.known]
    in_rim = depths <= max(depths.max() / 3, depths.min()) * _SLACK
    (rim, rim_sd), (core, core_sd) = mean_and_sd(patch.own[in_rim]), mean_and_sd(patch.own[~in_rim])
    (mean, sd), (depth, depth_sd) = mean_and_sd(patch.own), mean_and_sd(depths)
    features = {"rim_mean": rim, "rim_sd": rim_sd, "core_mean": core, "core_sd": core_sd, "rim_contrast": rim - core}
    if patch.own.min() < patch.own.max() and not in_rim.all():
        features["depth_correlation"] = (patch.own - mean) @ (depths - depth) / (len(depths) * sd * depth_sd)
    return features


def surroundings(patch: Patch, own: dict[str, float]) -> dict[str, float]:
    """`own` has the region's first-order statistics. Voxels beyond the scan are left out."""
    width = shell_width(patch.spacing) * _SLACK
    distance = lattice.distance_to(patch.inside, patch.spacing, 3 * width)
    chosen = (distance <= 3 * width) & ~patch.inside & ~np.isnan(patch.values)
    around, is_near = patch.values[chosen], distance[chosen] <= width
    if not len(around):
        return {}
    features: dict[str, float] = {}
    for shell, values in (("near", np.sort(around[is_near])), ("far", np.sort(around[~is_near]))):
        if len(values):
            mean, sd = mean_and_sd(values)
            p10, p90 = percentiles(values, [10, 90])
            found = {"mean": mean, "sd": sd, "p10": p10, "p90": p90, "contrast": own["mean"] - mean}
            found["lung_fraction"] = values.searchsorted(TISSUES["ground_glass"][1]) / len(values)
            features |= {f"{shell}_{name}": value for name, value in found.items()}
    mean, sd = mean_and_sd(around)
    features["contrast_to_noise"] = (own["mean"] - mean) / np.hypot(sd, own["sd"])
    if mean > 0:
        features |= {f"relative_{name}": own[name] / mean for name in ("mean", "sd", "p10", "p90")}
    return features


def edge(patch: Patch) -> dict[str, float]:
    """From the pairs of voxels that face each other across the region's surface."""
    inside, values = patch.inside.ravel(), patch.values.ravel()
    offsets = (patch.inside[0].size, patch.inside.shape[2], 1)
    inner, outer, slopes = [], [], []
    for offset, size in zip(offsets, patch.spacing, strict=True):
        # Between thick slices a sharp edge and a blurred one look alike.
        if size <= 2 * _SLACK * patch.spacing.min():
            faces = np.flatnonzero(inside[:-offset] != inside[offset:])
            outwards = np.where(inside[faces], offset, 0)
            inner.append(values[faces + offset - outwards])
            outer.append(values[faces + outwards])
            slopes.append((inner[-1] - outer[-1]) / size)
    slope = np.concatenate(slopes)
    seen = ~np.isnan(slope)
    mean, sd = mean_and_sd(slope[seen])
    steepness, _ = mean_and_sd(np.abs(slope[seen]))
    _, spread = mean_and_sd(np.concatenate(inner + outer)[np.tile(seen, 2)])
    return {"edge_gradient": mean, "edge_gradient_sd": sd, "edge_sharpness": steepness / spread}
