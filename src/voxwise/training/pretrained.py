"""Starting from a 2D network that was trained on photographs."""

import math
import re
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from voxwise.core.errors import InputError
from voxwise.inference.member import Member
from voxwise.nets.convolution import ACSConv, Conv
from voxwise.nets.dinov2 import CELLS, SliceEncoder
from voxwise.nets.resnet import Residual

USUAL = {"resnet18": "timm/resnet18.a1_in1k", "resnet50": "timm/resnet50.a1_in1k", "dinov2": "facebook/dinov2-small"}
_FILE = "model.safetensors"

Weights = dict[str, Tensor]


class Pretrained:
    """The weights of a hub model, or of a folder that holds its `model.safetensors`."""

    def __init__(self, source: str, backbone: str) -> None:
        if backbone not in USUAL:
            raise InputError(f"{backbone} has no pretrained start. These have one: {', '.join(USUAL)}.")
        self.name, self.backbone = USUAL[backbone] if source == "hub" else source, backbone
        local = Path(self.name).exists()
        self.credit = "a pretrained 2D network" if local else self.name  # a report for sharing names no path
        file = Path(self.name) / _FILE if local else _download(self.name)
        try:
            self.weights = safetensors.torch.load_file(file)
        except (OSError, safetensors.SafetensorError):
            raise InputError(f"{file} is missing or damaged. Give a folder that holds {_FILE}.") from None

    def apply(self, member: Member, fold: int = 0) -> None:
        try:
            for backbone in member.network.backbones:
                if isinstance(backbone, SliceEncoder):
                    backbone.load_state_dict(_dinov2(self.weights) | {"grey": backbone.grey})
                else:
                    _into_resnet(backbone, self.weights)
        except (KeyError, ValueError, RuntimeError):
            raise InputError(
                f"The weights of {self.name} do not fit this {self.backbone}. They must be laid out as those of "
                f"{USUAL[self.backbone]}, and --width must be 1."
            ) from None


def _download(name: str) -> Path:
    try:
        from huggingface_hub import hf_hub_download
    except ImportError:
        raise InputError("Weights from the hub need an extra package: pip install huggingface_hub") from None
    try:
        return Path(hf_hub_download(name, _FILE))
    except Exception as error:  # the client passes on its HTTP library's own errors
        raise InputError(
            f"{name} is not a folder, and could not be fetched from the hub ({type(error).__name__}). "
            f"Save that model's {_FILE} in a folder, and give the folder to --pretrained."
        ) from None


@torch.no_grad()
def _into_resnet(backbone: nn.Module, weights: Weights) -> None:
    stem, stem_norm, *rest = backbone.get_submodule("layers").children()
    # Our stem is 3x3 and sees grey phases, so the 7x7 colour kernels are shrunk and summed.
    grey = F.adaptive_avg_pool2d(weights["conv1.weight"].sum(dim=1, keepdim=True), 3) * (7 / 3) ** 2
    inputs = next(stem.parameters()).shape[1]
    _inflate(stem, grey.expand(-1, inputs, -1, -1) / inputs)
    _copy_norm(stem_norm, weights, "bn1")
    names = sorted({found[0] for key in weights if (found := re.match(r"layer\d\.\d\b", key))})
    for name, block in zip(names, (layer for layer in rest if isinstance(layer, Residual)), strict=True):
        layers = [own for layer in block.layers for own in (layer if isinstance(layer, nn.Sequential) else [layer])]
        pairs = [layer for layer in layers if not isinstance(layer, nn.ReLU)]
        for number, (conv, norm) in enumerate(zip(pairs[::2], pairs[1::2], strict=True), 1):
            _inflate(conv, weights[f"{name}.conv{number}.weight"])
            _copy_norm(norm, weights, f"{name}.bn{number}")
        if isinstance(block.shortcut, nn.Sequential):
            _inflate(block.shortcut[0], weights[f"{name}.downsample.0.weight"])
            _copy_norm(block.shortcut[1], weights, f"{name}.downsample.1")


def _inflate(conv: nn.Module, kernels: Tensor) -> None:
    """ACS shares the kernels among its planes. A 3D kernel spreads each over its depth (Carreira et al., 2017)."""
    if isinstance(conv, ACSConv):
        planes = list(conv.parameters())
        for weight, share in zip(planes, kernels.split([len(weight) for weight in planes]), strict=True):
            weight.copy_(share.view(weight.shape))
    else:
        assert isinstance(conv, Conv)
        conv.weight.copy_(kernels[:, :, None] / conv.weight.shape[2])


def _copy_norm(norm: nn.Module, weights: Weights, name: str) -> None:
    norm.load_state_dict({key: weights[f"{name}.{key}"] for key in norm.state_dict()})


def _dinov2(weights: Weights) -> Weights:
    """Under our names, with the positions resized to our pictures and each branch's scale folded into its layer."""
    first, grid = weights["embeddings.position_embeddings"][0].tensor_split([1])
    side = math.isqrt(len(grid))
    grid = F.interpolate(grid.T.reshape(1, -1, side, side), (CELLS, CELLS), mode="bicubic")[0].flatten(1).T
    ours = {
        "positions": torch.cat([first + weights["embeddings.cls_token"][0], grid]),
        "patches.weight": weights["embeddings.patch_embeddings.projection.weight"].flatten(1),
        "patches.bias": weights["embeddings.patch_embeddings.projection.bias"],
    }
    for kind in ("weight", "bias"):
        ours[f"blocks.12.{kind}"] = weights[f"layernorm.{kind}"]
        for index in range(12):
            prefix = f"encoder.layer.{index}."
            own = {key.removeprefix(prefix): value for key, value in weights.items() if key.startswith(prefix)}
            scales = [own[f"layer_scale{branch}.lambda1"] for branch in (1, 2)]
            if kind == "weight":
                scales = [scale[:, None] for scale in scales]
            as_kernel = (..., None, None, None) if kind == "weight" else (...,)
            block = {
                "norm1": own[f"norm1.{kind}"],
                "mixer.qkv": torch.cat(
                    [own[f"attention.attention.{part}.{kind}"] for part in ("query", "key", "value")]
                ),
                "mixer.project": scales[0] * own[f"attention.output.dense.{kind}"],
                "norm2": own[f"norm2.{kind}"],
                "feed_forward.0": own[f"mlp.fc1.{kind}"][as_kernel],
                "feed_forward.2": (scales[1] * own[f"mlp.fc2.{kind}"])[as_kernel],
            }
            ours |= {f"blocks.{index}.{name}.{kind}": value for name, value in block.items()}
    return ours
