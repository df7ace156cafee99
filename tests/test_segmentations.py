"""DICOM SEG and RTSTRUCT, placed on their scans."""

import shutil
from pathlib import Path

import highdicom
import nibabel
import numpy as np
import pydicom
import pytest
from lesions import assert_at, block, lesion_of, located, measured, tilted
from phantoms import AFFINE, LAYOUTS, LPS, dicom_slices, laid_out, oblique, phantom, save, save_dicom
from pydicom.sr.codedict import codes
from pydicom.uid import ImplicitVRLittleEndian, RLELossless, RTStructureSetStorage, generate_uid

import voxwise
from voxwise import InputError, read_scan
from voxwise.core.cohort import Mask, Source
from voxwise.core.sampling import resample
from voxwise.io.masks import read_mask

BLOCK = block()
LABELS = (BLOCK + 2 * block((8, 5, 2), (12, 9, 5))).astype(np.uint8)
BLANK = ["PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID", "StudyDate", "StudyTime"]
GEOMETRIES = pytest.mark.parametrize(
    "affine", [AFFINE, tilted(AFFINE), oblique()], ids=["upright", "tilted", "oblique"]
)


def ct(affine=AFFINE, array=None, **tags):
    return dicom_slices(phantom() if array is None else array, affine, **dict.fromkeys(BLANK, ""), **tags)


def write_seg(path, slices, voxels, names=("Mass",), kind="BINARY", edit=None, **options):
    """`voxels` has labels, or one volume for each segment along a fourth axis."""
    described = [
        highdicom.seg.SegmentDescription(number, name, codes.SCT.Tissue, codes.SCT.Mass, "MANUAL")
        for number, name in enumerate(names, 1)
    ]
    pixels = np.swapaxes(voxels, 0, 2)
    seg = highdicom.seg.Segmentation(
        slices, pixels, kind, described, generate_uid(), 9, generate_uid(), 1, "m", "m", "1", "1", **options
    )
    if edit:
        edit(seg)
    seg.save_as(path)
    return path


def dataset(**values):
    data = pydicom.Dataset()
    data.update(values)
    return data


def write_rtstruct(path, slices, structures, affine=AFFINE):
    """`structures` gives each name its contours, as (type, voxel indices)."""
    series = dataset(RTReferencedSeriesSequence=[dataset(SeriesInstanceUID=slices[0].SeriesInstanceUID)])
    frame = dataset(FrameOfReferenceUID=slices[0].FrameOfReferenceUID, RTReferencedStudySequence=[series])
    data = dataset(SOPClassUID=RTStructureSetStorage, SOPInstanceUID=generate_uid(), Modality="RTSTRUCT")
    data.ReferencedFrameOfReferenceSequence, data.StructureSetROISequence, data.ROIContourSequence = [frame], [], []
    for number, (name, contours) in enumerate(structures.items(), 1):
        items = [
            dataset(
                ContourGeometricType=kind,
                ContourData=nibabel.affines.apply_affine(LPS @ affine, points).round(4).ravel().tolist(),
            )
            for kind, points in contours
        ]
        data.StructureSetROISequence.append(dataset(ROINumber=number, ROIName=name))
        data.ROIContourSequence.insert(0, dataset(ReferencedROINumber=number, ContourSequence=items))
    data.file_meta = pydicom.FileMetaDataset()
    data.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian
    data.save_as(path, enforce_file_format=True)
    return path


def around(first, stop, k):
    """The outline of a rectangle of voxels."""
    (a, b), (c, d) = np.subtract(first, 0.5), np.subtract(stop, 0.5)
    return [(a, b, k), (c, b, k), (c, d, k), (a, d, k)]


def block_contours(slices=range(7, 11)):
    return [("CLOSED_PLANAR", around((12, 5), (17, 9), k)) for k in slices]


@GEOMETRIES
@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL", "LABELMAP"])
def test_a_seg_lies_on_its_scans_slices(tmp_path, affine, kind):
    slices = ct(affine)
    seg = write_seg(save_dicom(tmp_path, slices) / "seg.dcm", slices, LABELS, ["Mass", "Node"], kind)
    converted = save(tmp_path / "ct.nii", *laid_out(phantom(), affine, LAYOUTS[37]))
    for image, mask in [(tmp_path, tmp_path), (converted, seg)]:
        assert_at(lesion_of(image, mask, "mass").mask, *measured(BLOCK, affine))
        lesion = lesion_of(image, mask, "all")
        assert list(lesion.segments) == ["mass", "node"]
        assert_at(lesion.segments["node"], *measured(LABELS == 2, affine))


def test_a_fractional_seg_is_cut_at_a_half_and_may_be_compressed(tmp_path):
    slices, fractions = ct(), np.where(BLOCK, 0.6, 0.4)
    seg = write_seg(tmp_path / "seg.dcm", slices, fractions, kind="FRACTIONAL", transfer_syntax_uid=RLELossless)
    assert_at(lesion_of(save_dicom(tmp_path / "ct", slices), seg).mask, *measured(BLOCK, AFFINE))


@pytest.mark.parametrize("stated", [None, 1.25, 10])
@pytest.mark.parametrize("marked", [[8], [7, 8, 9], [6, 8, 10]])
def test_positions_outrank_a_segs_stated_spacing(tmp_path, stated, marked):
    def edit(seg):
        seg.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].SpacingBetweenSlices = stated
        del seg.DimensionIndexSequence

    slices, voxels = ct(), block((12, 5, 0), (17, 9, 14)) & np.isin(range(14), marked)
    seg = write_seg(tmp_path / "seg.dcm", slices, voxels, edit=edit)
    assert_at(lesion_of(save_dicom(tmp_path / "ct", slices), seg).mask, *measured(voxels, AFFINE))


def test_on_uneven_steps_each_slice_reaches_half_way_to_the_next(tmp_path):
    kept = [1, 3, 5, 7, 9, 10, 11, 12, 13]
    slices = [data for k, data in enumerate(ct()) if k in kept]
    series = save_dicom(tmp_path / "ct", slices)
    seg = write_seg(tmp_path / "seg.dcm", slices, BLOCK[..., kept])
    structures = write_rtstruct(tmp_path / "rs.dcm", slices, {"Mass": block_contours([7, 9, 10])})
    for mask in (seg, structures):
        assert_at(lesion_of(series, mask).mask, (AFFINE @ (14, 6.5, 8.25, 1))[:3], 20 * 4.5 * 7.5)


@pytest.mark.parametrize(
    "change",
    [
        [[1, 0, 0, 6], [0, 1, 0, 3], [0, 0, 1, 2]],
        [[-1, 0, 0, 30], [0, 1, 0, 0], [0, 0, -1, 13]],
        [[0, 0.5, 0, 8], [0.5, 0, 0, 2], [0, 0, 1, 0]],
        [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 2, -10]],
        [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 0.4, 5.3]],
        [[0, 0, 1, 5], [1, 0, 0, 0], [0, 1, 0, 0]],
    ],
    ids=["cropped", "flipped", "finer pixels", "thicker slices", "thinner slices", "sagittal"],
)
def test_a_seg_on_another_grid_keeps_its_millimetres(tmp_path, change):
    affine, slices = AFFINE @ np.vstack([change, (0, 0, 0, 1)]), ct()
    other = ct(affine, phantom()[:19, :15, :13], FrameOfReferenceUID=slices[0].FrameOfReferenceUID)
    voxels = BLOCK[:19, :15, :13] & (np.arange(13) != 9)
    seg = write_seg(tmp_path / "seg.dcm", other, voxels)
    assert_at(lesion_of(save_dicom(tmp_path / "ct", slices), seg).mask, *measured(voxels, affine))


def test_overlapping_segments_with_one_name_are_told_apart_by_number(tmp_path):
    slices, wider = ct(), block((10, 5, 7), (14, 12, 9))
    series = save_dicom(tmp_path / "ct", slices)
    seg = write_seg(tmp_path / "seg.dcm", slices, np.stack([BLOCK, wider], axis=-1), ["Mass", "Mass"])
    with pytest.raises(InputError, match=r"segments Mass \(1\), Mass \(2\).*--mask-value 2"):
        lesion_of(series, seg, "Mass")
    assert_at(lesion_of(series, seg, 2).mask, *measured(wider, AFFINE))
    lesion = lesion_of(series, seg, "1,2")
    assert_at(lesion.mask, *measured(BLOCK | wider, AFFINE))
    assert_at(lesion.segments["mass (1)"], *measured(BLOCK, AFFINE))


@GEOMETRIES
def test_an_rtstruct_is_read_by_name_from_beside_its_images(tmp_path, affine):
    slices = ct(affine)
    structures = {
        "Isocentre": [("POINT", [(3, 3, 3)])],
        "GTV, primary": [*block_contours(), ("OPEN_PLANAR", around((0, 0), (9, 9), 8))],
        "Node": [("CLOSED_PLANAR", around((8, 5), (12, 9), k)) for k in (2, 3, 4)],
    }
    path = write_rtstruct(save_dicom(tmp_path, slices) / "RS.dcm", slices, structures, affine)
    converted = save(tmp_path / "ct.nii", *laid_out(phantom(), affine, LAYOUTS[37]))
    for image, mask in [(tmp_path, tmp_path), (converted, path)]:
        assert_at(lesion_of(image, f"{mask}#segment=gtv, primary").mask, *measured(BLOCK, affine))
        assert_at(lesion_of(image, mask, "Node,GTV, primary").mask, *measured(LABELS > 0, affine))
    with pytest.raises(InputError, match=r"segments GTV, primary, Node\. "):
        lesion_of(tmp_path, path)


OUTER, HOLE = around((6, 4), (16, 14), 8), around((8, 6), (14, 12), 8)
RING = block((6, 4, 8), (16, 14, 9)) & ~block((8, 6, 8), (14, 12, 9))
CHANNEL = [(5.5, 8, 8), (7.5, 8, 8)]  # along a row of voxel centres
BESIDE, ISLAND = block((14, 4, 8), (20, 6, 9)), block((10, 8, 8), (12, 10, 9))


@pytest.mark.parametrize(
    ("kind", "outlines", "voxels"),
    [
        ("CLOSED_PLANAR", [HOLE, OUTER], RING),
        ("CLOSED_PLANAR", [[*OUTER, *CHANNEL, *HOLE[::-1], *CHANNEL[::-1]]], RING),
        ("CLOSED_PLANAR", [OUTER, around((10, 8), (12, 10), 8), HOLE], RING | ISLAND),
        ("CLOSED_PLANAR", [OUTER, OUTER, HOLE, around((14, 4), (20, 6), 8)], RING | BESIDE),
        ("CLOSEDPLANAR_XOR", [OUTER, HOLE, around((14, 4), (20, 6), 8)], RING ^ BESIDE),
    ],
    ids=["nested", "keyhole", "island", "repeated and overlapping", "xor"],
)
def test_holes_and_several_contours_on_a_slice(tmp_path, kind, outlines, voxels):
    slices = ct()
    path = write_rtstruct(tmp_path / "rs.dcm", slices, {"GTV": [(kind, outline) for outline in outlines]})
    assert_at(lesion_of(save_dicom(tmp_path / "ct", slices), path).mask, *measured(voxels, AFFINE))


@pytest.mark.parametrize("affine", [AFFINE @ np.diag([1, 1, 0.5, 1]), oblique()], ids=["thinner", "oblique"])
def test_contours_of_another_series_in_the_same_frame_keep_their_millimetres(tmp_path, affine):
    slices = ct()
    other = ct(affine, phantom((24, 20, 28)), FrameOfReferenceUID=slices[0].FrameOfReferenceUID)
    path = write_rtstruct(tmp_path / "rs.dcm", slices, {"GTV": block_contours()})
    found = lesion_of(save_dicom(tmp_path / "other", other), path).mask
    assert_at(found, *measured(BLOCK, AFFINE), mm=0.5, share=0.07)


@pytest.mark.parametrize("kind", ["seg", "rtstruct"])
def test_the_series_that_a_file_names_is_the_reference_and_a_stranger_is_refused(tmp_path, kind):
    def write(path, slices):
        return (
            write_seg(path, slices, BLOCK) if kind == "seg" else write_rtstruct(path, slices, {"x": block_contours()})
        )

    first, stranger = ct(), ct()
    second = ct(FrameOfReferenceUID=first[0].FrameOfReferenceUID)
    images = {"a": save_dicom(tmp_path / "a", first), "b": save_dicom(tmp_path / "b", second)}
    (tmp_path / "masks").mkdir()
    mask, foreign = write(tmp_path / "masks/1.dcm", second), write(tmp_path / "masks/2.dcm", stranger)
    for cell in (mask, mask.parent):
        assert [place.reference for place in located(image=images, mask=cell).values()] == ["b", "b"]
    with pytest.raises(InputError, match="belongs to another scan"):
        located(image=images, mask=foreign)
    with pytest.raises(InputError, match=r"2 segmentations: 1\.dcm, 2\.dcm"):
        lesion_of(images["a"], mask.parent)
    with pytest.raises(InputError, match="its scan is given a #spacing"):
        lesion_of(f"{images['b']}#spacing=1.6 2 2.5", mask)
    assert_at(lesion_of(images["a"], f"{foreign}#place=header").mask, *measured(BLOCK, AFFINE))
    whole = mask.read_bytes()
    for lost in (30, 200):
        mask.write_bytes(whole[:-lost])
        with pytest.raises(InputError, match="cut short"):
            lesion_of(images["b"], mask)


def dice(mask, expected, value):
    ours, theirs = resample(mask, expected.grid, as_stored=True)[0] > 0.5, expected.array == value
    return 2 * (ours & theirs).sum() / (mask.array.sum() + theirs.sum())


@pytest.mark.parametrize(
    ("image", "seg", "value", "expected", "label"),
    [
        ("ct-3slice", "liver.dcm", None, "liver_seg.nrrd", 1),
        ("ct-3slice", "partial_overlaps.dcm", "GREEN", "partial_overlaps-1.nrrd", 1),
        ("ct-3slice", "partial_overlaps.dcm", 2, "partial_overlaps-2.nrrd", 2),
        ("ct-3slice", "partial_overlaps.dcm", 3, "partial_overlaps-3.nrrd", 3),
        ("ct-3slice", "partial_overlaps.dcm", 4, "partial_overlaps-1.nrrd", 4),
        ("ct-3slice", "partial_overlaps.dcm", 5, "partial_overlaps-1.nrrd", 5),
        ("23x38x3/multiframe", "23x38x3/seg/label.seg", None, "23x38x3/nrrd/label.nrrd", 1),
        ("24x38x3/multiframe", "24x38x3/seg", None, "24x38x3/nrrd/label.nrrd", 1),
        ("24x38x3/multiframe", "sparse-labelmap-noppv.dcm", None, "sparse_labelmap_noppv_seg.nrrd", 1),
        ("24x38x3/multiframe", "sparse-labelmap-ppv5.dcm", None, "sparse_labelmap_ppv5_seg.nrrd", 1),
    ],
)
def test_real_segs_equal_dcmqis_own_masks(shared, image, seg, value, expected, label):
    folder = shared / "readers/dcmqi"
    mask = read_mask(Mask(Source(folder / seg), str(value or "")), {"image": read_scan(folder / image)}).region
    assert dice(mask, read_scan(folder / expected), label) == 1


def test_real_rtstructs_match_ibsis_masks_and_pass_the_check(shared, tmp_path):
    folder, series = shared / "readers/rtstruct", ["CT", "PET", "MR_T1"]
    for name in series:
        mask = lesion_of(folder / name / "image", folder / name / "mask").mask
        assert dice(mask, read_scan(folder / name / "expected-mask.nii.gz"), 1) >= 0.97
    cells = {f"{role}_{name}": str(folder / name / role) for name in series for role in ("image", "mask")}
    (tmp_path / "cases.csv").write_text(f"label,{','.join(cells)}\nsarcoma,{','.join(cells.values())}\n")
    problems = voxwise.check(tmp_path / "cases.csv", tmp_path / "check").problems
    assert not any(problems["case"])


@pytest.mark.parametrize("kind", ["SEG", "RTSTRUCT"])
def test_a_zip_may_hold_both_the_scan_and_its_drawing(tmp_path, kind):
    slices = ct()
    folder = save_dicom(tmp_path / "study", slices)
    if kind == "SEG":
        write_seg(folder / "drawing", slices, BLOCK)
    else:
        write_rtstruct(folder / "drawing", slices, {"Mass": block_contours()})
    path = shutil.make_archive(folder, "zip", folder)
    assert_at(lesion_of(Path(path), Path(path)).mask, *measured(BLOCK, AFFINE))
