"""SDR-Former (Lou et al., Neural Networks 2025): DR-Former, BCIM and the layers after APSM.

SDR-Former is this backbone, shared across phases, merged by `merging.APSM`, under `SDRNeck`.
"""

import torch
from torch import Tensor, nn

from voxwise.core.grid import Shape
from voxwise.nets.attention import GridAttention, PyramidAttention, ReductionAttention, WindowAttention
from voxwise.nets.backbone import Backbone, Blueprint, Pyramid
from voxwise.nets.classifier import Features, Neck
from voxwise.nets.convolution import Conv, DynamicConv
from voxwise.nets.layers import CBR, MLP, Chain, ChannelGate, Pool, TransformerBlock, global_mean, resize

IN_PLANE = (1, 2, 2)
HEAD_CHANNELS = 32


def half_plane(shape: Shape) -> Shape:
    return shape[0], -(-shape[1] // 2), -(-shape[2] // 2)


class CNNBlock(nn.Module):
    """The high-resolution branch's residual block: two CBR beside a 1x1x1 shortcut."""

    def __init__(self, inputs: int, outputs: int, dynamic_phases: int = 0) -> None:
        super().__init__()
        self.convs = nn.ModuleList(
            DynamicConv(channels, outputs, dynamic_phases) if dynamic_phases else Conv(channels, outputs)
            for channels in (inputs, outputs)
        )
        self.norms = nn.ModuleList(nn.BatchNorm3d(outputs) for _ in self.convs)
        self.shortcut = Conv(inputs, outputs, 1, bias=True)

    def forward(self, x: Tensor, phase: Tensor | None) -> Tensor:
        y = x
        for conv, norm in zip(self.convs, self.norms, strict=True):
            y = norm(conv(y, phase) if isinstance(conv, DynamicConv) else conv(y)).relu_()
        return self.shortcut(x).add_(y).relu_()


def transformer_stage(inputs: int, outputs: int, attention: str | None, shape: Shape) -> nn.Sequential:
    """The low-resolution branch's block, with one of the four attentions of section 5.2.3."""
    heads = outputs // HEAD_CHANNELS
    mixers: list[nn.Module]
    if attention == "window":
        # Windows exchange nothing until they shift, so Swin's unit is a pair of blocks.
        mixers = [WindowAttention(outputs, heads, (2, 7, 7), shifted) for shifted in (False, True)]
    elif attention == "reduction":
        mixers = [ReductionAttention(outputs, heads, Pyramid(shape).patch(7))]
    elif attention == "pyramid":
        mixers = [PyramidAttention(outputs, heads)]
    else:
        mixers = [GridAttention(outputs, heads)]
    blocks = [TransformerBlock(outputs, mixer, MLP(outputs, 2), nn.BatchNorm3d) for mixer in mixers]
    return nn.Sequential(Conv(inputs, outputs), *blocks)


class BCIM(nn.Module):
    """Bilateral Cross-resolution Integration Module (eq. 1).

    Without `gated` it is the paper's baseline, which exchanges the maps but does not weigh them.
    """

    def __init__(self, channels: int, gated: bool = True) -> None:
        super().__init__()
        self.c = ChannelGate(channels, channels) if gated else None
        self.v = ChannelGate(channels, channels) if gated else None
        self.down = Pool(IN_PLANE, "mean")
        self.w_c = Chain(CBR(2 * channels, channels), CBR(channels, channels))
        self.w_v = Chain(CBR(2 * channels, channels), CBR(channels, channels))

    def forward(self, f_c: Tensor, f_v: Tensor) -> tuple[Tensor, Tensor]:
        """(N, C, D, H, W), (N, C, D, H/2, W/2) -> the same shapes."""
        d_c, gated_v = self.down(f_c), f_v
        if self.c is not None and self.v is not None:
            # A gate is constant over space, so it can be applied before up-scaling, to a quarter of the voxels.
            d_c, gated_v = self.v(f_v) * d_c, self.c(f_c) * f_v
        u_v = resize(gated_v, f_c.shape[2:]).to(f_c.dtype)
        return self.w_c(torch.cat([f_c, u_v], dim=1)), self.w_v(torch.cat([f_v, d_c], dim=1))


class DRFormer(Backbone):
    """Dual-Resolution Transformer (section 3.2): a CNN on the input, a Transformer on its half-size copy.

    At 14x112x112 the pools are the paper's, (1,2,2), (1,2,2) and (2,2,2); at other shapes they follow the input.
    """

    def __init__(self, plan: Blueprint) -> None:
        super().__init__()
        options, pyramid = plan.options, Pyramid(plan.shape)
        widths = [plan.scaled(channels) for channels in (16, 32, 64, 128)]
        self.streams = {name: widths[-1] for name in ("cnn", "transformer") if options.branches in (name, "both")}
        self.conditioned = options.convolution == "dynamic"
        pool = Pool(pyramid.halve())
        self.stems = nn.ModuleDict(
            {name: nn.Sequential(CBR(plan.inputs, widths[0]), CBR(widths[0], widths[0]), pool) for name in self.streams}
        )
        self.cnn, self.transformer, self.pools, self.bcims = (nn.ModuleList() for _ in range(4))
        for stage in range(3):
            inputs, outputs = widths[stage : stage + 2]
            if "cnn" in self.streams:
                self.cnn.append(CNNBlock(inputs, outputs, plan.conditions if self.conditioned else 0))
            if "transformer" in self.streams:
                self.transformer.append(
                    transformer_stage(inputs, outputs, options.attention, half_plane(pyramid.shape))
                )
            self.pools.append(Pool(pyramid.halve()) if stage < 2 else nn.Identity())
            if len(self.streams) == 2:
                self.bcims.append(BCIM(outputs, gated=bool(options.bcim)))

    def forward(self, x: Tensor, phase: Tensor | None = None) -> Features:
        low_shape = half_plane((x.shape[2], x.shape[3], x.shape[4]))
        maps = {name: stem(x if name == "cnn" else resize(x, low_shape)) for name, stem in self.stems.items()}
        for stage, pool in enumerate(self.pools):
            if "cnn" in maps:
                maps["cnn"] = pool(self.cnn[stage](maps["cnn"], phase))
            if "transformer" in maps:
                maps["transformer"] = pool(self.transformer[stage](maps["transformer"]))
            if self.bcims:
                maps["cnn"], maps["transformer"] = self.bcims[stage](maps["cnn"], maps["transformer"])
        return tuple(maps.values())


class SDRNeck(Neck):
    """W3 of equation 3 for each branch, then the layers that join the branches."""

    def __init__(self, plan: Blueprint, streams: list[int], merged: list[int]) -> None:
        nn.Module.__init__(self)
        self.channels, self.hidden = plan.scaled(256), max(plan.scaled(64), 16)
        width = self.channels
        strides = [IN_PLANE, (1, 1, 1)][-len(merged) :]
        self.mix = nn.ModuleList(
            Chain(CBR(channels, width), CBR(width, width, 3, stride))
            for channels, stride in zip(merged, strides, strict=True)
        )
        self.join = Chain(CBR(len(merged) * width, width), CBR(width, width))

    def forward(self, maps: Features) -> Tensor:
        return global_mean(self.join(torch.cat([mix(x) for mix, x in zip(self.mix, maps, strict=True)], dim=1)))
