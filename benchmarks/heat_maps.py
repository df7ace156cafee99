"""Whether heat maps find the lesion, and whether the network needs what they show.

python benchmarks/heat_maps.py RUN TABLE CLASS

RUN was cross-validated on TABLE. Every case of CLASS is explained by the fold that held it out. The masks only score
the maps. The control explains with networks whose weights were drawn again, and erases for the trained ones.
"""

import copy
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from common import publish, with_absolute_paths
from scipy import ndimage

import voxwise
from voxwise.core.crops import centre
from voxwise.core.recipe import Columns
from voxwise.explanations.integrated_gradients import blank
from voxwise.explanations.methods import METHODS
from voxwise.io.run import Run

NEAR_MM, ERASED, RANDOM_REGIONS, TIMED_CASES = 2, 0.1, 2, 10
MARGINS = 0, (3 * ERASED / 4 / np.pi) ** (1 / 3)  # anywhere, and wholly inside the crop


def randomised(networks):
    networks = copy.deepcopy(networks)
    for module in (module for network in networks for module in network.modules()):
        getattr(module, "reset_parameters", lambda: None)()
    return networks


def top(values):
    """The highest tenth. Ties, as in an empty map, are broken at random."""
    order = np.lexsort((np.random.default_rng(0).random(values.size), values.ravel()))
    return (order.argsort() >= (1 - ERASED) * values.size).reshape(values.shape)


def random_ball(shape, random, margin):
    """Its centre stays a share `margin` of the crop away from the faces."""
    middle = random.uniform(margin, 1 - margin, 3) * shape - 0.5
    return top(-np.linalg.norm(np.moveaxis(np.indices(shape), 0, 3) - middle, axis=3))


@torch.no_grad()
def falls(networks, crops, contrast, regions):
    """How far the log odds fall when each region is erased."""
    erased, scores = torch.from_numpy(np.stack([np.zeros_like(regions[0]), *regions]))[:, None], 0
    for network in networks:
        voxels, present = network.inputs(crops)
        voxels = centre(voxels, network.shape)
        outputs = network(torch.where(erased, blank(voxels), voxels), present.expand(len(erased), -1))
        scores += outputs.numpy() @ contrast / len(networks)
    return scores[0] - scores[1:]


def measured(model, table, label):
    """By arm and case: the peak's distance from the mask, the fall without the hottest tenth, and without balls."""
    folds = Run(model.path).cohort.set_index("case")["fold"].astype(int)
    contrast, random = np.where(np.array(model.classes) == label, 1.0, -1.0), np.random.default_rng(0)
    shape, found = model.ensemble.card.inputs.shape, {}
    for case, prepared in model.prepared(model.cohort(table, Columns()), []):
        trained = model.ensemble.networks(folds[case.name])
        ((phase, outline),) = prepared.raw.outlines.items()
        spacing = np.linalg.norm(np.array(prepared.raw.facts.phases[phase].affine)[:3, :3], axis=0)
        distance = centre(ndimage.distance_transform_edt(~outline, spacing), shape)
        maps = {
            (method.title, weights): method.evidence(networks, prepared.crops, contrast).heat[0]
            for method in METHODS.values()
            for weights, networks in (("trained", trained), ("random", randomised(trained)))
        }
        balls = [random_ball(shape, random, margin) for margin in MARGINS for _ in range(RANDOM_REGIONS)]
        fallen = falls(trained, prepared.crops, contrast, [*map(top, maps.values()), *balls])
        of_balls = fallen[len(maps) :].reshape(len(MARGINS), -1).mean(axis=1)
        for (arm, heat), fall in zip(maps.items(), fallen, strict=False):
            found.setdefault(arm, []).append((distance.ravel()[heat.argmax()], fall, *of_balls))
    return found


def main(run, table, label):
    torch.manual_seed(0)
    rows, model = with_absolute_paths(table).query("label == @label"), voxwise.load(run, "cpu")
    with tempfile.TemporaryDirectory() as scratch:
        chosen, few = Path(scratch) / "chosen.csv", Path(scratch) / "few.csv"
        rows.to_csv(chosen, index=False)
        rows[:TIMED_CASES].to_csv(few, index=False)
        started = time.perf_counter()
        voxwise.explain(run, few, Path(scratch) / "maps", device="cpu")
        seconds = (time.perf_counter() - started) / TIMED_CASES
        lines = []
        for arm, own in measured(model, chosen, label).items():
            distance, hottest, *balls = np.transpose(own)
            ratios = (f"{hottest.mean() / ball.mean():.1f}" for ball in balls)
            lines.append([*arm, f"{(distance <= NEAR_MM).mean():.0%}", f"{hottest.mean():.2f}", *ratios])
    header = ["method", "weights", "peak within 2 mm", "fall", "over a ball anywhere", "over a ball inside"]
    note = f"; {len(rows)} cases; `explain` took {seconds:.1f} s a case, with its files and picture"
    publish("heat-maps", header, lines, "explanations.md", note)


if __name__ == "__main__":
    main(*sys.argv[1:])
