"""IBSI's texture features. Those of co-occurrences and runs are means over the directions."""

import numpy as np

from voxwise.radiomics.matrices import Matrices
from voxwise.radiomics.summaries import entropy


def texture(levels: np.ndarray, co_occurrences_only: bool = False) -> dict[str, float]:
    """Of an array of grey levels from 1 up, with 0 outside the region. Empty if no two voxels touch."""
    matrices = Matrices(levels)
    if not matrices.has_pairs:
        return {}
    families = {"glcm": _co_occurrence(matrices.co_occurrences())}
    if not co_occurrences_only:
        families |= {
            "glrlm": _by_level_and_size(*matrices.runs(), matrices.voxel_count),
            "glszm": _by_level_and_size(*matrices.zones(), matrices.voxel_count),
            "gldm": _by_level_and_size(*matrices.dependences(), matrices.voxel_count),
            "ngtdm": _tone_difference(*matrices.tone_differences()),
        }
        del families["gldm"]["percentage"]  # always 1
    return {f"{family}_{name}": value for family, features in families.items() for name, value in features.items()}


def _co_occurrence(counts: np.ndarray) -> dict[str, float]:
    ways, top, _ = counts.shape
    joint = counts / counts.sum(axis=(1, 2), keepdims=True)
    cells, marginal = joint.reshape(ways, -1), joint.sum(axis=2)
    levels, gaps, totals = np.arange(1.0, top + 1), np.arange(top), np.arange(2.0, 2 * top + 1)
    by_gap = _summed(cells, np.abs(gaps[:, None] - gaps).ravel(), top)
    by_total = _summed(cells, (gaps[:, None] + gaps).ravel(), 2 * top - 1)

    mean, gap, contrast = marginal @ levels, by_gap @ gaps, by_gap @ gaps**2
    variance = (marginal * (levels - mean[:, None]) ** 2).sum(axis=1)
    offsets = totals - 2 * mean[:, None]
    moments = by_total * offsets**2
    joint_entropy, own_entropy = entropy(cells), entropy(marginal)
    information = np.maximum(2 * own_entropy - joint_entropy, 0)
    # Where a direction has one grey level, each voxel tells its neighbour's exactly.
    varied = np.count_nonzero(marginal, axis=1) > 1
    scale = np.where(marginal > 0, marginal, 1) ** -0.5
    spectrum = np.sort(np.abs(np.linalg.eigvalsh(joint * scale[:, :, None] * scale[:, None, :])), axis=1)
    return _averaged(
        {
            "joint_maximum": cells.max(axis=1),
            "joint_average": mean,
            "joint_variance": variance,
            "joint_entropy": joint_entropy,
            "joint_energy": (cells * cells).sum(axis=1),
            "difference_average": gap,
            "difference_variance": contrast - gap**2,
            "difference_entropy": entropy(by_gap),
            "sum_average": 2 * mean,
            "sum_entropy": entropy(by_total),
            "contrast": contrast,
            "inverse_difference": by_gap @ (1 / (1 + gaps)),
            "inverse_difference_normalised": by_gap @ (1 / (1 + gaps / top)),
            "inverse_difference_moment": by_gap @ (1 / (1 + gaps**2)),
            "inverse_difference_moment_normalised": by_gap @ (1 / (1 + (gaps / top) ** 2)),
            "inverse_variance": by_gap[:, 1:] @ (1 / gaps[1:] ** 2),
            "correlation": 1 - contrast / np.where(varied, 2 * variance, 1),
            "autocorrelation": joint @ levels @ levels,
            "cluster_tendency": moments.sum(axis=1),
            "cluster_shade": (moments * offsets).sum(axis=1),
            "cluster_prominence": (moments * offsets**2).sum(axis=1),
            "information_correlation_1": -information / np.where(varied, own_entropy, 1),
            "information_correlation_2": np.sqrt(1 - np.exp(-2 * information)),
            "maximal_correlation": spectrum[:, max(top - 2, 0)],
        }
    )


def _by_level_and_size(counts: np.ndarray, sizes: np.ndarray, voxels: int) -> dict[str, float]:
    """Runs, zones and dependences are all counted by grey level and size, and share their formulas."""
    total = counts.sum(axis=(1, 2))
    shares = counts / total[:, None, None]
    by_level, by_size = shares.sum(axis=2), shares.sum(axis=1)
    levels = np.arange(1.0, counts.shape[1] + 1)
    high, large = levels**2, sizes.astype(float) ** 2
    of_small, of_large = shares @ (1 / large), shares @ large
    level_evenness, size_evenness = (by_level**2).sum(axis=1), (by_size**2).sum(axis=1)
    return _averaged(
        {
            "small_emphasis": of_small.sum(axis=1),
            "large_emphasis": of_large.sum(axis=1),
            "low_grey_emphasis": by_level @ (1 / high),
            "high_grey_emphasis": by_level @ high,
            "small_low_grey_emphasis": of_small @ (1 / high),
            "small_high_grey_emphasis": of_small @ high,
            "large_low_grey_emphasis": of_large @ (1 / high),
            "large_high_grey_emphasis": of_large @ high,
            "grey_non_uniformity": level_evenness * total,
            "grey_non_uniformity_normalised": level_evenness,
            "size_non_uniformity": size_evenness * total,
            "size_non_uniformity_normalised": size_evenness,
            "grey_variance": (by_level * (levels - (by_level @ levels)[:, None]) ** 2).sum(axis=1),
            "size_variance": (by_size * (sizes - (by_size @ sizes)[:, None]) ** 2).sum(axis=1),
            "entropy": entropy(shares.reshape(len(shares), -1)),
            "percentage": total / voxels,
        }
    )


def _tone_difference(counts: np.ndarray, differences: np.ndarray) -> dict[str, float]:
    present = np.flatnonzero(counts)
    if len(present) < 2 or not differences.any():
        return {}
    voxels, levels = counts.sum(), present + 1.0
    shares, differences = counts[present] / voxels, differences[present]
    weighted, gaps = shares * differences, np.abs(levels[:, None] - levels)
    both, moments = shares[:, None] + shares, levels * counts[present]
    imbalance = np.abs(moments[:, None] - moments).sum() / voxels
    return {
        "coarseness": 1 / weighted.sum(),
        "contrast": shares @ gaps**2 @ shares / (len(levels) * (len(levels) - 1)) * differences.sum() / voxels,
        "busyness": weighted.sum() / imbalance if imbalance else np.nan,
        "complexity": (gaps * (weighted[:, None] + weighted) / both).sum() / voxels,
        "strength": (both * gaps**2).sum() / differences.sum(),
    }


def _summed(cells: np.ndarray, group: np.ndarray, groups: int) -> np.ndarray:
    """Each row's total in each group of columns."""
    return np.bincount((np.arange(len(cells))[:, None] * groups + group).ravel(), cells.ravel()).reshape(-1, groups)


def _averaged(features: dict[str, np.ndarray]) -> dict[str, float]:
    return dict(zip(features, np.mean(list(features.values()), axis=1).tolist(), strict=True))
