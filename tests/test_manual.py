"""Every `voxwise` command and Python example in the manual, run on synthetic files with a tiny network."""

import hashlib
import itertools
import re
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest
from phantoms import BLOB, LPS, dicom_slices, distance, edited, phantom, save, save_dicom, write_cohort
from published import lidc_patient, lld_mmri_tree, write_archive
from pydicom.uid import generate_uid

import voxwise
from voxwise.cli.commands import app
from voxwise.cli.main import run as command
from voxwise.core.recipe import Recipe
from voxwise.data.cache import cache_folder
from voxwise.datasets import medmnist

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
TINY = {"width": 0.0625, "epochs": 1, "batch": 4, "shape": (8, 8, 8), "crop_shape": (8, 8, 8), "align": False}


def blocks(page):
    return re.findall(r"(?ms)^```(sh|python|toml)\n(.*?)^```", page.read_text("utf-8"))


def liver(name, seed, patients=4):
    Path(folder := f"scans-{seed}").mkdir()
    table = write_cohort(Path(folder).resolve(), patients, seed, ("arterial", "venous"))
    order = range(1, patients + 1)
    more = {"grade": [1, 1, 2, 2][:patients], "EF (%)": order, "days": order, "died": 1, "age": order, "stage": "II"}
    return edited(
        table, Path(name), lambda rows: rows.replace({"label": {"bright": "HCC", "dark": "cyst"}}).assign(**more)
    )


def nodules():
    for index in range(4):
        save(Path(f"image/p{index}_R_1.nii.gz"), phantom(seed=index))
        save(Path(f"mask/p{index}_R_1.nii.gz"), distance() < 5)
    rows = {"patient_id": ["p0", "p1", "p2", "p3"], "nodule_id": 1, "Malignancy_value": [1, 2, 4, 5]}
    pd.DataFrame(rows).to_csv("nodules.csv", index=False)


def findings():
    for index, (patient, phase) in enumerate(itertools.product("abcd", ("t2w", "adc"))):
        save(Path(f"{patient}/{phase}.nii.gz"), phantom(seed=index))
    rows = {"ProxID": list("abcd"), "ClinSig": [True, False] * 2, "pos": " ".join(map(str, LPS[:3, :3] @ BLOB))}
    pd.DataFrame(rows).to_csv("findings.csv", index=False)


def pacs():
    study = generate_uid()
    for number, name in enumerate(("art", "portal")):
        slices = dicom_slices(phantom(seed=number), SeriesDescription=name, SeriesNumber=number, StudyInstanceUID=study)
        save_dicom(Path("export") / name, slices)
    pd.DataFrame({"MRN": ["p"], "Diagnosis": "HCC"}).to_excel("diagnoses.xlsx", index=False)


def trained(name, **settings):
    voxwise.train("cases.csv" if Path("cases.csv").exists() else liver("cases.csv", 0), name, **settings)


# What an example takes for granted, by the word that names it.
GIVEN = {
    "cases.csv": lambda: liver("cases.csv", 0),
    "new.csv": lambda: liver("new.csv", 1, patients=2),
    "other-hospital.csv": lambda: liver("other-hospital.csv", 2),
    "ct.csv": lambda: liver("ct.csv", 3),
    "run": lambda: trained("run"),
    "run-a": lambda: trained("run-a"),
    "run-b": lambda: trained("run-b", seed=1),
    "a.nii.gz": lambda: save(Path("a.nii.gz"), phantom()),
    "m.nii.gz": lambda: save(Path("m.nii.gz"), distance() < 5),
    "dicom/": lambda: save(Path("dicom"), phantom(seed=1)),
    "nodules.csv": nodules,
    "findings.csv": findings,
    "export/": pacs,
    "LLD-MMRI/": lambda: lld_mmri_tree(Path("LLD-MMRI"), "whole", [f"MR{index}" for index in range(4)]),
    "LIDC-IDRI/": lambda: [lidc_patient(Path("LIDC-IDRI"), f"LIDC-IDRI-000{index}", index) for index in range(2)],
}


def provide(words):
    for word in words:
        if word in GIVEN and not Path(word).exists():
            GIVEN[word]()


@pytest.fixture(autouse=True)
def desk(tmp_path, monkeypatch):
    read = Recipe.read

    def tiny(recipe, /, **settings):
        return read(recipe, **settings | TINY | {"folds": 1 if recipe == "medmnist-baseline" else 2})

    monkeypatch.setattr(Recipe, "read", tiny)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    (cache_folder() / "medmnist").mkdir(exist_ok=True)
    write_archive(archive := tmp_path / "vesselmnist3d.npz")
    shutil.copy(archive, cache_folder() / "medmnist")
    checksums = hashlib.md5(archive.read_bytes()).hexdigest(), ""
    monkeypatch.setitem(medmnist.OFFICIAL, "vessel", medmnist.Official("vessel aneurysm", checksums))


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_the_examples_run(page):
    for language, text in blocks(page):
        if language == "toml":
            Path("width.toml").write_text(text)
        elif language == "python":
            provide(word for word in GIVEN if f'("{word}"' in text and f'out="{word}"' not in text)
            exec(text, {})
        for line in text.replace("\\\n", "").splitlines() if language == "sh" else ():
            words = shlex.split(line.replace("$SLURM_ARRAY_TASK_ID", "0"), comments=True)
            if "voxwise" not in words:
                continue
            arguments = words[words.index("voxwise") + 1 :]
            if words[0] == "torchrun" or {"--pretrained", "dinov2"} & set(words):
                app.parse_args(arguments, exit_on_error=False)  # test_distributed.py and test_pretrained.py run these
                continue
            provide(word.split("=")[-1] for flag, word in itertools.pairwise(words) if flag != "-o")
            assert command(arguments) == 0, line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8")) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", own).lower().replace(" ", "-") for own in headings]
