"""Checks an accelerator against the CPU, then times training steps there: python benchmarks/gpu.py [cuda|mps]"""

import copy
import sys
import tempfile
from pathlib import Path

import torch
from common import print_table
from steps import tables

import voxwise
from voxwise.nets.catalogue import CATALOGUE
from voxwise.nets.device import choose_device, describe_hardware, full_precision, place, training_precision


def logits_and_gradient(network, x, device, precision):
    network = copy.deepcopy(network)
    place(network, device)
    with full_precision(device), torch.autocast(device.type, precision, enabled=precision != torch.float32):
        logits = network(x.to(device))
    logits[:, 0].sum().backward()
    return logits.detach().cpu(), torch.cat([p.grad.flatten().cpu() for p in network.parameters()])


def agreement(device):
    """Relative errors against the CPU in fp32."""
    for name in CATALOGUE:
        torch.manual_seed(0)
        network, x = voxwise.create_model(name, 2, 3, (14, 28, 28), width=0.25).eval(), torch.randn(2, 2, 14, 28, 28)
        expected, errors = logits_and_gradient(network, x, torch.device("cpu"), torch.float32), []
        for precision, limit in ((torch.float32, 0.01), (training_precision(device), 0.25)):
            found = logits_and_gradient(network, x, device, precision)
            errors += [float((own - right).norm() / right.norm()) for own, right in zip(found, expected, strict=True)]
            assert all(error < limit for error in errors[-2:]), f"{name} disagrees in {precision}: {errors[-2:]}"
        yield name, *(f"{error:.0e}" for error in errors)


def whole_run(device):
    with tempfile.TemporaryDirectory() as scratch:
        run = voxwise.demo(Path(scratch), device=str(device), width=0.5, epochs=10, measurements="none")
        table = Path(scratch) / "data/cases.csv"
        there, here = (voxwise.load(run, own).predict(table).filter(regex="^p_") for own in (str(device), "cpu"))
        auc, difference = run.metrics["cv"]["auc"]["value"], (there - here).abs().max(axis=None)
    print(f"\nThe synthetic demo scores {auc:.3f}; its predictions differ from the CPU's by {difference:.0e}.")
    assert auc > 0.9 and difference < 1e-3


if __name__ == "__main__":
    chosen = choose_device(*sys.argv[1:])
    print(describe_hardware(chosen), torch.cuda.get_device_name(chosen) if chosen.type == "cuda" else "")
    print_table(["model", "fp32 logits", "gradient", "training's logits", "gradient"], agreement(chosen))
    whole_run(chosen)
    for _, header, rows in tables(str(chosen)):
        print_table(header, rows)
