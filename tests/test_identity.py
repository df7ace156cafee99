"""The same scan and the same patient, in every command that guards against a leak."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from phantoms import AFFINE, QUICK, ball, dicom_slices, distance, edited, phantom, save, save_dicom, write_cohort
from scipy import ndimage

import voxwise
from voxwise import InputError
from voxwise.core.scan import Scan
from voxwise.identity.fingerprint import fingerprint
from voxwise.identity.matching import matches


def zoomed(array, affine, factors, order=1):
    result = ndimage.zoom(array.astype(np.float32), factors, order=order)
    return result, affine @ np.diag([*np.divide(array.shape, result.shape), 1])


# None of these keeps the copy at its true place in the patient.
COPIES = {
    "rounded": lambda array, affine: (array.round(), affine),
    "standardised": lambda array, affine: ((array - array.mean()) / array.std(), affine),
    "a slice short": lambda array, affine: (array[:, :, 1:], affine),
    "cropped": lambda array, affine: (array[3:-2, 4:, 1:], affine),
    "twice as fine": lambda array, affine: zoomed(array, affine, 2),
    "cubic": lambda array, affine: zoomed(array, affine, 1.3, order=3),
    "coarser": lambda array, affine: zoomed(array, affine, 0.8),
    "without its header": lambda array, affine: (array[::-1].T, np.eye(4)),
}


def tissue(seed, shape=(40, 36, 20)):
    random = np.random.default_rng(seed)
    return ndimage.gaussian_filter(random.normal(0, 900, shape), 1.5) + random.normal(-100, 8, shape)


def print_of(array, affine=AFFINE, lesion=None):
    return fingerprint(Scan.of(array, affine).upright(), lesion)


@given(st.integers(0, 999), st.sampled_from(sorted(COPIES)))
def test_a_copy_matches_its_original_and_no_other_scan(seed, change):
    originals = [print_of(tissue([seed, index])) for index in range(3)]
    copy = print_of(*COPIES[change](tissue([seed, 1]), AFFINE))
    assert [(match.first, match.second) for match in matches([copy], originals)] == [(0, 1)]


def test_a_large_scan_is_known_by_another_lesion_and_by_a_crop_around_its_own():
    array, affine = tissue(0, (200, 180, 40)), np.diag([0.8, 0.8, 2.5, 1])
    original = print_of(array, affine, np.array([30, 40, 30]))
    others = [
        print_of(array[2:, :, 1:], affine, np.array([120, 100, 70])),
        print_of(array[18:58, 30:70, 8:16], affine),
        print_of(tissue(1, array.shape), affine, np.array([30, 40, 30])),
    ]
    assert [match.second for match in matches([original], others)] == [0, 1]


def test_scans_of_one_phantom_with_their_own_noise_do_not_match():
    noise = np.random.default_rng(0).normal(0, 5, (20, 24, 20, 14))
    prints = [print_of(160 * (distance() < 10) + own) for own in noise]
    small = np.random.default_rng(1).normal(0, 1, (30, 12, 12, 12))
    prints += [print_of(40 * ball(12, 4) + own, np.eye(4)) for own in small]
    assert matches(prints + [print_of(phantom(height=1000 * 3 ** (seed % 4), seed=seed)) for seed in range(40)]) == []


def test_no_two_real_patients_match(shared):
    patients, prints = [], []
    for cohort in ("acdc", "glioma", "sarcoma", "nsclc", "lidc"):
        table = pd.read_csv(shared / cohort / "cases.csv", dtype=str)
        for column in table.filter(regex="^image"):
            for patient, path in table[["patient", column]].dropna().itertuples(index=False):
                patients.append(patient)
                prints.append(fingerprint(voxwise.read_scan(shared / cohort / path).upright()))
    found = [(patients[match.first], patients[match.second]) for match in matches(prints)]
    assert all(first == second for first, second in found)
    assert any(first.startswith("patient0") for first, _ in found)  # two of ACDC's cases are one scan


def whole_scans(folder, scans, patients):
    rows = [
        {"case": f"{folder.name}{index}", "patient": patient, "label": index % 2}
        | {"image": save(folder / f"{index}.nii", array.astype(np.float32), affine).name}
        for index, ((array, affine), patient) in enumerate(zip(scans, patients, strict=True))
    ]
    pd.DataFrame(rows).to_csv(folder / "cases.csv", index=False)
    return folder / "cases.csv"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("learned")
    table = whole_scans(folder / "a", [(tissue(seed), AFFINE) for seed in range(8)], [f"Pat {n}" for n in range(8)])
    return voxwise.train(table, folder / "run", **QUICK)


def test_every_command_knows_copies_of_training_scans(trained, tmp_path):
    copies = [change(tissue(seed), AFFINE) for seed, change in enumerate(COPIES.values())]
    table = whole_scans(tmp_path / "b", [*copies, (tissue(99), AFFINE)], "abcdefghi")
    assert voxwise.predict(trained, table)["learned_from"].tolist() == ["this scan"] * 8 + [""]
    with pytest.raises(InputError, match=r"8 rows \(2-9\): the model has learned from this scan"):
        voxwise.evaluate(trained, table, tmp_path / "test", distinct_patients=True)
    with pytest.raises(InputError, match=r"8 rows \(2-9\): the run given to --init has learned from this scan"):
        voxwise.train(table, tmp_path / "run", **QUICK, init=trained)


def test_every_command_knows_a_training_patient_however_the_id_is_typed(trained, tmp_path):
    ids = ["PAT 0", "pat  1", "Pat\xa02", "Pat3", "Pat 04", "x", "y", "z"]
    table = whole_scans(tmp_path / "b", [(tissue(seed), AFFINE) for seed in range(10, 18)], ids)
    assert voxwise.predict(trained, table)["learned_from"].tolist() == ["this patient"] * 4 + [""] * 4
    with pytest.raises(InputError, match=r"4 rows \(2-5\).*this patient(.|\n)*--distinct-patients"):
        voxwise.evaluate(trained, table, tmp_path / "test")
    with pytest.raises(InputError, match=r"4 rows \(2-5\).*this patient"):
        voxwise.train(table, tmp_path / "run", **QUICK, init=trained)
    pd.read_csv(table).drop(columns="case").rename(columns={"patient": "case"}).to_csv(
        by_case := table.with_name("c.csv")
    )
    assert voxwise.predict(trained, by_case)["learned_from"].tolist() == ["this patient"] * 4 + [""] * 4
    # A run that starts from another has learned from that one's patients too.
    second = voxwise.train(table, tmp_path / "run", **QUICK, init=trained, distinct_patients=True)
    third = whole_scans(tmp_path / "c", [(tissue(20), AFFINE), (tissue(7), AFFINE)], ["pat 7", "new"])
    assert voxwise.predict(second, third)["learned_from"].tolist() == ["this patient", "this scan"]


def series(folder, ids, seed, **columns):
    for index, patient in enumerate(ids):
        save_dicom(folder / str(index), dicom_slices(phantom(seed=[seed, index]), PatientID=patient))
    table = pd.DataFrame({"image": range(len(ids)), "label": np.arange(len(ids)) % 2} | columns)
    table.to_csv(folder / "cases.csv", index=False)
    return folder / "cases.csv"


def test_dicom_patient_ids_count(tmp_path):
    ids = ["mrn1", "mrn2", "mrn3", "mrn4", "MRN 1", "MRN 2", "Anonymous", "Anonymous"]
    run = voxwise.train(series(tmp_path / "a", ids, 0), tmp_path / "run", **QUICK)
    assert run.cohort["patient"].tolist() == [f"row-{row}" for row in (2, 3, 4, 5, 2, 3, 8, 9)]
    assert not any(b"mrn" in file.read_bytes().lower() for file in run.path.glob("**/*.json"))
    later = series(tmp_path / "b", ["Mrn3", "Anonymous", "other"], 1, patient=["a", "b", "MRN4"])
    assert voxwise.predict(run, later)["learned_from"].tolist() == ["this patient", "", "this patient"]

    named = series(tmp_path / "c", ids, 0, patient=list("abcdefgh"))
    problems = voxwise.check(named, tmp_path / "check").problems
    assert problems["row"][problems["cause"].str.contains("same DICOM patient id")].tolist() == [2, 3, 6, 7]
    assert voxwise.check(named, tmp_path / "check", distinct_patients=True).problems.empty


def test_an_id_that_an_anonymiser_gave_to_everyone_joins_no_one(tmp_path):
    assert voxwise.check(series(tmp_path, ["study 12"] * 4, 0), tmp_path / "check").problems.empty


def test_check_finds_a_resampled_scan_under_two_patients(tmp_path):
    scans = [(tissue(seed), AFFINE) for seed in range(6)] + [zoomed(tissue(2), AFFINE, 1.5)]
    problems = voxwise.check(whole_scans(tmp_path / "a", scans, "abcdefg"), tmp_path / "check").problems
    assert problems["row"].tolist() == [4, 8]
    assert "the same scan under the patients c, g" in problems["cause"][0]


def test_one_scan_and_region_under_two_labels_is_a_problem(tmp_path):
    table = write_cohort(tmp_path)

    def add(rows):
        more = rows[:3].assign(case=["relabelled", "repeated", "second lesion"], label="bright")
        more.loc[0, "mask"] = str(save(tmp_path / "copy.nrrd", voxwise.read_scan(more["mask"][0]).array))
        more.loc[2, "mask"] = str(save(tmp_path / "other.nii", distance(centre=(-28, 40, 115)) < 5))
        return pd.concat([rows, more])

    problems = voxwise.check(edited(table, tmp_path / "t.csv", add), tmp_path / "check").problems
    assert problems["case"].tolist() == ["s0p0", "relabelled"]
    assert "the same scan and region the labels bright, dark" in problems["cause"][0]
