"""CdTransformer's memory against the voxel count, with CAM and with plain self-attention (the paper's Table 4).

Counts the bytes that one case's forward pass keeps for its backward pass, in fp32, less the weights. The network
runs on shapes alone, so sizes that no machine could hold are counted too. Self-attention is the textbook form,
which keeps its whole map; a fused kernel avoids that memory, but not the quadratic work, which is also shown.
"""

import torch
from common import publish

import voxwise
from voxwise.nets.catalogue import size
from voxwise.training.memory import kept_bytes


def kept_megabytes(side, attention):
    with torch.device("meta"):
        network = voxwise.create_model("cdtransformer", 1, 2, (side,) * 3, attention=attention)
        return kept_bytes(network, torch.empty(1, 1, side, side, side)) / 2**20


def row(side):
    memory = [f"{kept_megabytes(side, attention):,.0f}" for attention in ("cam", "self")]
    work = [
        f"{size('cdtransformer', 1, 2, (side,) * 3, attention=attention)[1] / 1e9:,.1f}"
        for attention in ("cam", "self")
    ]
    return f"{side}³", f"{(side / 32) ** 3:g}x", *memory, *work


if __name__ == "__main__":
    header = [
        "input",
        "voxels",
        "CAM, MB",
        "self-attention, MB",
        "CAM, G multiply-adds",
        "self-attention, G multiply-adds",
    ]
    publish("memory", header, map(row, (32, 64, 96, 128)))
