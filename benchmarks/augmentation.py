"""Flips, a rotation, a zoom, a shift and a crop of every case, from memory, against MONAI and TorchIO.

All three get one thread, since the peers would run one worker a core, and all three get the allocator setting that
voxwise trains with. Rounds alternate, and medians are compared.
"""

import math
import statistics
import time

import monai
import numpy as np
import SimpleITK
import torch
import torchio
from common import publish
from monai import transforms

from voxwise.cli.main import keep_freed_memory
from voxwise.core.plan import NetworkPlan
from voxwise.training.augment import Augmenter

# phases, stored shape, input shape, largest tilt, whether axes may be swapped
WORK = [
    (8, (16, 128, 128), (14, 112, 112), 0, True),
    *((1, (32,) * 3, (32,) * 3, 20, turns) for turns in (True, False)),
]
CASES, ROUNDS = 16, 5


def measure(phases, stored, shape, tilt, turns):
    cases = torch.randn(CASES, phases, *stored)
    degrees, shifts = (20, tilt, tilt), [0.04 * side for side in shape]
    steps = [
        *(transforms.RandFlip(0.5, axis) for axis in range(3)),
        transforms.RandAffine(
            prob=1,
            rotate_range=tuple(map(math.radians, degrees)),
            translate_range=shifts,
            scale_range=(0.05,) * 3,
            spatial_size=shape,
            padding_mode="border",
            cache_grid=True,
        ),
    ]
    eager, lazy = transforms.Compose(steps), transforms.Compose(steps, lazy=True)
    tio = torchio.Compose(
        [
            torchio.RandomFlip((0, 1, 2)),
            torchio.RandomAffine(scales=0.05, degrees=degrees, translation=shifts, default_pad_value=0),
            torchio.CropOrPad(shape),
        ]
    )
    settings = {"flips": True, "rotation": 20, "tilt": tilt, "turns": turns, "warping": 1, "phase_dropout": 0}
    settings |= {"repeats": 1, "epochs": 1, "batch": CASES, "optimizer": "adamw", "learning_rate": 1}
    ours, random = (
        Augmenter(NetworkPlan(shape=shape, crop_shape=stored, spacing=(1, 1, 1), **settings)),
        np.random.default_rng(0),
    )
    present = torch.ones(CASES, phases, dtype=torch.bool)
    ways = [
        *(lambda peer=peer: torch.stack([peer(case) for case in cases]) for peer in (eager, lazy, tio)),
        lambda: ours(cases, present, random)[0],
    ]
    times = [[] for _ in ways]
    for _ in range(ROUNDS):
        for way, own in zip(ways, times, strict=True):
            started = time.perf_counter()
            assert way().shape == (CASES, phases, *shape)
            own.append(1000 * (time.perf_counter() - started) / CASES)
    *peers, own = map(statistics.median, times)
    case = "x".join(map(str, (phases, *stored))) + ", in a fixed pose" * (not turns)
    return case, *(f"{ms:.2f}" for ms in (*peers, own)), f"{min(peers) / own:.1f}x"


if __name__ == "__main__":
    keep_freed_memory()
    torch.set_num_threads(1)
    SimpleITK.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    header = ["case", "MONAI", "MONAI, lazy", "TorchIO", "voxwise", "gain on the fastest"]
    versions = f"; MONAI {monai.__version__}; TorchIO {torchio.__version__}"
    publish("augmentation", header, (measure(*work) for work in WORK), note=versions)
