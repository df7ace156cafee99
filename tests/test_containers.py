"""Sound scans in unusual wrappings, headers that cannot be true, and what reading leaves behind."""

import gzip
import os
import subprocess
import sys
import tempfile
import threading
import zipfile
from pathlib import Path

import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from phantoms import AFFINE, LPS, dicom_slices, phantom, save, save_dicom
from pydicom.uid import RLELossless

import voxwise
from voxwise import InputError, read_scan
from voxwise.core import limits
from voxwise.io.dicom import without_validation

FORMATS = ["a.nii.gz", "a.nrrd", "a.mha", "dicom"]
LATIN_1 = "\udcdcbersicht"
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="other systems allow only Unicode names")


def assert_is_phantom(path, seed=0):
    scan = read_scan(path)
    assert np.array_equal(scan.array, phantom(seed=seed))
    assert np.allclose(scan.affine, AFFINE)


def compressed(seed=0, **tags):
    slices = dicom_slices(phantom(seed=seed), **tags)
    for data in slices:
        data.compress(RLELossless)
    return slices


def zipped(path, folder, method=zipfile.ZIP_DEFLATED):
    path.parent.mkdir(exist_ok=True)
    with zipfile.ZipFile(path, "w", method) as archive:
        for file in folder.rglob("*"):
            archive.write(file, file.relative_to(folder))
            archive.writestr(f"__MACOSX/{file.relative_to(folder)}-copy", bytes(128) + b"DICM\2\0")
    return path


@pytest.fixture
def scratch(tmp_path_factory, monkeypatch):
    """The temporary folder, which has to be left empty."""
    folder = tmp_path_factory.mktemp("scratch")
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    yield folder
    assert not list(folder.iterdir())


@pytest.mark.parametrize("kind", [nibabel.Nifti1Pair, nibabel.Nifti2Pair, nibabel.Spm2AnalyzeImage])
@pytest.mark.parametrize("packed", ["", ".gz"])
def test_a_pair_is_read_by_either_name(tmp_path, kind, packed):
    kind(phantom(), AFFINE).to_filename(tmp_path / f"a.img{packed}")
    assert_is_phantom(tmp_path / f"a.hdr{packed}")
    assert_is_phantom(tmp_path / f"a.img{packed}")
    (tmp_path / f"a.img{packed}").unlink()
    with pytest.raises(InputError, match=r"Put its voxels, a\.img"):
        read_scan(tmp_path / f"a.hdr{packed}")


def test_plain_analyze_is_placed_as_nibabel_places_it(tmp_path):
    nibabel.AnalyzeImage(phantom(), AFFINE).to_filename(tmp_path / "A.IMG")
    scan = read_scan(tmp_path / "A.HDR")
    assert np.array_equal(scan.array, phantom())
    assert np.allclose(scan.affine, nibabel.load(tmp_path / "A.IMG").affine)
    assert "no orientation" in scan.notes[0]


def test_gzip_is_known_by_content(tmp_path):
    plain = save(tmp_path / "a.nii", phantom()).read_bytes()
    for name, content in (("b.nii.gz", plain), ("c.nii", gzip.compress(plain))):
        (tmp_path / name).write_bytes(content)
        assert_is_phantom(tmp_path / name)


def test_a_voxel_size_has_no_sign(tmp_path):
    header = nibabel.Nifti1Image(phantom(), None).header
    header.set_qform(AFFINE, code=1)
    header["pixdim"][2] *= -1
    (tmp_path / "a.nii").write_bytes(header.binaryblock + bytes(4) + phantom().tobytes(order="F"))
    assert_is_phantom(tmp_path / "a.nii")


def test_a_zip_is_read_like_the_folder_that_it_holds(tmp_path, scratch):
    save_dicom(tmp_path / "p/study/plain", dicom_slices(phantom(), SeriesNumber=2))
    save_dicom(tmp_path / "p/study/packed", compressed(1, SeriesNumber=3))
    path = zipped(tmp_path / "zips/p.ZIP", tmp_path / "p")
    with pytest.raises(InputError, match="2 series"):
        read_scan(path)
    assert_is_phantom(f"{path}#series=2")
    assert_is_phantom(f"{path}#series=3", seed=1)
    assert_is_phantom(f"{path.parent}#series=2")
    assert list(path.parent.iterdir()) == [path]


def test_zips_are_imported_even_where_one_mixes_patients_without_uids(tmp_path):
    for seed, folder in enumerate(["one/a", "two/b", "two/c"]):
        save_dicom(tmp_path / folder, dicom_slices(phantom(seed=seed), PatientID=folder[-1], SeriesInstanceUID=""))
    for name in ("one", "two"):
        zipped(tmp_path / f"export/{name}.zip", tmp_path / name)
    table = voxwise.import_dicom(tmp_path / "export", tmp_path / "t.csv")
    assert table["patient"].tolist() == ["a", "b", "c"]
    for seed, cell in enumerate(table["image"]):
        assert_is_phantom(tmp_path / cell, seed)


def test_zips_that_cannot_be_read(tmp_path, monkeypatch):
    path = zipped(tmp_path / "a.zip", save(tmp_path / "ct", phantom()), zipfile.ZIP_STORED)
    content = path.read_bytes()
    row = phantom()[:, 5, 5].tobytes()
    for name, changed in (("cut.zip", content[:-300]), ("flipped.zip", content.replace(row, row[::-1]))):
        (tmp_path / name).write_bytes(changed)
        with pytest.raises(InputError, match=f"{name} is damaged"):
            read_scan(tmp_path / name)
    with pytest.raises(InputError, match="unpack it"):
        read_scan(zipped(tmp_path / "b.zip", save(tmp_path / "other/a.nii", phantom()).parent))
    monkeypatch.setattr(limits, "ARCHIVE_BYTES", 1000)
    with pytest.raises(InputError, match="limit"):
        read_scan(path)


@pytest.mark.parametrize("name", [*FORMATS, "a.mhd"])
def test_a_forbidden_file_is_not_called_damaged(tmp_path, monkeypatch, name):
    path, real = save(tmp_path / name, phantom()), Path.open

    def forbidding(file, *arguments, **options):  # a file's mode would not stop the superuser
        if file.is_relative_to(tmp_path) and file.suffix != ".mhd":
            raise PermissionError(13, "Permission denied")
        return real(file, *arguments, **options)

    monkeypatch.setattr(Path, "open", forbidding)
    with pytest.raises(InputError, match="permission is denied"):
        read_scan(path)


def test_a_list_that_names_a_lost_slice_is_refused(tmp_path):
    save(tmp_path / "ct", phantom())
    (tmp_path / "a.files").write_text("".join(f"ct/IM{k}\n" for k in range(15)))
    with pytest.raises(InputError, match="IM14 does not exist"):
        read_scan(tmp_path / "a.files")


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize(("unit", "finding"), [(1000, "too large"), (0.001, "too small")])
def test_wrong_units_are_refused_until_the_spacing_is_given(tmp_path, name, unit, finding):
    # DICOM slices that are microns apart count as one position.
    step = max(unit, 0.02) if name == "dicom" else unit
    path = save(tmp_path / name, phantom(), AFFINE @ np.diag([unit, unit, step, 1]))
    with pytest.raises(InputError, match=f"{finding}.*#spacing="):
        read_scan(path)
    assert_is_phantom(f"{path}#spacing=1.5 2 2.5")


def test_a_stated_spacing_overrules_a_wrong_unit_for_the_origin_too(tmp_path):
    image = nibabel.Nifti1Image(phantom(), AFFINE)
    image.header.set_xyzt_units("meter")
    image.to_filename(tmp_path / "a.nii")
    assert_is_phantom(f"{tmp_path}/a.nii#spacing=1.5 2 2.5")


@pytest.mark.parametrize("name", FORMATS)
def test_a_default_header_is_pointed_out(tmp_path, name):
    path = save(tmp_path / name, phantom(), LPS)
    assert "#spacing=" in read_scan(path).notes[0]
    assert read_scan(f"{path}#spacing=1 1 1").notes == ()
    assert read_scan(save(tmp_path / f"b{name}", phantom(), LPS + np.eye(4, k=3))).notes == ()


def test_a_header_that_claims_more_than_its_file_holds_is_refused(tmp_path):
    header = nibabel.Nifti1Header()
    header.set_data_shape((1024, 1024, 1024))
    files = {
        "a.nii": header.binaryblock,
        "a.nii.gz": gzip.compress(header.binaryblock),
        "a.mha": b"NDims = 3\nDimSize = 1024 1024 1024\nElementType = MET_FLOAT\nElementDataFile = LOCAL\n",
        "a.nrrd": b"NRRD0004\ntype: float\ndimension: 3\nsizes: 1024 1024 1024\nendian: little\nencoding: gzip\n\n",
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content + bytes(100))
        with pytest.raises(InputError, match="claims 4,294,967,"):
            read_scan(tmp_path / name)


@pytest.mark.parametrize("name", ["a.nii", "dicom"])
def test_a_scan_too_large_for_memory_is_refused(tmp_path, monkeypatch, name):
    path, real = save(tmp_path / name, phantom()), np.empty
    monkeypatch.setattr(np, "empty", lambda shape, dtype: real(2**58 if shape == (14, 20, 24) else shape, dtype))
    with pytest.raises(InputError, match="memory"):
        read_scan(path)


@pytest.mark.parametrize("links", [True, False])
@pytest.mark.parametrize("folder", ["肝脏", pytest.param(LATIN_1, marks=linux_only)])
def test_simpleitk_is_given_only_ascii_paths(tmp_path, monkeypatch, scratch, folder, links):
    names = ["ü.nrrd", "ü.mha", "ü.mhd", "é.nhdr"]
    for name in names:
        save(tmp_path / "plain" / name, phantom())
    save_dicom(tmp_path / "plain/dicom", compressed())
    (tmp_path / "plain").rename(tmp_path / folder)
    real = sitk.ImageFileReader.SetFileName

    def as_on_windows(reader, name):
        assert name.isascii()
        real(reader, name)

    def no_links(*_):
        raise OSError("A required privilege is not held by the client")

    monkeypatch.setattr(sitk.ImageFileReader, "SetFileName", as_on_windows)
    if not links:
        (scratch.parent / "用户").mkdir(exist_ok=True)
        monkeypatch.setattr(tempfile, "tempdir", str(scratch.parent / "用户"))
        monkeypatch.setenv("PUBLIC", str(scratch))
        monkeypatch.setattr(os, "symlink", no_links)
    for name in [*names, "dicom"]:
        assert_is_phantom(tmp_path / folder / name)


@pytest.mark.parametrize("files", ["é%02d.raw 0 13 1", "\n".join(["LIST", *(f"é{k:02}.raw" for k in range(14))])])
def test_a_header_with_a_file_for_each_slice(tmp_path, files):
    for k in range(14):
        (tmp_path / f"é{k:02}.raw").write_bytes(phantom()[..., k].tobytes(order="F"))
    headers = {
        "a.mhd": "NDims = 3\nDimSize = 24 20 14\nElementType = MET_SHORT\nElementDataFile = ",
        "a.nhdr": "NRRD0004\ntype: short\ndimension: 3\nsizes: 24 20 14\nendian: little\nencoding: raw\ndata file: ",
    }
    for name, header in headers.items():
        (tmp_path / name).write_text(f"{header}{files}\n", encoding="utf-8")
        assert np.array_equal(read_scan(tmp_path / name).array, phantom())


@linux_only
def test_a_folder_whose_name_is_not_utf8_is_imported(tmp_path):
    save(tmp_path / "export" / LATIN_1, phantom())
    table = voxwise.import_dicom(tmp_path / "export", tmp_path / "t.csv")
    assert_is_phantom(tmp_path / table["image"][0])


def test_reading_leaves_other_libraries_settings_as_they_were(tmp_path):
    save_dicom(tmp_path / "ct", compressed())
    program = f"""
import pydicom, SimpleITK as sitk
settings = lambda: (pydicom.config.settings.reading_validation_mode, sitk.ProcessObject.GetGlobalWarningDisplay())
before = settings()
import voxwise
voxwise.read_scan({str(tmp_path / "ct")!r})
assert settings() == before == (pydicom.config.WARN, True)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_validation_stays_off_until_the_last_thread_has_read():
    settings, inside, may_leave = pydicom.config.settings, threading.Event(), threading.Event()

    def read():
        with without_validation():
            inside.set()
            may_leave.wait()

    thread = threading.Thread(target=read)
    with without_validation():
        thread.start()
        inside.wait()
    during = settings.reading_validation_mode
    may_leave.set()
    thread.join()
    assert (during, settings.reading_validation_mode) == (pydicom.config.IGNORE, pydicom.config.WARN)
