"""What training minimises: the task's loss, CcCL (CdTransformer, section 3.2), or both."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn
from torch.nn import functional as F

from voxwise.core.recipe import Schedule
from voxwise.nets.classifier import Classifier
from voxwise.nets.layers import adaptive_mean
from voxwise.tasks.response import Categorical, Response
from voxwise.training import distributed
from voxwise.training.network import Batch

_USUAL_MARK = -2.0  # most cells are not lesion


def shuffle_slices(voxels: Tensor, random: np.random.Generator) -> Tensor:
    """CcCL's positives: each case with its slices reordered along one random axis, alike in every phase."""
    shuffled = []
    for case, axis in zip(voxels, random.integers(1, 4, len(voxels)).tolist(), strict=True):
        shuffled.append(case.index_select(axis, torch.from_numpy(random.permutation(case.shape[axis])).to(case.device)))
    return torch.stack(shuffled)


def mixed(batch: Batch, share: float) -> Batch:
    """Mixup (Zhang et al., 2018): `share` of each case, and the rest from the one before it in the batch.

    A phase that the other case lacks stays as it is.
    """
    voxels, present, *outlines = batch
    other = (present.roll(1, 0) * (1 - share))[..., None, None, None]

    def blended(volumes: Tensor) -> Tensor:
        return volumes.lerp(volumes.roll(1, 0), other.repeat_interleave(volumes.shape[1] // present.shape[1], dim=1))

    return blended(voxels), present, *map(blended, outlines)


def outline_loss(marks: Tensor, outlines: Tensor, present: Tensor) -> Tensor:
    """Cross-entropy between each cell's logit (B, P or 1, d, h, w) and the share of it that the lesion fills."""
    if marks.shape[1] < outlines.shape[1]:  # the phases went in as channels
        outlines, present = outlines.amax(dim=1, keepdim=True), present.any(dim=1, keepdim=True)
    shares = adaptive_mean(outlines, marks.shape[2:]).clamp(0, 1)
    losses = F.binary_cross_entropy_with_logits(marks + _USUAL_MARK, shares, reduction="none")
    return (losses.mean(dim=(2, 3, 4)) * present).mean()


def cccl_loss(z: Tensor, z_positive: Tensor, labels: Tensor, temperature: float) -> Tensor:
    """InfoNCE whose negatives are the samples of other classes only. (B, E), (B, E), (B,) -> the mean loss.

    Originals and shuffled copies both serve as anchors and as negatives. The positive is in the denominator,
    so a batch of one class has a loss of zero.
    """
    views, labels = F.normalize(torch.cat([z, z_positive]).float(), dim=1), labels.repeat(2)
    positive = (views * views.roll(len(z), 0)).sum(dim=1, keepdim=True)
    negatives = (views @ views.T).masked_fill(labels[:, None] == labels, -torch.inf)
    return -(torch.cat([positive, negatives], dim=1) / temperature).log_softmax(dim=1)[:, 0].mean()


class Objective(nn.Module):
    """A network's loss on a batch: `supervised` times the task's loss plus `contrastive` times CcCL.

    Under torchrun each process runs its share of the batch, and CcCL's negatives come from all of them.
    """

    def __init__(
        self,
        network: Classifier,
        schedule: Schedule,
        supervised: float,
        contrastive: float,
        drawn: ArrayLike = 1.0,
        kind: type[Response] = Categorical,
    ) -> None:
        """Each class is `drawn` times as often as is natural. Logit adjustment keeps the outputs unbiased."""
        super().__init__()
        self.register_buffer("bias", torch.tensor(np.log(drawn), dtype=torch.float32))
        self.network, self.schedule, self.kind = network, schedule, kind
        self.supervised, self.contrastive = supervised, contrastive
        self.side_heads = nn.ModuleDict()  # they serve training alone, and are not saved with the model
        if contrastive:
            width = network.neck.channels
            self.side_heads["projection"] = nn.Sequential(nn.Linear(width, 128), nn.ReLU(), nn.Linear(128, 64))
        if schedule.outlining:
            self.side_heads["outline"] = nn.Linear(next(iter(network.streams.values())), 1)

    def forward(self, batch: Batch, targets: Tensor, random: np.random.Generator) -> Tensor:
        """`targets` are a `Response`'s values."""
        if self.schedule.mixup and not self.contrastive:  # a blend belongs to no one class, which CcCL needs
            share = 0.5 + abs(random.beta(self.schedule.mixup, self.schedule.mixup) - 0.5)
            batch, targets = mixed(batch, share), targets.lerp(targets.roll(1, 0), 1 - share)
        voxels, present, *outlines = map(distributed.share, batch)
        count = len(voxels)
        if self.contrastive:
            voxels = torch.cat([voxels, distributed.share(shuffle_slices(batch[0], random))])
            present = present.repeat(2, 1)
        features = self.network.encode(voxels, present)
        embedding = self.network.embed(features, present)
        loss = embedding.new_zeros((), dtype=torch.float32)
        if self.supervised:
            logits = self.network.head(embedding[:count]) + self.get_buffer("bias")
            loss = loss + self.supervised * self.kind.loss(
                logits, distributed.share(targets), self.schedule.label_smoothing
            )
        if outlines and self.schedule.outlining:
            with torch.autocast(voxels.device.type, enabled=False):
                marks = self.side_heads["outline"](features[0][:count].float().movedim(2, -1))[..., 0]
                loss = loss + self.schedule.outlining * outline_loss(marks, outlines[0], present[:count])
        if self.contrastive:
            with torch.autocast(voxels.device.type, enabled=False):
                z, z_positive = map(distributed.gathered, self.side_heads["projection"](embedding.float()).chunk(2))
                loss = loss + self.contrastive * cccl_loss(
                    z, z_positive, self.kind.kinds(targets), self.schedule.cccl_temperature
                )
        return loss
