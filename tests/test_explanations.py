"""The whole model's explanations, and the picture."""

import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.image import imread
from phantoms import LAYOUTS, QUICK, edited, laid_out, save, world, write_cohort
from PIL import Image
from plans import input_plan
from scipy import ndimage
from scipy.special import logit

import voxwise
from voxwise import InputError
from voxwise.cli.main import run as command
from voxwise.core.crops import Crops
from voxwise.core.errors import number
from voxwise.core.grid import Grid
from voxwise.core.recipe import Architecture
from voxwise.core.scan import Scan
from voxwise.core.windows import ct_window, fitting_preset
from voxwise.data.lesion import Lesion
from voxwise.data.planes import Planes, inside
from voxwise.experts.learners import TableModel
from voxwise.explanations.gradcam import on_input
from voxwise.explanations.integrated_gradients import attributions, blank
from voxwise.io.text import read_csv
from voxwise.nets.layers import bias_chains
from voxwise.radiomics.glossary import MEANINGS
from voxwise.radiomics.wording import wording
from voxwise.reporting.case_figure import Triptych, scale_bar, write_case_figure
from voxwise.tasks.response import Categorical
from voxwise.training.network import FoldNetwork


@pytest.mark.parametrize(("model", "segments"), [("compact", ()), ("compact", ("a", "b")), ("sdr-former", ())])
def test_integrated_gradients_add_up_to_the_change_from_a_blank_crop(model, segments):
    torch.manual_seed(0)
    random, contrast = np.random.default_rng(0), np.array([1.0, -1.0])
    plan = input_plan(["a", "b"], intensity="zscore", segments=segments)
    network = FoldNetwork(Architecture(model=model, width=0.125), plan, 2, mirrors="w")
    bias_chains(network, 1.5)
    marks = random.integers(256, size=(1, 2, 2, 8, 8, 8), dtype=np.uint8) if segments else None
    case = Crops(random.normal(size=(1, 2, 8, 8, 8)).astype(np.float16), np.ones((1, 2), bool), marks)
    inputs, present = network.inputs(case)
    with torch.no_grad():
        for _ in range(30):  # settles BatchNorm, without which an untrained network hardly responds
            network(torch.cat([inputs, 0.3 * inputs]), present.repeat(2, 1))
        change = (network.eval()(inputs, present) - network(blank(inputs, 1 + len(segments)), present))[0].numpy()
    parts = attributions(network, case, contrast, (np.arange(400) + 0.5) / 400)
    assert sum(own.sum() for own in parts.values()) == pytest.approx(change @ contrast, rel=0.05)


def test_the_cells_of_a_slice_encoder_lie_evenly_over_the_input():
    network = FoldNetwork(Architecture(model="dinov2", width=0.125), input_plan(shape=(15, 25, 45)), 2)
    cells = np.zeros((1, 5, 5, 5))
    cells[0, 3, 1, 3] = 1
    assert ndimage.center_of_mass(on_input(network, cells)[0]) == pytest.approx((10, 7, 31))


@pytest.mark.parametrize("classes", [2, 3])
def test_features_contributions_add_up_to_the_logits(classes):
    random = np.random.default_rng(0)
    labels, x = np.arange(90) % classes, random.normal(size=(90, 6))
    x[:, 4] += 2 * labels
    model = TableModel.fit(x[:60], Categorical.of(labels[:60], classes), robust=np.array([0, 4]))
    parts = model.contributions(x[60:])
    assert np.ptp(model.logits(x[60:]) - parts.sum(axis=1), axis=0) == pytest.approx(0, abs=1e-4)
    assert np.abs(parts).mean(axis=(0, 2)).argmax() == 4


@pytest.fixture(scope="module")
def with_age(tmp_path_factory):
    """Age and smoking go with the class, and so does the late phase."""
    folder = tmp_path_factory.mktemp("age")

    def add(rows):
        dark, random = rows["label"] == "dark", np.random.default_rng(0)
        return rows.assign(
            age=(50 + 20 * dark + random.normal(0, 8, len(rows))).round(), smoker=np.where(dark, "yes", "no")
        )

    table = edited(write_cohort(folder, patients=24), folder / "t.csv", add)
    return table, voxwise.train(table, folder / "run", **QUICK, clinical="age,smoker")


def test_the_experts_effect_add_up_to_the_answer_and_the_words_are_true(with_age, tmp_path):
    table, run = with_age
    rows = pd.read_csv(table)
    found = voxwise.explain(
        run, edited(table, tmp_path / "t.csv", lambda rows: rows[:2]), tmp_path / "out", target="dark"
    )
    assert found.filter(like="effect_").sum(axis=1).tolist() == pytest.approx(logit(found["p_dark"]).tolist(), abs=1e-4)
    assert found.filter(like="share_").abs().sum(axis=1).tolist() == pytest.approx([1, 1])

    reasons = read_csv(tmp_path / "out/reasons.csv").set_index(["case", "feature"])
    for case in rows[:2].itertuples():
        fold = run.cohort.set_index("case")["fold"]
        others = rows[(rows["label"] != case.label) & (rows["case"].map(fold) != fold[case.case])]
        age, smoker = reasons.loc[case.case, "age"], reasons.loc[case.case, "smoker=yes"]
        dark, other = case.label == "dark", others["label"].iloc[0]
        assert (float(age["effect"]) > 0) == (float(smoker["effect"]) > 0) == dark
        assert smoker["words"] == f"smoker is {'yes' if dark else 'no'}, as in 0% of {other} cases"
        start, _, rest = age["words"].partition(" than ")
        assert start == f"age {case.age:g}, {'higher' if dark else 'lower'}"
        beaten = (others["age"] < case.age if dark else others["age"] > case.age).mean()
        assert float(rest.partition("%")[0]) / 100 == pytest.approx(beaten, abs=0.12)


def test_the_cohorts_leading_values_are_those_that_carry_the_class(with_age):
    _, run = with_age
    table = read_csv(run.path / "feature-importance.csv").set_index("feature")
    assert table.loc[["age", "smoker=yes"], "highest_in"].tolist() == ["dark", "dark"]
    measured = table[table["expert"] == "measurements"][:3]
    assert all(name.startswith("late") for name in measured.index)
    assert "Which values matter" in run.report.read_text()


def test_one_case_is_explained_in_the_terminal_and_drawn_at_300_dpi(with_age, tmp_path, capsys):
    table, run = with_age
    row = pd.read_csv(table).iloc[0]
    images = [f"--image={phase}={table.parent / row[f'image_{phase}']}" for phase in ("early", "late")]
    flags = [*images, f"--mask={table.parent / row['mask']}", "--clinical=age=71,smoker=yes", "--case=x"]
    for name, more in (("a", []), ("b", ["--window", "-600,1500", "--method", "grad-cam"])):
        assert command(["explain", str(run.path), *flags, "-o", str(tmp_path / name), *more]) == 0
    assert "age 71, higher than" in capsys.readouterr().out
    with Image.open(tmp_path / "a/x/heat-map.png") as picture:
        assert (round(picture.info["dpi"][0]), picture.width) == (300, 2100)
    assert not np.array_equal(*(imread(tmp_path / name / "x/heat-map.png")[150:400, 50:900] for name in "ab"))
    assert command(["explain", str(run.path), *flags, "-o", str(tmp_path / "c"), "--method", "lime"]) == 2


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("ct.lesion.volume", 4200, "volume (ct) 4.2 ml"),
        ("ct.lesion.mean", -312.26, "mean intensity (ct) -312 HU"),
        ("t1.5.left kidney.mean", 1234.5, "mean intensity (t1.5, segment left kidney) 1,234"),
        ("t1.5-ct.2.log_volume_ratio", np.log(0.5), "volume ratio (t1.5 against ct, segment 2) 0.5"),
        ("ct.1/lesion.mean_difference", 20, "difference in mean intensity (ct, segment 1 against the whole) 20 HU"),
        ("ct.lesion.sphericity", 0.71234, "roundness (ct) 0.712"),
    ],
)
def test_features_are_put_in_words_and_units(name, value, words):
    found = wording(name, {"ct": "ct", "t1.5": "mr"})
    assert f"{found.title} {number(found.shown(value))} {found.unit}".strip() == words


def test_every_feature_has_a_title_without_its_unit():
    titles = [wording(f"image.lesion.{name}", {"image": "ct"}).title for name in MEANINGS]
    assert all(title and not title.endswith(")") for title in titles)


def test_windows_are_read_as_people_type_them():
    assert ct_window("Soft tissue") == ct_window("40/400") == ct_window((40, 400)) == (-160, 240)
    for text in ("lungs", "40", "40,0", "1,2,3", "nan,5"):
        with pytest.raises(InputError, match="a level and a width"):
            ct_window(text)
    tissues = {"lung": [-820, 30], "soft-tissue": [-1000, -90, 50], "bone": [40, 500, 900]}
    assert [fitting_preset(np.array([*own, np.nan])) for own in tissues.values()] == list(tissues)


@pytest.mark.parametrize("layout", LAYOUTS[::11])
def test_the_picture_has_the_patients_right_front_and_head_where_its_marks_say(layout, tmp_path):
    shape, affine = (30, 30, 10), np.diag([1.0, 1, 3, 1])
    voxels = (world(shape, affine) > 14).all(axis=3).astype(np.int16)  # the right, front, upper eighth
    scan = voxwise.read_scan(save(tmp_path / "scan", *laid_out(voxels, affine, layout))).upright()
    planes = Planes.through(np.full(3, 21), scan, None, scan.grid)
    own = Triptych("", planes.voxels, planes.outlines, scan.grid.spacing, (0, 1))
    write_case_figure(tmp_path / "a.png", "", [own], "", anatomical=False)
    grey = imread(tmp_path / "a.png")[-690:-30, :, 0]
    for left in (30, 720, 1410):
        quarters = [grey[y, left + x] for y in (160, 500) for x in (160, 500)]
        assert quarters == [1, 0, 0, 0]


def test_the_planes_go_through_one_of_two_kidneys_and_not_between_them():
    voxels = np.zeros((30, 5, 5), bool)
    voxels[:3] = voxels[25:] = True
    mask = Scan.of(voxels, np.eye(4))
    assert inside(Lesion(Grid(voxels.shape, np.eye(4)).corners, mask)) == pytest.approx([27, 2, 2])
    assert [scale_bar(field) for field in (32, 60, 200)] == [10, 20, 50]
