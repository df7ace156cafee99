"""The expert that sees voxels, and never a measurement."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np
import torch

from voxwise.core.crops import Inputs
from voxwise.core.errors import InputError, plural
from voxwise.core.plan import AXES, InputPlan, NetworkPlan
from voxwise.core.progress import say, track
from voxwise.core.recipe import Architecture
from voxwise.experts.contract import VOXELS, Expert, Feeds, Stored
from voxwise.nets.device import describe_hardware, place
from voxwise.tasks.task import Task
from voxwise.training.checkpoint import Checkpoint, History
from voxwise.training.loop import Fold, fit
from voxwise.training.memory import resident
from voxwise.training.network import FoldNetwork
from voxwise.training.pretrained import Pretrained
from voxwise.training.rehearsal import Pace, rehearse
from voxwise.training.transfer import Transfer

_STEPS_WORTH_TIMING = 100


class NetworkExpert(Expert):
    kind = "network"
    needs = VOXELS

    def __init__(self, network: FoldNetwork) -> None:
        self.network = network

    def outputs(self, inputs: Inputs, rows: np.ndarray) -> np.ndarray:
        return self.network.logits(inputs.crops, rows)

    def outputs_by_phases(self, case: Inputs, subsets: np.ndarray) -> np.ndarray:
        return self.network.logits_by_phases(case.crops, subsets)

    def traced(self) -> Callable[[Feeds], torch.Tensor]:
        def of_feeds(feeds: Feeds) -> torch.Tensor:
            assert feeds.voxels is not None
            return self.network(self.network.channels(feeds.voxels, feeds.segments), feeds.present)

        return of_feeds

    def stored(self) -> Stored:
        description = {"architecture": self.network.architecture.model_dump(), "mirrors": self.network.mirrors}
        tensors = self.network.state_dict()
        return Stored(description, {name: tensor.cpu().contiguous().numpy() for name, tensor in tensors.items()})

    @classmethod
    def restored(cls, stored: Stored, plan: InputPlan, outputs: int, device: torch.device) -> Self:
        architecture, mirrors = Architecture(**stored.description["architecture"]), stored.description["mirrors"]
        if not set(mirrors) <= set(AXES):
            raise ValueError(f"it mirrors the axes {mirrors}")
        with torch.random.fork_rng([]):  # building a network draws weights; the caller's seed is not ours
            network = FoldNetwork(architecture, plan, outputs, mirrors)
        try:
            network.load_state_dict({name: torch.from_numpy(array) for name, array in stored.arrays.items()})
        except RuntimeError:
            raise ValueError("its weights do not fit the network that it describes") from None
        place(network, device)
        return cls(network.eval())


@dataclass
class NetworkLearner:
    """Trains through checkpoints, so a network that another process or an earlier call finished is only loaded."""

    plans: Sequence[NetworkPlan]  # by fold
    input_plan: InputPlan
    task: Task
    held_out: Sequence[np.ndarray]  # by fold; they only draw the learning curves, unless `keep = best`
    checkpoint: Callable[[int, int], Checkpoint]  # of a fold and a repeat
    device: torch.device
    start: Transfer | Pretrained | None = None
    histories: dict[tuple[int, int], History] = field(default_factory=dict)
    _trained: dict[int, list[Expert]] = field(default_factory=dict)

    def fit(self, inputs: Inputs, targets: np.ndarray, rows: np.ndarray, fold: int) -> list[Expert]:
        if fold not in self._trained:
            self.train(inputs, targets, {fold: rows})
        return self._trained[fold]

    def train(self, inputs: Inputs, targets: np.ndarray, rows_by_fold: dict[int, np.ndarray]) -> None:
        """Several folds under one estimate of the time and one progress bar."""
        jobs = [
            Fold(
                fold,
                repeat,
                self.plans[fold],
                self.input_plan,
                inputs.crops,
                self.task.response(targets, rows),
                rows,
                self.held_out[fold],
            )
            for fold, rows in rows_by_fold.items()
            for repeat in range(self.plans[fold].repeats)
        ]
        left = [job.plan.total_epochs - self.checkpoint(job.index, job.repeat).epochs_done() for job in jobs]
        steps = sum(job.steps * epochs for job, epochs in zip(jobs, left, strict=True))
        try:
            on_device = resident(inputs.crops, self.device) if steps else None
            jobs = [replace(job, resident=on_device) for job in jobs]
            pace = rehearse(jobs[0], self.device, steps) if steps > _STEPS_WORTH_TIMING else None
            if steps:
                say(_in_words(jobs[0].plan, left, steps, pace, self.device))
            with track("Training", steps) as advance:
                for job in jobs:
                    initialise = partial(self.start.apply, fold=job.index) if self.start else None
                    checkpoint, compiled = self.checkpoint(job.index, job.repeat), bool(pace and pace.compiled)
                    network, history = fit(job, self.device, checkpoint, advance, initialise, compiled)
                    self._trained.setdefault(job.index, []).append(NetworkExpert(network))
                    self.histories[job.index, job.repeat] = history
        except torch.OutOfMemoryError:
            raise InputError(
                "The device ran out of memory. Run the command again when it is free, or lower --shape or --width."
            ) from None


def _in_words(plan: NetworkPlan, epochs_left: list[int], steps: int, pace: Pace | None, device: torch.device) -> str:
    verb = "Training" if min(epochs_left) == plan.total_epochs else "Resuming the training of"
    count = plural(len(epochs_left), "network")
    words = f"{verb} {count} ({plan.model}) for {plan.epochs} epochs on {describe_hardware(device)}"
    if pace is None:
        return f"{words}."
    # A step of pre-training shows each case twice, and scoring adds about a tenth.
    minutes = 1.1 * pace.seconds * steps * (2 - plan.epochs / plan.total_epochs) / 60
    return f"{words}{', compiled' if pace.compiled else ''}. Expected time: about {max(round(minutes), 1)} min."
