"""Every model by name. A new backbone is one function and one row here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from voxwise.core.errors import InputError
from voxwise.core.grid import as_shape
from voxwise.core.recipe import Architecture
from voxwise.nets import (
    botnet,
    crossvit,
    densenet,
    dinov2,
    h2former,
    m3t,
    mobilevit,
    mscsnn,
    resnet,
    ssan,
    stic,
    transformers,
    uniformer,
)
from voxwise.nets.backbone import Backbone, Blueprint
from voxwise.nets.cdtransformer import cdtransformer
from voxwise.nets.classifier import Classifier, Neck, PeakNeck
from voxwise.nets.sdr_former import DRFormer, SDRNeck

SIAMESE = "snn-"
DEFAULT = "compact"  # what `auto` means


@dataclass(frozen=True)
class Entry:
    backbone: Callable[[Blueprint], Backbone]
    paper: str
    options: dict[str, tuple[Any, ...]] = field(default_factory=dict)  # the choices; the first is the default
    fusion: str = "channels"
    merge: str = "apsm"
    neck: type[Neck] = Neck
    learning_rate: float = 1e-3
    optimizer: str = "adamw"
    mixup: float = 0.3
    outlining: float = 0.0
    length: float = 1.0  # a factor on the planned epochs
    cpu_width: float | None = None  # for a network that is too slow on a CPU as it was published
    trained_fusion: str | None = None  # where training does better with another than `fusion`


_DR_FORMER = {
    "branches": ("both", "cnn", "transformer"),
    "bcim": (True, False),
    "attention": ("grid", "window", "reduction", "pyramid"),
    "convolution": ("3d", "dynamic"),
}
_CD_BLOCK = {"attention": ("cam", "self"), "feed_forward": ("idfn", "ffn")}
_RESNET = _CD_BLOCK | {"attention": ("none", "cam", "self"), "convolution": ("3d", "2.5d", "acs")}
_MUON: dict[str, Any] = {"optimizer": "muon", "learning_rate": 2e-3}
_DR_TRAINING: dict[str, Any] = _MUON | {"mixup": 0, "length": 1.5, "cpu_width": 0.25}

CATALOGUE = {
    DEFAULT: Entry(resnet.compact, "voxwise's own; `auto`", fusion="siamese", neck=PeakNeck, outlining=10, **_MUON),
    "sdr-former": Entry(DRFormer, "Lou et al. 2025", _DR_FORMER, fusion="siamese", neck=SDRNeck, **_DR_TRAINING),
    "dr-former": Entry(DRFormer, "Lou et al. 2025", _DR_FORMER, **_DR_TRAINING),
    "cdtransformer": Entry(
        cdtransformer, "Zhu, Fu and Li 2024", _CD_BLOCK, **_MUON, length=0.6, cpu_width=0.5, trained_fusion="siamese"
    ),
    "resnet8": Entry(resnet.resnet8, "He et al. 2016", fusion="siamese", neck=PeakNeck, learning_rate=2e-3),
    "resnet18": Entry(resnet.resnet18, "He et al. 2016", _RESNET),
    "resnet50": Entry(resnet.resnet50, "He et al. 2016", _RESNET),
    "densenet121": Entry(densenet.densenet121, "Huang et al. 2017"),
    "botnet50": Entry(botnet.botnet50, "Srinivas et al. 2021", learning_rate=5e-4),
    "uniformer-s": Entry(uniformer.uniformer_s, "Li et al. 2022", learning_rate=3e-4),
    "mscsnn": Entry(mscsnn.MSCSNN, "Xu et al. 2020"),
    "h2former": Entry(h2former.h2former, "He et al. 2023", learning_rate=3e-4),
    "stic": Entry(stic.spatial_extractor, "Gao et al. 2021", fusion="separate", merge="recurrent", learning_rate=5e-4),
    "vit": Entry(transformers.vit, "Dosovitskiy et al. 2021", learning_rate=5e-4),
    "swin": Entry(transformers.swin, "Liu et al. 2021", learning_rate=5e-4),
    "crossvit": Entry(crossvit.CrossViT, "Chen et al. 2021", learning_rate=5e-4),
    "mobilevit": Entry(mobilevit.mobilevit, "Mehta and Rastegari 2022"),
    "ssan": Entry(ssan.ssan, "Guo et al. 2021"),
    "m3t": Entry(m3t.M3T, "Jang and Hwang 2022", learning_rate=5e-4),
    "nnformer": Entry(transformers.nnformer, "Zhou et al. 2023", learning_rate=5e-4),
    "dinov2": Entry(
        dinov2.SliceEncoder, "Oquab et al. 2024", fusion="siamese", neck=dinov2.AttentionNeck, learning_rate=5e-5
    ),
}


def lasting_name(model: str) -> str:
    """The name that a saved model keeps, since `auto` may come to mean another network."""
    return model.replace("auto", DEFAULT) if model.removeprefix(SIAMESE) == "auto" else model


def entry(model: str) -> Entry:
    model = lasting_name(model)
    if model.removeprefix(SIAMESE) not in CATALOGUE:
        raise InputError(f"There is no model '{model}'. The models are {', '.join(CATALOGUE)}, and snn-<name>.")
    return CATALOGUE[model.removeprefix(SIAMESE)]


def defaults(options: Architecture) -> dict[str, Any]:
    """The model's own value for each option. Refuses an option that would otherwise be ignored."""
    row, siamese = entry(options.model), options.model.startswith(SIAMESE)
    for name in sorted(set(Architecture.model_fields) - {"model", "width", "fusion", "merge"}):
        value = getattr(options, name)
        if value is not None and value not in row.options.get(name, ()):
            choices = ", ".join(map(str, row.options.get(name, ()))) or "none"
            raise InputError(f"{options.model} has no {name} = {value}. Its choices for {name}: {choices}.")
    fusion = "siamese" if siamese else options.fusion or row.fusion
    if options.fusion not in (None, fusion):
        raise InputError(f"{options.model} is Siamese. For {options.fusion} fusion, leave out '{SIAMESE}'.")
    if options.merge and fusion == "channels":
        raise InputError("Phases that go in as channels leave nothing to merge. Add --fusion siamese or separate.")
    if options.convolution == "dynamic" and (fusion != "siamese" or options.branches == "transformer"):
        raise InputError("Dynamic convolutions need Siamese fusion and the CNN branch.")
    own = {name: choices[0] for name, choices in row.options.items()}
    return own | {"fusion": fusion, "merge": None if fusion == "channels" else row.merge}


def build(options: Architecture, phases: int, classes: int, shape: Sequence[int], channels: int = 1) -> Classifier:
    row = entry(options.model)
    plan = Blueprint(phases * channels, as_shape(shape), options.filled(**defaults(options)))
    return Classifier(row.backbone, row.neck, plan, classes, channels)


def create_model(
    name: str = "auto", phases: int = 1, classes: int = 2, shape: Sequence[int] = (32, 32, 32), **options: Any
) -> Classifier:
    """A new network, as a plain `torch.nn.Module` from (B, phases, D, H, W) to logits.

    `options` are the architecture settings: `width`, `fusion`, `merge` and the model's own.
    """
    if phases < 1 or classes < 2 or len(shape) != 3 or min(shape) < 1:
        raise InputError("A model needs at least one phase, two classes and a shape (D, H, W).")
    return build(Architecture.checked(model=name, **options), phases, classes, shape)


def parameter_count(network: torch.nn.Module) -> int:
    return sum(parameter.numel() for parameter in network.parameters())


def size(name: str, phases: int, classes: int, shape: Sequence[int], **options: Any) -> tuple[int, int]:
    """Parameters, and multiply-adds for one case, counted by running the network on shapes alone."""
    with torch.device("meta"):
        network = create_model(name, phases, classes, shape, **options).eval()
        with FlopCounterMode(display=False) as counter:
            network(torch.empty(1, phases, *shape))
    return parameter_count(network), counter.get_total_flops() // 2
