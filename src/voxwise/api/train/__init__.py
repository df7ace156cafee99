"""From a table to a cross-validated model and its report."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import torch

from voxwise.api.train.finish import finish
from voxwise.api.train.job import Job, prepare
from voxwise.core.crops import Inputs
from voxwise.core.errors import InputError, some
from voxwise.core.progress import say
from voxwise.core.recipe import Recipe
from voxwise.experts.network import NetworkLearner
from voxwise.io.run import Run, claim
from voxwise.io.unfinished import Unfinished
from voxwise.nets.device import choose_device
from voxwise.training import distributed
from voxwise.training.checkpoint import Checkpoint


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
    with distributed.joined(choose_device(device)) as hardware:
        job = partial(prepare, data, chosen, cache, Path(out), recipe, hardware.type == "cpu")
        if distributed.rank():
            _follow(job(), Path(out), fold, hardware)
        else:
            _lead(job, Path(out), fold, hardware, overwrite)
        distributed.wait()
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
            distributed.wait()
            networks = _train_networks(job, own, hardware, unfinished)
            distributed.wait()
            for index in own:
                unfinished.mark_done(index)

        if fold is not None:
            folder.enter_context(claim(out, overwrite=True, wait=True))
            if not unfinished.is_current():
                say(f"Fold {fold} is done. Another process has completed, or replaced, this run.")
                return
            if waiting := [job.splits.names[index] for index in every if not unfinished.is_done(index)]:
                say(f"Fold {fold} is done. The run will be completed by the last of the folds {some(waiting)}.")
                return
        finish(job, networks, out, started)
        unfinished.discard()


def _follow(job: Job, out: Path, fold: int | str | None, hardware: torch.device) -> None:
    """Under torchrun, any process but the first: it takes its share of each batch, and writes nothing."""
    distributed.wait()
    _train_networks(job, _folds(job, fold), hardware, Unfinished(out, job.settings(), job.case_digests()))
    distributed.wait()


def _folds(job: Job, name: int | str | None) -> Sequence[int]:
    names = job.splits.names
    if name is not None and str(name) not in names:
        raise InputError(f"There is no fold {name}. The folds are {some(names)}.")
    return range(len(names)) if name is None else [names.index(str(name))]


def _train_networks(job: Job, folds: Sequence[int], device: torch.device, unfinished: Unfinished) -> NetworkLearner:
    """Only networks take long enough to be shared out and resumed. The other experts are fitted at the end."""
    rows = [job.splits.rows(fold) for fold in range(job.plan.folds)]
    learner = NetworkLearner(
        job.plan.networks,
        job.plan.inputs,
        job.task,
        [held_out for _, held_out in rows],
        lambda fold, repeat: Checkpoint(unfinished.checkpoint(fold, repeat)),
        device,
        job.start,
    )
    if job.plan.networks:
        voxels = Inputs(tuple(job.plan.inputs.phase_names), job.checked.crops)
        learner.train(voxels, job.targets, {fold: rows[fold][0] for fold in folds})
    return learner
