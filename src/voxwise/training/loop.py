"""Fitting one network."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from voxwise.core.crops import Crops
from voxwise.core.errors import InputError
from voxwise.core.plan import InputPlan, NetworkPlan
from voxwise.core.progress import Advance
from voxwise.core.recipe import Architecture
from voxwise.nets.device import place
from voxwise.nets.layers import bias_chains
from voxwise.tasks.response import Response
from voxwise.training import distributed
from voxwise.training.augment import Augmenter
from voxwise.training.checkpoint import Checkpoint, History, Tensors, moments, restore_moments
from voxwise.training.network import FoldNetwork
from voxwise.training.objectives import Objective
from voxwise.training.step import Stepper

_CURVE_POINTS = 10


@dataclass(frozen=True)
class Fold:
    """The work for one network. `training` and `held_out` are rows of `crops` and `response`."""

    index: int
    repeat: int
    plan: NetworkPlan
    inputs: InputPlan
    crops: Crops
    response: Response
    training: np.ndarray
    held_out: np.ndarray
    resident: Crops | None = None  # a copy of `crops` on the GPU

    @property
    def steps(self) -> int:
        """The steps in an epoch."""
        return math.ceil(len(self.training) / self.plan.batch)

    @property
    def drawn(self) -> np.ndarray:
        """How often a case of each class is shown in an epoch."""
        counts = np.bincount(self.response.classes[self.training], minlength=self.response.outputs).clip(1)
        weights = counts**-self.plan.balance
        return weights * counts.sum() / (weights @ counts)

    def batches(self, random: np.random.Generator) -> np.ndarray:
        """An epoch's rows, (steps, batch). Each case comes `drawn` times, rounded up or down by lot."""
        order = random.permutation(self.training)
        ends = np.floor(np.cumsum(self.drawn[self.response.classes[order]]) + random.random()).astype(int)
        rows = random.permutation(np.repeat(order, np.diff(ends, prepend=0)))
        # The last batch is filled from the first: BatchNorm needs full batches, and kernels are tuned per shape.
        return np.resize(rows, (self.steps, self.plan.batch))


def begin(
    fold: Fold, device: torch.device, initialise: Callable[[FoldNetwork], None] | None = None
) -> tuple[FoldNetwork, Objective, Objective]:
    """An untrained network, and its objectives for CcCL pre-training and for the supervised stage."""
    plan = fold.plan
    with torch.random.fork_rng([]):
        seed = np.random.SeedSequence([plan.seed, fold.index, fold.repeat])
        torch.default_generator.manual_seed(int(seed.generate_state(1)[0]))
        fitted = FoldNetwork(plan.part(Architecture), fold.inputs, fold.response.outputs)
        bias_chains(fitted.network, plan.chain_bias)
        pretraining = Objective(fitted.network, plan, 0, 1, kind=type(fold.response))
        contrastive = plan.cccl_weight if plan.cccl == "joint" else 0
        supervised = Objective(fitted.network, plan, 1, contrastive, fold.drawn, type(fold.response))
    if initialise:
        initialise(fitted)
    fitted.fit_intensity(fold.crops, fold.training)
    place(fitted, device)
    return fitted, pretraining, supervised


def fit(
    fold: Fold,
    device: torch.device,
    checkpoint: Checkpoint,
    advance: Advance,
    initialise: Callable[[FoldNetwork], None] | None = None,
    compiled: bool = False,
) -> tuple[FoldNetwork, History]:
    """Trains from wherever `checkpoint` left off.

    Held-out cases only draw the learning curves, unless `keep = best` makes them tuning data.
    """
    plan = fold.plan
    fitted, pretraining, supervised = begin(fold, device, initialise)
    position, stored = checkpoint.load()
    fitted.load_state_dict(stored.get("fitted", {}), strict=bool(stored))
    best = stored.get("best", {})
    first = plan.pretraining_epochs
    for objective, epochs in ((pretraining, range(first)), (supervised, range(first, first + plan.epochs))):
        if position.epochs >= epochs.stop:
            continue
        step = Stepper(objective, plan, device, compiled)
        if position.epochs > epochs.start:
            objective.side_heads.load_state_dict(stored.get("side_heads", {}))
            restore_moments(step.optimizer, objective, stored["moments"])
        for epoch in range(position.epochs - epochs.start, len(epochs)):
            random = np.random.default_rng([plan.seed, fold.index, fold.repeat, objective is pretraining, epoch])
            loss = _mean_loss(epoch_steps(fitted, step, fold, random, (epoch, len(epochs))), epoch, advance)
            position.epochs += 1
            if distributed.rank():
                continue  # the first process alone scores and saves
            if objective is supervised:
                position.history.append({"epoch": epoch + 1, "loss": loss} | _held_out(fitted, fold, epoch + 1))
                score = position.history[-1].get(f"held_out_{fold.response.ranking_name}")
                if plan.keep == "best" and score is not None and score > position.best_ranking:
                    best, position.best_ranking = _copy(fitted.state_dict()), score
            if position.epochs == plan.total_epochs:
                fitted.load_state_dict(best, strict=bool(best))
                checkpoint.save(position, {"fitted": fitted.state_dict()})
            elif checkpoint.is_due():
                state = {"fitted": fitted.state_dict(), "best": best, "side_heads": objective.side_heads.state_dict()}
                checkpoint.save(position, state | {"moments": moments(step.optimizer, objective)})
    # Only now, since the curves would cost four times as much.
    fitted.mirrors = plan.mirrored if plan.test_flips else ""
    return fitted.eval(), position.history


def _copy(tensors: Tensors) -> Tensors:
    return {name: tensor.clone() for name, tensor in tensors.items()}


def epoch_steps(
    fitted: FoldNetwork, step: Stepper, fold: Fold, random: np.random.Generator, at: tuple[int, int]
) -> Iterator[Tensor]:
    """Trains epoch `at[0]` of `at[1]`, and yields each step's loss."""
    augment, crops = Augmenter(fold.plan), fold.resident or fold.crops
    fitted.train()
    for index, rows in enumerate(fold.batches(random)):
        cases = crops.take(rows)
        voxels, present = fitted.inputs(cases, random, fold.plan.filling)
        outlines = torch.as_tensor(cases.outlines).to(voxels) if fold.plan.outlining else None
        batch = augment(voxels, present, random, outlines)
        targets = batch[0].new_tensor(fold.response.values[rows])
        yield step((at[0] + (index + 0.5) / fold.steps) / at[1], batch, targets, random)


def _mean_loss(steps: Iterator[Tensor], epoch: int, advance: Advance) -> float:
    losses = []
    for own in steps:
        losses.append(own)
        advance()
    loss = distributed.gathered(torch.stack(losses)).mean().item()
    if not math.isfinite(loss):
        raise InputError(f"The loss stopped being finite in epoch {epoch + 1}. Try a lower --learning-rate.")
    return loss


def _held_out(fitted: FoldNetwork, fold: Fold, epoch: int) -> dict[str, float | None]:
    """Nothing for most epochs, since scoring costs time."""
    plan = fold.plan
    every = 1 if plan.keep == "best" else math.ceil(plan.epochs / _CURVE_POINTS)
    if not len(fold.held_out) or (plan.epochs - epoch) % every:
        return {}
    outputs, response = fitted.logits(fold.crops, fold.held_out), fold.response.take(fold.held_out)
    score = response.ranking(outputs)
    return {
        "held_out_loss": response.loss(torch.from_numpy(outputs), torch.from_numpy(response.values)).item(),
        f"held_out_{response.ranking_name}": None if math.isnan(score) else score,
    }
