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

NEAR_MM, ERASED, RANDOM_REGIONS, TIMED_CASES = 2, 0.1, 4, 10


def randomised(networks):
    networks = copy.deepcopy(networks)
    for module in (module for network in networks for module in network.modules()):
        getattr(module, "reset_parameters", lambda: None)()
    return networks


def top(values):
    """The highest tenth. Ties, as in an empty map, are broken at random."""
    order = np.lexsort((np.random.default_rng(0).random(values.size), values.ravel()))
    return (order.argsort() >= (1 - ERASED) * values.size).reshape(values.shape)


def random_ball(shape, random):
    return top(-np.linalg.norm(np.moveaxis(np.indices(shape), 0, 3) - random.uniform(0, shape), axis=3))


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
    """By arm and case: the peak's distance from the mask, the fall without the hottest tenth, and without a ball."""
    folds = voxwise.Run(model.path).cohort.set_index("case")["fold"].astype(int)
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
        balls = [random_ball(shape, random) for _ in range(RANDOM_REGIONS)]
        fallen = falls(trained, prepared.crops, contrast, [*map(top, maps.values()), *balls])
        for (arm, heat), fall in zip(maps.items(), fallen, strict=False):
            found.setdefault(arm, []).append((distance.ravel()[heat.argmax()], fall, fallen[len(maps) :].mean()))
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
            distance, hottest, ball = np.transpose(own)
            near, ratio = (distance <= NEAR_MM).mean(), hottest.mean() / ball.mean()
            lines.append([*arm, f"{near:.0%}", f"{hottest.mean():.2f}", f"{ball.mean():.2f}", f"{ratio:.1f}"])
    header = ["method", "weights", "peak within 2 mm", "fall, hottest tenth", "fall, random tenth", "ratio"]
    note = f"; {len(rows)} cases; `explain` took {seconds:.1f} s a case, with its files and picture"
    publish("heat-maps", header, lines, "explanations.md", note)


if __name__ == "__main__":
    main(*sys.argv[1:])
