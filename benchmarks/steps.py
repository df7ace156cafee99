"""A training step (forward, backward, optimiser) on the tuned path, against the same network run the plain way.

The plain way is fp32, PyTorch's default layout and optimiser, and a loop over phases. Each way runs in its own
process, because the tuned path changes the allocator; their steps alternate, and the medians are compared.
"""

import multiprocessing
import statistics
import sys
import time

import torch
from common import print_table
from torch import nn
from torch.nn import functional as F

import voxwise
from voxwise.core.recipe import Schedule
from voxwise.nets.convolution import Conv
from voxwise.training.objectives import Objective
from voxwise.training.step import Stepper

WORK = {
    "auto": (1, (32, 32, 32), 16),
    "resnet18": (1, (28, 28, 28), 4),
    "sdr-former": (3, (14, 112, 112), 2),
    "cdtransformer": (1, (32, 32, 32), 32),
}
STEPS = 5


def plain_step(network, x, labels):
    # Our attention layers hand on channels-last views, which would speed up the rest of a plain network too.
    for module in network.modules():
        if isinstance(module, Conv | nn.BatchNorm3d):
            module.register_forward_pre_hook(lambda _, inputs: (inputs[0].contiguous(),))
    optimizer, present = torch.optim.AdamW(network.parameters()), torch.ones(x.shape[:2], dtype=torch.bool)

    def step():
        phases = [network.backbones[0](phase) for phase in x.split(1, dim=1)]
        features = tuple(torch.stack(maps, dim=1) for maps in zip(*phases, strict=True))
        F.cross_entropy(network.head(network.embed(features, present), None), labels).backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def tuned_step(network, x, labels):
    schedule = Schedule(learning_rate=1e-3)
    stepper = Stepper(Objective(network, schedule, 1, 0), schedule, torch.device("cpu"))
    return lambda: stepper(0.5, (x, torch.ones(x.shape[:2], dtype=torch.bool), torch.zeros(len(x), 0)), labels, None)


def serve(way, name, pipe):
    phases, shape, batch = WORK[name]
    step = way(
        voxwise.create_model(name, phases, 2, shape),
        torch.randn(batch, phases, *shape),
        torch.arange(batch) % 2,
    )
    while pipe.recv():
        started = time.perf_counter()
        step()
        pipe.send((time.perf_counter() - started) / batch * 1000)


def measure(name):
    context, pipes, times = multiprocessing.get_context("spawn"), [], ([], [])
    for way in (plain_step, tuned_step):
        ours, theirs = context.Pipe()
        context.Process(target=serve, args=(way, name, theirs), daemon=True).start()
        theirs.close()
        pipes.append(ours)
    for _ in range(STEPS + 2):
        for pipe, own in zip(pipes, times, strict=True):
            time.sleep(0.1)  # lets the other process's threads stop spinning
            pipe.send(True)
            own.append(pipe.recv())
    for pipe in pipes:
        pipe.send(False)
    plain, tuned = (statistics.median(own[2:]) for own in times)
    phases, shape, batch = WORK[name]
    return (
        name,
        "x".join(map(str, (phases, *shape))),
        batch,
        f"{plain:.1f}",
        f"{tuned:.1f}",
        f"{plain / tuned:.2f}x",
    )


if __name__ == "__main__":
    print_table(["model", "input", "batch", "plain, ms a case", "voxwise", "gain"], map(measure, sys.argv[1:] or WORK))
