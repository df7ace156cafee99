"""Grades, quantities and survival, through every command."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from phantoms import ball, edited, write_rows
from plans import input_plan, network_plan

import voxwise
from voxwise import InputError
from voxwise.api.cohorts import open_cohort
from voxwise.cli.main import run as command
from voxwise.core.cohort import Case
from voxwise.core.recipe import Architecture, Recipe
from voxwise.nets.catalogue import CATALOGUE
from voxwise.tasks.quantity import Regression
from voxwise.tasks.response import Gaussian, Hazards
from voxwise.tasks.survival import Survival
from voxwise.training.network import FoldNetwork
from voxwise.training.objectives import Objective
from voxwise.validation.splits import make_splits

SMALL = {"folds": 2, "width": 0.25, "epochs": 14, "shape": (8, 8, 8), "modality": "ct", "test_flips": False}
TASKS = {
    "ordinal": ({"label": "grade"}, "weighted_kappa", 0.7),
    "continuous": ({"label": "Density (HU)"}, "r2", 0.6),
    "survival": ({"time": "os_months", "event": "status"}, "c_index", 0.72),
}


def write_lesions(folder, count, offset=0):
    """One hidden number sets a lesion's brightness, the patient's age, and all three targets."""

    def draw(index, _):
        random = np.random.default_rng([offset, index])
        hidden, mask = random.uniform(-1, 1), ball(12, 4)
        months, followed = 20 * np.exp(-2 * hidden + random.normal(0, 0.3)), random.uniform(10, 150)
        return {
            "image_a": random.normal(0, 20, mask.shape) + mask * (100 + 80 * hidden),
            "image_b": random.normal(0, 20, mask.shape),
            "mask": mask,
            "label": index % 2,  # of another question
            "site": "xy"[index % 2],
            "age": round(60 + 15 * hidden + random.normal(0, 2)),
            "grade": ("low", "intermediate", "high")[int((hidden + 1) * 1.5)],
            "Density (HU)": f"{100 + 80 * hidden:.1f}".replace(".", ","),
            "os_months": round(min(months, followed), 1),
            "status": "Dead" if months <= followed else "alive",
        }

    return write_rows(folder, count, draw)


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    return write_lesions(tmp_path_factory.mktemp("own"), 48), write_lesions(tmp_path_factory.mktemp("new"), 14, 1)


@pytest.mark.parametrize("task", TASKS)
def test_every_expert_learns_the_task_and_every_command_takes_it(task, tables, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    (table, new), (columns, metric, least) = tables, TASKS[task]
    assert voxwise.check(table, tmp_path / "check", task=task, **columns).problems.empty
    run = voxwise.train(table, tmp_path / "run", task=task, clinical="age", **columns, **SMALL)
    for name, scores in ({"blend": run.metrics} | run.metrics_by_expert).items():
        assert least < scores["cv"][metric]["value"], name
    assert run.metrics["cv"][metric]["low"] < run.metrics["cv"][metric]["high"]
    assert all(text in run.report.read_text() for text in ("A plain baseline", "x (24 cases)", "Which phases matter"))
    assert Recipe.read(run.path / "recipe.toml").task == task

    predicted = voxwise.predict(run, new, tmp_path / "new.csv")
    tested = voxwise.evaluate(run, new, tmp_path / "test")
    assert tested.metrics["test"][metric]["value"] > least
    numbers = voxwise.load(run).ensemble.task.columns
    assert np.allclose(tested.predictions[numbers], predicted[numbers], atol=1e-4)

    one = edited(new, tmp_path / "one.csv", lambda rows: rows[rows["age"].astype(int) > 66][:1])
    explained = voxwise.explain(run, one, tmp_path / "why", **columns).iloc[0]
    assert explained["explained"] == "higher"
    assert min(explained["effect_network"], explained["effect_clinical"], -explained["change_without_a"]) > 0
    assert "of training cases" in explained["reasons_for"]

    assert voxwise.export(run, tmp_path / "model.onnx") < 1e-4
    assert json.loads((tmp_path / "model.onnx.json").read_text())["outputs"] == numbers
    assert onnxruntime.InferenceSession(tmp_path / "model.onnx").get_outputs()[0].shape[1] == len(numbers)

    (tmp_path / "study.toml").write_text('[arms]\na = { phases = "a" }\nb = { phases = "b" }')
    study = voxwise.study(
        tmp_path / "study.toml", table, tmp_path / "study", task=task, model="none", folds=2, **columns
    )
    assert study[metric][0] > least
    assert study[metric][1] < (0.65 if task == "survival" else 0.3)  # phase b is noise
    compared = voxwise.compare([run, tmp_path / "study/runs/b/seed-0"], tmp_path / "compared").iloc[0]
    assert compared["low"] > 0 < compared[f"p_{metric}"] < 0.05


@pytest.mark.parametrize("name", CATALOGUE)
def test_every_network_takes_a_number_and_a_hazard(name):
    torch.manual_seed(0)
    network = FoldNetwork(Architecture(model=name, width=0.125), input_plan(), 1).network
    batch = torch.randn(4, 1, 8, 8, 8), torch.ones(4, 1, dtype=torch.bool)
    for kind, values in ((Gaussian, [[1.0], [2], [3], [-1]]), (Hazards, [[1.0, 0.1], [1, 0.2], [1, 0.1], [0, 0.3]])):
        network.zero_grad()
        objective = Objective(network, network_plan(), 1, 0.2, kind=kind)
        objective(batch, torch.tensor(values), np.random.default_rng(0)).backward()
        assert list(network.head.parameters())[-1].grad.item() < 0  # both targets lie above an untrained output


def cohort_of(tmp_path, columns, **options):
    rows = pd.DataFrame(columns)
    rows.assign(patient=rows.index, image="a.nii").to_csv(tmp_path / "t.csv", index=False, sep=";")
    request = Recipe(**options)
    return open_cohort(tmp_path / "t.csv", request, request)


def test_numbers_are_read_as_people_type_them(tmp_path):
    cells = ["4,5", " 12 ", "1.234,5", "\u22123 ml", "", "NA", "large", "<5", "#DIV/0!", "3.4.2021"]
    cohort = cohort_of(tmp_path, {"Volume [ml]": cells}, task="continuous", label="volume [ml]")
    assert [case.label for case in cohort.cases] == ["4.5", "12", "1234.5", "-3"]
    assert (cohort.quantity, cohort.unit, len(cohort.left_out)) == ("Volume", "ml", 2)
    assert [problem.row for problem in cohort.problems] == [8, 9, 10, 11]
    for cells, cause in ((["1 cm", "12 mm"], "mixes units"), (["1,234", "2,500"], "decimals or thousands")):
        with pytest.raises(InputError, match=cause):
            cohort_of(tmp_path, {"label": cells}, task="continuous")


@pytest.mark.parametrize(
    ("heading", "unit"),
    [
        *(("Growth (mm/year)", "mm/year"), ("EF at 6 months", ""), ("5_year_os_days", "days"), ("PSA (baseline)", "")),
        *(("days_to_death", "days"), ("OS [Months]", "months"), ("ADC (mm²/s)", "mm²/s"), ("days", "days")),
    ],
)
def test_only_a_unit_in_a_heading_is_taken_as_one(heading, unit, tmp_path):
    assert cohort_of(tmp_path, {heading: [1, 2]}, task="continuous", label=heading).unit == unit


@pytest.mark.parametrize("heading", ["alive", "Censored", "os_censor", "recurrence-free"])
def test_ones_under_a_heading_that_means_no_event_are_refused(heading, tmp_path):
    with pytest.raises(InputError, match="may mean that there was no event"):
        cohort_of(tmp_path, {"time": [1, 2], heading: [1, 0]}, task="survival", event=heading)
    assert cohort_of(tmp_path, {"time": [1], heading: ["dead"]}, task="survival", event=heading).cases[0].label == "1"


def test_events_are_read_as_people_type_them(tmp_path):
    events = ["1", "0.0", "Yes", "no", "DEAD", "Alive", "TRUE", "1:DECEASED", "0:LIVING", "maybe", "", "1"]
    cohort = cohort_of(tmp_path, {"Time (d)": [*range(11), -3], "Event": events}, task="survival", time="Time (d)")
    assert [case.label for case in cohort.cases] == ["0", "1+", "2", "3+", "4", "5+", "6", "7", "8+"]
    assert [("'maybe'" in own.cause, "negative" in own.cause) for own in cohort.problems] == [
        (True, False),
        (False, True),
    ]
    assert (cohort.unit, len(cohort.left_out)) == ("days", 1)
    with pytest.raises(InputError, match="either could mean the event"):
        cohort_of(tmp_path, {"time": [1, 2], "event": [1, 2]}, task="survival")


def test_grades_are_ordered_by_number_by_stage_or_as_listed(tmp_path):
    def order(labels, **options):
        return cohort_of(tmp_path, {"label": labels}, task="ordinal", **options).classes

    assert order(["10", "2", "1,5"]) == ("1.5", "2", "10")
    assert order(["IV", "NA", "IIIa", "X", "I"]) == ("I", "IIIa", "IV")
    assert order(["fair", "good", "poor"], classes="poor,fair,good") == ("poor", "fair", "good")
    with pytest.raises(InputError, match="lowest to the highest"):
        order(["fair", "good", "poor"])


def test_a_task_is_never_guessed_but_its_option_is_named(tmp_path):
    columns = {"age": range(40, 70), "days": range(100, 130), "died": [0, 1] * 15}
    for options, option in (
        ({"label": "age"}, "--task continuous"),
        ({"label": "days"}, "--task survival --time 'days' --event 'died'"),
        ({}, "--task survival --time 'days' --event 'died'"),
        ({"time": "days", "event": "died"}, "are for --task survival"),
        ({"task": "survival", "time": "days"}, "Name it with --event"),
    ):
        with pytest.raises(InputError, match=option):
            cohort_of(tmp_path, columns, **options)
    assert len(cohort_of(tmp_path, columns, label="age", task="classes").classes) == 30


@pytest.mark.parametrize(
    ("change", "flags", "cause"),
    [
        ({"status": "0"}, "--task survival --time os_months --event status", "no event"),
        ({"os_months": "5"}, "--task survival --time os_months --event status", "beyond the first event"),
        ({}, "--task survival --time os_months --event status --horizon 730", "must lie between"),
        ({}, "--task survival --time os_months --event status --clinical status", "cannot be a --clinical"),
        ({"age": "50"}, "--task continuous --label age", "the same age"),
        ({}, "--task continuous --label age --sensitivity 0.9", "for two classes"),
        ({}, "--label grade --horizon 3", "for --task survival"),
    ],
)
def test_targets_that_cannot_be_learned_are_refused_by_cause(change, flags, cause, tables, tmp_path, capsys):
    table = edited(tables[1], tmp_path / "t.csv", lambda rows: rows.assign(**change))
    assert command(["train", str(table), "-o", str(tmp_path / "run"), "--model", "none", *flags.split()]) == 2
    assert cause in " ".join(capsys.readouterr().err.split())


def test_a_test_in_another_unit_is_refused_and_grades_compare_with_classes(tables, tmp_path):
    table, new = tables
    quick = {"model": "none", "folds": 2, "phases": "a"}
    timed = voxwise.train(table, tmp_path / "time", task="survival", time="os_months", event="status", **quick)
    in_days = edited(new, tmp_path / "t.csv", lambda rows: rows.rename(columns={"os_months": "days"}))
    with pytest.raises(InputError, match="in days, and the model in months"):
        voxwise.evaluate(timed, in_days, tmp_path / "test", time="days", event="status")
    runs = [voxwise.train(table, tmp_path / task, task=task, label="grade", **quick) for task in ("classes", "ordinal")]
    assert abs(voxwise.compare(runs, tmp_path / "out")["weighted_kappa_difference"][0]) < 0.2
    with pytest.raises(InputError, match="different tasks"):
        voxwise.compare([timed, runs[0]], tmp_path / "out")


def test_folds_share_out_values_and_events_evenly():
    random = np.random.default_rng(0)
    values, events = random.exponential(size=100), random.random(100) < 0.2

    def folds(labels, task):
        cases = [Case(str(at), {}, patient=str(at), label=label) for at, label in enumerate(labels)]
        return make_splits(cases, task, 5, 0).fold

    fold = folds(map(str, values), Regression(name="", unit="", mean=0, deviation=1))
    assert np.bincount(fold[values > np.quantile(values, 0.9)]).tolist() == [2] * 5
    fold = folds(
        [f"{time}{'' if event else '+'}" for time, event in zip(values, events, strict=True)],
        Survival(horizon=1, unit=""),
    )
    assert np.ptp(np.bincount(fold[events])) <= 1
