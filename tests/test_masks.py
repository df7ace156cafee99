"""Masks in voxel formats: which voxels are the lesion, and where do they lie?"""

import nibabel
import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from lesions import assert_at, block, lesion_of, located, measured, tilted
from phantoms import (
    AFFINE,
    BLOB,
    LAYOUTS,
    QUICK,
    dicom_slices,
    distance,
    itk_image,
    laid_out,
    oblique,
    phantom,
    save,
    save_dicom,
)
from scipy import ndimage

import voxwise
from voxwise import InputError
from voxwise.core.recipe import Columns
from voxwise.data.cache import Cache
from voxwise.data.files import Files
from voxwise.io.table import read_table

BLOCK = block()
BRIGHT = (100 * BLOCK).astype(np.int16)


def moved(shift, affine=AFFINE):
    return nibabel.affines.from_matvec(np.eye(3), shift) @ affine


@pytest.fixture
def scan(tmp_path):
    return save(tmp_path / "scan.nii", phantom())


def drawn_in_itk(folder, descending=False, square=True):
    names, reader = sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)), sitk.ImageSeriesReader()
    reader.SetFileNames(names[::-1] if descending else names)
    reader.SetForceOrthogonalDirection(square)
    return reader.Execute() > 50


# The slices that were acquired, and the slices from and to which those marked among 7 to 10 then reach.
STEPS = {
    "even": (range(14), 6.5, 10.5),
    "fine in the lesion": ([0, 2, 4, 6, 7, 8, 9, 10, 11, 12, 13], 6.5, 10.5),
    "coarse in the lesion": ([0, 1, 2, 3, 5, 7, 9, 11, 13], 6, 10),
    "changing in the lesion": ([1, 3, 5, 7, 9, 10, 11, 12, 13], 6, 10.5),
    "one missing": ([0, 1, 2, *range(4, 14)], 6.5, 10.5),
}


def slab(affine, low, high):
    return (affine @ (14, 6.5, (low + high) / 2, 1))[:3], 20 * (high - low) * abs(np.linalg.det(affine))


@pytest.mark.parametrize("steps", STEPS)
@pytest.mark.parametrize("affine", [AFFINE, tilted(AFFINE)], ids=["upright", "tilted"])
def test_a_mask_drawn_in_itk_lies_on_the_voxels_that_were_drawn(tmp_path, steps, affine):
    kept, low, high = STEPS[steps]
    slices = dicom_slices(BRIGHT, affine)
    series = save_dicom(tmp_path / "ct", [slices[k] for k in kept])
    for descending in (False, True):
        square, sheared = (drawn_in_itk(series, descending, square) for square in (True, False))
        for mask in (square, sheared, sitk.DICOMOrient(square, "SAL"), square[8:20, 2:12, 1:-1]):
            for name in ("mask.nii.gz", "mask.nrrd"):
                sitk.WriteImage(mask, tmp_path / name)
                assert_at(lesion_of(series, tmp_path / name).mask, *slab(affine, low, high))


@pytest.mark.parametrize(
    ("sform", "codes"),
    [
        (moved((0, 10, 0)), (1, 2)),
        (moved((0, 10, 0)), (1, 1)),
        (oblique(), (2, 4)),
        (tilted(AFFINE), (1, 1)),
        (AFFINE @ np.diag([1.3, 1, 1, 1]), (0, 1)),
        (AFFINE, (0, 0)),
    ],
)
def test_a_mask_drawn_in_itk_follows_a_nifti_whose_forms_differ(tmp_path, sform, codes):
    image = nibabel.Nifti1Image(BRIGHT, None)
    image.set_qform(AFFINE, codes[0])
    image.set_sform(sform, codes[1])
    nibabel.save(image, tmp_path / "ct.nii")
    for name in ("mask.nii.gz", "mask.nrrd"):
        sitk.WriteImage(sitk.ReadImage(tmp_path / "ct.nii") > 50, tmp_path / name)
        found = lesion_of(tmp_path / "ct.nii", tmp_path / name).mask
        assert_at(found, *measured(BLOCK, nibabel.load(tmp_path / "ct.nii").affine))


@pytest.mark.parametrize("affine", [moved((3, 0, 0)), moved((0, 0, 1.25)), oblique(), AFFINE @ np.diag([1.1, 1, 1, 1])])
def test_any_other_header_on_the_scans_shape_has_to_be_settled(scan, tmp_path, affine):
    mask = save(tmp_path / "mask.nrrd", BLOCK, affine)
    with pytest.raises(InputError, match=r"shape of the scan.*#place=voxels.*#place=header"):
        lesion_of(scan, mask)
    assert_at(lesion_of(scan, f"{mask}#place=voxels").mask, *measured(BLOCK, AFFINE))
    assert_at(lesion_of(scan, f"{mask}#place=header").mask, *measured(BLOCK, affine))


def test_place_voxels_needs_the_shape_that_was_acquired(scan, tmp_path):
    kept, low, high = STEPS["coarse in the lesion"]
    series = save_dicom(tmp_path / "ct", [dicom for k, dicom in enumerate(dicom_slices(BRIGHT)) if k in kept])
    mask = save(tmp_path / "mask.nii", BLOCK[..., kept])
    assert_at(lesion_of(series, f"{mask}#place=voxels").mask, *slab(AFFINE, low, high))
    for image, selector, cause in [
        (series, "", "shape of the scan"),
        (scan, "#place=voxels", r"shape \(24, 20, 9\)"),
        (scan, "#place=here", "write #place=voxels or"),
    ]:
        with pytest.raises(InputError, match=cause):
            lesion_of(image, f"{mask}{selector}")


@given(st.sampled_from(LAYOUTS), st.sampled_from([2, 3, 6]))
def test_axis_order_and_rounding_are_no_cause_for_refusal(tmp_path_factory, layout, decimals):
    folder = tmp_path_factory.mktemp("layout")
    voxels, affine = laid_out(BLOCK.astype(np.uint8), oblique(), layout)
    mask = save(folder / "mask.nii", voxels, affine.round(decimals))
    found = lesion_of(save(folder / "scan.nii", BRIGHT, oblique()), mask).mask
    assert_at(found, *measured(BLOCK, oblique()), mm=0.2, share=0.01)


def test_a_mask_may_fit_another_phase_but_not_two_places(scan, tmp_path):
    images = {"a": scan, "b": save(tmp_path / "b.nii", BRIGHT, moved((4, 0, 0)))}
    mask = save(tmp_path / "mask.nii", BLOCK, moved((4, 0, 0)))
    for column in (mask, {"a": mask}):
        assert_at(located(image=images, mask=column)["a"].lesion.mask, *measured(BLOCK, moved((4, 0, 0))))
    with pytest.raises(InputError, match=r"fits the voxels of a, b.*mask_a"):
        located(image=images, mask=f"{save(mask, BLOCK, np.eye(4))}#place=voxels")


def test_a_cached_mask_is_placed_again_when_its_scan_changes(scan, tmp_path):
    mask = f"{save(tmp_path / 'mask.nii', BLOCK, np.eye(4))}#place=voxels"
    for affine in (AFFINE, moved((5, 0, 0))):
        assert_at(lesion_of(save(scan, BRIGHT, affine), mask, cache=tmp_path).mask, *measured(BLOCK, affine))


LABELS = BLOCK + 2 * block((8, 5, 7), (12, 9, 11)) + 4 * block((8, 9, 7), (11, 11, 9))


def test_nearly_whole_numbers_lose_no_voxel(scan, tmp_path):
    noisy = LABELS + np.random.default_rng(0).normal(0, 1e-5, LABELS.shape)
    for array, dtype in [(noisy, np.float32), (noisy, np.int16), (LABELS.astype(float), np.uint8)]:
        nibabel.save(nibabel.Nifti1Image(array, AFFINE, dtype=dtype), tmp_path / "mask.nii")
        assert_at(lesion_of(scan, tmp_path / "mask.nii", 1).mask, *measured(BLOCK, AFFINE))
        assert list(lesion_of(scan, tmp_path / "mask.nii", "all").segments) == ["1", "2", "4"]


def test_fractions_are_cut_at_a_half_or_refused(scan, tmp_path):
    blurred = ndimage.shift(BLOCK.astype(np.float32), (0.3, 0, 0), order=1)
    for array, value in [(blurred, None), (blurred, 1), (0.25 * BLOCK, None), (LABELS * np.float32(0.1), "0,1")]:
        assert_at(lesion_of(scan, save(tmp_path / "mask.nii", array), value).mask, *measured(BLOCK, AFFINE))
    mixed = ndimage.shift(LABELS.astype(np.float32), (0.2, 0, 0), order=1)  # has 1.2 among its values
    for array, value in [(0.4 * blurred, 1), (mixed, 1), (mixed, "1,2")]:
        with pytest.raises(InputError, match=r"fractional values.*nearest-neighbour"):
            lesion_of(scan, save(tmp_path / "mask.nii", array), value)


@pytest.mark.parametrize(
    ("value", "region", "apart"),
    [
        ("all", [1, 2, 4], [1, 2, 4]),
        ("4, 1", [1, 4], [1, 4]),
        ("1,2", [1, 2], [1, 2]),
        ("2,3", [2], [2]),
        ("1,0", [1], []),
        ("2", [2], []),
    ],
)
def test_several_values_are_joined_and_kept_apart(scan, tmp_path, value, region, apart):
    mask = save(tmp_path / "mask.nii", *laid_out(LABELS.astype(np.uint8), AFFINE, LAYOUTS[29]))
    for _ in ("made", "cached"):
        lesion = lesion_of(scan, mask, value, cache=tmp_path)
        assert_at(lesion.mask, *measured(np.isin(LABELS, region), AFFINE))
        assert list(lesion.segments) == list(map(str, apart))
        for number in apart:
            assert_at(lesion.segments[str(number)], *measured(np.equal(LABELS, number), AFFINE))


def test_a_choice_of_values_is_asked_for_in_the_same_words_for_every_file(scan, tmp_path):
    assert list(lesion_of(scan, save(tmp_path / "one.nii", BLOCK), "all").segments) == ["1"]
    mask = save(tmp_path / "mask.nii", LABELS.astype(np.uint8))
    with pytest.raises(InputError) as refusal:
        lesion_of(scan, mask)
    assert str(refusal.value) == (
        "the mask has the values 1, 2, 4. Name the lesion with --mask-value 2, or use them all with --mask-value all."
    )
    with pytest.raises(InputError, match="no lesion of value 3,5"):
        lesion_of(scan, mask, "3,5")
    with pytest.raises(InputError, match="more than 200 values"):
        lesion_of(scan, scan, "all")


def test_slicer_segments_are_listed_by_name(scan, tmp_path):
    image = itk_image(np.stack([LABELS, distance() < 9]).astype(np.uint8), AFFINE)
    for index, (name, layer, value) in enumerate([("Mass, left", 0, 1), ("Node", 0, 2), ("Liver", 1, 1)]):
        for field, text in {"Name": name, "Layer": layer, "LabelValue": value}.items():
            image.SetMetaData(f"Segment{index}_{field}", str(text))
    sitk.WriteImage(image, mask := tmp_path / "mask.seg.nrrd")
    assert lesion_of(scan, mask, "mass, left").segments == {}
    lesion = lesion_of(scan, mask, "Liver, Mass, left,Absent")
    assert_at(lesion.mask, *measured(BLOCK | (distance() < 9), AFFINE))
    assert_at(lesion.segments["mass, left"], *measured(BLOCK, AFFINE))
    assert_at(lesion.segments["liver"], *measured(distance() < 9, AFFINE))


def test_every_focus_is_kept_but_not_a_far_speck(tmp_path):
    shape, affine = (90, 60, 30), np.eye(4)
    main, small = distance(shape, affine, (14, 14, 14)) < 12, distance(shape, affine, (70, 14, 14)) < 2.1
    satellite, speck = block((78, 14, 14), (79, 15, 15), shape), block((45, 55, 2), (47, 57, 4), shape)
    labels = (main + 2 * (small | satellite | speck)).astype(np.uint8)
    scan, mask = save(tmp_path / "scan.nii", labels, affine), save(tmp_path / "mask.nii", labels, affine)
    nearby, every = (lesion_of(scan, mask, "all", foci=foci, cache=tmp_path) for foci in ("nearby", "all"))
    assert_at(nearby.mask, *measured(main, affine))
    assert list(nearby.segments) == ["1"]
    assert_at(every.mask, *measured(main | small | satellite, affine))
    assert_at(every.segments["2"], *measured(small | satellite, affine))


def test_a_stray_voxel_is_a_speck_however_large_the_voxels(scan, tmp_path):
    affine = np.diag([5, 5, 5, 1.0])
    mask = save(tmp_path / "mask.nii", BLOCK | block((0, 0, 0), (1, 1, 1)), affine)
    assert_at(lesion_of(save(scan, BRIGHT, affine), mask, foci="all").mask, *measured(BLOCK, affine))


@pytest.mark.parametrize(
    ("column", "other_grid", "phases", "references"),
    [
        ("mask", AFFINE, "ab", "ab"),
        ("point_ras", moved((0.7, 0, 0)), "ab", "ab"),
        ("mask_b", AFFINE, "ab", "bb"),
        ("mask", moved((0.7, 0, 0)), "ab", "bb"),
        ("mask", moved((0.7, 0, 0)), "abc", "abc"),
        ("mask", moved((0.7, 0, 0)), "ac", "ac"),
        ("mask_b", moved((0.7, 0, 0)), "ac", "ac"),
    ],
)
def test_a_phase_is_a_reference_only_if_the_region_is_known_to_be_its_own(
    scan, tmp_path, column, other_grid, phases, references
):
    """The region is drawn on b, with which c shares a grid."""
    row = {"label": "x", "image_a": save(tmp_path / "a.nii", BRIGHT, other_grid), "image_b": scan}
    row |= {"image_c": scan} if "c" in phases else {}
    row[column] = "-19 29 120" if column == "point_ras" else save(tmp_path / "mask.nii", BLOCK)
    pd.DataFrame([row]).to_csv(tmp_path / "cases.csv", index=False)
    places = Files(Cache(None)).locate(read_table(tmp_path / "cases.csv", Columns(), list(phases)).cases[0])
    assert "".join(place.reference for place in places.values()) == references


def test_training_aligns_the_other_phase_to_the_one_that_was_drawn_on(tmp_path):
    affine, shape, rows = moved((-70, -20, 70), np.diag([2.5, 2.5, 2.5, 1])), (40, 40, 40), []
    for index in range(4):
        anatomy = ndimage.gaussian_filter(np.random.default_rng(index).normal(0, 900, shape), 2.4)
        venous = phantom(shape, affine, seed=index) + anatomy
        arterial = ndimage.shift(venous - 1.6 * anatomy, (0, 0, 3), mode="nearest")  # 7.5 mm towards the head
        files = {"image_arterial": arterial, "image_venous": venous, "mask_venous": distance(shape, affine, BLOB) < 6}
        row = {name: save(tmp_path / f"{index}{name}.nii", array, affine) for name, array in files.items()}
        rows.append(row | {"case": f"c{index}", "patient": index, "label": "ab"[index % 2]})
    pd.DataFrame(rows).to_csv(tmp_path / "cases.csv", index=False)
    run = voxwise.train(tmp_path / "cases.csv", tmp_path / "run", **QUICK | {"align": True})
    assert len(run.record["notes"]) == 4
    for (note,) in run.record["notes"].values():
        assert note.startswith("arterial: aligned to venous by ")
        assert float(note.split()[-2]) == pytest.approx(7.5, abs=0.5)
