"""CdTransformer's memory against the voxel count, with CAM and with plain self-attention (the paper's Table 4).

Counts the bytes that one case's forward pass keeps for its backward pass, in fp32, less the weights. The network
runs on shapes alone, so sizes that no machine could hold are counted too. Self-attention is the textbook form,
which keeps its whole map; a fused kernel avoids that memory, but not the quadratic work, which is also shown.
"""

import torch
from common import print_table

import voxwise
from voxwise.nets.catalogue import size


def kept_megabytes(side, attention):
    with torch.device("meta"):
        network, kept = voxwise.create_model("cdtransformer", 1, 2, (side,) * 3, attention=attention), {}

        def keep(tensor):
            kept[tensor.untyped_storage()._cdata] = tensor.untyped_storage()
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            network(torch.empty(1, 1, side, side, side))
    weights = {parameter.untyped_storage()._cdata for parameter in network.parameters()}
    return sum(storage.nbytes() for key, storage in kept.items() if key not in weights) / 2**20


def row(side):
    memory = [f"{kept_megabytes(side, attention):,.0f}" for attention in ("cam", "self")]
    work = [
        f"{size('cdtransformer', 1, 2, (side,) * 3, attention=attention)[1] / 1e9:,.1f}"
        for attention in ("cam", "self")
    ]
    return f"{side}^3", f"{(side / 32) ** 3:g}x", *memory, *work


if __name__ == "__main__":
    header = [
        "input",
        "voxels",
        "CAM, MB",
        "self-attention, MB",
        "CAM, G multiply-adds",
        "self-attention, G multiply-adds",
    ]
    print_table(header, map(row, (32, 64, 96, 128)))
