"""The optimisation step: its optimiser, class balance, precision, and batches that do not fit."""

import copy
from importlib import import_module
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from phantoms import QUICK, write_cohort
from plans import input_plan, network_plan
from scipy.linalg import polar

import voxwise
from voxwise.cli.main import main
from voxwise.core.crops import Crops
from voxwise.core.recipe import Recipe
from voxwise.tasks.response import Categorical
from voxwise.training import memory, rehearsal
from voxwise.training.loop import Fold
from voxwise.training.objectives import Objective, mixed
from voxwise.training.optimizer import orthogonalised
from voxwise.training.step import Stepper

CPU = torch.device("cpu")


def stepper(monkeypatch, network, precision=torch.float32, drawn=1.0, **settings):
    monkeypatch.setattr("voxwise.training.step.training_precision", lambda device: precision)
    recipe = Recipe(
        **{"learning_rate": 1e-2, "warmup": 0, "decay": "constant", "optimizer": "adamw", "mixup": 0} | settings
    )
    return Stepper(Objective(network, recipe, 1, 0, drawn), recipe, CPU)


def batch(count, side=8):
    voxels = torch.randn(count, 1, side, side, side, generator=torch.Generator().manual_seed(0))
    return (voxels, torch.ones(count, 1, dtype=torch.bool)), torch.eye(2)[torch.arange(count) % 2], None


def vit():
    """It has no BatchNorm, whose statistics would be each part's own."""
    torch.manual_seed(0)
    return voxwise.create_model("vit", 1, 2, (8, 8, 8), width=0.125)


@pytest.mark.parametrize("shape", [(8, 40), (40, 8)])
def test_muons_update_points_along_the_polar_factor(shape):
    matrix = np.random.default_rng(0).normal(size=shape)
    found = orthogonalised(torch.from_numpy(matrix)[None])[0].numpy()
    assert np.allclose(polar(found)[0], polar(matrix)[0])
    assert np.abs(np.linalg.svd(found, compute_uv=False) - 1).max() < 0.35


def test_a_batch_that_does_not_fit_is_split_and_gives_the_same_gradient(monkeypatch):
    def gradient(room):
        monkeypatch.setattr(memory, "capacity", lambda device: room)
        step, found = stepper(monkeypatch, vit(), gradient_clip=0), []
        step.optimizer.register_step_pre_hook(lambda *_: found.extend(p.grad.flatten() for p in step.parameters))
        loss = step(0.5, *batch(7))
        return step.parts, torch.cat([loss[None], *found])

    (one, whole), (several, summed) = gradient(10**12), gradient(1)
    assert (one, several) == (1, 3)
    assert torch.allclose(whole, summed, atol=1e-5)


def test_kept_bytes_are_the_inputs_that_the_gradient_needs():
    network = torch.nn.Sequential(torch.nn.Linear(10, 20), torch.nn.Linear(20, 5))
    assert memory.kept_bytes(network, torch.zeros(3, 10)) == 4 * 3 * (10 + 20)


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_an_fp16_step_that_overflows_is_skipped_and_training_goes_on(monkeypatch, optimizer):
    network = vit()
    step, before = stepper(monkeypatch, network, torch.float16, optimizer=optimizer), copy.deepcopy(network)
    step.scaler = torch.GradScaler("cpu", init_scale=2.0**40, backoff_factor=2.0**-30)
    first = step(0.5, *batch(4))
    assert all(map(torch.equal, network.parameters(), before.parameters()))
    assert any(step(0.5, *batch(4)) < 0.9 * first for _ in range(30))


def test_mixup_blends_only_the_phases_that_the_other_case_has():
    voxels = torch.tensor([[1.0, 2], [5, 7]])[..., None, None, None]
    present = torch.tensor([[True, True], [True, False]])
    blended, kept = mixed((voxels, present), 0.75)
    assert blended.flatten()[:3].tolist() == [2, 2, 4]
    assert torch.equal(kept, present)


def fold(labels, balance):
    rows, crops = np.arange(len(labels)), Crops(*[np.zeros((len(labels), 0))] * 2)
    return Fold(
        0, 0, network_plan(batch=10, balance=balance), input_plan(), crops, Categorical.of(labels, 2), rows, rows[:0]
    )


def test_classes_are_drawn_in_proportion_to_a_power_of_their_size():
    labels, random = np.repeat([0, 1], [900, 100]), np.random.default_rng(0)
    assert sorted(fold(labels, 0).batches(random).ravel()) == list(range(1000))
    for balance, share in ((0.5, 10 / 40), (1, 0.5)):
        assert labels[fold(labels, balance).batches(random)].mean() == pytest.approx(share, abs=0.03)


def test_balanced_drawing_leaves_probabilities_at_the_true_shares(monkeypatch):
    network, ((voxels, *rest), labels, _) = vit(), batch(2)
    step = stepper(monkeypatch, network, drawn=fold(np.repeat([0, 1], [90, 10]), 1).drawn, decay="cosine")
    for index in range(60):
        step(index / 60, (0 * voxels, *rest), labels, None)
    assert network(0 * voxels).softmax(dim=1)[0, 1].item() == pytest.approx(0.1, abs=0.02)


@pytest.mark.parametrize(
    ("steps", "may_compile", "compiled_step", "expected"),
    [(10**5, True, 0.07, True), (10**5, True, 0.0995, False), (10**3, True, 0.01, False), (10**5, False, 0.01, False)],
)
def test_compiling_is_chosen_only_where_it_pays(steps, may_compile, compiled_step, expected):
    pace = rehearsal.fastest(lambda compiled: (60, compiled_step) if compiled else (1, 0.1), steps, may_compile)
    assert (pace.compiled, pace.seconds) == (expected, compiled_step if expected else 0.1)


def test_the_expected_time_is_said_and_rehearsing_changes_no_result(tmp_path, monkeypatch, caplog):
    table = write_cohort(tmp_path)
    plain = voxwise.train(table, tmp_path / "plain", **QUICK)
    monkeypatch.setattr(import_module("voxwise.experts.network"), "_STEPS_WORTH_TIMING", 0)
    with caplog.at_level("INFO", "voxwise"):
        assert voxwise.train(table, tmp_path / "timed", **QUICK).predictions.equals(plain.predictions)
    assert "Expected time: about 1 min." in caplog.text


def test_crops_held_as_a_tensor_give_the_batches_that_mapped_ones_do(run):
    member = voxwise.load(run, "cpu").ensemble.networks()[0]
    voxels = np.random.default_rng(0).normal(size=(5, 2, 4, 4, 4)).astype(np.float16)
    rest, rows = (np.ones((5, 2), bool),), np.array([3, 0, 3])
    mapped, held = (member.inputs(Crops(own, *rest).take(rows)) for own in (voxels, torch.tensor(voxels)))
    assert all(map(torch.equal, mapped, held))


@pytest.mark.parametrize(("command", "calls"), [("train", 2), ("predict", 0)])
def test_only_the_command_line_changes_the_allocator(monkeypatch, command, calls):
    library = Mock()
    monkeypatch.setattr("platform.libc_ver", lambda: ("glibc", "2.36"))
    monkeypatch.setattr("ctypes.CDLL", lambda name: library)
    stepper(monkeypatch, vit())(0.5, *batch(2))
    assert not library.mallopt.called
    monkeypatch.setattr("sys.argv", ["voxwise", command, "--help"])
    with pytest.raises(SystemExit):
        main()
    assert library.mallopt.call_count == calls
