"""Starting from a 2D network that was trained on photographs."""

import re
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from voxwise.core.errors import InputError
from voxwise.nets.convolution import ACSConv, Conv
from voxwise.nets.dinov2 import CELLS, SliceEncoder
from voxwise.nets.hub import USUAL, Weights, read_weights
from voxwise.nets.resnet import Residual
from voxwise.nets.vit import from_published
from voxwise.training.network import FoldNetwork


class Pretrained:
    """The weights of a hub model, or of a folder that holds its `model.safetensors`."""

    def __init__(self, source: str, backbone: str) -> None:
        if backbone not in USUAL:
            raise InputError(f"{backbone} has no pretrained start. These have one: {', '.join(USUAL)}.")
        self.name, self.backbone = USUAL[backbone] if source == "hub" else source, backbone
        # A report for sharing names no path.
        self.credit = "a pretrained 2D network" if Path(self.name).exists() else self.name
        self.weights = read_weights(self.name)

    def apply(self, fitted: FoldNetwork, fold: int = 0) -> None:
        try:
            for backbone in fitted.network.backbones:
                if isinstance(backbone, SliceEncoder):
                    backbone.load_state_dict(from_published(self.weights, CELLS) | {"grey": backbone.grey})
                else:
                    _into_resnet(backbone, self.weights)
        except (KeyError, ValueError, RuntimeError):
            raise InputError(
                f"The weights of {self.name} do not fit this {self.backbone}. They must be laid out as those of "
                f"{USUAL[self.backbone]}, and --width must be 1."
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
