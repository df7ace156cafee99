"""Fitting one fold's model."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import log_softmax

from voxwise.core.crops import Crops
from voxwise.core.errors import InputError
from voxwise.core.progress import Advance
from voxwise.core.recipe import Architecture, Preparation, Recipe
from voxwise.evaluation.metrics import auc
from voxwise.inference.device import place
from voxwise.inference.member import Member
from voxwise.training import team
from voxwise.training.augment import Augmenter
from voxwise.training.checkpoint import Checkpoint, History, Tensors, moments, restore_moments
from voxwise.training.objectives import Objective
from voxwise.training.step import Stepper

_CURVE_POINTS = 10


@dataclass(frozen=True)
class Fold:
    """`training` and `held_out` are rows of `crops` and `labels`."""

    index: int
    crops: Crops
    labels: np.ndarray
    classes: int
    training: np.ndarray
    held_out: np.ndarray

    def steps(self, recipe: Recipe) -> int:
        """The steps in an epoch."""
        assert recipe.batch
        return math.ceil(len(self.training) / recipe.batch)


def total_epochs(recipe: Recipe) -> int:
    return (recipe.epochs or 0) + ((recipe.cccl_epochs or 0) if recipe.cccl == "pretrain" else 0)


def fit(
    fold: Fold,
    recipe: Recipe,
    device: torch.device,
    checkpoint: Checkpoint,
    advance: Advance,
    initialise: Callable[[Member], None] | None = None,
) -> tuple[Member, History]:
    """Trains from wherever `checkpoint` left off.

    Held-out cases only draw the learning curves, unless `keep = best` makes them tuning data.
    """
    assert recipe.epochs
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(int(np.random.SeedSequence([recipe.seed, fold.index]).generate_state(1)[0]))
        member = Member(recipe.part(Architecture), recipe.part(Preparation), fold.classes)
        pretraining = Objective(member.network, recipe, 0, 1)
        supervised = Objective(member.network, recipe, 1, recipe.cccl_weight if recipe.cccl == "joint" else 0)
    if initialise:
        initialise(member)
    member.fit_scales(fold.crops, fold.training)
    place(member, device)

    position, stored = checkpoint.load()
    member.load_state_dict(stored.get("member", {}), strict=bool(stored))
    best = stored.get("best", {})
    first = total_epochs(recipe) - recipe.epochs
    for objective, epochs in ((pretraining, range(first)), (supervised, range(first, first + recipe.epochs))):
        if position.epochs >= epochs.stop:
            continue
        step = Stepper(objective, recipe, device)
        if position.epochs > epochs.start:
            objective.projection.load_state_dict(stored.get("projection", {}))
            restore_moments(step.optimizer, objective, stored["moments"])
        for epoch in range(position.epochs - epochs.start, len(epochs)):
            random = np.random.default_rng([recipe.seed, fold.index, objective is pretraining, epoch])
            loss = _epoch(member, step, fold, recipe, random, (epoch, len(epochs)), advance)
            position.epochs += 1
            if team.rank():
                continue  # the first process alone scores and saves
            if objective is supervised:
                position.history.append({"epoch": epoch + 1, "loss": loss} | _held_out(member, fold, recipe, epoch + 1))
                score = position.history[-1].get("held_out_auc")
                if recipe.keep == "best" and score is not None and score > position.best_auc:
                    best, position.best_auc = _copy(member.state_dict()), score
            if position.epochs == total_epochs(recipe):
                member.load_state_dict(best, strict=bool(best))
                checkpoint.save(position, {"member": member.state_dict()})
            elif checkpoint.is_due():
                state = {"member": member.state_dict(), "best": best, "projection": objective.projection.state_dict()}
                checkpoint.save(position, state | {"moments": moments(step.optimizer, objective)})
    return member.eval(), position.history


def _copy(tensors: Tensors) -> Tensors:
    return {name: tensor.clone() for name, tensor in tensors.items()}


def _epoch(
    member: Member,
    step: Stepper,
    fold: Fold,
    recipe: Recipe,
    random: np.random.Generator,
    at: tuple[int, int],
    advance: Advance,
) -> float:
    """Trains epoch `at[0]` of `at[1]`, and gives its mean loss."""
    augment, steps, losses = Augmenter(recipe), fold.steps(recipe), []
    member.train()
    # The last batch is filled from the first: BatchNorm needs full batches, and kernels are tuned per shape.
    for index, rows in enumerate(np.resize(random.permutation(fold.training), (steps, recipe.batch or 1))):
        voxels, present, measurements = member.inputs(fold.crops.take(rows))
        batch = (*augment(voxels, present, random), measurements)
        labels = torch.from_numpy(fold.labels[rows]).to(voxels.device)
        losses.append(step((at[0] * steps + index + 0.5) / (at[1] * steps), batch, labels, random))
        advance()
    loss = team.gathered(torch.stack(losses)).mean().item()
    if not math.isfinite(loss):
        raise InputError(f"The loss stopped being finite in epoch {at[0] + 1}. Try a lower --learning-rate.")
    return loss


def _held_out(member: Member, fold: Fold, recipe: Recipe, epoch: int) -> dict[str, float | None]:
    """Nothing for most epochs, since scoring costs time."""
    assert recipe.epochs
    every = 1 if recipe.keep == "best" else math.ceil(recipe.epochs / _CURVE_POINTS)
    if not len(fold.held_out) or (recipe.epochs - epoch) % every:
        return {}
    log_p, labels = log_softmax(member.logits(fold.crops, fold.held_out), axis=1), fold.labels[fold.held_out]
    score = auc(labels, np.exp(log_p))
    return {
        "held_out_loss": -log_p[range(len(labels)), labels].mean(),
        "held_out_auc": None if math.isnan(score) else score,
    }
