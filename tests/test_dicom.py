import copy

import nibabel
import numpy as np
import pydicom
import pytest
from phantoms import AFFINE, BLOB, blob_position, dicom_slices, phantom, save_dicom, world
from pydicom.uid import JPEGLSLossless, RLELossless, generate_uid

from voxwise import InputError, read_scan
from voxwise.core.cohort import Mask, Source
from voxwise.core.grid import Grid
from voxwise.core.sampling import check_no_gap, resample
from voxwise.io.masks import read_mask


def assert_is_phantom(scan, seed=0):
    assert np.array_equal(scan.array, phantom(seed=seed))
    assert blob_position(scan.array, scan.affine) == pytest.approx(BLOB, abs=0.1)


def test_order_comes_from_positions_and_other_files_are_ignored(tmp_path):
    save_dicom(tmp_path, dicom_slices(phantom())[::-1])
    (tmp_path / "notes.txt").write_text("arterial")
    (tmp_path / "._IM1").write_bytes(b"\0\5\26\7")
    assert_is_phantom(read_scan(tmp_path))


def test_several_series_are_listed_and_can_be_picked(tmp_path):
    for seed, (number, name) in enumerate([(3, "Liver ART [1.0]"), (4, "Liver PV")]):
        save_dicom(tmp_path / name, dicom_slices(phantom(seed=seed), SeriesNumber=number, SeriesDescription=name))
    with pytest.raises(InputError, match=r"series 3 'Liver ART \[1.0\]', 14 slices; series 4.*#series="):
        read_scan(tmp_path)
    assert_is_phantom(read_scan(f"{tmp_path}#series=4"), seed=1)
    assert_is_phantom(read_scan(f"{tmp_path}#series=*art [1*"))
    with pytest.raises(InputError, match="matches 2"):
        read_scan(f"{tmp_path}#series=liver*")


@pytest.mark.parametrize(
    ("tag", "selector"),
    [
        ("AcquisitionNumber", "acquisition=2"),
        ("EchoNumbers", "echo=2"),
        ("DiffusionBValue", "b=2"),
        ("TemporalPositionIdentifier", "volume=1"),
    ],
)
def test_parts_of_one_series_are_split(tmp_path, tag, selector):
    uid = generate_uid()
    for seed in (1, 0):
        save_dicom(
            tmp_path,
            dicom_slices(phantom(seed=seed), SeriesInstanceUID=uid, **{tag: seed + 1}),
            prefix=str(seed),
        )
    with pytest.raises(InputError, match=f"2 volumes.*#{selector}"):
        read_scan(tmp_path)
    assert_is_phantom(read_scan(f"{tmp_path}#{selector}"), seed=1)


@pytest.mark.parametrize("millimetres", [1.25, 27.5, 27.6])
def test_acquisitions_that_overlap_are_not_interleaved(tmp_path, millimetres):
    uid, offset = generate_uid(), nibabel.affines.from_matvec(np.eye(3), (0, 0, millimetres))
    for number, affine in ((1, AFFINE), (2, offset @ AFFINE)):
        save_dicom(
            tmp_path,
            dicom_slices(phantom(), affine, SeriesInstanceUID=uid, AcquisitionNumber=number),
            prefix=str(number),
        )
    assert_is_phantom(read_scan(f"{tmp_path}#acquisition=1"))
    with pytest.raises(InputError, match="2 volumes"):
        read_scan(tmp_path)


@pytest.mark.parametrize("acquisition", [lambda k: k // 4, lambda k: k % 2], ids=["sequential", "interleaved"])
def test_acquisitions_that_make_one_volume_stay_one(tmp_path, acquisition):
    slices = dicom_slices(phantom())
    for k, data in enumerate(slices):
        data.AcquisitionNumber = acquisition(k)
    assert_is_phantom(read_scan(save_dicom(tmp_path, slices)))


def test_a_duplicate_and_a_scout_are_set_aside_and_said(tmp_path):
    slices = dicom_slices(phantom())
    duplicate, scout = copy.deepcopy(slices[3]), copy.deepcopy(slices[0])
    duplicate.SOPInstanceUID, scout.SOPInstanceUID = generate_uid(), generate_uid()
    scout.ImageOrientationPatient = [1, 0, 0, 0, 0, -1]
    scan = read_scan(save_dicom(tmp_path, [*slices, duplicate, scout]))
    assert_is_phantom(scan)
    assert scan.notes == ("1 scout or other images set aside", "1 duplicated slices set aside")


def test_a_series_copied_twice_is_one_series(tmp_path):
    slices = dicom_slices(phantom())
    assert_is_phantom(read_scan(save_dicom(tmp_path, slices + slices)))


def test_uneven_steps_are_resampled_from_the_true_positions(tmp_path):
    fine = AFFINE @ np.diag([1, 1, 0.5, 1])
    slices = dicom_slices(phantom((24, 20, 28), fine), fine)
    scan = read_scan(save_dicom(tmp_path, slices[:14:2] + slices[14:]))
    assert scan.grid.spacing[2] == pytest.approx(1.25)
    assert blob_position(scan.array, scan.affine) == pytest.approx(BLOB, abs=0.15)
    assert scan.gaps == ()


def test_jitter_passes_quietly(tmp_path):
    slices = dicom_slices(phantom())
    for k, data in enumerate(slices):
        data.ImagePositionPatient[2] = round(data.ImagePositionPatient[2] + 0.01 * (-1) ** k, 3)
    scan = read_scan(save_dicom(tmp_path, slices))
    assert_is_phantom(scan)
    assert scan.notes == ()


@pytest.mark.parametrize("missing", [1, 3])
def test_a_missing_slice_stops_only_a_crop_that_crosses_it(tmp_path, missing):
    slices = dicom_slices(phantom())
    del slices[missing]
    scan = read_scan(save_dicom(tmp_path, slices))
    assert blob_position(scan.array, scan.affine) == pytest.approx(BLOB, abs=0.1)
    check_no_gap(scan, Grid.around(BLOB, (8, 8, 8), 1))
    with pytest.raises(InputError, match=f"between {97.5 + 2.5 * missing} and {102.5 + 2.5 * missing} mm"):
        check_no_gap(scan, Grid.around(BLOB, (40, 8, 8), 1))


def test_gantry_tilt_keeps_its_shear(tmp_path):
    tilted = AFFINE.copy()
    tilted[1:3, 1] = 2 * np.cos(0.3), 2 * np.sin(0.3)
    scan = read_scan(save_dicom(tmp_path, dicom_slices(phantom(affine=tilted), tilted)))
    assert np.allclose(scan.affine, tilted, atol=1e-4)
    grid = Grid.around(BLOB + 2, (24, 24, 24), 1)
    assert blob_position(resample(scan.upright(), grid)[0], grid.affine) == pytest.approx(BLOB, abs=0.15)


@pytest.mark.parametrize("syntax", [None, RLELossless, JPEGLSLossless])
def test_each_slice_has_its_own_slope(tmp_path, syntax):
    slices, slopes = dicom_slices(phantom()), 1 + 0.25 * np.arange(14)
    for data, slope in zip(slices, slopes, strict=True):
        data.RescaleSlope, data.RescaleIntercept = slope, -10
        if syntax:
            data.compress(syntax)
    assert np.array_equal(read_scan(save_dicom(tmp_path, slices)).array, phantom() * slopes - 10)


def test_unused_high_bits_are_ignored(tmp_path):
    twelve_bit = (phantom().view(np.uint16) & 0x0FFF | 0x4000).view(np.int16)
    slices = dicom_slices(twelve_bit)
    for data in slices:
        data.BitsStored, data.HighBit = 12, 11
    assert_is_phantom(read_scan(save_dicom(tmp_path, slices)))


@pytest.mark.parametrize("syntax", [None, RLELossless])
def test_an_enhanced_file_has_geometry_and_slope_for_each_frame(tmp_path, syntax):
    def item(**sequences):
        group = pydicom.Dataset()
        for name, values in sequences.items():
            inner = pydicom.Dataset()
            inner.update(values)
            setattr(group, f"{name}Sequence", [inner])
        return group

    slices, order = dicom_slices(phantom()), np.random.default_rng(0).permutation(14)
    data = copy.deepcopy(slices[0])
    data.SOPClassUID = data.file_meta.MediaStorageSOPClassUID = pydicom.uid.EnhancedCTImageStorage
    data.set_pixel_data(np.ascontiguousarray(phantom().T[order]), "MONOCHROME2", 16)
    data.SharedFunctionalGroupsSequence = [
        item(
            PlaneOrientation={"ImageOrientationPatient": data.ImageOrientationPatient},
            PixelMeasures={"PixelSpacing": data.PixelSpacing},
        )
    ]
    data.PerFrameFunctionalGroupsSequence = [
        item(
            PlanePosition={"ImagePositionPatient": slices[k].ImagePositionPatient},
            PixelValueTransformation={"RescaleSlope": 1 + k, "RescaleIntercept": -5, "RescaleType": "HU"},
        )
        for k in order.tolist()
    ]
    del data.ImagePositionPatient, data.ImageOrientationPatient, data.PixelSpacing
    if syntax:
        data.compress(syntax)
    scan = read_scan(save_dicom(tmp_path, [data]) / "IM0")
    assert np.array_equal(scan.array, phantom() * np.arange(1, 15) - 5)
    assert np.allclose(scan.affine, AFFINE)


@pytest.mark.parametrize("kept", [400, -100])
def test_a_truncated_slice_is_refused(tmp_path, kept):
    path = save_dicom(tmp_path, dicom_slices(phantom())) / "IM3"
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(InputError, match=r"IM3.*cut short"):
        read_scan(tmp_path)


@pytest.mark.parametrize(
    "name",
    [
        "generic_anatomical_002_non_isotropic",
        *(f"generic_compressed_{kind}_001" for kind in ("j2k", "jpeg", "rle")),
        *(f"philips_{kind}_001" for kind in ("anatomical", "enhanced_anatomical", "fmri")),
    ],
)
def test_vendors_series_match_their_expected_nifti(shared, name):
    image = nibabel.load(shared / f"readers/dicom2nifti/{name}_ground_truth.nii.gz")
    volumes = image.get_fdata().reshape(*image.shape[:3], -1)
    for index in range(volumes.shape[3]):
        scan = read_scan(f"{shared}/readers/dicom2nifti/{name}#volume={index}")
        there = nibabel.affines.apply_affine(np.linalg.inv(image.affine), world(scan.array.shape, scan.affine))
        assert scan.array.size == volumes[..., index].size
        assert np.abs((there - there.round()) * image.header.get_zooms()[:3]).max() < 0.02
        assert np.allclose(scan.array, volumes[*np.moveaxis(there.round().astype(int), -1, 0), index], rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("dicom2nifti/failing_notavolume", "one position"),
        ("dicom2nifti/failing_sliceorientation", "series 202.*series 501"),
        ("prostatex_dicom/localizer_3plane", "different orientations"),
        ("prostatex_dicom/dwi_3_bvalues", "#b=50, #b=400, #b=800"),
        ("pydicom/mixed_series/98892003", "#series="),
        ("pydicom/mixed_series/98892003/MR700", "different orientations"),
        ("pydicom/mixed_series/77654033/CR1", "no position"),
    ],
)
def test_real_series_that_are_no_single_volume_are_refused(shared, name, cause):
    with pytest.raises(InputError, match=cause):
        read_scan(shared / "readers" / name)


@pytest.mark.parametrize(
    ("name", "gaps"),
    [
        ("dicom2nifti/failing_gantrytilting", 0),
        ("dicom2nifti/failing_sliceincrement", 1),
        ("prostatex_dicom/adc_oblique", 0),
        ("prostatex_dicom/missing_slice", 1),
        ("pydicom/mixed_series/98892001/CT5N", 0),
        ("pydicom/mixed_series/77654033/CT2", 1),
        ("totalseg/example_ct_dicom", 0),
    ],
)
def test_every_real_slice_lies_at_its_stated_position(shared, name, gaps):
    scan = read_scan(shared / "readers" / name)
    assert len(scan.gaps) == gaps
    for path in (shared / "readers" / name).iterdir():
        data = pydicom.dcmread(path)
        i, j, k = scan.grid.to_index(np.multiply(data.ImagePositionPatient, (-1, -1, 1)))
        assert (i, j, k) == pytest.approx((0, 0, round(k)), abs=0.02)
        assert np.array_equal(scan.array[:, :, round(k)].T, pydicom.pixels.apply_rescale(data.pixel_array, data))


def test_the_liver_mask_lands_on_the_liver(shared):
    scan = read_scan(shared / "readers/totalseg/example_ct_dicom")
    liver = read_mask(Mask(Source(shared / "readers/totalseg/example_seg_dicom.nii.gz"), "5"))[0]
    values = resample(scan, liver.grid)[0][liver.array]
    assert 40 < np.median(values) < 130
    assert (np.abs(values - np.median(values)) < 70).mean() > 0.95
