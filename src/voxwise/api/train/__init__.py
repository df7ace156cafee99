"""From a table to a cross-validated model and its report."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from voxwise.api.train.finish import finish
from voxwise.api.train.job import Job, prepare
from voxwise.core.errors import InputError, some
from voxwise.core.progress import say, track
from voxwise.core.recipe import Recipe
from voxwise.inference.device import choose_device, describe_hardware
from voxwise.inference.member import Member
from voxwise.io.run import Run, claim
from voxwise.io.unfinished import Unfinished
from voxwise.training import team
from voxwise.training.checkpoint import Checkpoint, History
from voxwise.training.loop import Fold, fit, total_epochs
from voxwise.training.memory import resident
from voxwise.training.rehearsal import Pace, rehearse

_STEPS_WORTH_TIMING = 100


def train(
    data: str | Path,
    out: str | Path,
    *,
    recipe: str | Path | None = None,
    fold: int | str | None = None,
    overwrite: bool = False,
    device: str | None = None,
    cache: str | Path | None = None,
    **settings: Any,
) -> Run:
    """Trains on `data` and writes the run to the folder `out`.

    `settings` are the fields of `Recipe`, and outrank those of the named `recipe`. Bad input raises `InputError`
    before any training. Called again after an interruption, it resumes. With `fold` it trains that fold alone,
    and the call that finishes the last one completes the run.
    """
    chosen = Recipe.read(recipe, **settings)
    with team.joined(choose_device(device)) as hardware:
        job = partial(prepare, data, chosen, cache, Path(out), recipe)
        if team.rank():
            _follow(job(), Path(out), fold, hardware)
        else:
            _lead(job, Path(out), fold, hardware, overwrite)
        team.wait()
    return Run(Path(out))


def _lead(
    prepared: Callable[[], Job], out: Path, fold: int | str | None, hardware: torch.device, overwrite: bool
) -> None:
    started = time.perf_counter()
    # A whole run holds its folder throughout. One fold holds it only to begin and to end, so that others can too.
    with ExitStack() as folder:
        if fold is None:
            folder.enter_context(claim(out, overwrite))
        job = prepared()
        every, own = _folds(job, None), _folds(job, fold)
        unfinished = Unfinished(out, job.settings(), job.case_digests())
        with ExitStack() as folds:
            with ExitStack() if fold is None else claim(out, overwrite, wait=True):
                unfinished.begin(overwrite)
                for index in own:
                    folds.enter_context(unfinished.hold(index))
            team.wait()
            fitted = _fit(job, own, hardware, unfinished)
            team.wait()

        if fold is not None:
            folder.enter_context(claim(out, overwrite=True, wait=True))
            if not unfinished.is_current():
                say(f"Fold {fold} is done. Another process has completed, or replaced, this run.")
                return
            behind = {network.index for network in job.networks(every) if _epochs_left(network, unfinished)}
            if waiting := [job.splits.names[index] for index in sorted(behind)]:
                say(f"Fold {fold} is done. The run will be completed by the last of the folds {some(waiting)}.")
                return
            fitted = _fit(job, every, hardware, unfinished)
        finish(job, fitted, out, describe_hardware(hardware), minutes=(time.perf_counter() - started) / 60)
        unfinished.discard()


def _follow(job: Job, out: Path, fold: int | str | None, hardware: torch.device) -> None:
    """Any process of a team but the first: it takes its share of each batch, and writes nothing."""
    team.wait()
    _fit(job, _folds(job, fold), hardware, Unfinished(out, job.settings(), job.case_digests()))
    team.wait()


def _folds(job: Job, name: int | str | None) -> Sequence[int]:
    names = job.splits.names
    if name is not None and str(name) not in names:
        raise InputError(f"There is no fold {name}. The folds are {some(names)}.")
    return range(len(names)) if name is None else [names.index(str(name))]


def _checkpoint(network: Fold, unfinished: Unfinished) -> Checkpoint:
    return Checkpoint(unfinished.checkpoint(network.index, network.repeat))


def _epochs_left(network: Fold, unfinished: Unfinished) -> int:
    return total_epochs(network.recipe) - _checkpoint(network, unfinished).epochs_done()


def _fit(job: Job, folds: Sequence[int], device: torch.device, unfinished: Unfinished) -> list[tuple[Member, History]]:
    """Trains what is left of these folds; a finished network is only loaded."""
    on_device = resident(job.crops, device)
    networks = [replace(network, resident=on_device) for network in job.networks(folds)]
    left = [_epochs_left(network, unfinished) for network in networks]
    steps, fitted = sum(network.steps * epochs for network, epochs in zip(networks, left, strict=True)), []
    try:
        pace = rehearse(networks[0], device, steps) if steps > _STEPS_WORTH_TIMING else None
        if steps:
            say(_plan_in_words(job.recipe, left, steps, pace, device))
        with track("Training", steps) as advance:
            for network in networks:
                initialise = partial(job.start.apply, fold=network.index) if job.start else None
                checkpoint = _checkpoint(network, unfinished)
                fitted.append(fit(network, device, checkpoint, advance, initialise, bool(pace and pace.compiled)))
    except torch.OutOfMemoryError:
        raise InputError(
            "The device ran out of memory. Run the command again when it is free, or lower --shape or --width."
        ) from None
    return fitted


def _plan_in_words(recipe: Recipe, epochs_left: list[int], steps: int, pace: Pace | None, device: torch.device) -> str:
    verb = "Training" if min(epochs_left) == total_epochs(recipe) else "Resuming the training of"
    count = f"{len(epochs_left)} network{'s' * (len(epochs_left) > 1)}"
    words = f"{verb} {recipe.model}: {count} for {recipe.epochs} epochs on {describe_hardware(device)}"
    if pace is None:
        return f"{words}."
    # A step of pre-training shows each case twice, and scoring adds about a tenth.
    minutes = 1.1 * pace.seconds * steps * (2 - (recipe.epochs or 0) / total_epochs(recipe)) / 60
    return f"{words}{', compiled' * pace.compiled}. Expected time: about {max(round(minutes), 1)} min."
