"""Pretrained starts, on random weights in the published layouts and, where the hub answers, on the real ones."""

import shutil

import pytest
import safetensors.torch
import torch
from phantoms import QUICK, write_cohort
from plans import input_plan
from torch.nn import functional as F

import voxwise
from voxwise import InputError
from voxwise.core.recipe import Architecture
from voxwise.training.network import FoldNetwork
from voxwise.training.pretrained import Pretrained


def started(source, model, shape, **options):
    member = FoldNetwork(Architecture(model=model, **options), input_plan(shape=shape), 2)
    pretrained = Pretrained(str(source), model)
    pretrained.apply(member)
    return member.network.backbones[0].eval(), pretrained.weights


def write_resnet(folder, depths, bottleneck):
    """A quarter as wide as timm's, under its names."""
    weights = {}

    def add(conv, norm, outputs, inputs, kernel):
        weights[f"{conv}.weight"] = torch.randn(outputs, inputs, kernel, kernel) / (inputs * kernel**2) ** 0.5
        for name in ("weight", "bias", "running_mean", "running_var"):
            weights[f"{norm}.{name}"] = torch.rand(outputs) / 2 + 0.5 * (name in ("weight", "running_var"))
        weights[f"{norm}.num_batches_tracked"] = torch.tensor(1)

    torch.manual_seed(0)
    add("conv1", "bn1", channels := 16, 3, 7)
    for stage, depth in enumerate(depths):
        inner = 16 << stage
        for name in (f"layer{stage + 1}.{index}" for index in range(depth)):
            inputs = channels
            for number, (outputs, kernel) in enumerate(
                [(inner, 1), (inner, 3), (4 * inner, 1)] if bottleneck else [(inner, 3)] * 2, 1
            ):
                add(f"{name}.conv{number}", f"{name}.bn{number}", outputs, channels, kernel)
                channels = outputs
            if inputs != channels:
                add(f"{name}.downsample.0", f"{name}.downsample.1", channels, inputs, 1)
    folder.mkdir()
    safetensors.torch.save_file(weights, folder / "model.safetensors")
    return folder


def stages_in_2d(weights, x):
    def layer(x, conv, norm, stride=1):
        kernel = weights[f"{conv}.weight"]
        x = F.conv2d(x, kernel, stride=stride, padding=kernel.shape[2] // 2)
        return F.batch_norm(
            x, *(weights[f"{norm}.{name}"] for name in ("running_mean", "running_var", "weight", "bias"))
        )

    for name in sorted({key[:8] for key in weights if key.startswith("layer")}):
        count, stride = 2 + (f"{name}.conv3.weight" in weights), 2 if name[7] == "0" and name[5] != "1" else 1
        y = x
        for number in range(1, count + 1):
            y = layer(y, f"{name}.conv{number}", f"{name}.bn{number}", stride if number == count - 1 else 1)
            y = y.relu() if number < count else y
        if f"{name}.downsample.0.weight" in weights:
            x = layer(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        x = (x + y).relu()
    return x


@pytest.mark.parametrize(("model", "depths"), [("resnet18", (2, 2, 2, 2)), ("resnet50", (3, 4, 6, 3))])
def test_a_slice_goes_through_the_stages_as_a_picture_does(tmp_path, model, depths):
    folder = write_resnet(tmp_path / "weights", depths, model == "resnet50")
    backbone, weights = started(folder, model, (1, 16, 16), width=0.25, convolution="2.5d")
    x = torch.randn(1, 16, 16, 16)
    assert torch.allclose(backbone.layers[3:](x[:, :, None])[:, :, 0], stages_in_2d(weights, x), atol=1e-4)


def test_3d_and_acs_kernels_hold_the_2d_ones(tmp_path):
    folder = write_resnet(tmp_path / "weights", (2, 2, 2, 2), False)
    (full, weights), (acs, _) = (
        started(folder, "resnet18", (8, 8, 8), width=0.25, convolution=kind) for kind in ("3d", "acs")
    )
    expected = weights["layer1.1.conv2.weight"]
    assert torch.allclose(full.layers[4].layers[3].weight.sum(dim=2), expected, atol=1e-6)
    assert torch.equal(torch.cat([plane.weight.squeeze() for plane in acs.layers[4].layers[3].planes]), expected)


def test_a_saved_model_needs_its_pretrained_weights_no_more(tmp_path):
    table, folder = write_cohort(tmp_path), write_resnet(tmp_path / "secret-weights", (2, 2, 2, 2), False)
    run = voxwise.train(table, tmp_path / "run", **QUICK, model="snn-resnet18", pretrained=folder, learning_rate=1e-9)
    kernel = safetensors.torch.load_file(folder / "model.safetensors")["layer1.0.conv1.weight"]
    shutil.rmtree(folder)
    model = voxwise.load(run)
    assert model.predict(table)["p_dark"].notna().all()
    learned = model.ensemble.networks()[1].network.backbones[0].layers[3].layers[0].weight
    assert torch.allclose(learned.sum(dim=2), kernel, atol=1e-5)
    assert (
        "secret" not in (run.path / "model/model.json").read_text() + (run.path / "report-shareable.html").read_text()
    )


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"model": "auto"}, "compact has no pretrained start"),
        ({"model": "resnet50"}, "do not fit this resnet50"),
        ({"model": "resnet18", "width": 0.5}, "--width must be 1"),
        ({"model": "dinov2"}, "do not fit this dinov2"),
        ({"model": "resnet18", "pretrained": "."}, "missing or damaged"),
        ({"model": "resnet18", "pretrained": "no/such/folder"}, "is not a folder"),
    ],
)
def test_weights_that_cannot_be_used_are_refused_before_training(tmp_path, settings, cause):
    folder = write_resnet(tmp_path / "weights", (2, 2, 2, 2), False)
    with pytest.raises(InputError, match=cause):
        voxwise.train(write_cohort(tmp_path), tmp_path / "run", **QUICK | {"pretrained": folder} | settings)


def test_the_slice_encoder_gives_the_tokens_that_transformers_dinov2_does():
    transformers = pytest.importorskip("transformers")
    try:
        backbone, _ = started("hub", "dinov2", (8, 8, 8))
    except InputError as error:
        if "could not be fetched" not in str(error):
            raise
        pytest.skip("the hub does not answer")
    theirs, x = transformers.AutoModel.from_pretrained("facebook/dinov2-small"), torch.randn(2, 3, 70, 70)
    with torch.no_grad():
        assert torch.allclose(backbone.pictures(x).flatten(2).mT, theirs(x).last_hidden_state[:, 1:], atol=2e-3)
