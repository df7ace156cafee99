"""Regions, phases and the cache: is the lesion where the network looks?"""

import json
import os

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from phantoms import (
    AFFINE,
    BLOB,
    LAYOUTS,
    QUICK,
    blob_position,
    distance,
    itk_image,
    laid_out,
    oblique,
    phantom,
    save,
    write_cohort,
)
from plans import input_plan
from scipy import ndimage

import voxwise
from voxwise import InputError, read_scan
from voxwise.api.cohorts import read_for_training
from voxwise.core.grid import Grid
from voxwise.core.recipe import Columns, Recipe
from voxwise.core.sampling import resample
from voxwise.core.scan import Scan
from voxwise.data import files as files_module
from voxwise.data.align import breathing_shift
from voxwise.data.cache import Cache
from voxwise.data.files import Files
from voxwise.data.lesion import Lesion
from voxwise.data.prepare import prepare
from voxwise.io.table import read_table, single_case


def prepared(options, **settings):
    phases = list(options["image"]) if isinstance(options["image"], dict) else ["image"]
    case = single_case(Columns.checked(**options), phases).cases[0]
    return prepare(case, Files(Cache(None)), input_plan(phases, (21, 21, 21), **settings))


def cut_of(align=False, **options):
    return prepared(options, align=align).raw


def assert_centred(item, tolerance=0.3):
    for voxels in item.voxels.values():
        assert blob_position(voxels, np.eye(4)) == pytest.approx([10, 10, 10], abs=tolerance)


@pytest.fixture
def scan(tmp_path):
    return save(tmp_path / "scan.nii.gz", phantom())


@given(st.sampled_from(LAYOUTS), st.tuples(*[st.floats(-30, 30)] * 3), st.sampled_from([0.7, 2, 4.1]))
def test_resampling_gives_a_linear_field_its_value_at_each_position(layout, degrees, spacing):
    slope, affine = np.array([1.0, -2, 3]), oblique(np.diag([1, 1, 2, 1.0]), degrees, np.full(3, 24))
    field = Grid((48, 48, 24), affine).to_world(np.moveaxis(np.indices((48, 48, 24)), 0, -1)) @ slope
    grid = Grid.around((24, 23, 25), (3, 4, 5), spacing)
    values, _ = resample(Scan.of(*laid_out(field, affine, layout)).upright(), grid)
    assert np.allclose(values, grid.to_world(np.moveaxis(np.indices(grid.shape), 0, -1)) @ slope, atol=1e-2)


@pytest.mark.parametrize(
    "region",
    [
        {"point_ras": "-19 29 120"},
        {"point_lps": "(19, -29, 120)"},
        {"point_lps": "19,0 -29,0 120,0"},
        {"point_voxel": "14 7 8"},
        {"box_ras": "-14 33 125 -24 25 115"},
        {"box_lps": "14 -33 120 24 -25 120"},
        {"box_voxel": "12 5 7 16 9 9"},
    ],
)
def test_points_and_boxes(scan, region):
    assert_centred(cut_of(image=scan, **region))


@pytest.mark.parametrize("region", [{"point_ras": "19 -29 120"}, {"box_ras": "14 -33 115 24 -25 125"}])
def test_a_region_outside_the_scan_is_refused_with_the_frame_that_fits(scan, region):
    with pytest.raises(InputError, match=r"lies outside.*Read as LPS it lies inside"):
        cut_of(image=scan, **region)


def test_masks_are_matched_in_millimetres(scan, tmp_path):
    fine = np.array([[1, 0, 0, -30], [0, 1, 0, 20], [0, 0, 1, 110], [0, 0, 0, 1.0]])
    nudged = AFFINE + np.outer((1e-4, 1e-4, 1e-4, 0), (0, 0, 0, 1))
    stray = distance() < 5
    stray[0, 19, 0] = True
    masks = [
        (distance((20, 20, 20), fine) < 5, fine),
        laid_out((distance() < 5).astype(np.uint8), AFFINE, LAYOUTS[29]),
        (distance() < 5, nudged),
        (255 * (distance() < 5).astype(np.uint8), AFFINE),
        (stray, AFFINE),
    ]
    for array, affine in masks:
        item = cut_of(image=scan, mask=save(tmp_path / "mask.nrrd", array, affine))
        assert_centred(item)
        assert np.expm1(item.facts.log_volume) == pytest.approx(4 / 3 * np.pi * 125, rel=0.15)
    assert item.facts.notes == ["1 mask voxels far from the main lesion were left out"]


def test_bad_masks_are_refused(scan, tmp_path):
    several = ((distance() < 5) + 2 * (distance(centre=BLOB - 12) < 3)).astype(np.uint8)
    assert_centred(cut_of(image=scan, mask=save(tmp_path / "mask.nii", several), mask_value=1))
    for array, affine, options, cause in [
        (several, AFFINE, {}, "values 1, 2.*--mask-value"),
        (several, AFFINE, {"mask_value": 3}, "no lesion of value 3"),
        (0 * several, AFFINE, {}, "is empty"),
        (several == 1, np.eye(4), {}, "1 mm voxels at the origin"),
        (several[1:] == 1, np.diag([2, 2, 2, 1]), {}, "the lesion, at RAS .* lies outside"),
    ]:
        with pytest.raises(InputError, match=cause):
            cut_of(image=scan, mask=save(tmp_path / "mask.nii", array, affine), **options)


def test_a_layered_slicer_segmentation_is_read_by_name(scan, tmp_path):
    image = itk_image(np.stack([distance(centre=BLOB - 4) < 14, distance() < 5]).astype(np.uint8), AFFINE)
    for index, name in enumerate(["Liver", "Tumor"]):
        for field, value in {"Name": name, "Layer": index, "LabelValue": 1}.items():
            image.SetMetaData(f"Segment{index}_{field}", str(value))
    path = tmp_path / "Segmentation.seg.nrrd"
    sitk.WriteImage(image, str(path))
    path.write_bytes(path.read_bytes().replace(b"kinds: vector", b"kinds: list"))
    assert_centred(cut_of(image=scan, mask=path, mask_value="tumor"))
    assert_centred(cut_of(image=scan, mask=f"{path}#segment=Tumor"))
    for options in ({}, {"mask_value": 1}):
        with pytest.raises(InputError, match="segments Liver, Tumor"):
            cut_of(image=scan, mask=path, **options)


@pytest.mark.parametrize(("frame", "x", "y"), [("LPS", 19, -29), ("RAS", -19, 29)])
def test_slicer_points_are_read_in_their_declared_frame(scan, tmp_path, frame, x, y):
    points = [{"label": "F-1", "position": [0, 0, 0]}, {"label": "lesion", "position": [x, y, 120]}]
    (tmp_path / "F.mrk.json").write_text(
        json.dumps({"markups": [{"coordinateSystem": frame, "controlPoints": points}]})
    )
    (tmp_path / "F.fcsv").write_text(
        f"# Markups fiducial file version = 4.11\n# CoordinateSystem = {frame}\n"
        f"# columns = id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label,desc,associatedNodeID\n"
        f"1,{x},{y},120,0,0,0,1,1,1,0,F-1,,\n"
    )
    assert_centred(cut_of(image=scan, point=f"{tmp_path}/F.mrk.json#point=lesion"))
    assert_centred(cut_of(image=scan, point_lps=tmp_path / "F.fcsv"))
    with pytest.raises(InputError, match="F-1, lesion"):
        cut_of(image=scan, point=tmp_path / "F.mrk.json")


def test_a_lesion_one_slice_thick_at_the_edge_is_padded(tmp_path):
    mask = distance()[:, :, :9] < 5
    mask[:, :, :8] = False
    item = cut_of(image=save(tmp_path / "a.nii", phantom()[:, :, :9]), mask=save(tmp_path / "m.nii", mask))
    assert np.isnan(item.voxels["image"][12:]).all()
    assert item.voxels["image"][10, 10, 10] == phantom()[14, 7, 8]


def test_non_finite_voxels_are_counted_and_filled_and_a_constant_crop_is_refused(tmp_path):
    array = phantom().astype(np.float32)
    array[10, 4, 6], array[10, 5, 6] = np.nan, np.inf
    item = cut_of(image=save(tmp_path / "a.nii", array), point_voxel="14 7 8")
    assert np.isfinite(item.voxels["image"]).all()
    assert item.facts.notes[0].startswith("2 NaN or infinite voxels")
    with pytest.raises(InputError, match="every voxel of the crop is 7"):
        cut_of(image=save(tmp_path / "a.nii", np.full_like(array, 7)), point_voxel="14 7 8")


def test_phases_on_different_grids_land_on_one(scan, tmp_path):
    other = oblique(AFFINE @ np.diag([0.8, 0.8, 1.2, 1]))
    images = {"a": scan, "b": save(tmp_path / "b.mha", phantom((30, 25, 14), other), other)}
    assert_centred(cut_of(image=images, point_ras="-19 29 120"))
    assert_centred(cut_of(image=images, point_voxel={"a": "14 7 8"}))
    with pytest.raises(InputError, match="voxel indices are ambiguous"):
        cut_of(image=images, point_voxel="14 7 8")


def test_ct_phases_keep_their_enhancement_and_mr_ignores_its_gain(tmp_path):
    def scaled(second, **scale):
        images = {"a": save(tmp_path / "a.nii", phantom()), "b": save(tmp_path / "b.nii", second)}
        return prepared({"image": images, "point_ras": "-19 29 120"}, **scale).crops.voxels[0].astype(float)

    first, second = scaled(phantom() + 40, modality="ct", intensity="cohort")
    assert np.allclose(second - first, 40, atol=1)
    assert np.allclose(*scaled(phantom() * np.float32(1e4), modality="mr", intensity="zscore"), atol=0.01)


def test_every_format_and_layout_gives_the_same_probabilities(tmp_path):
    table = write_cohort(tmp_path, phases=["only"])
    model = voxwise.load(voxwise.train(table, tmp_path / "run", **QUICK | {"epochs": 4, "measurements": "none"}))
    rows = ["image,point_ras"]
    for index, layout in enumerate(LAYOUTS):
        for ending in (".nii.gz", ".nrrd", ".mha", ""):
            save(
                tmp_path / f"l{index}{ending}",
                *laid_out(phantom(affine=oblique(), height=40), oblique(), layout),
            )
            rows.append(f"l{index}{ending},-19 29 120")
    (tmp_path / "new.csv").write_text("\n".join([*rows, "s0p0-only.nii.gz,-19 29 120"]))
    *same, other = model.predict(tmp_path / "new.csv")["p_dark"]
    assert len(same) == 192
    assert np.ptp(same) < 1e-4 < abs(other - same[0])


def moved_by(scan, voxels, shift):
    """The anatomy `shift` mm further on, on the same grid."""
    return Scan.of(
        ndimage.shift(voxels, np.linalg.solve(scan.affine[:3, :3], shift), order=3, mode="nearest"),
        scan.affine,
    )


@pytest.mark.parametrize("shift", [(0, 0, 0), (0, 0, 8), (3, -4.5, -5.9)])
@pytest.mark.parametrize("painted", [False, True])
def test_breathing_is_corrected_on_a_real_ct_whose_contrast_differs(shared, shift, painted):
    scan, organs = (read_scan(shared / "readers/totalseg" / f"example_{name}.nii.gz") for name in ("ct_sm", "seg"))
    random = np.random.default_rng(0)
    enhanced = np.interp(scan.array, [-1000, -100, 0, 40, 80, 200, 1500], [-1000, -100, 10, 130, 100, 320, 1500])
    if painted:  # each organ gets its own enhancement, whose edge is the mask's and so up to half a voxel off
        enhanced = scan.array + random.uniform(-40, 120, 200)[organs.array.astype(int)] * (organs.array > 0)
    moving = moved_by(scan, enhanced + random.normal(0, 12, enhanced.shape), shift)
    for organ in (1, 2, 5):
        centre = organs.grid.to_world(ndimage.center_of_mass(organs.array == organ))
        found = breathing_shift(scan.upright(), moving.upright(), Lesion(np.tile(centre, (8, 1))))
        assert np.linalg.norm(found - shift) < (1.5 if painted and any(shift) else 0.5)


def test_a_shift_is_applied_to_the_crop_and_reported(tmp_path):
    affine = np.array([[2, 0, 0, -70], [0, 2, 0, -20], [0, 0, 2, 70], [0, 0, 0, 1.0]])
    anatomy = ndimage.gaussian_filter(np.random.default_rng(0).normal(0, 900, (50, 50, 50)), 3)
    first = Scan.of(phantom(anatomy.shape, affine) + anatomy, affine)
    images = {
        "a": save(tmp_path / "a.nii", first.array, affine),
        "b": save(tmp_path / "b.nii", moved_by(first, first.array - 1.6 * anatomy, (0, 2, 7)).array, affine),
    }
    item = cut_of(align=True, image=images, point_ras={"a": "-19 29 120"})
    assert_centred(item, tolerance=1)
    assert item.facts.phases["b"].shift == pytest.approx([0, 2, 7], abs=1)
    assert item.facts.notes[0].startswith("b: aligned to a by")


def test_the_cache_is_invalidated_only_by_what_a_change_touches(tmp_path, monkeypatch):
    table = write_cohort(tmp_path, patients=4, phases=["only"])
    table.write_text(table.read_text() + "twin,patient-s0p0,dark,s0p0-only.nii.gz,s0p1-mask.nii.gz\n")
    read, real = [], files_module.open_scan

    def counting(source):
        scan = real(source)
        return Scan(scan.grid, lambda window: read.append((source.path.name, id(scan), scan)) or scan.read(window))

    def files_read(**settings):
        read.clear()
        checked = read_for_training(read_table(table, Columns()), Recipe(**settings), tmp_path)
        assert len(checked.cases) == 5
        return sorted(name for name, _ in {entry[:2] for entry in read} if "only" in name)

    monkeypatch.setattr(files_module, "open_scan", counting)
    every = [f"s0p{index}-only.nii.gz" for index in range(4)]
    twice = sorted(every * 2)  # to find the modality, which takes a few scans of any cohort, and to prepare the cases
    assert files_read() == twice  # and no more for the scan that has two lesions
    assert files_read() == files_read(intensity="zscore", epochs=3) == []
    os.utime(tmp_path / every[2], (0, 0))
    assert files_read() == [every[2]] * 2
    assert files_read(shape=(8, 8, 8)) == every
    for entry in tmp_path.glob("crops/*/*"):
        entry.write_bytes(entry.read_bytes()[:100])
    assert files_read() == twice
