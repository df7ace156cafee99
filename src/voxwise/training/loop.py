"""Fitting one fold's model."""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import log_softmax

from voxwise.core.crops import Crops
from voxwise.core.errors import InputError
from voxwise.core.progress import Advance
from voxwise.core.recipe import Architecture, Preparation, Recipe
from voxwise.evaluation.metrics import auc
from voxwise.inference.member import Member
from voxwise.training.augment import Augmenter
from voxwise.training.objectives import Objective
from voxwise.training.step import Stepper

_CURVE_POINTS = 10

History = list[
    dict[str, float | None]
]  # an epoch each: epoch, loss and, where measured, held_out_loss and held_out_auc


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
    advance: Advance = lambda: None,
    initialise: Callable[[Member], None] | None = None,
) -> tuple[Member, History]:
    """Held-out cases only draw the learning curves, unless `keep = best` makes them tuning data."""
    assert recipe.epochs
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(int(np.random.SeedSequence([recipe.seed, fold.index]).generate_state(1)[0]))
        member = Member(recipe.part(Architecture), recipe.part(Preparation), fold.classes)
        pretraining = Objective(member.network, recipe, 0, 1)
        objective = Objective(member.network, recipe, 1, recipe.cccl_weight if recipe.cccl == "joint" else 0)
    if initialise:
        initialise(member)
    member.fit_scales(fold.crops, fold.training)
    member.to(device)

    if recipe.cccl == "pretrain":
        for _ in _epochs(
            member, Stepper(pretraining, recipe, device), fold, recipe, recipe.cccl_epochs or 1, 1, advance
        ):
            pass
    history: History = []
    best, best_auc = None, -math.inf
    every = 1 if recipe.keep == "best" else math.ceil(recipe.epochs / _CURVE_POINTS)
    for epoch, loss in enumerate(
        _epochs(member, Stepper(objective, recipe, device), fold, recipe, recipe.epochs, 0, advance), 1
    ):
        history.append({"epoch": epoch, "loss": loss})
        if len(fold.held_out) and (recipe.epochs - epoch) % every == 0:
            log_p, labels = (
                log_softmax(member.logits(fold.crops, fold.held_out), axis=1),
                fold.labels[fold.held_out],
            )
            score = auc(labels, np.exp(log_p))
            history[-1] |= {
                "held_out_loss": -log_p[range(len(labels)), labels].mean(),
                "held_out_auc": None if math.isnan(score) else score,
            }
            if recipe.keep == "best" and score > best_auc:
                best, best_auc = copy.deepcopy(member.state_dict()), score
    if best is not None:
        member.load_state_dict(best)
    return member.eval(), history


def _epochs(
    member: Member, step: Stepper, fold: Fold, recipe: Recipe, epochs: int, stage: int, advance: Advance
) -> Iterator[float]:
    """Trains, yielding each epoch's mean loss."""
    augment, steps = Augmenter(recipe), fold.steps(recipe)
    for epoch in range(epochs):
        random = np.random.default_rng([recipe.seed, fold.index, stage, epoch])
        member.train()
        losses = []
        # The last batch is filled from the first: BatchNorm needs full batches, and kernels are tuned per shape.
        for index, rows in enumerate(np.resize(random.permutation(fold.training), (steps, recipe.batch or 1))):
            voxels, present, measurements = member.inputs(fold.crops.take(rows))
            batch = (*augment(voxels, present, random), measurements)
            labels = torch.from_numpy(fold.labels[rows]).to(voxels.device)
            losses.append(step((epoch * steps + index + 0.5) / (epochs * steps), batch, labels, random))
            advance()
        loss = torch.stack(losses).mean().item()
        if not math.isfinite(loss):
            raise InputError(f"The loss stopped being finite in epoch {epoch + 1}. Try a lower --learning-rate.")
        yield loss
