"""The one 3D convolution that every network uses."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from voxwise.core.grid import Shape, as_shape
from voxwise.nets.fast_convolution import Depthwise, as_product, winograd

Size = int | Shape

_SMALL_MAP_VOXELS = 64
_WIDE_CHANNELS = 128
_WINOGRAD_WORK = 64 * 28  # channels times the side of the map; below it, the sums cost more than they save


def triple(size: Size) -> Shape:
    return as_shape((size,) * 3 if isinstance(size, int) else size)


def conv3d(x: Tensor, weight: Tensor, bias: Tensor | None, stride: Shape, groups: int = 1) -> Tensor:
    """A convolution whose output has ceil(size / stride) voxels, and which is right in bf16 on the CPU.

    oneDNN's bf16 kernels give garbage weight gradients, or corrupt memory, when they pad a map that is
    hardly larger than the kernel, and with a 7x7x7 kernel so do its fp32 ones; padding beforehand avoids them.
    The bf16 output can also be wrong when a strided last axis ends up one voxel long (pytorch#169688); that
    case runs in fp32.
    """
    sizes, kernel = x.shape[2:], weight.shape[2:]
    needed = [max((-(-n // s) - 1) * s + k - n, 0) for n, k, s in zip(sizes, kernel, stride, strict=True)]
    before = [max(k - s + 1, 0) // 2 for k, s in zip(kernel, stride, strict=True)]
    after = [max(total - front, 0) for total, front in zip(needed, before, strict=True)]
    cpu_bf16 = x.device.type == "cpu" and (x.dtype == torch.bfloat16 or torch.is_autocast_enabled("cpu"))
    small = math.prod(-(-n // s) for n, s in zip(sizes, stride, strict=True)) <= _SMALL_MAP_VOXELS
    if cpu_bf16 and small and groups == 1 and len(weight) >= _WIDE_CHANNELS:
        return as_product(_padded(x, before, after), weight, bias, stride)
    # Prediction and export keep the direct form, as does the default layout, which these forms would have to copy.
    fp32_training = x.is_cpu and x.dtype == torch.float32 and x.requires_grad and x.stride(1) == 1
    pointwise = (kernel, stride, groups) == ((1, 1, 1), (1, 1, 1), 1)
    if fp32_training and pointwise and len(x) < 16 and torch.get_num_threads() == 1:
        # As under torchrun. PyTorch would leave oneDNN here, and hand the default layout on to every later layer.
        return F.linear(x.movedim(1, 4), weight.flatten(1), bias).movedim(4, 1)
    if (cpu_bf16 or fp32_training) and stride == (1, 1, 1) and before == after:
        precision = torch.bfloat16 if cpu_bf16 else torch.float32
        if weight.shape[:2] == (groups, 1) and groups > 1:
            with torch.autocast("cpu", enabled=False):  # depthwise kernels are faster in fp32
                return Depthwise.apply(x, weight, bias, precision)
        channels, side = weight.shape[:2], min(sizes[1:])
        wide = min(channels) >= 32 and side >= 8 and math.sqrt(channels.numel()) * side >= _WINOGRAD_WORK
        if wide and (kernel, groups, sizes[0] * sizes[1] % 2) == ((3, 3, 3), 1, 0) and bias is None:
            return winograd(x.to(precision), weight)
    shallow = any(front and n <= k + 3 for n, k, front in zip(sizes, kernel, before, strict=True))
    lopsided = any(
        (n + 2 * front - k) // s + 1 != -(-n // s) for n, k, s, front in zip(sizes, kernel, stride, before, strict=True)
    )
    if lopsided or (shallow and (cpu_bf16 or max(kernel) > 3)):
        x, before = _padded(x, before, after), [0, 0, 0]
    if cpu_bf16 and (groups > 1 or (stride[2] > 1 and sizes[2] <= stride[2])):
        with torch.autocast("cpu", enabled=False):
            return F.conv3d(x.float(), weight, bias, stride, before, 1, groups).bfloat16()
    return F.conv3d(x, weight, bias, stride, before, 1, groups)


def _padded(x: Tensor, before: list[int], after: list[int]) -> Tensor:
    amounts = [amount for pair in reversed(list(zip(before, after, strict=True))) for amount in pair]
    return F.pad(x, amounts) if any(amounts) else x


class Conv(nn.Conv3d):
    """`conv3d` as a layer."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: Size = 3,
        stride: Size = 1,
        bias: bool = False,
        groups: int = 1,
    ) -> None:
        super().__init__(inputs, outputs, kernel, stride, groups=groups, bias=bias)

    def forward(self, x: Tensor) -> Tensor:
        return conv3d(x, self.weight, self.bias, as_shape(self.stride), self.groups)


class SliceConv(Conv):
    """A 2D kernel applied to each axial slice: the '2.5D' convolution of Yang et al. (2021)."""

    def __init__(self, inputs: int, outputs: int, kernel: int = 3, stride: Size = 1) -> None:
        super().__init__(inputs, outputs, (1, kernel, kernel), stride)


class ACSConv(nn.Module):
    """Axial-coronal-sagittal convolution (Yang et al., 2021): a third of the 2D kernels for each plane."""

    def __init__(self, inputs: int, outputs: int, kernel: int = 3, stride: Size = 1) -> None:
        super().__init__()
        planes = [(1, kernel, kernel), (kernel, 1, kernel), (kernel, kernel, 1)]
        shares = [len(range(index, outputs, 3)) for index in range(3)]
        self.planes = nn.ModuleList(
            Conv(inputs, share, plane, stride) for share, plane in zip(shares, planes, strict=True)
        )

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([plane(x) for plane in self.planes], dim=1)


class DynamicConv(nn.Module):
    """A 3x3x3 convolution whose kernel depends on the phase (SDR-Former, section 6).

    Each phase learns its own softmax mixture of a few shared kernels, so the cost in multiply-adds is that of
    one convolution, and the kernels carry over to another number of phases.
    """

    def __init__(self, inputs: int, outputs: int, phases: int, experts: int = 4) -> None:
        super().__init__()
        kernels = [Conv(inputs, outputs).weight.detach() for _ in range(experts)]
        self.kernels = nn.Parameter(torch.stack(kernels).flatten(1))
        self.routing = nn.Parameter(torch.randn(phases, experts))
        self.kernel_shape = kernels[0].shape

    def forward(self, x: Tensor, phase: Tensor) -> Tensor:
        """(N, C, D, H, W), and each volume's phase (N,) -> (N, C', D, H, W)."""
        kernels = (self.routing.softmax(dim=1) @ self.kernels).view(-1, *self.kernel_shape)
        order = phase.argsort(stable=True)
        groups = x[order].split(phase.bincount(minlength=len(kernels)).tolist())
        outputs = [
            conv3d(group, kernel, None, (1, 1, 1)) for group, kernel in zip(groups, kernels, strict=True) if len(group)
        ]
        return torch.cat(outputs)[order.argsort()]
