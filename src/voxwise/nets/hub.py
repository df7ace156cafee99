"""The published weights of 2D networks, from the Hugging Face hub or a folder."""

from pathlib import Path

import safetensors.torch
from torch import Tensor

from voxwise.core.errors import InputError

USUAL = {"resnet18": "timm/resnet18.a1_in1k", "resnet50": "timm/resnet50.a1_in1k", "dinov2": "facebook/dinov2-small"}
_FILE = "model.safetensors"

Weights = dict[str, Tensor]


def read_weights(name: str) -> Weights:
    """Those of a hub model, or of a folder that holds its `model.safetensors`."""
    file = Path(name) / _FILE if Path(name).exists() else _download(name)
    try:
        return safetensors.torch.load_file(file)
    except (OSError, safetensors.SafetensorError):
        raise InputError(f"{file} is missing or damaged. Give a folder that holds {_FILE}.") from None


def _download(name: str) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(name, _FILE))
    except Exception as error:  # the client passes on its HTTP library's own errors
        raise InputError(
            f"{name} is not a folder, and could not be fetched from the hub ({type(error).__name__}). "
            f"Save that model's {_FILE} in a folder, and give that folder to --pretrained or --encoder."
        ) from None
