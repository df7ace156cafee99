"""Texture against IBSI's reference values, and against loops that follow IBSI's definitions word for word."""

import itertools
from collections import Counter

import nibabel
import numpy as np
import pytest
from hypothesis import given, reject
from hypothesis import strategies as st
from scipy import ndimage, stats

from voxwise.core.scan import Scan
from voxwise.radiomics.case import Marked, measure
from voxwise.radiomics.texture import texture


def table(text):
    words = text.split()
    return dict(zip(words[::2], map(float, words[1::2]), strict=True))


BY_SIZE = """small_emphasis large_emphasis low_grey_emphasis high_grey_emphasis small_low_grey_emphasis
    small_high_grey_emphasis large_low_grey_emphasis large_high_grey_emphasis grey_non_uniformity
    grey_non_uniformity_normalised size_non_uniformity size_non_uniformity_normalised grey_variance size_variance
    entropy percentage""".split()  # noqa: SIM905

# The Image Biomarker Standardisation Initiative's values for its digital phantom: 3D, averaged over directions.
IBSI = table("""volume 592  mesh_volume 556  surface_area 388  surface_to_volume .698  sphericity .843  diameter 13.1
    major_axis 11.4  minor_axis 9.31  least_axis 8.54  elongation .816  flatness .749  box_fill .869
    ellipsoid_fill 1.17  solidity .961  hull_area_ratio 1.03  peak 2.6  mean 2.15  variance 3.05  skewness 1.08
    kurtosis -.355  median 1  minimum 1  p10 1  p90 4  maximum 6  interquartile_range 3  range 5  mean_deviation 1.55
    robust_mean_deviation 1.11  median_deviation 1.15  variation .812  quartile_dispersion .6  energy 567
    root_mean_square 2.77  entropy 1.27  uniformity .512""")
IBSI_GLCM = table("""joint_maximum .503  joint_average 2.14  joint_variance 3.1  joint_entropy 2.4
    difference_average 1.43  difference_variance 3.06  difference_entropy 1.56  sum_average 4.29  sum_entropy 1.92
    joint_energy .303  contrast 5.32  inverse_difference .677  inverse_difference_normalised .851
    inverse_difference_moment .618  inverse_difference_moment_normalised .898  inverse_variance .0604  correlation .157
    autocorrelation 5.06  cluster_tendency 7.07  cluster_shade 16.6  cluster_prominence 145
    information_correlation_1 -.157  information_correlation_2 .52""")
IBSI_BY_SIZE = {
    "glrlm": ".705 3.06 .603 9.7 .352 8.54 2.39 17.6 21.8 .43 26.9 .513 3.46 .574 2.43 .68",
    "glszm": ".255 550 .253 15.6 .0256 2.76 503 1490 1.4 .28 1 .2 2.64 331 2.32 .0676",
    "gldm": ".045 109 .693 7.66 .00963 .736 102 235 37.9 .512 4.86 .0657 3.05 22.1 4.4",
}
IBSI_NGTDM = table("coarseness .0296  contrast .584  busyness 6.54  complexity 13.5  strength .763")


def prefixed(family, features):
    return {f"{family}_{name}": value for name, value in features.items()}


def to_three_digits(features, names):
    return {name: float(f"{features[name]:.3g}") for name in names}


@pytest.fixture
def phantom(shared):
    image, mask = (nibabel.load(shared / "readers" / "ibsi" / f"{name}.nii.gz") for name in ("phantom", "mask"))
    return np.asarray(image.dataobj), np.asarray(mask.dataobj) > 0, image.affine


def test_shape_and_intensity_of_the_ibsi_phantom(phantom):
    values, mask, affine = phantom
    found = measure({"image": Marked(Scan.of(values, affine).upright(), "pet", Scan.of(mask, affine), {}, None)})
    assert to_three_digits({name.removeprefix("image.lesion."): value for name, value in found.items()}, IBSI) == IBSI


def test_texture_of_the_ibsi_phantom(phantom):
    values, mask, _ = phantom
    expected = prefixed("glcm", IBSI_GLCM) | prefixed("ngtdm", IBSI_NGTDM)
    for family, numbers in IBSI_BY_SIZE.items():
        expected |= prefixed(family, dict(zip(BY_SIZE, map(float, numbers.split()), strict=False)))
    assert to_three_digits(texture(values * mask), expected) == expected


STEPS = [step for step in itertools.product((-1, 0, 1), repeat=3) if any(step)]


def moved(voxel, step, times=1):
    return tuple(at + times * by for at, by in zip(voxel, step, strict=True))


def bits(things):
    return stats.entropy(list(Counter(things).values()), base=2)


def of_pairs(pairs, top):
    i, j = np.array(pairs, float).T
    gap, total, counts = abs(i - j), i + j - 2 * i.mean(), np.array(list(Counter(pairs).values()))
    information = 2 * bits(i) - bits(pairs)
    joint = stats.contingency.crosstab(i, j).count
    moves = joint / joint.sum(axis=1, keepdims=True)
    return {
        "joint_maximum": counts.max() / len(i),
        "joint_average": i.mean(),
        "joint_variance": i.var(),
        "joint_entropy": bits(pairs),
        "joint_energy": ((counts / len(i)) ** 2).sum(),
        "difference_average": gap.mean(),
        "difference_variance": gap.var(),
        "difference_entropy": bits(gap),
        "sum_average": (i + j).mean(),
        "sum_entropy": bits(i + j),
        "contrast": (gap**2).mean(),
        "inverse_difference": (1 / (1 + gap)).mean(),
        "inverse_difference_normalised": (1 / (1 + gap / top)).mean(),
        "inverse_difference_moment": (1 / (1 + gap**2)).mean(),
        "inverse_difference_moment_normalised": (1 / (1 + gap**2 / top**2)).mean(),
        "inverse_variance": (1 / gap[gap > 0] ** 2).sum() / len(i),
        "correlation": np.corrcoef(i, j)[0, 1] if i.var() else 1,
        "autocorrelation": (i * j).mean(),
        "cluster_tendency": (total**2).mean(),
        "cluster_shade": (total**3).mean(),
        "cluster_prominence": (total**4).mean(),
        "information_correlation_1": -information / bits(i) if i.var() else 0,
        "information_correlation_2": abs(1 - np.exp(-2 * information)) ** 0.5,
        "maximal_correlation": np.sort(abs(np.linalg.eigvals(moves @ moves)))[-2] ** 0.5 if i.var() else 0,
    }


def of_sizes(things, voxels):
    level, size = np.array(things, float).T
    powers = [(0, -2), (0, 2), (-2, 0), (2, 0), (-2, -2), (2, -2), (-2, 2), (2, 2)]
    found = [(level**a * size**b).mean() for a, b in powers]
    for kind in (level, size):
        same = sum(count**2 for count in Counter(kind).values())
        found += [same / len(things), same / len(things) ** 2]
    return dict(zip(BY_SIZE, [*found, level.var(), size.var(), bits(things), len(things) / voxels], strict=True))


def of_tones(grey):
    gaps = {}
    for voxel, level in grey.items():
        if around := [grey[moved(voxel, step)] for step in STEPS if moved(voxel, step) in grey]:
            gaps.setdefault(level, []).append(abs(level - np.mean(around)))
    n = sum(map(len, gaps.values()))
    p, s = {i: len(own) / n for i, own in gaps.items()}, {i: sum(own) for i, own in gaps.items()}
    pairs, weighted = list(itertools.product(p, p)), sum(p[i] * s[i] for i in p)
    imbalance = sum(abs(i * p[i] - j * p[j]) for i, j in pairs)
    if weighted == 0 or imbalance < 1e-9:
        reject()
    return {
        "coarseness": 1 / weighted,
        "contrast": sum(p[i] * p[j] * (i - j) ** 2 for i, j in pairs) / (len(p) * (len(p) - 1)) * sum(s.values()) / n,
        "busyness": weighted / imbalance,
        "complexity": sum(abs(i - j) * (p[i] * s[i] + p[j] * s[j]) / (p[i] + p[j]) for i, j in pairs) / n,
        "strength": sum((p[i] + p[j]) * (i - j) ** 2 for i, j in pairs) / sum(s.values()),
    }


def naive_texture(levels):
    grey = {tuple(voxel): int(levels[tuple(voxel)]) for voxel in np.argwhere(levels).tolist()}
    found = prefixed("ngtdm", of_tones(grey))
    by_direction = []
    for step in STEPS[:13]:
        pairs = [(level, grey[moved(voxel, step)]) for voxel, level in grey.items() if moved(voxel, step) in grey]
        runs = [
            (level, next(n for n in itertools.count(1) if grey.get(moved(voxel, step, n)) != level))
            for voxel, level in grey.items()
            if grey.get(moved(voxel, step, -1)) != level
        ]
        if pairs:
            own = prefixed("glcm", of_pairs(pairs + [pair[::-1] for pair in pairs], int(levels.max())))
            by_direction.append(own | prefixed("glrlm", of_sizes(runs, len(grey))))
    found |= {name: np.mean([own[name] for own in by_direction]) for name in by_direction[0]}
    zones = [
        (level, size)
        for level in set(grey.values())
        for size in np.bincount(ndimage.label(levels == level, np.ones((3, 3, 3)))[0].ravel())[1:]
    ]
    alike = [(level, 1 + sum(grey.get(moved(voxel, step)) == level for step in STEPS)) for voxel, level in grey.items()]
    found |= prefixed("glszm", of_sizes(zones, len(grey))) | prefixed("gldm", of_sizes(alike, len(grey)))
    del found["gldm_percentage"]
    return found


@given(st.tuples(*[st.integers(1, 5)] * 3), st.sampled_from([2, 5, 32]), st.floats(0.3, 1), st.integers(0, 999))
def test_texture_follows_the_definitions(shape, top, filled, seed):
    random = np.random.default_rng(seed)
    levels = random.integers(1, top + 1, shape) * (random.random(shape) < filled)
    expected = naive_texture(levels)
    assert texture(levels) == pytest.approx(expected, abs=1e-6)


def test_a_lesion_has_32_equal_bins_and_its_own_voxels():
    random = np.random.default_rng(0)
    values, mask = random.normal(50, 20, (4, 5, 6)), random.random((4, 5, 6)) < 0.8
    levels = np.digitize(values, np.linspace(values[mask].min(), values[mask].max(), 33)[:-1]) * mask
    affine = np.diag([0.7, 0.7, 5, 1])
    found = measure({"image": Marked(Scan.of(values, affine).upright(), "mr", Scan.of(mask, affine), {}, None)})
    expected = naive_texture(levels)
    assert {name: found[f"image.lesion.{name}"] for name in expected} == pytest.approx(expected)
