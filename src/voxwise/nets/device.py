"""Choosing the device and the precision from the hardware."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch

from voxwise.core.errors import InputError


def choose_device(name: str | None = None) -> torch.device:
    """CUDA, else Apple's MPS, else the CPU, unless `name` says which."""
    if name is None:
        return torch.device(
            "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
        )
    try:
        return torch.empty(1, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"The device '{name}' cannot be used: {str(error).splitlines()[0]}") from None


def training_precision(device: torch.device) -> torch.dtype:
    """bf16 where it is done in hardware, since emulated it is far slower than fp32; fp16 on older GPUs."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    native = device.type == "cpu" and (torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())
    return torch.bfloat16 if native else torch.float32


def describe_hardware(device: torch.device) -> str:
    names = {torch.bfloat16: "bf16", torch.float16: "fp16", torch.float32: "fp32"}
    return f"{device.type.upper()} in {names[training_precision(device)]}"


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """By default cuDNN rounds an fp32 convolution's inputs to ten bits."""
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False) if device.type == "cuda" else nullcontext():
        yield


def place(network: torch.nn.Module, device: torch.device) -> None:
    """Moves a network to the device, in the layout that is fastest there."""
    layout = torch.contiguous_format if device.type == "mps" else torch.channels_last_3d
    network.to(device, memory_format=layout)  # type: ignore[call-overload]
