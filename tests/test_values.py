"""What a DICOM's stored numbers stand for, in every encoding."""

import numpy as np
import pydicom
import pytest
from phantoms import dicom_slices, phantom, save_dicom
from pydicom import uid

from voxwise import InputError, read_scan

SYNTAXES = [
    uid.ExplicitVRLittleEndian,
    uid.ImplicitVRLittleEndian,
    uid.ExplicitVRBigEndian,
    uid.DeflatedExplicitVRLittleEndian,
    uid.RLELossless,
    uid.JPEGLSLossless,
]
STORED = (phantom() + 1100).astype(np.uint16)


def item(**tags):
    data = pydicom.Dataset()
    data.update(tags)
    return data


def written(folder, array=STORED, syntax=uid.ExplicitVRLittleEndian, padding=(), **tags):
    slices = dicom_slices(array)
    for data in slices:
        data.update(tags)
        for name, value in zip(("PixelPaddingValue", "PixelPaddingRangeLimit"), padding, strict=False):
            data.add_new(name, "SS" if value < 0 else "US", value)
        if syntax.is_compressed:
            data.compress(syntax)
        elif not syntax.is_little_endian:
            data.PixelData = data.pixel_array.byteswap().tobytes()
        data.file_meta.TransferSyntaxUID = syntax
    return save_dicom(folder, slices)


@pytest.mark.parametrize("syntax", SYNTAXES, ids=lambda syntax: syntax.keyword)
@pytest.mark.parametrize("stored", [STORED, phantom()], ids=["unsigned", "signed"])
def test_monochrome1_is_a_way_to_show_values_and_not_to_change_them(tmp_path, syntax, stored):
    tags = {"PhotometricInterpretation": "MONOCHROME1", "RescaleSlope": 0.5, "RescaleIntercept": -100}
    assert np.array_equal(read_scan(written(tmp_path, stored, syntax, **tags)).array, stored / 2 - 100)


@pytest.mark.parametrize("syntax", SYNTAXES, ids=lambda syntax: syntax.keyword)
@pytest.mark.parametrize("padding", [(63536, 63539), (63539, 63536), (-2000, -1997)])
def test_padding_is_air(tmp_path, syntax, padding):
    stored, expected = STORED.copy(), STORED - 1024.0
    stored[:4, 0], expected[:4, 0] = np.arange(63536, 63540)[:, None], -1024
    scan = read_scan(written(tmp_path, stored, syntax, padding, RescaleSlope=1, RescaleIntercept=-1024))
    assert np.array_equal(scan.array, expected)
    assert np.array_equal(scan.read(np.s_[2:9, :3, 4:6]), expected[2:9, :3, 4:6])


def test_padding_of_a_tissues_value_spares_that_tissue(tmp_path):
    stored = np.full_like(phantom(), 40)
    stored[:2], stored[10, 10] = 0, 0
    array = read_scan(written(tmp_path / "ct", stored, padding=[0], RescaleSlope=1, RescaleIntercept=0)).array
    assert array[[0, 10, 12], 10, 3].tolist() == [-1024, 0, 40]


def test_padding_in_mr_is_no_signal(tmp_path):
    stored = STORED.copy()
    stored[:2] = 65535
    assert np.array_equal(read_scan(written(tmp_path, stored, padding=[65535], Modality="MR")).array, stored % 65535)


LINE = [item(RealWorldValueSlope=2.5, RealWorldValueIntercept=-3.0)]
TABLE = [item(RealWorldValueLUTData=(np.arange(900, 2200) ** 0.5).tolist())]
TABLE[0].add_new("RealWorldValueFirstValueMapped", "US", 900)


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.RLELossless])
@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({"RealWorldValueMappingSequence": LINE}, 2.5 * STORED - 3),
        ({"RealWorldValueMappingSequence": LINE, "RescaleSlope": 1, "RescaleIntercept": 0}, 2.5 * STORED - 3),
        ({"RealWorldValueMappingSequence": LINE, "RescaleSlope": 2.5, "RescaleIntercept": -3}, 2.5 * STORED - 3),
        ({"RealWorldValueMappingSequence": LINE, "RescaleSlope": 1, "Modality": "PT"}, STORED),
        ({"RealWorldValueMappingSequence": TABLE}, STORED**0.5),
    ],
)
def test_a_real_world_mapping_is_applied_once(tmp_path, syntax, tags, expected):
    assert np.allclose(read_scan(written(tmp_path, syntax=syntax, **{"Modality": "MR"} | tags)).array, expected)


@pytest.mark.parametrize(("element", "dtype"), [("FloatPixelData", "<f4"), ("DoubleFloatPixelData", "<f8")])
def test_a_parametric_map_keeps_its_fractions_and_names_its_quantity(tmp_path, element, dtype):
    slices, values = dicom_slices(STORED, Modality="OT"), (STORED / 997).astype(dtype)
    data = slices[0]
    quantity = [item(ConceptCodeSequence=[item(CodeValue="113041", CodingSchemeDesignator="DCM")])]
    mapping = item(RealWorldValueSlope=0.001, RealWorldValueIntercept=0.0, QuantityDefinitionSequence=quantity)
    identity = item(RescaleSlope=1, RescaleIntercept=0)
    data.SharedFunctionalGroupsSequence = [
        item(RealWorldValueMappingSequence=[mapping], PixelValueTransformationSequence=[identity])
    ]
    data.PerFrameFunctionalGroupsSequence = [
        item(PlanePositionSequence=[item(ImagePositionPatient=own.ImagePositionPatient)]) for own in slices
    ]
    del data.PixelData, data.BitsStored, data.PixelRepresentation
    data.update({"NumberOfFrames": 14, "BitsAllocated": 8 * values.itemsize, element: values.T.tobytes()})
    scan = read_scan(save_dicom(tmp_path, [data]))
    assert np.allclose(scan.array, values / 1000, rtol=1e-6, atol=0)
    assert scan.modality == "adc"


@pytest.mark.parametrize(("kind", "modality"), [("ADC", "adc"), ("EADC", "mr"), ("TRACEW", "mr")])
def test_an_adc_map_is_known_by_its_image_type(tmp_path, kind, modality):
    assert read_scan(written(tmp_path, Modality="MR", ImageType=["DERIVED", "PRIMARY", kind])).modality == modality


def test_decimal_commas_and_text_in_place_of_a_needless_number(tmp_path):
    expected = read_scan(written(tmp_path / "points", RescaleSlope=0.5, AcquisitionNumber=7777))
    for file in written(tmp_path / "commas", RescaleSlope=0.5, AcquisitionNumber=7777).iterdir():
        header, pixels = file.read_bytes().split(b"\xe0\x7f\x10\x00", 1)
        start = header.index(b"\x20\x00\x32\x00")  # the position, after the last UID but one
        for number in (b"0.5", b"2.5\\", b"2.5 ", b"1.5", b"0.0\\"):
            header = header[:start] + header[start:].replace(number, number.replace(b".", b","))
        file.write_bytes(header.replace(b"7777", b"none") + b"\xe0\x7f\x10\x00" + pixels)
    scan = read_scan(tmp_path / "commas")
    assert np.array_equal(scan.array, STORED / 2)
    assert np.array_equal(scan.affine, expected.affine)


@pytest.mark.parametrize("syntax", [uid.DeflatedExplicitVRLittleEndian, uid.RLELossless, uid.JPEGLSLossless])
def test_a_truncated_compressed_slice_is_damaged(tmp_path, syntax):
    path = written(tmp_path, syntax=syntax) / "IM3"
    path.write_bytes(path.read_bytes()[:-60])
    with pytest.raises(InputError, match="IM3 is damaged"):
        read_scan(tmp_path)


def test_an_unsupported_transfer_syntax_is_named(tmp_path):
    for file in written(tmp_path, syntax=uid.RLELossless).iterdir():
        data = pydicom.dcmread(file)
        data.file_meta.TransferSyntaxUID = uid.MPEG2MPML
        data.save_as(file)
    with pytest.raises(InputError, match=r"transfer syntax MPEG2.*not supported"):
        read_scan(tmp_path)


HALF_LIFE = 6586.2
HOUR = 70_000 / (350e6 * 2 ** (-3600 / HALF_LIFE))  # 70 kg, an hour after 350 MBq


def pet(folder, tracer=(), private=(), **tags):
    dose = {"RadionuclideTotalDose": 350e6, "RadionuclideHalfLife": HALF_LIFE, "RadiopharmaceuticalStartTime": "110000"}
    common = {"Modality": "PT", "Units": "BQML", "DecayCorrection": "START", "PatientWeight": 70, "RescaleSlope": 3}
    common |= {"SeriesDate": "20200102", "SeriesTime": "120000", "AcquisitionTime": "120300"}
    common |= {"RadiopharmaceuticalInformationSequence": [item(**dose | dict(tracer))]}
    slices = dicom_slices(STORED, **common | tags)
    for data in slices:
        for element in private:
            data.add_new(*element)
        data.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    return read_scan(save_dicom(folder, slices))


def mean_activity_time(duration):
    """When the activity equals its mean over a frame, by summing."""
    return -HALF_LIFE * np.log2(np.mean(2 ** (-np.linspace(0, duration, 10**5) / HALF_LIFE)))


PHILIPS = {"Units": "CNTS", "Manufacturer": "Philips"}
REPROCESSED = {"SeriesTime": "170000"}


@pytest.mark.parametrize(
    ("tags", "factor"),
    [
        ({}, HOUR),
        ({"DecayCorrection": "ADMIN"}, 70_000 / 350e6),
        ({"DecayCorrection": "NONE"}, HOUR * 2 ** (180 / HALF_LIFE)),
        (
            {"DecayCorrection": "NONE", "ActualFrameDuration": 600_000},
            HOUR * 2 ** ((180 + mean_activity_time(600)) / HALF_LIFE),
        ),
        ({"SeriesTime": "0020", "AcquisitionTime": "0020", "tracer": {"RadiopharmaceuticalStartTime": "2320"}}, HOUR),
        ({"SeriesTime": "235900", "AcquisitionDate": "20200103", "AcquisitionTime": "000200",
          "tracer": {"RadiopharmaceuticalStartTime": "2259"}}, HOUR),
        ({"tracer": {"RadiopharmaceuticalStartDateTime": "20200103110000"}}, HOUR),
        ({"tracer": {"RadiopharmaceuticalStartDateTime": "20191230120000", "RadionuclideHalfLife": 3 * 86400}}, 4e-4),
        ({"tracer": {"RadionuclideTotalDose": 350}}, HOUR),
        (REPROCESSED | {"AcquisitionTime": "120000"}, HOUR),
        (REPROCESSED | {"Manufacturer": "GE", "private": [(0x0009100D, "DT", "20200102120000.00")]}, HOUR),
        (REPROCESSED | {"ActualFrameDuration": 120_000,
                        "FrameReferenceTime": round(1000 * (180 + mean_activity_time(120)))}, HOUR),
        ({"Units": "GML", "PatientWeight": None}, 1),
        (PHILIPS | {"private": [(0x70531000, "DS", "0.000125")]}, 0.000125),
        (PHILIPS | {"private": [(0x70531000, "DS", "0"), (0x70531009, "DS", "1.5")]}, 1.5 * HOUR),
    ],
)  # fmt: skip
def test_the_suv_factor_is_weight_over_the_dose_that_is_left(tmp_path, tags, factor):
    scan = pet(tmp_path, **tags)
    assert (scan.modality, scan.notes) == ("pet", ())
    assert scan.suv_factor == pytest.approx(factor, rel=1e-6)
    assert np.array_equal(scan.array, 3 * STORED)


@pytest.mark.parametrize(
    ("tags", "named"),
    [
        ({"PatientWeight": None}, "PatientWeight"),
        ({"tracer": {"RadionuclideTotalDose": 0}}, "RadionuclideTotalDose"),
        ({"tracer": {"RadiopharmaceuticalStartTime": ""}}, "RadiopharmaceuticalStartTime"),
        ({"tracer": {"RadiopharmaceuticalStartTime": "130000"}}, "after the scan"),
        ({"tracer": {"RadionuclideHalfLife": 282_000}}, "RadiopharmaceuticalStartDateTime"),
        ({"CorrectedImage": ["DECY"]}, "attenuation"),
        ({"Units": "GML", "SUVType": "LBM"}, "SUVType"),
        (PHILIPS, "7053,1000"),
    ],
)
def test_a_pet_with_no_suv_says_what_it_lacks(tmp_path, tags, named):
    scan = pet(tmp_path, **tags)
    assert scan.suv_factor is None
    assert named in scan.notes[0]


def test_a_real_pet_in_suv(shared):
    scan = read_scan(shared / "readers/rtstruct/PET/image")
    assert (scan.modality, scan.suv_factor) == ("pet", 1)
