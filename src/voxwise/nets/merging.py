"""Joining the phases' feature maps. Each takes (B, P, C, D, H, W), which is zero where a phase is absent."""

import torch
from torch import Tensor, nn

from voxwise.nets.layers import CBR, channels_first, global_mean


def concatenate(features: Tensor) -> Tensor:
    """(B, P, C, D, H, W) -> (B, P * C, D, H, W), in channels-last memory."""
    return channels_first(features.permute(0, 3, 4, 5, 1, 2).flatten(4))


class Concatenation(nn.Module):
    def __init__(self, phases: int, channels: int) -> None:
        super().__init__()
        self.channels = phases * channels

    def forward(self, features: Tensor, present: Tensor) -> Tensor:
        return concatenate(features)


class APSM(nn.Module):
    """Adaptive Phase Selection Module (SDR-Former, section 3.3), up to the concatenation in equation 3.

    The convolution that ends equation 3 is the classifier's neck, which the ablation without APSM keeps.
    """

    def __init__(self, phases: int, channels: int) -> None:
        super().__init__()
        self.channels = phases * channels
        hidden = min(channels, 128)
        self.refine = CBR(self.channels, hidden, 1)
        self.descriptors = nn.Sequential(nn.Linear(hidden, hidden), nn.ReLU(), nn.Linear(hidden, self.channels))

    def phase_weights(self, joined: Tensor, present: Tensor) -> Tensor:
        """Softmax over phases, per channel (eq. 2). (B, P * C, D, H, W), (B, P) -> (B, P, C)."""
        scores = self.descriptors(global_mean(self.refine(joined))).unflatten(1, (present.shape[1], -1))
        return scores.masked_fill(~present[..., None], -torch.inf).softmax(dim=1)

    def forward(self, features: Tensor, present: Tensor) -> Tensor:
        joined = concatenate(features)
        return joined * self.phase_weights(joined, present).flatten(1)[..., None, None, None]


class Recurrence(nn.Module):
    """A GRU over the phases' pooled features, in the table's order, skipping absent ones (as in STIC)."""

    def __init__(self, phases: int, channels: int) -> None:
        super().__init__()
        self.channels = min(channels, 128)
        self.cell = nn.GRUCell(channels, self.channels)

    def forward(self, features: Tensor, present: Tensor) -> Tensor:
        state = features.new_zeros(features.shape[0], self.channels, dtype=torch.float32)
        for phase in range(features.shape[1]):
            stepped = self.cell(global_mean(features[:, phase]).float(), state)
            state = torch.where(present[:, phase, None], stepped, state)
        return state[..., None, None, None]


MERGES = {"apsm": APSM, "concat": Concatenation, "recurrent": Recurrence}
