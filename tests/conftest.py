import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings
from phantoms import QUICK, write_cohort

import voxwise

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)  # the tests themselves run in parallel


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def shared():
    """Real public scans, which are not part of the project."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real data is not here")
    return folder


@pytest.fixture(scope="session")
def cohort(tmp_path_factory):
    """Two phases, of which only `late` shows the class."""
    return write_cohort(tmp_path_factory.mktemp("cohort"), patients=30)


@pytest.fixture(scope="session")
def run(cohort, tmp_path_factory):
    return voxwise.train(cohort, tmp_path_factory.mktemp("runs") / "run", **QUICK | {"epochs": 14})
