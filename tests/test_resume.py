import errno
import subprocess
import sys
import time
from importlib import import_module

import pytest
from listeners import Counter, train
from phantoms import QUICK, edited, write_cohort

import voxwise
from voxwise import InputError
from voxwise.training import checkpoint


@pytest.fixture(autouse=True)
def save_every_epoch(monkeypatch):
    monkeypatch.setattr(checkpoint, "_AT_RISK_SECONDS", 0)


@pytest.mark.parametrize(
    "settings", [{"cccl": "pretrain", "cccl_epochs": 2}, {"cccl": "joint", "folds": 1, "keep": "best"}]
)
def test_a_run_interrupted_after_every_epoch_ends_as_an_unbroken_one(tmp_path, settings):
    table, settings = write_cohort(tmp_path), QUICK | {"epochs": 3} | settings
    if "keep" in settings:
        edited(table, table, lambda rows: rows.assign(split=["train"] * 4 + ["val"] * 4))
    unbroken = train(table, tmp_path / "unbroken", whole := Counter(), **settings)
    for _ in range(whole.steps - 1):  # an epoch is one step here
        with pytest.raises(KeyboardInterrupt):
            train(table, tmp_path / "run", Counter(most=2), **settings)
    resumed = train(table, tmp_path / "run", last := Counter(), **settings)
    assert last.steps == 1
    assert resumed.predictions.equals(unbroken.predictions)
    assert resumed.record["history"] == unbroken.record["history"]
    assert not (resumed.path / ".unfinished").exists()


def test_changed_settings_or_cases_are_refused_by_name(tmp_path):
    table = write_cohort(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        train(table, tmp_path / "run", Counter(most=2), **QUICK)
    with pytest.raises(InputError, match="the settings seed have changed"):
        voxwise.train(table, tmp_path / "run", **QUICK, seed=1)
    relabelled = edited(table, tmp_path / "t.csv", lambda rows: rows.assign(label=["bright", *rows["label"][1:]]))
    with pytest.raises(InputError, match="the cases s0p0 "):
        voxwise.train(relabelled, tmp_path / "run", **QUICK)
    assert voxwise.train(relabelled, tmp_path / "run", **QUICK, overwrite=True).predictions["label"][0] == "bright"


@pytest.mark.parametrize("writer", ["write_results", "report"])
def test_a_full_disk_at_the_end_loses_no_training(tmp_path, monkeypatch, writer):
    def full(*arguments, **options):
        raise OSError(errno.ENOSPC, "No space left on device")

    table = write_cohort(tmp_path)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(import_module("voxwise.api.train.finish"), writer, full)
        voxwise.train(table, tmp_path / "run", **QUICK)
    assert train(table, tmp_path / "run", counter := Counter(), **QUICK).report.is_file()
    assert counter.steps == 0


def test_a_killed_process_is_resumed(tmp_path):
    table, settings = write_cohort(tmp_path), QUICK | {"epochs": 40}
    script = f"import torch, voxwise; torch.set_num_threads(1); voxwise.train({str(table)!r}, 'run', **{settings})"
    process = subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path)
    while process.poll() is None and not any(tmp_path.glob("run/.unfinished/fold-0-*")):
        time.sleep(0.01)
    process.kill()
    process.wait()
    resumed = train(table, tmp_path / "run", counter := Counter(), **settings)
    assert counter.steps < 80
    assert resumed.predictions.equals(voxwise.train(table, tmp_path / "unbroken", **settings).predictions)


def test_folds_trained_by_separate_processes_make_the_same_run(tmp_path):
    table, settings = write_cohort(tmp_path), QUICK | {"folds": 3}
    assert not voxwise.train(table, tmp_path / "run", fold=1, **settings).report.exists()
    with pytest.raises(InputError, match="the settings seed"):
        voxwise.train(table, tmp_path / "run", fold=0, **settings, seed=1)
    script = "import sys, torch, voxwise; torch.set_num_threads(1)"
    script += f"; voxwise.train({str(table)!r}, 'run', fold=sys.argv[1], **{settings})"
    processes = [subprocess.Popen([sys.executable, "-c", script, fold], cwd=tmp_path) for fold in "02"]
    assert [process.wait() for process in processes] == [0, 0]
    whole = voxwise.train(table, tmp_path / "whole", **settings)
    assert (tmp_path / "run/predictions.csv").read_text() == (whole.path / "predictions.csv").read_text()


def test_two_processes_that_fill_one_cache_at_once_both_get_the_right_result(tmp_path):
    table = write_cohort(tmp_path, patients=16)
    script = "import sys, torch, voxwise; torch.set_num_threads(1)"
    script += f"; voxwise.train({str(table)!r}, sys.argv[1], cache='shared', **{QUICK})"
    processes = [subprocess.Popen([sys.executable, "-c", script, name], cwd=tmp_path) for name in "ab"]
    assert [process.wait() for process in processes] == [0, 0]
    alone = voxwise.train(table, tmp_path / "alone", cache=tmp_path / "own", **QUICK).path
    assert len({(run / "predictions.csv").read_text() for run in (alone, tmp_path / "a", tmp_path / "b")}) == 1
