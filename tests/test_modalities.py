"""Each phase keeps its meaning, and the model sees all that was marked."""

import numpy as np
import pytest
from phantoms import QUICK, auc_of, ball, dicom_slices, phantom, save_dicom, write_rows

import voxwise
from voxwise.api.cohorts import open_cohort, read_for_training
from voxwise.core.crops import centre
from voxwise.core.recipe import Recipe
from voxwise.data.cache import Cache
from voxwise.data.files import Files
from voxwise.data.prepare import prepare

MASK = ball(12, 4)


def read(table, **settings):
    request = Recipe(**settings)
    return read_for_training(open_cohort(table, request, request), request, None)


def scan(random, inside, outside, noise=0.03):
    return np.where(MASK, inside, outside) + random.normal(0, noise * abs(inside - outside), MASK.shape)


@pytest.mark.parametrize(
    ("phase", "draw", "modality"),
    [
        ("arterial", lambda index, random: scan(random, 60, -100), "ct"),
        ("arterial", lambda index, random: scan(random, 100 + 8 * index, 55), "other"),  # liver, with no fat or air
        ("arterial", lambda index, random: scan(random, 200, 90) * (1 + index), "mr"),
        ("ct_venous", lambda index, random: scan(random, 100, 55), "ct"),
        ("t2", lambda index, random: scan(random, 200, 90), "mr"),
        ("t2", lambda index, random: scan(random, 40, -900), "ct"),  # a second time point
        ("fdg", lambda index, random: scan(random, 80_000, 3000), "pet"),
        ("adc", lambda index, random: scan(random, 0.0008, 0.002), "adc"),
        ("t1map", lambda index, random: scan(random, 800, 1400), "other"),
    ],
)
def test_a_phase_is_known_by_its_name_or_values_and_keeps_its_unit(tmp_path, phase, draw, modality):
    table = write_rows(
        tmp_path, 8, lambda index, random: {"label": 0, f"image_{phase}": draw(index, random), "mask": MASK}
    )
    checked = read(table)
    (planned,) = checked.plan.phases
    assert planned.modality == modality
    true_mean = voxwise.read_scan(tmp_path / f"0-image_{phase}.nii").array[MASK].mean()
    assert checked.measurements[f"{phase}.lesion.mean"][0] == pytest.approx(true_mean, rel=1e-4)
    if modality != "mr":
        middle = centre(checked.crops.voxels[0, 0], (4, 4, 4)).astype(float).mean() * planned.unit
        assert middle == pytest.approx(true_mean, rel=0.1)


def test_a_header_outranks_a_name_and_pet_becomes_suv(tmp_path):
    import pydicom

    dose = pydicom.Dataset()
    dose.update(
        {"RadionuclideTotalDose": 350e6, "RadionuclideHalfLife": 6586, "RadiopharmaceuticalStartTime": "100000"}
    )
    tags = {"Modality": "PT", "Units": "BQML", "DecayCorrection": "ADMIN", "CorrectedImage": ["ATTN", "DECY"]}
    tags |= {
        "PatientWeight": 70,
        "RadiopharmaceuticalInformationSequence": [dose],
        "RescaleSlope": 50,
        "RescaleIntercept": 0,
    }
    voxels = phantom() + np.int16(200)
    save_dicom(tmp_path / "pet", dicom_slices(voxels, **tags))
    (tmp_path / "t.csv").write_text("label,image_ct,point_voxel\na,pet,14 7 8")
    checked = read(tmp_path / "t.csv")
    assert checked.plan.phases[0].modality == "pet"
    assert checked.measurements["ct.lesion.maximum"][0] == pytest.approx(voxels.max() * 50.0 * 70_000 / 350e6, rel=1e-4)


def test_the_network_sees_pet_beside_ct(tmp_path):
    def draw(index, random):
        pet = scan(random, random.normal((3, 8)[index % 2], 0.7), 0.5)
        return {"label": index % 2, "image_ct": scan(random, 30, -800), "image_pet": pet, "point_voxel": "5.5 5.5 5.5"}

    settings = QUICK | {"epochs": 12, "batch": 8, "measurements": "none"}
    run = voxwise.train(write_rows(tmp_path, 32, draw, spacing=4), tmp_path / "run", **settings)
    assert run.recipe.modality == ["ct=ct", "pet=pet"]
    assert auc_of(run) > 0.95


@pytest.mark.parametrize(
    ("phase", "inside", "outside", "spoil", "cause"),
    [
        ("image", 40, -100, lambda voxels: voxels + 1024, r"HU \+ 1024"),
        ("image", 40, -900, lambda voxels: voxels + 1024, r"HU \+ 1024"),
        ("image_pet", 6, 1, lambda voxels: voxels * 4000, "its unit differs"),
        ("image_adc", 900, 1800, lambda voxels: voxels / 1e6, "its unit differs"),
    ],
)
def test_cases_on_another_scale_are_problems(tmp_path, phase, inside, outside, spoil, cause):
    def draw(index, random):
        voxels = scan(random, inside, outside)
        return {"label": index % 2, phase: voxels if index % 3 else spoil(voxels), "mask": MASK}

    table = write_rows(tmp_path, 12, draw)
    problems = voxwise.check(table, tmp_path / "check").problems
    assert problems["row"].tolist() == [2, 5, 8, 11]
    assert problems["cause"].str.contains(cause).all()
    assert voxwise.check(table, tmp_path / "check", modality="mr").problems.empty


def test_a_ct_crop_with_no_fat_or_air_is_not_on_another_scale(tmp_path):
    def draw(index, random):
        return {
            "label": index % 2,
            "image": scan(random, 150, 55) if index % 3 == 0 else scan(random, 40, -900),
            "mask": MASK,
        }

    assert voxwise.check(write_rows(tmp_path, 12, draw), tmp_path / "check").problems.empty


def outlines_seen(checked):
    """For each case: the volume of the mask inside the network's input, in mm³, and its number of voxels there."""
    for case in checked.cases:
        raw = prepare(case, Files(Cache(None)), checked.plan).raw
        count = centre(raw.outlines["image"], checked.plan.shape).sum()
        yield count * abs(np.linalg.det(raw.facts.phases["image"].affine)), count


def test_no_lesion_is_cut_off_or_blurred_away(tmp_path):
    def draw(index, random):
        mask = ball(24, 10 if index % 3 == 0 else 3.5)
        image = 100.0 * mask + random.normal(-100, 10, mask.shape)
        return {"label": index % 2, "image": image, "mask": mask, "spacing": 7 if index % 3 == 0 else 1}

    checked = read(write_rows(tmp_path, 6, draw))
    volumes, counts = zip(*outlines_seen(checked), strict=True)
    assert volumes == pytest.approx(checked.measurements["image.lesion.volume"].tolist(), rel=0.25)
    assert min(counts) > 50


def test_every_focus_counts_but_a_stray_voxel_does_not(tmp_path):
    first = ball(32, 4, (7, 7, 16))
    masks = [first, first | ball(32, 3, (25, 25, 16)), first | ball(32, 0, (30, 30, 30))]

    def draw(index, random):
        return {
            "label": index,
            "image": 100.0 * masks[index] + random.normal(-100, 10, first.shape),
            "mask": masks[index],
        }

    checked = read(write_rows(tmp_path, 3, draw))
    assert checked.measurements["image.lesion.foci"].tolist() == [1, 2, 1]
    expected = [8 * first.sum(), 8 * masks[1].sum(), 8 * first.sum()]
    assert [volume for volume, _ in outlines_seen(checked)] == pytest.approx(expected, rel=0.25)
    assert checked.facts[0].phases["image"].affine == checked.facts[2].phases["image"].affine


def test_a_model_of_segments_says_when_a_case_lacks_them(tmp_path):
    def draw(index, random):
        return {"label": index % 2, "image": scan(random, 40, -100), "mask": MASK.astype(int) + ball(12, 2)}

    table = write_rows(tmp_path, 4, draw)
    run = voxwise.train(table, tmp_path / "run", model="none", folds=2, mask_value="all")
    assert not voxwise.predict(run, table, mask_value="all")["unusual"].any()
    assert voxwise.predict(run, table, mask_value="1")["unusual"].str.contains("lacks the segments 1, 2").all()


def test_an_external_test_on_another_scale_says_so(tmp_path):
    def cohort(name, offset):
        def draw(index, random):
            return {"label": index % 2, "image": scan(random.spawn(2)[bool(offset)], 40, -100) + offset, "mask": MASK}

        return write_rows(tmp_path / name, 6, draw)

    run = voxwise.train(cohort("ours", 0), tmp_path / "run", model="none", folds=2)
    warnings = voxwise.evaluate(run, cohort("theirs", 1024), tmp_path / "test").record["warnings"]
    assert "6 of the 6 cases are unlike the training cases" in warnings[-1]["text"]
