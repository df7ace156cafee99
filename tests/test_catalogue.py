"""What every model must do."""

import copy

import numpy as np
import pytest
import safetensors.torch
import torch
from torch.nn import functional as F

import voxwise
from voxwise.nets.catalogue import CATALOGUE, size
from voxwise.nets.convolution import Conv
from voxwise.nets.device import place
from voxwise.nets.fast_convolution import winograd

TINY = 0.0625
ODD = (5, 19, 11)
VARIANTS = [
    *(("sdr-former", {"attention": kind}) for kind in ("window", "reduction", "pyramid")),
    *(("sdr-former", {"branches": kind}) for kind in ("cnn", "transformer")),
    ("sdr-former", {"bcim": False, "merge": "concat"}),
    ("sdr-former", {"convolution": "dynamic"}),
    *(("resnet18", {"convolution": kind}) for kind in ("2.5d", "acs")),
    ("resnet18", {"attention": "cam"}),
    ("resnet18", {"attention": "self", "feed_forward": "ffn"}),
    ("cdtransformer", {"attention": "self", "feed_forward": "ffn"}),
]
EVERY = [(name, {}) for name in CATALOGUE] + VARIANTS


def tiny(name, shape, phases=2, **options):
    torch.manual_seed(0)
    return voxwise.create_model(name, phases, 3, shape, **{"width": TINY} | options)


def check_contract(name, shape, **options):
    network, x = tiny(name, shape, **options), torch.randn(2, 2, *shape)
    logits = network(x)
    assert logits.shape == (2, 3)
    F.cross_entropy(logits, torch.tensor([0, 2])).backward()
    assert [name for name, p in network.named_parameters() if p.grad is None or not p.grad.isfinite().all()] == []
    assert all(any(p.grad.any() for p in backbone.parameters()) for backbone in network.backbones)

    reopened = voxwise.create_model(name, 2, 3, shape, width=TINY, **options)
    reopened.load_state_dict(safetensors.torch.load(safetensors.torch.save(network.state_dict())))
    with torch.no_grad():
        assert torch.equal(reopened.eval()(x[:1]), network.eval()(x[:1]))


@pytest.mark.parametrize("shape", [(28, 28, 28), (14, 112, 112), ODD])
@pytest.mark.parametrize("fusion", ["channels", "siamese", "separate"])
@pytest.mark.parametrize("name", CATALOGUE)
def test_output_gradients_and_saving(name, fusion, shape):
    check_contract(name, shape, fusion=fusion)


@pytest.mark.parametrize(("name", "options"), VARIANTS)
def test_ablations_keep_the_contract(name, options):
    check_contract(name, ODD, **options)


@pytest.mark.parametrize("name", CATALOGUE)
def test_a_volume_one_slice_thick_works(name):
    assert tiny(name, (1, 9, 2))(torch.randn(2, 2, 1, 9, 2)).isfinite().all()


@pytest.mark.parametrize("name", CATALOGUE)
def test_fits_a_tiny_training_set(name):
    network = tiny(name, (8, 8, 8), width=0.125)
    x, labels = torch.randn(6, 2, 8, 8, 8), torch.arange(6) % 3
    optimizer = torch.optim.Adam(network.parameters(), 3e-3, fused=True)
    for _ in range(150):
        loss = F.cross_entropy(network(x), labels)
        if loss < 0.15:
            break
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    assert loss < 0.15


def outputs_and_gradients(network, x, tuned):
    network = copy.deepcopy(network)
    if tuned:
        place(network, torch.device("cpu"))
    with torch.autocast("cpu", torch.bfloat16, enabled=tuned):
        y = network(x)
    (y.float() * torch.linspace(0.5, 1.5, y.numel()).view(y.shape)).sum().backward()
    return y.detach().float(), {name: p.grad for name, p in network.named_parameters()}


def relative_error(found, expected, floor=0.0):
    return float((found - expected).norm() / (expected.norm() + floor))


@pytest.mark.parametrize("shape", [(2, 16, 16), (14, 28, 28), ODD])
@pytest.mark.parametrize(("name", "options"), EVERY)
def test_tuned_path_agrees_with_fp32(name, options, shape):
    # In evaluation mode, since BatchNorm over a handful of values would magnify honest rounding without bound.
    network, x = tiny(name, shape, width=0.25, **options).eval(), torch.randn(2, 2, *shape)
    (y, gradients), (tuned_y, tuned) = (outputs_and_gradients(network, x, tuned) for tuned in (False, True))
    assert relative_error(tuned_y, y, floor=0.1) < 0.05
    floor = float(np.median([gradient.norm() for gradient in gradients.values()]))
    errors = {name: relative_error(tuned[name], gradient, floor) for name, gradient in gradients.items()}
    # Rounding flips a few ReLUs and maxima; a broken kernel is off by far more than the whole gradient.
    assert {name: error for name, error in errors.items() if gradients[name].ndim > 1 and not error < 0.6} == {}
    assert np.median(list(errors.values())) < 0.15


@pytest.mark.parametrize(("kernel", "stride"), [(3, 1), (3, 2), (4, 2), (4, 1), (2, 2), (5, 1), (1, 2), (7, 2)])
@pytest.mark.parametrize("outputs", [16, 128])
def test_bf16_convolution_is_right_on_shallow_maps(kernel, stride, outputs):
    torch.manual_seed(0)
    conv = Conv(16, outputs, kernel, stride)
    for depth in range(1, 10):
        for plane in ((2, 2), (5, 12), (12, 1)):
            x = torch.randn(2, 16, depth, *plane)
            (y, plain), (tuned_y, tuned) = (outputs_and_gradients(conv, x, tuned) for tuned in (False, True))
            assert y.shape[2:] == tuple(-(-size // stride) for size in x.shape[2:])
            assert relative_error(tuned_y, y) < 0.02
            assert relative_error(tuned["weight"], plain["weight"]) < 0.02


@pytest.mark.parametrize("depth", [2, 3, 6])
def test_winograds_form_equals_the_direct_convolution_and_so_do_its_gradients(depth):
    x, weight = (
        torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in ((2, 3, depth, 4, 5), (4, 3, 3, 3, 3))
    )
    found, expected = winograd(x, weight), F.conv3d(x, weight, padding=1)
    assert torch.allclose(found, expected)
    slopes = torch.randn_like(expected)
    assert all(map(torch.allclose, *(torch.autograd.grad(y, (x, weight), slopes) for y in (found, expected))))


@pytest.mark.parametrize("shape", [(2, 28, 29), (3, 28, 28)])
def test_bf16_convolution_is_right_on_wide_and_large_maps(shape):
    conv, x = Conv(64, 64), torch.randn(2, 64, *shape)
    (y, plain), (tuned_y, tuned) = (outputs_and_gradients(conv, x, tuned) for tuned in (False, True))
    assert max(relative_error(tuned_y, y), relative_error(tuned["weight"], plain["weight"])) < 0.02


@pytest.mark.parametrize("depth", [2, 3])
def test_fp32_training_is_right_on_wide_and_large_maps(depth):
    conv, x = Conv(64, 64), torch.randn(2, depth, 28, 28, 64, requires_grad=True).movedim(4, 1)
    found, expected = conv(x), F.conv3d(x.double(), conv.weight.double(), padding=1)
    slopes = torch.randn_like(found)
    ours, theirs = ((y.detach(), *torch.autograd.grad(y, (x, conv.weight), slopes.to(y))) for y in (found, expected))
    assert max(map(relative_error, ours, theirs)) < 1e-5


def test_a_pointwise_convolution_on_one_thread_keeps_the_layout():
    conv, x = Conv(3, 4, 1, bias=True), torch.randn(2, 5, 6, 7, 3, requires_grad=True).movedim(4, 1)
    assert torch.get_num_threads() == 1
    found = conv(x)
    assert found.is_contiguous(memory_format=torch.channels_last_3d)
    assert torch.allclose(found, F.conv3d(x, conv.weight, conv.bias), atol=1e-6)


@pytest.mark.parametrize("kernel", [3, 5, (1, 3, 3)])
@pytest.mark.parametrize("shape", [(1, 1, 1), (2, 4, 3), (7, 14, 14), (14, 28, 56), (3, 112, 112)])
@pytest.mark.parametrize("half", [True, False])
def test_depthwise_gradients_equal_pytorchs_own_in_float64(kernel, shape, half):
    conv, x = Conv(20, 20, kernel, bias=True, groups=20), torch.randn(2, *shape, 20, requires_grad=True).movedim(4, 1)
    with torch.autocast("cpu", torch.bfloat16, enabled=half):
        found = conv(x)
    expected = F.conv3d(x.double(), conv.weight.double(), conv.bias.double(), padding="same", groups=20)
    slopes = torch.randn_like(found)
    ours, theirs = (torch.autograd.grad(y, (x, *conv.parameters()), slopes.to(y)) for y in (found, expected))
    assert relative_error(found.detach(), expected.detach()) < 0.01
    assert max(map(relative_error, ours, theirs)) < 1e-4


@pytest.mark.parametrize("shape", [(2, 5, 6), (9, 8, 7)])
def test_convolution_equals_pytorchs_own(shape):
    conv, x = Conv(3, 4, 3, 2), torch.randn(1, 3, *shape)
    assert torch.allclose(conv(x), F.conv3d(x, conv.weight, stride=2, padding=1), atol=1e-6)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("auto", {}),
        ("auto", {"merge": "concat"}),
        ("resnet18", {}),
        ("stic", {}),
        ("sdr-former", {"convolution": "dynamic"}),
    ],
)
def test_an_absent_phase_has_no_influence(name, options, training):
    network, x = (
        tiny(name, (8, 8, 8), phases=3, width=0.25, **options).train(training),
        torch.randn(3, 3, 8, 8, 8),
    )
    present = torch.tensor([[1, 0, 1], [1, 0, 0], [1, 0, 1]]).bool()
    garbage = torch.where(present[..., None, None, None], x, torch.nan)
    assert torch.equal(network(x, present), network(garbage, present))
    assert not torch.equal(network(x, present), network(x))


@pytest.mark.parametrize(
    ("phases", "classes", "millions"),
    [(8, 7, [27.87, 27.96, 28.43, 28.52]), (3, 2, [19.02, 19.11, 19.25, 19.34])],
)
def test_sdr_former_has_the_papers_parameter_counts(phases, classes, millions):
    ablations = [(False, "concat"), (True, "concat"), (False, "apsm"), (True, "apsm")]
    counts = [
        size("sdr-former", phases, classes, (14, 112, 112), bcim=bcim, merge=merge)[0] for bcim, merge in ablations
    ]
    assert [round(count / 1e6, 2) for count in counts] == millions


def test_multiply_adds_equal_a_count_by_hand():
    convolutions = [(8, 1, 32, 27), *[(8, 32, 32, 27)] * 2]
    for side, inputs in ((4, 32), (2, 64)):
        convolutions += [
            (side, inputs, 2 * inputs, 27),
            (side, 2 * inputs, 2 * inputs, 27),
            (side, inputs, 2 * inputs, 1),
        ]
    expected = sum(side**3 * inputs * outputs * taps for side, inputs, outputs, taps in convolutions) + 256 * 2
    assert size("resnet8", 1, 2, (8, 8, 8))[1] == expected


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("resnet19", {}, "no model 'resnet19'"),
        ("resnet18", {"bcim": False}, "has no bcim"),
        ("sdr-former", {"attention": "cam"}, "grid, window"),
        ("snn-vit", {"fusion": "channels"}, "is Siamese"),
        ("vit", {"widht": 1}, "no such setting"),
    ],
)
def test_an_option_that_would_be_ignored_is_refused(name, options, cause):
    with pytest.raises(voxwise.InputError, match=cause):
        voxwise.create_model(name, **options)
