"""What Apple's MPS cannot do must not be asked of any device. These tests run on the CPU."""

import re
from functools import cache
from importlib.resources import files

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from phantoms import QUICK, write_cohort
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import voxwise
from voxwise.nets.catalogue import CATALOGUE
from voxwise.nets.layers import adaptive_mean


@cache
def operators():
    """PyTorch's own list of its operators, which says on which devices each has a kernel."""
    text = files("torchgen").joinpath("packaged/ATen/native/native_functions.yaml").read_text("utf-8")
    return {re.match(r"[\w.]+", entry)[0]: re.sub("#.*", "", entry) for entry in text.split("\n- func: ")[1:]}


@cache
def runs_on_mps(name):
    if name.startswith("_adaptive_avg_pool"):  # the 2D one is listed, but refuses sizes that do not divide
        return False
    entry = operators().get(name, "")
    if "for_cpu" in name or re.search("MPS|Composite", entry):  # attention picks its kernel by the device
        return True
    delegate = re.search(r"structured_delegate: (\S+)", entry)
    return runs_on_mps(delegate[1]) if delegate else "dispatch:" not in entry


class OnlyMpsOperators(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        assert runs_on_mps(operator.name().removeprefix("aten::")), operator
        return operator(*args, **kwargs or {})


class NoFloat64OnTheDevice(TorchFunctionMode):
    """A tensor that is put on the device, or fetched from it, is on it."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if function in (torch.Tensor.cpu, torch.Tensor.to) or "device" in (kwargs or {}):
            assert getattr(result, "dtype", None) != torch.float64, function
        return result


def test_the_guards_catch_what_mps_lacks():
    x = torch.ones(1, 1, 3, 3, 3)
    with OnlyMpsOperators(), pytest.raises(AssertionError):
        F.adaptive_max_pool3d(x, 2)
    with NoFloat64OnTheDevice(), pytest.raises(AssertionError):
        x.double().cpu()


@given(st.tuples(*[st.integers(1, 9)] * 3), st.tuples(*[st.integers(1, 15)] * 3))
def test_adaptive_mean_equals_pytorchs_pool(size, shape):
    x = torch.randn(2, 3, *size, generator=torch.Generator().manual_seed(0))
    assert torch.allclose(adaptive_mean(x, shape), F.adaptive_avg_pool3d(x, shape), atol=1e-6)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in CATALOGUE),
        *(("sdr-former", {"attention": kind}) for kind in ("window", "reduction", "pyramid")),
        *(("resnet18", {"convolution": kind}) for kind in ("2.5d", "acs")),
        ("sdr-former", {"convolution": "dynamic"}),
    ],
)
def test_every_model_trains_with_the_operators_that_mps_has(name, options):
    network = voxwise.create_model(name, 2, 3, (17, 19, 11), width=0.0625, **options)
    with OnlyMpsOperators(), NoFloat64OnTheDevice():
        network(torch.ones(2, 2, 17, 19, 11)).sum().backward()


def test_training_and_explaining_several_phases_need_nothing_that_mps_lacks(tmp_path):
    table = write_cohort(tmp_path, 8)
    with OnlyMpsOperators(), NoFloat64OnTheDevice():
        run = voxwise.train(table, tmp_path / "run", **QUICK)
        voxwise.explain(run.path, table, out=tmp_path / "why")
