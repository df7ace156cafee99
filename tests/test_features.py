"""Measurements of synthetic lesions whose answers are known."""

import itertools
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, stats
from scipy.spatial import ConvexHull
from scipy.spatial.distance import pdist
from skimage.measure import marching_cubes, mesh_surface_area

from voxwise.core.grid import Grid, corners
from voxwise.core.scan import Scan
from voxwise.radiomics.case import Marked, measure
from voxwise.radiomics.glossary import MEANINGS, describe, is_robust

pytestmark = pytest.mark.filterwarnings("error")
approx = pytest.approx

GRID = Grid.around((0, 0, 0), (45, 45, 45), (1, 1, 1))
POINT = np.zeros((8, 3))
shapes = st.tuples(*[st.integers(1, 6)] * 3)
spacings = st.tuples(*[st.sampled_from([0.3, 0.7, 1.0, 2.0, 8.0])] * 3)
seeds = st.integers(0, 999)


def positions(grid=GRID):
    return np.moveaxis(grid.to_world(np.moveaxis(np.indices(grid.shape), 0, -1)), -1, 0)


X, Y, Z = positions()
RADIUS = np.sqrt(X**2 + Y**2 + Z**2)
NOISE = np.random.default_rng(0).normal(size=GRID.shape)


def marked(values, mask=None, modality="mr", grid=GRID, segments=None, box=None):
    def placed(voxels):
        return Scan.of(voxels, grid.affine)

    parts = {name: placed(voxels) for name, voxels in (segments or {}).items()}
    return Marked(placed(values).upright(), modality, None if mask is None else placed(mask), parts, box)


def lesion_of(phase):
    return {name.removeprefix("image.lesion."): value for name, value in measure({"image": phase}).items()}


def lesion(*given, **options):
    return lesion_of(marked(*given, **options))


def assert_has(found, rel=1e-5, **expected):
    assert {name: found[name] for name in expected} == approx(expected, rel=rel, abs=1e-9, nan_ok=True)


def speckled(shape, spacing, seed):
    random = np.random.default_rng(seed)
    mask = random.random(shape) < random.uniform(0.1, 1)
    mask.flat[random.integers(mask.size)] = True
    return random.normal(100, 30, shape), mask, Grid.around((5, -3, 2), shape, spacing)


def test_a_sphere():
    found = lesion(NOISE, RADIUS <= 14)
    assert_has(found, 0.02, volume=4 / 3 * np.pi * 14**3, major_axis=4 * 14 / 5**0.5, flatness=1, foci=1)
    assert_has(found, 0.06, diameter=28, axial_diameter=28, solidity=1, thickness_max=28, bulge=1)
    assert 26 < found["thickness_mean"] <= 28  # a ball must fit between the corners of the voxels outside
    assert 14 / 4 - 0.5 < found["depth_mean"] <= 14 / 4
    # The mesh of a mask is faceted, and has about 9% more area than the smooth surface.
    assert_has(found, 0.1, surface_area=4 * np.pi * 14**2, sphericity=1)
    assert_has(found, 0.15, curvature_median=1 / 14, cap_share=1)
    assert_has(found, 0.01, coarse_fullness_max=stats.chi(3).cdf(14 / 8))


def test_an_ellipsoid_in_thick_slices():
    grid = Grid.around((0, 0, 0), (15, 41, 61), (3, 0.8, 0.8))
    x, y, z = positions(grid)
    found = lesion(x, (x / 20) ** 2 + (y / 10) ** 2 + (z / 14) ** 2 < 1, grid=grid)
    assert_has(found, 0.03, volume=4 / 3 * np.pi * 2800, elongation=0.7, flatness=0.5, axial_diameter=40)
    assert_has(found, 0.05, sagittal_diameter=28, coronal_diameter=40, thickness_max=20)


def test_thickness_of_a_wall_and_of_a_bulging_tube():
    ring = np.hypot(X, Y)
    wall = lesion(NOISE, (ring > 10) & (ring < 18))
    assert wall["thickness_mean"] == approx(8, abs=1.3) and wall["thickness_sd"] < 1 and wall["solidity"] < 0.75
    tube, swollen = lesion(NOISE, ring < 3.2), lesion(NOISE, (ring < 3.2) | (RADIUS < 6.5))
    assert tube["ridge_share"] > 0.8 and tube["bulge"] == approx(1)
    assert swollen["bulge"] == approx(2, rel=0.2) and swollen["cap_share"] > tube["cap_share"] + 0.1
    assert swollen["saddle_share"] > tube["saddle_share"]


@given(shapes, spacings, seeds)
def test_shape_is_that_of_the_mesh_and_of_naive_distances(shape, spacing, seed):
    values, mask, grid = speckled(shape, spacing, seed)
    found, bordered = lesion(values, mask, grid=grid), np.pad(mask, 1)
    indices, faces, _, _ = marching_cubes(bordered, 0.5, method="lorensen")
    vertices = indices.astype(float) * spacing
    volume, area = abs(np.linalg.det(vertices[faces]).sum()) / 6, mesh_surface_area(vertices, faces)
    hull = ConvexHull(vertices)
    assert_has(found, mesh_volume=volume, surface_area=area, diameter=pdist(vertices).max())
    assert_has(found, solidity=volume / hull.volume, hull_area_ratio=area / hull.area)
    for axis, plane in enumerate(("axial", "coronal", "sagittal")):
        slices = (vertices[indices[:, axis] == at] for at in range(9))
        assert found[f"{plane}_diameter"] == approx(max(pdist(own).max(initial=0) for own in slices))
    apart = np.abs(np.argwhere(bordered)[:, None] - np.argwhere(~bordered))
    depths = np.linalg.norm((apart - 0.5).clip(0) * spacing, axis=2).min(axis=1)
    assert_has(found, depth_mean=depths.mean(), thickness_max=2 * depths.max())


@given(shapes, spacings, seeds)
def test_intensity_is_that_of_the_finite_voxels(shape, spacing, seed):
    values, mask, grid = speckled(shape, spacing, seed)
    values.flat[1::5], values.flat[2::7] = np.nan, -np.inf
    found, own = lesion(values, mask, grid=grid), values[mask & np.isfinite(values)]
    assert_has(found, volume=mask.sum() * np.prod(spacing), mean=own.mean() if len(own) else np.nan)
    if len(own) > 1:
        assert_has(
            found, sd=own.std(), skewness=stats.skew(own), kurtosis=stats.kurtosis(own), p10=np.percentile(own, 10)
        )
        assert_has(found, interquartile_range=stats.iqr(own), total_energy=(own**2).sum() * np.prod(spacing))


@given(shapes, spacings, seeds, st.permutations(range(3)), st.sets(st.integers(0, 2)))
def test_a_files_layout_changes_nothing(shape, spacing, seed, order, flips):
    values, mask, grid = speckled(shape, spacing, seed)
    backwards = np.isin(range(3), list(flips))
    other = grid.window(backwards * (np.array(shape) - 1), shape, np.where(backwards, -1, 1))
    other = Grid(tuple(shape[axis] for axis in order), other.affine[:, [*order, 3]])
    stored = (np.flip(array, tuple(flips)).transpose(order) for array in (values, mask))
    assert lesion(*stored, grid=other) == approx(lesion(values, mask, grid=grid), nan_ok=True)


def test_rim_core_and_surroundings():
    values = np.select([RADIUS <= 5, RADIUS <= 12, RADIUS <= 15.6], [20, 100, 50], 10)
    found = lesion(values, RADIUS <= 12)
    assert_has(found, rim_mean=100, rim_sd=0, near_p90=50, far_p10=10, edge_gradient=50, edge_sharpness=2)
    assert_has(found, 0.05, near_mean=50, far_mean=10, near_contrast=found["mean"] - 50)
    assert found["rim_contrast"] > 10 and found["depth_correlation"] < -0.5
    assert lesion(ndimage.gaussian_filter(values.astype(float), 2), RADIUS <= 12)["edge_gradient"] < 20


def test_relative_mr_values_do_not_depend_on_the_gain():
    values = np.where(RADIUS <= 8, 300, 100) + NOISE
    found, louder = lesion(values, RADIUS <= 8), lesion(7 * values, RADIUS <= 8)
    assert_has(found, 0.02, relative_mean=3, contrast_to_noise=200 / 2**0.5)
    same = ("relative_mean", "relative_p90", "contrast_to_noise", "edge_sharpness", "glcm_contrast")
    assert_has(louder, mean=7 * found["mean"], **{name: found[name] for name in same})


def test_ct_tissues_and_pet_uptake():
    cube = (abs(X) <= 2) & (abs(Y) <= 2) & (abs(Z) <= 2)
    found = lesion(np.where(cube, np.choose(X.astype(int) % 5, [-950, -600, -90, 5, 400]), -850), cube, "ct")
    fifths = {f"{tissue}_fraction": 0.2 for tissue in ("air", "ground_glass", "fat", "fluid", "calcium")}
    assert_has(found, near_lung_fraction=1, **fifths)
    uptake = 10 - RADIUS / 2
    found = lesion(uptake, RADIUS <= 15, "pet")
    # The mean radius in a ball is three quarters of its own, and 1 ml has a radius of 6.2 mm.
    assert_has(found, 0.02, peak=10 - 0.75 * 6.2 / 2, metabolic_volume=4 / 3 * np.pi * 1.2**3)
    assert_has(found, total_uptake=uptake[RADIUS <= 15].sum() / 1000)


@pytest.mark.parametrize("radius", [6, 19])
def test_nothing_measures_how_closely_the_scan_was_cropped(radius):
    mask = radius >= RADIUS
    values = np.where(mask, 100 + 10 * NOISE, -800)
    near = slice(22 - radius - 1, 22 + radius + 3)
    tight = slice(22 - radius, 22 + radius + 1), near, near
    grid = GRID.window([part.start for part in tight], values[tight].shape)
    whole, cropped = lesion(values, mask, "ct"), lesion(values[tight], mask[tight], "ct", grid)
    differing = {name for name in whole if cropped[name] != approx(whole[name], nan_ok=True)}
    assert all(name.startswith("edge_") for name in differing)  # the two poles have lost their outer neighbours
    assert_has(cropped, 0.02, **{name: whole[name] for name in differing})


def test_a_large_lesion_keeps_its_size_and_mean_and_only_its_window_is_read():
    grid, windows = Grid.around((0, 0, 0), (800, 512, 512), (1, 1, 1)), []

    def read(window):
        windows.append(window)
        return np.broadcast_to(np.arange(512, dtype=np.int16), grid.shape)[window]

    small = Grid.around((0, 0, 0), (70, 70, 70), (1, 1, 1))
    mask = np.linalg.norm(positions(small), axis=0) <= 35
    found = lesion_of(Marked(Scan(grid, read), "ct", Scan.of(mask, small.affine), {}, small.corners))
    assert_has(found, volume=mask.sum(), mean=255.5, minimum=221, maximum=290)
    assert_has(found, 0.05, mesh_volume=mask.sum(), diameter=70, thickness_max=70, glcm_correlation=1)
    assert found["gldm_grey_non_uniformity"] / found["gldm_grey_non_uniformity_normalised"] == approx(20_000, rel=0.1)
    assert len(windows) == 1 and all(part.stop - part.start < 100 for part in windows[0])


def test_thick_slices_are_not_merged_when_a_lesion_is_coarsened():
    grid = Grid.around((0, 0, 0), (4, 120, 120), (10, 0.5, 0.5))
    stripes = np.indices(grid.shape)[0] % 2
    # Nine of the 13 directions cross slices, and meet the other end of the 32 levels.
    assert_has(lesion(stripes, np.ones(grid.shape, bool), grid=grid), glcm_contrast=9 / 13 * 31**2)


def test_a_mask_on_another_grid():
    turned = Grid.around((3, 0, 0), (30, 30, 30), (0.8, 0.6, 0.6)).affine
    turned[:3] = np.array([[0.8, -0.6, 0], [0.6, 0.8, 0], [0, 0, 1]]) @ turned[:3]
    offsets = positions(Grid((30, 30, 30), turned)) - np.reshape([2.4, 1.8, 0], (3, 1, 1, 1))
    mask = np.linalg.norm(offsets, axis=0) <= 8
    found = lesion_of(Marked(Scan.of(X, GRID.affine), "ct", Scan.of(mask, turned), {}, None))
    assert_has(found, volume=mask.sum() * 0.8 * 0.36)
    assert_has(found, 0.03, mean=2.4, sd=8 / 5**0.5)


@pytest.mark.parametrize(("centre", "mean"), [((4.3, 0.4, 0.4), 4), ((500, 0, 0), np.nan)])
def test_a_mask_smaller_than_a_voxel_or_beyond_the_scan(centre, mean):
    speck = Scan.of(np.ones((1, 1, 1), bool), Grid.around(centre, (1, 1, 1), (0.1, 0.1, 0.1)).affine)
    assert_has(lesion_of(Marked(Scan.of(X, GRID.affine), "ct", speck, {}, None)), volume=0.001, mean=mean)


@pytest.mark.parametrize("modality", ["ct", "mr", "pet"])
@pytest.mark.parametrize("mask", [RADIUS == 0, (RADIUS < 6) & (Z == 0), (X == Y) & (Y == Z), RADIUS < 0, RADIUS < 18])
def test_odd_lesions_have_the_same_names_and_no_infinities(mask, modality):
    usual = lesion(NOISE, RADIUS < 4, modality)
    assert np.isfinite([value for name, value in usual.items() if not name.startswith("relative")]).all()
    for values in (NOISE, np.zeros(GRID.shape, np.uint8), np.full(GRID.shape, np.nan), mask):
        found = lesion(values, mask, modality)
        assert list(found) == list(usual) and not np.isinf(list(found.values())).any()
        assert found["volume"] == approx(mask.sum())


def test_a_two_valued_scan_has_no_texture_even_when_coarsened():
    found = lesion(np.where(RADIUS < 20, 0.3, 0.1), RADIUS < 20, "other")
    assert_has(found, mean=0.3, glcm_contrast=np.nan, depth_correlation=np.nan, contrast_to_noise=np.nan)
    assert found["sd"] == found["rim_sd"] == found["near_sd"] == 0


def test_foci():
    large, small = (abs(X + 12) < 3) & (RADIUS < 16), (X > 15) & (RADIUS < 18)
    assert_has(lesion(NOISE, large | small), foci=2, largest_focus_share=large.sum() / (large | small).sum())


def test_a_point_a_box_and_a_whole_scan():
    found = measure({"image": marked(RADIUS, box=POINT)})
    means = {"image.within_5mm.mean": 3.75, "image.lesion.mean": 7.5, "image.within_20mm.mean": 15}
    assert_has(found, 0.02, **means, **{"image.within_20mm/lesion.mean_difference": 7.5})
    box = lesion(X, box=corners((-4, -5, -8), (20, 5, 8)))
    assert_has(box, box_volume=3840, box_long=24, box_middle=16, box_short=10, mean=8)
    assert_has(box, 0.02, sd=12 / 5**0.5)
    assert_has(lesion(X, box=corners((-4, -5, 0.5), (20, 5, 0.5))), box_short=0, mean=8)
    whole = lesion(RADIUS)
    assert_has(whole, mean=RADIUS.mean(), maximum=RADIUS.max())
    assert not any(re.search(r"volume|\.energy|non_uniformity", f".{name}") for name in [*whole, *found])


def test_a_large_whole_scan_is_sampled():
    grid, sizes = Grid.around((0, 0, 0), (800, 512, 512), (1, 0.7, 0.7)), []

    def read(window):
        sizes.append((part := np.broadcast_to(np.arange(512.0), grid.shape)[window]).size)
        return part

    assert_has(lesion_of(Marked(Scan(grid, read), "ct", None, {}, None)), 0.01, mean=255.5)
    assert sum(sizes) <= 4_000_000


def heart(radius, blood):
    segments = {"10": radius >= RADIUS, "2": (radius < RADIUS) & (RADIUS <= 10)}
    return marked(np.where(segments["10"], blood, 50), RADIUS <= 10, segments=segments)


def test_contrasts_between_phases_and_segments():
    phases = {"v1.0": heart(8, 100), "mid": heart(7, 400), "late-1": heart(5, 200)}
    found = measure(phases)
    full, empty, whole = ((radius >= RADIUS).sum() for radius in (8, 5, 10))
    expected = {
        "late-1-v1.0.10.log_volume_ratio": np.log(empty / full),
        "mid-v1.0.10.mean_difference": 300,
        "late-1-mid.10.log_mean_ratio": np.log(0.5),
        "v1.0.2/10.log_volume_ratio": np.log((whole - full) / full),
        "v1.0.10/lesion.log_volume_ratio": np.log(full / whole),
        "mid.2/10.mean_difference": -350,
    }
    assert_has(found, **expected)
    assert all(describe(name).endswith(")") for name in found)
    assert all(map(is_robust, ["v1.0.2/10.log_volume_ratio", "mid.2.mean"])) and not is_robust("mean.volume.energy")
    for kept in itertools.combinations(phases, 2):
        fewer = measure({phase: phases[phase] for phase in kept})
        assert fewer == approx({name: found[name] for name in fewer}, nan_ok=True)


def test_different_modalities_are_not_subtracted():
    found = measure({kind: marked(NOISE, RADIUS < 5, kind) for kind in ("ct", "pet")})
    assert found["pet-ct.lesion.log_volume_ratio"] == 0 and "pet-ct.lesion.mean_difference" not in found


def test_many_segments_are_compared_only_with_the_whole():
    segments = {str(at): (at == X) & (RADIUS < 12) for at in range(10)}
    found = measure({"image": marked(NOISE, RADIUS < 12, segments=segments)})
    assert {name.split(".")[1] for name in found if "/" in name} == {f"{name}/lesion" for name in segments}


def test_the_manual_defines_every_feature():
    page = (Path(__file__).parents[1] / "docs" / "measurements.md").read_text("utf-8")
    families = "^(glcm|glrlm|glszm|gldm|ngtdm|fine|medium|coarse|near|far)_"
    assert [name for name in MEANINGS if not re.search(f"`(\\w+_|\\*_)?{re.sub(families, '', name)}`", page)] == []


def test_measuring_does_not_import_torch():
    code = "import sys, voxwise.radiomics.case; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
