"""The frozen encoder, on narrow random weights in the published layout."""

import numpy as np
import pytest
import safetensors.torch
import torch
from published import write_dinov2
from torch.nn import functional as F

from voxwise import InputError
from voxwise.experts.slices import FrozenEncoder, slices

WIDTH = 12


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_dinov2(tmp_path_factory.mktemp("weights"), WIDTH)


def plain_dinov2(weights, grey):
    """One 112-pixel picture's class token and mean patch token, as the paper computes them."""

    def pair(name):
        return weights[f"{name}.weight"], weights[f"{name}.bias"]

    def norm(x, name):
        return F.layer_norm(x, x.shape[1:], *pair(name), eps=1e-6)

    mean, spread = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[:, :, None, None]
    x = F.conv2d((grey - mean) / spread, *pair("embeddings.patch_embeddings.projection"), stride=14)
    positions = weights["embeddings.position_embeddings"][0]
    side = round((len(positions) - 1) ** 0.5)
    x = x + F.interpolate(positions[1:].view(1, side, side, -1).permute(0, 3, 1, 2), (8, 8), mode="bicubic")[0]
    x = torch.cat([weights["embeddings.cls_token"][0] + positions[:1], x.flatten(1).T])
    for layer in (f"encoder.layer.{index}" for index in range(12)):
        y = norm(x, f"{layer}.norm1")
        parts = [
            F.linear(y, *pair(f"{layer}.attention.attention.{name}")).chunk(6, 1) for name in ("query", "key", "value")
        ]
        y = torch.cat([(q @ k.T / q.shape[1] ** 0.5).softmax(1) @ v for q, k, v in zip(*parts, strict=True)], 1)
        x = x + weights[f"{layer}.layer_scale1.lambda1"] * F.linear(y, *pair(f"{layer}.attention.output.dense"))
        y = F.gelu(F.linear(norm(x, f"{layer}.norm2"), *pair(f"{layer}.mlp.fc1")))
        x = x + weights[f"{layer}.layer_scale2.lambda1"] * F.linear(y, *pair(f"{layer}.mlp.fc2"))
    x = norm(x, "layernorm")
    return torch.cat([x[0], x[1:].mean(0)])


def test_features_are_those_of_a_plain_dinov2_on_interpolated_slices(folder):
    weights, volumes = safetensors.torch.load_file(folder / "model.safetensors"), torch.rand(2, 12, 12, 12)
    found = FrozenEncoder.pretrained(str(folder))(volumes, (1, 1, 1))
    for volume, features in zip(volumes, found, strict=True):
        planes = torch.stack([volume.select(axis, index) for axis in range(3) for index in (5, 6)])
        pictures = F.interpolate(planes[:, None], (112, 112), mode="bilinear")
        expected = torch.stack([plain_dinov2(weights, picture) for picture in pictures]).mean(0)
        assert torch.allclose(features, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("shape", "spacing"), [((9, 60, 40), (5, 1, 1)), ((50, 40, 10), (1, 1, 4)), ((30, 240, 300), (1.5, 0.2, 0.2))]
)
def test_a_ball_is_round_and_centred_in_every_slice(shape, spacing):
    axes = [(torch.arange(size) - (size - 1) / 2) * step for size, step in zip(shape, spacing, strict=True)]
    radius = torch.stack(torch.meshgrid(*axes, indexing="ij")).norm(dim=0)
    for picture in slices(torch.exp(-((radius / 10) ** 2))[None], spacing)[0]:
        pixels = (picture > picture.max() / 2).nonzero().numpy()
        assert pixels.mean(0).tolist() == pytest.approx([55.5, 55.5], abs=0.1)
        assert pixels[:, 0].std() == pytest.approx(pixels[:, 1].std(), rel=0.06)


@pytest.mark.parametrize("axis", range(3))
def test_thick_slices_are_mostly_seen_in_their_own_plane(axis):
    shape, spacing = [24] * 3, [1.0] * 3
    shape[axis], spacing[axis] = 6, 4.0
    volume = torch.linspace(0, 1, 6).view([-1 if index == axis else 1 for index in range(3)]).expand(shape)
    assert (slices(volume[None], spacing)[0].std(dim=(1, 2)) < 1e-5).sum() == 4


def test_a_single_slice_with_missing_voxels_is_encoded(folder):
    volumes = torch.rand(1, 1, 9, 7).half()
    volumes[0, 0, 0] = torch.nan
    encoder = FrozenEncoder.pretrained(str(folder))
    assert torch.equal(encoder(volumes, (3, 1, 1)), encoder(volumes.nan_to_num(0), (3, 1, 1)))


def test_a_stored_state_is_all_that_the_encoder_needs(folder):
    first, second, volumes = FrozenEncoder.pretrained(str(folder)), FrozenEncoder(WIDTH), torch.rand(1, 4, 8, 8)
    second.load_state_dict(safetensors.torch.load(safetensors.torch.save(first.state_dict())))
    assert torch.equal(first(volumes, (2, 1, 1)), second(volumes, (2, 1, 1)))


def test_weights_of_another_layout_are_refused(tmp_path):
    safetensors.torch.save_file({"conv1.weight": torch.zeros(1)}, tmp_path / "model.safetensors")
    with pytest.raises(InputError, match="do not fit the encoder"):
        FrozenEncoder.pretrained(str(tmp_path))


@pytest.mark.filterwarnings("ignore")
def test_onnx_gives_the_same_features_at_another_batch_size(folder):
    onnxruntime = pytest.importorskip("onnxruntime")

    class Deployed(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.encoder = FrozenEncoder.pretrained(str(folder))
            del self.encoder.blocks[1:12]  # the blocks are alike, and each takes a while to export

        def forward(self, volumes):
            return self.encoder(volumes, (4.0, 1.0, 1.0))

    module, volumes = Deployed().eval(), torch.rand(3, 5, 20, 16)
    volumes[0, 2, 0] = torch.nan
    program = torch.onnx.export(
        module, (volumes[:2],), dynamic_shapes=[{0: torch.export.Dim("batch")}], dynamo=True, verbose=False
    )
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())
    for batch in (volumes, volumes[:1]):
        assert np.allclose(session.run(None, {"volumes": batch.numpy()})[0], module(batch), atol=1e-4)
