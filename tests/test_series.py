"""Which DICOM slices make one volume: one patient's, at one time."""

import copy

import numpy as np
import pytest
from phantoms import AFFINE, dicom_slices, phantom, save_dicom
from pydicom.uid import generate_uid

import voxwise
from voxwise import InputError, read_scan
from voxwise.io.importers import pacs

ABOVE = AFFINE + np.outer([0, 0, 35, 0], [0, 0, 0, 1])  # begins where the phantom ends
ONE_SERIES = {"SeriesInstanceUID": "2.25.7", "StudyInstanceUID": "2.25.8"}


def imported(tmp_path):
    table = voxwise.import_dicom(tmp_path / "export", tmp_path / "t.csv")
    return [read_scan(tmp_path / cell) for cell in table["image"]]


def time_points(folder, tags, **common):
    """Three volumes, 2000 apart in value, in one folder. `tags(t, k)` is all that tells their slices apart."""
    slices = []
    for t in range(3):
        for k, data in enumerate(dicom_slices(phantom() + 2000 * t, **ONE_SERIES, **common)):
            data.update(tags(t, k))
            slices.append(data)
    return save_dicom(folder, slices)


@pytest.mark.parametrize("flat", [False, True])
@pytest.mark.parametrize("uid", ["", "2.25.7"])
@pytest.mark.parametrize("tag", ["PatientID", "PatientName", "StudyDate"])
def test_two_patients_or_dates_under_one_uid_stay_apart(tmp_path, tag, uid, flat):
    for seed, affine in enumerate((AFFINE, ABOVE)):
        tags = {"PatientID": "", "StudyInstanceUID": "", "SeriesInstanceUID": uid, tag: f"2020010{seed + 1}"}
        folder = tmp_path / "export" / ("" if flat else str(seed))
        save_dicom(folder, dicom_slices(phantom(seed=seed), affine, **tags), str(seed))
    with pytest.raises(InputError, match="2 series"):
        read_scan(tmp_path / "export")
    first, second = imported(tmp_path)
    assert np.array_equal(first.array, phantom(seed=0))
    assert np.array_equal(second.array, phantom(seed=1))


@pytest.mark.parametrize("own", [[], ["FrameOfReferenceUID"], ["FrameOfReferenceUID", "StudyInstanceUID"]])
def test_slices_with_a_series_uid_each_are_joined_for_each_patient(tmp_path, monkeypatch, own):
    monkeypatch.setattr(pacs, "_FILES_A_JOB", 5)
    for seed, patient in enumerate(["a", "b\\1"]):
        slices = dicom_slices(phantom(seed=seed), PatientID=patient)
        for data in slices:
            data.update({name: generate_uid() for name in ["SeriesInstanceUID", *own]})
        save_dicom(tmp_path / "export", slices, str(seed))
    scans = imported(tmp_path)
    assert [scan.patient for scan in scans] == ["a", "b\\1"]
    assert all(np.array_equal(scan.array, phantom(seed=seed)) for seed, scan in enumerate(scans))


SHUFFLED = np.random.default_rng(0).permutation(42).reshape(3, 14).tolist()


@pytest.mark.parametrize(
    "tags",
    [
        lambda t, k: {"ContentTime": f"120{t}00", "InstanceNumber": SHUFFLED[t][k]},
        lambda t, k: {"ContentTime": f"120{t}00", "InstanceNumber": 3 * k + (t + k) % 3},
        lambda t, k: {"ContentTime": f"12{k:02}0{t}", "InstanceNumber": SHUFFLED[t][k]},
        lambda t, k: {"ContentTime": f"1200{SHUFFLED[t][k]:02}", "InstanceNumber": 14 * t + k},
        lambda t, k: {"AcquisitionTime": f"120000.{t}", "InstanceNumber": SHUFFLED[t][k]},
        lambda t, k: {"ContentDate": f"2020010{1 + (t > 0)}", "ContentTime": ("2359", "0000", "0001")[t]},
        lambda t, k: {"InstanceNumber": 3 * k + t},
    ],
)
def test_each_volume_holds_one_time(tmp_path, tags):
    time_points(tmp_path, tags)
    for t in range(3):
        assert np.array_equal(read_scan(f"{tmp_path}#volume={t}").array, phantom() + 2000 * t)


@pytest.mark.parametrize("tags", [lambda t, k: {}, lambda t, k: {"InstanceNumber": SHUFFLED[t][k]}])
def test_times_that_nothing_tells_apart_are_refused(tmp_path, tags):
    with pytest.raises(InputError, match="which belong together"):
        read_scan(f"{time_points(tmp_path, tags)}#volume=0")


@pytest.mark.parametrize("tag", ["TemporalPositionIdentifier", "DiffusionBValue", "EchoNumbers"])
def test_times_that_lie_end_to_end_are_not_joined(tmp_path, tag):
    for seed, affine in enumerate((AFFINE, ABOVE)):
        save_dicom(tmp_path, dicom_slices(phantom(seed=seed), affine, **ONE_SERIES, **{tag: seed + 1}), str(seed))
    assert np.array_equal(read_scan(f"{tmp_path}#volume=1").array, phantom(seed=1))


def test_siemens_b_values_are_in_the_sequence_name(tmp_path):
    time_points(tmp_path, lambda t, k: {"SequenceName": ("*ep_b0", "*ep_b400t", "ep_b1000#1")[t]})
    for t, b in enumerate((0, 400, 1000)):
        assert np.array_equal(read_scan(f"{tmp_path}#b={b}").array, phantom() + 2000 * t)


def test_acquisitions_that_share_their_seam_are_one_volume(tmp_path):
    first = dicom_slices(phantom(), **ONE_SERIES, AcquisitionNumber=1)[:6]
    second = dicom_slices(phantom(seed=1), **ONE_SERIES, AcquisitionNumber=2, InstanceNumber=2)[5:]
    scan = read_scan(save_dicom(tmp_path, first + second))
    assert np.array_equal(scan.array, np.dstack([phantom()[..., :6], phantom(seed=1)[..., 6:]]))
    assert scan.notes == ("1 slices that repeat a position set aside",)


@pytest.mark.parametrize(
    "stray", [{"InstanceNumber": 99}, {"AcquisitionTime": "115900"}, {"AcquisitionNumber": 1}], ids=str
)
def test_a_stray_image_gives_way_to_the_slice_that_fits(tmp_path, stray):
    common = ONE_SERIES | {"AcquisitionTime": "120000", "AcquisitionNumber": 2}
    other = dicom_slices(phantom(seed=1), **common | stray)[8]
    slices = dicom_slices(phantom(), **common, InstanceNumber=5)
    assert np.array_equal(read_scan(save_dicom(tmp_path, [*slices, other])).array, phantom())


def test_half_a_second_time_is_not_taken_for_strays(tmp_path):
    slices = dicom_slices(phantom(), **ONE_SERIES) + dicom_slices(phantom(seed=1), **ONE_SERIES)[:7]
    with pytest.raises(InputError, match="some positions have 2"):
        read_scan(save_dicom(tmp_path, slices))


def test_a_copy_with_new_uids_is_not_a_second_time(tmp_path):
    slices = dicom_slices(phantom())
    copies = copy.deepcopy(slices)
    for data in copies:
        data.SOPInstanceUID = generate_uid()
    assert np.array_equal(read_scan(save_dicom(tmp_path, slices + copies)).array, phantom())
