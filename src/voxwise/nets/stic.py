"""STIC (Gao et al., 2021): a CNN a phase, then a recurrent layer, which is `merging.Recurrence`."""

from torch import nn

from voxwise.nets.backbone import Backbone, Blueprint, Layers, Pyramid
from voxwise.nets.layers import CBR, Pool
from voxwise.nets.resnet import stem


def spatial_extractor(plan: Blueprint) -> Backbone:
    """VGG-16's thirteen convolutions.

    Departs from the paper in being 3D, at half the width, with BatchNorm and the ResNets' stem. It is not
    pretrained, and takes no clinical data.
    """
    pyramid, channels = Pyramid(plan.shape), plan.scaled(32)
    layers: list[nn.Module] = [*stem(plan.inputs, channels, pyramid), CBR(channels, channels)]
    for width, depth in ((64, 2), (128, 3), (256, 3), (256, 3)):
        layers.append(Pool(pyramid.halve()))
        for _ in range(depth):
            layers.append(CBR(channels, plan.scaled(width)))
            channels = plan.scaled(width)
    return Layers(layers, channels)
