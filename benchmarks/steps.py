"""A training step (forward, backward, AdamW), against MONAI's same network and against our own run the plain way.

The plain way is fp32, PyTorch's default layout and optimiser, and a loop over phases. MONAI's best is autocast,
channels-last and the fused optimiser; its networks get our stem, and their parameter counts are checked against ours.
Each way runs in its own process, because ours changes the allocator. Their steps alternate, and medians are compared.
"""

import multiprocessing
import statistics
import sys
import time
from functools import partial

import torch
from common import publish
from torch import nn
from torch.nn import functional as F

import voxwise
from voxwise.cli.main import keep_freed_memory
from voxwise.core.recipe import Schedule
from voxwise.nets.catalogue import parameter_count, size
from voxwise.nets.convolution import Conv
from voxwise.nets.device import training_precision
from voxwise.training.objectives import Objective
from voxwise.training.step import Stepper

# phases, shape, batch
BESIDE_MONAI = {"resnet18": (1, (28,) * 3, 4), "resnet50": (1, (28,) * 3, 4), "densenet121": (1, (32,) * 3, 2)}
BESIDE_PLAIN = {
    "compact": (1, (32,) * 3, 16),
    "sdr-former": (3, (14, 112, 112), 2),
    "cdtransformer": (1, (32,) * 3, 32),
    "uniformer-s": (8, (14, 112, 112), 2),
}
STEPS = 5


def stepping(forward, network, labels, **options):
    optimizer = torch.optim.AdamW(network.parameters(), **options)

    def step():
        loss = F.cross_entropy(forward(), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss

    return step


def plain_step(name, network, x, labels):
    # Our attention layers hand on channels-last views, which would speed up the rest of a plain network too.
    for module in network.modules():
        if isinstance(module, Conv | nn.BatchNorm3d):
            module.register_forward_pre_hook(lambda _, inputs: (inputs[0].contiguous(),))
    present = x.new_ones(x.shape[:2], dtype=torch.bool)

    def forward():
        passes = [network.backbones[0](part) for part in ([x] if network.fusion == "channels" else x.split(1, dim=1))]
        features = tuple(torch.stack(maps, dim=1) for maps in zip(*passes, strict=True))
        return network.head(network.embed(features, present), None)

    return stepping(forward, network, labels)


def monai_step(name, ours, x, labels, best=False):
    from monai.networks import nets

    if name == "densenet121":
        network = nets.DenseNet121(spatial_dims=3, in_channels=1, out_channels=2)
        network.features.conv0, network.features.pool0 = nn.Conv3d(1, 64, 3, padding=1, bias=False), nn.Identity()
    else:
        network = getattr(nets, name)(
            n_input_channels=1, num_classes=2, conv1_t_size=3, no_max_pool=True, bias_downsample=False
        )
    assert parameter_count(network) == parameter_count(ours)
    precision = training_precision(x.device)
    network.to(x.device, memory_format=torch.channels_last_3d if best else torch.contiguous_format)

    def forward():
        with torch.autocast(x.device.type, precision, enabled=best and precision != torch.float32):
            return network(x).float()

    return stepping(forward, network, labels, fused=best or None)


def tuned_step(name, network, x, labels):
    schedule = Schedule(learning_rate=1e-3, optimizer="adamw", mixup=0)
    stepper = Stepper(Objective(network, schedule, 1, 0), schedule, x.device)
    batch = x, x.new_ones(x.shape[:2], dtype=torch.bool)
    targets = F.one_hot(labels, network(x[:2]).shape[1]).float()
    return lambda: stepper(0.5, batch, targets, None)


def ready(way, name, work, device):
    phases, shape, batch = work
    network, x = voxwise.create_model(name, phases, 2, shape).to(device), torch.randn(batch, phases, *shape)
    return way(name, network, x.to(device), torch.arange(batch, device=device) % 2)


def seconds(step):
    started = time.perf_counter()
    step().flatten()[0].item()  # waits for the device
    return time.perf_counter() - started


def serve(pipe, *arguments):
    step = ready(*arguments)
    while pipe.recv():
        pipe.send(seconds(step))


def measure(ways, name, work, device):
    """Each way's milliseconds a case."""
    context, pipes, times = multiprocessing.get_context("spawn"), [], [[] for _ in ways]
    for way in ways:
        ours, theirs = context.Pipe()
        context.Process(target=serve, args=(theirs, way, name, work, device), daemon=True).start()
        theirs.close()
        pipes.append(ours)
    for _ in range(STEPS + 2):
        for pipe, own in zip(pipes, times, strict=True):
            time.sleep(0.05)  # lets the other process's threads stop spinning
            pipe.send(True)
            own.append(pipe.recv())
    for pipe in pipes:
        pipe.send(False)
    return [1000 * statistics.median(own[2:]) / work[2] for own in times]


def product_rate(device):
    """Multiply-adds a second in a large matrix product, in the precision that training uses."""
    matrix = torch.randn(2048 if device == "cpu" else 8192, 4096, device=device)
    matrix = matrix.to(training_precision(matrix.device))
    return len(matrix) * matrix.numel() / min(seconds(lambda: matrix @ matrix.T) for _ in range(8))


def share(name, work, milliseconds, rate):
    """The backward pass has twice the forward one's multiply-adds."""
    return 3 * size(name, work[0], 2, work[1])[1] / (milliseconds / 1000) / rate


def described(name, work):
    return f"`{name}`", "x".join(map(str, (work[0], *work[1]))), work[2]


def beside_monai(device, rate):
    for name, work in BESIDE_MONAI.items():
        usual, best, ours = measure([monai_step, partial(monai_step, best=True), tuned_step], name, work, device)
        times = (f"{own:.1f}" for own in (usual, best, ours))
        gains = f"{usual / ours:.2f}x", f"{best / ours:.2f}x"
        yield *described(name, work), *times, *gains, f"{share(name, work, ours, rate):.0%}"


def beside_plain(device, rate):
    for name, work in BESIDE_PLAIN.items():
        plain, ours = measure([plain_step, tuned_step], name, work, device)
        used = f"{share(name, work, ours, rate):.0%}"
        yield *described(name, work), f"{plain:.1f}", f"{ours:.1f}", f"{plain / ours:.2f}x", used


def tables(device):
    """Each table's name, header and rows."""
    rate, lead = product_rate(device), ["model", "input", "batch"]
    used = f"share of {2 * rate / 1e9:,.0f} GFLOP/s"
    monai = ["MONAI, fp32", "MONAI's best", "voxwise", "gain on fp32", "on the best"]
    yield "steps-monai", [*lead, *monai, used], beside_monai(device, rate)
    yield "steps-plain", [*lead, "plain", "voxwise", "gain", used], beside_plain(device, rate)


if __name__ == "__main__":
    keep_freed_memory()
    half = training_precision(torch.device("cpu")) != torch.float32
    for table, *content in tables("cpu"):
        if table in sys.argv or len(sys.argv) == 1:
            publish(table if half else f"{table}-fp32", *content)
