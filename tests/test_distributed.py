import socket
import subprocess
import sys

import pandas as pd
import pytest
import torch
from phantoms import QUICK, write_cohort

import voxwise
from voxwise.core.recipe import Recipe


def test_two_processes_train_the_model_that_one_does(tmp_path, monkeypatch):
    # ViT has no BatchNorm, whose statistics would be each process's own; and fp32 leaves only the order of sums.
    settings = QUICK | {"model": "vit", "epochs": 3, "cccl": "joint", "learning_rate": 3e-3, "gradient_clip": 0}
    settings |= {"measurements": "none"}
    table = write_cohort(tmp_path, patients=12)
    monkeypatch.setattr("voxwise.training.step.training_precision", lambda device: torch.float32)
    alone = voxwise.train(table, tmp_path / "alone", **settings, device="cpu")
    (tmp_path / "recipe.toml").write_text(Recipe(**settings).to_toml())
    (tmp_path / "fp32.py").write_text(
        "import torch\nfrom voxwise.training import step\nstep.training_precision = lambda device: torch.float32\n"
        "from voxwise.cli.main import main\nmain()"
    )
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    if sys.platform == "linux":
        monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    arguments = ["fp32.py", "train", str(table), "-o", "team", "--recipe", "recipe.toml", "--device", "cpu"]
    done = subprocess.run(
        [*torchrun, f"--master-port={port}", *arguments], cwd=tmp_path, capture_output=True, text=True, timeout=300
    )
    assert (done.returncode, done.stdout.count("Report:")) == (0, 1), done.stderr
    team = pd.read_csv(tmp_path / "team/predictions.csv")
    assert team["case"].tolist() == alone.predictions["case"].tolist()
    assert team["p_dark"].tolist() == pytest.approx(alone.predictions["p_dark"].tolist(), abs=2e-3)
    assert team["p_dark"].std() > 0.02
