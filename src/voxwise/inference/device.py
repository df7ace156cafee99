"""Choosing the device and the precision from the hardware."""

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


def has_bf16(device: torch.device) -> bool:
    """Whether bf16 is done in hardware. Emulated, it is far slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and (torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())


def describe_hardware(device: torch.device) -> str:
    return f"{device.type.upper()} in {'bf16' if has_bf16(device) else 'fp32'}"


def place(network: torch.nn.Module, device: torch.device) -> None:
    """Moves a network to the device, in the layout that is fastest there."""
    layout = torch.contiguous_format if device.type == "mps" else torch.channels_last_3d
    network.to(device, memory_format=layout)  # type: ignore[call-overload]
