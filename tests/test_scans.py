"""Files other than DICOM."""

import gzip

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from phantoms import AFFINE, BLOB, LAYOUTS, SHAPE, blob_position, itk_image, laid_out, oblique, phantom, save

from voxwise import InputError, read_scan
from voxwise.core.cohort import Source
from voxwise.core.scan import Scan
from voxwise.io.scans import files_of


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.nrrd", "a.nhdr", "a.mha", "a.mhd", "dicom"])
def test_the_blob_is_where_it_was_put(tmp_path, name):
    array = phantom(affine=oblique())
    scan = read_scan(save(tmp_path / name, array, oblique()))
    assert np.array_equal(scan.array, array)
    assert blob_position(scan.array, scan.affine) == pytest.approx(BLOB, abs=0.1)


@given(
    st.sampled_from(LAYOUTS),
    st.tuples(*[st.tuples(st.integers(0, 5), st.integers(6, 14), st.integers(1, 4))] * 3),
)
def test_any_window_of_an_upright_scan_is_the_same_in_every_layout(layout, bounds):
    window = tuple(slice(*bound) for bound in bounds)
    plain, other = (
        Scan.of(phantom(), oblique()).upright(),
        Scan.of(*laid_out(phantom(), oblique(), layout)).upright(),
    )
    assert np.allclose(plain.affine, other.affine)
    assert np.array_equal(other.read(window), phantom().T[:, ::-1, ::-1][window])


def test_a_sheared_sform_outranks_the_qform(tmp_path):
    sheared = AFFINE.copy()
    sheared[1, 2] = 0.5
    image = nibabel.Nifti1Image(phantom(affine=sheared), sheared)
    image.set_qform(np.eye(4), code=1, update_affine=False)
    nibabel.save(image, tmp_path / "a.nii")
    scan = read_scan(tmp_path / "a.nii")
    assert blob_position(scan.array, scan.affine) == pytest.approx(BLOB, abs=0.1)


def test_a_header_in_metres_is_read_in_millimetres(tmp_path):
    image = nibabel.Nifti1Image(phantom(), np.diag([1e-3] * 3 + [1]) @ AFFINE)
    image.header.set_xyzt_units("meter")
    nibabel.save(image, tmp_path / "a.nii")
    assert np.allclose(read_scan(tmp_path / "a.nii").affine, AFFINE, atol=1e-4)


@pytest.mark.parametrize("name", ["a.nii.gz", "a.nrrd", "a.mha"])
def test_volumes_of_a_4d_file_are_picked_by_index(tmp_path, name):
    volumes, path = [phantom(seed=seed) for seed in range(3)], tmp_path / name
    if ".nii" in name:
        save(path, np.stack(volumes, axis=-1))
    else:
        sitk.WriteImage(sitk.JoinSeries([itk_image(volume, AFFINE) for volume in volumes]), str(path))
    with pytest.raises(InputError, match=r"3 volumes.*#volume=0 to #volume=2"):
        read_scan(path)
    scan = read_scan(f"{path}#volume=1")
    assert np.array_equal(scan.array, volumes[1])
    assert np.allclose(scan.affine, AFFINE)


def test_a_last_axis_of_one_is_dropped(tmp_path):
    assert read_scan(save(tmp_path / "a#1.nii", phantom()[..., None])).array.shape == SHAPE


@pytest.mark.parametrize("lost", [3, 2000])
@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.nrrd", "a.mha"])
def test_a_truncated_file_is_refused(tmp_path, name, lost):
    path = save(tmp_path / name, phantom())
    path.write_bytes(path.read_bytes()[:-lost])
    with pytest.raises(InputError, match="cut short"):
        read_scan(path)


def test_a_wrong_checksum_is_refused(tmp_path):
    stored = bytearray(gzip.compress(save(tmp_path / "a.nii", phantom()).read_bytes(), compresslevel=0))
    stored[3000] ^= 1
    (tmp_path / "b.nii.gz").write_bytes(stored)
    with pytest.raises(InputError, match="damaged"):
        read_scan(tmp_path / "b.nii.gz")


def test_the_named_file_is_read_and_not_its_namesake(tmp_path):
    for seed, name in enumerate(["a.nii", "a.nii.gz"]):
        save(tmp_path / name, phantom(seed=seed))
    for seed, name in enumerate(["a.nii", "a.nii.gz"]):
        assert np.array_equal(read_scan(tmp_path / name).array, phantom(seed=seed))


def test_an_absurd_header_is_refused_before_allocating(tmp_path):
    header = nibabel.Nifti1Header()
    header.set_data_shape((30000, 30000, 30000))
    (tmp_path / "a.nii").write_bytes(header.binaryblock + bytes(4))
    text = "NDims = 3\nDimSize = 30000 30000 30000\nElementType = MET_SHORT\nElementDataFile = LOCAL\n"
    (tmp_path / "a.mha").write_text(text)
    for name in ("a.nii", "a.mha"):
        with pytest.raises(InputError, match="above the limit"):
            read_scan(tmp_path / name)


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.nrrd", "a.mha", "a.dcm", "a.png"])
@pytest.mark.parametrize("content", [b"", b"not a scan" * 99])
def test_a_file_that_is_no_scan_is_refused_by_name(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=name):
        read_scan(tmp_path / name)


@pytest.mark.parametrize("name", ["anatomical.nii", "example4d.nii.gz", "example_nifti2.nii.gz", "functional.nii"])
def test_nibabels_own_files(shared, name):
    image = nibabel.load(shared / "readers/nibabel" / name)
    scan = read_scan(f"{image.get_filename()}#volume={image.ndim - 3}")
    assert np.allclose(scan.array, image.get_fdata()[..., 1] if image.ndim == 4 else image.get_fdata(), rtol=1e-5)
    assert np.allclose(scan.affine, image.affine)


def test_a_link_is_read_by_its_own_name(tmp_path):
    (tmp_path / "link.nii.gz").symlink_to(save(tmp_path / "a.nii.gz", phantom()).rename(tmp_path / "abc123"))
    assert np.array_equal(read_scan(tmp_path / "link.nii.gz").array, phantom())


def test_a_qform_whose_qfac_is_zero(tmp_path):
    header = nibabel.Nifti1Image(phantom(), AFFINE).header
    header.set_qform(AFFINE, code=1)
    header["sform_code"], header["pixdim"][0] = 0, 0
    (tmp_path / "a.nii").write_bytes(header.binaryblock + bytes(4) + phantom().tobytes(order="F"))
    assert np.allclose(read_scan(tmp_path / "a.nii").affine, AFFINE)


def test_files_of_names_every_file_that_is_read(tmp_path):
    def names(path):
        return sorted(file.name for file in files_of(Source(path)))

    assert names(save(tmp_path / "a.mhd", phantom())) == ["a.mhd", "a.raw"]
    assert names(save(tmp_path / "b.nhdr", phantom())) == ["b.nhdr", "b.raw"]
    nibabel.save(nibabel.Nifti1Pair(phantom(), AFFINE), tmp_path / "c.img.gz")
    assert names(tmp_path / "c.img.gz") == names(tmp_path / "c.hdr.gz") == ["c.hdr.gz", "c.img.gz", "c.mat.gz"]
    assert names(save(tmp_path / "ct", phantom())) == sorted(f"IM{k}" for k in range(14))
    (tmp_path / "d.files").write_text("ct/IM0\nct/IM1\n")
    assert names(tmp_path / "d.files") == ["IM0", "IM1", "d.files"]
    for value in ("LIST 2D\nz01.raw\nz03.raw", "z%02d.raw 1 3 2"):
        (tmp_path / "e.mhd").write_text(f"NDims = 3\nElementDataFile = {value}\n")
        assert names(tmp_path / "e.mhd") == ["e.mhd", "z01.raw", "z03.raw"]
