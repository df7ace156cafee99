"""Everything that is settled, or refused, before training starts."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from voxwise.api import clinical
from voxwise.api.cohorts import open_cohort, read_for_training, settle_task
from voxwise.api.learned import learned_by
from voxwise.api.outputs import reading, refuse_inputs
from voxwise.api.results import announce_exclusions
from voxwise.core.errors import InputError, some
from voxwise.core.plan import Plan
from voxwise.core.progress import say
from voxwise.core.recipe import Architecture, Recipe
from voxwise.data.audit import Audit, require_readable
from voxwise.data.confounds import Caution, warnings_about
from voxwise.experts.model import Ensemble
from voxwise.experts.slices import FrozenEncoder
from voxwise.experts.storage import checksum_of, load_model
from voxwise.io.run import own_files
from voxwise.planning.run import encoder_source, needs_small_input, plan_architecture, resolve
from voxwise.reporting import methods
from voxwise.tasks.task import Task
from voxwise.training import distributed
from voxwise.training.network import FoldNetwork
from voxwise.training.pretrained import Pretrained
from voxwise.training.transfer import Transfer, backbone_name
from voxwise.validation.splits import Splits, make_splits


@dataclass(frozen=True)
class Job:
    request: Recipe
    plan: Plan
    checked: Audit
    clinical: clinical.Clinical
    task: Task
    splits: Splits
    warnings: list[Caution]
    encoder: FrozenEncoder | None
    source: Ensemble | None  # the model given to --init
    start: Transfer | Pretrained | None
    inherited: str  # what the start keeps, in words

    @property
    def targets(self) -> np.ndarray:
        return self.task.targets(self.checked.labels)

    def settings(self) -> dict[str, Any]:
        """With `case_digests`, all that the trained weights depend on."""
        init = self.request.init and checksum_of(self.request.init)
        return self.plan.as_recipe(self.request).model_dump(mode="json") | {"init": init}

    def case_digests(self) -> dict[str, str]:
        """Of what training takes from each case, so that a file that was only copied or moved is unchanged."""
        digests = {}
        for row, case in enumerate(self.checked.cases):
            digest = hashlib.sha256(repr((row, case.patient, case.label, case.split, case.fold)).encode())
            for array in self.checked.crops.arrays().values():
                digest.update(array[row].tobytes())
            digests[case.name] = digest.hexdigest()[:16]
        return digests


def prepare(
    data: str | Path, request: Recipe, cache: str | Path | None, out: Path, recipe_file: str | Path | None, on_cpu: bool
) -> Job:
    cohort = open_cohort(data, request, request, cache=cache)
    refuse_inputs(own_files(out), reading(recipe_file, cohorts=[cohort], runs=[request.init]))
    source = load_model(request.init, torch.device("cpu")) if request.init else None
    if source is not None and not source.networks():
        raise InputError("The run given to --init has no network to start from.")
    architecture = plan_architecture(request, source.networks()[0].architecture if source else None, on_cpu)
    clinical.cells_of(cohort.cases, request)  # so that a mistyped column is refused before any scan is read
    with torch.random.fork_rng([]):
        encoder = FrozenEncoder.pretrained(encoder_source(request)) if encoder_source(request) else None

    checked = read_for_training(cohort, request, cache, needs_small_input(architecture, on_cpu))
    require_readable(cohort.name, checked.problems, checked.cases, request.skip_invalid, fewest_labels=2)
    task = settle_task(checked, request)
    splits = make_splits(checked.cases, task, request.folds, request.split_seed)
    _check_tuning(request, checked, splits)
    training_rows = [splits.rows(fold)[0] for fold in range(len(splits.names))]
    plan = resolve(request, checked, training_rows, task, architecture, distributed.size())
    columns = clinical.for_training(checked.cases, request, task)
    warnings = [*warnings_about(checked, task.groupings(checked.labels)[0]), *columns.cautions]
    _announce(request, plan, checked, task, splits, warnings)
    start, inherited = _start(request, plan, source, checked, task)
    return Job(request, plan, checked, columns, task, splits, warnings, encoder, source, start, inherited)


def _check_tuning(request: Recipe, checked: Audit, splits: Splits) -> None:
    tuning = {case.label for case, split in zip(checked.cases, splits.split, strict=True) if split in ("cv", "val")}
    if len(tuning) == 1:
        raise InputError(f"The val rows have only the label {tuning.pop()}, so nothing can be tuned on them.")
    if request.keep == "best" and (len(splits.names) > 1 or "val" not in splits.split):
        raise InputError(
            "keep = best needs val rows and one fold: under cross-validation it would choose the epoch on the "
            "cases being scored. Use --keep last."
        )
    if (request.sensitivity or request.threshold == "youden") and not tuning:
        raise InputError("An operating point is fitted on held-out cases. Use several folds, or mark val rows.")


def _announce(request: Recipe, plan: Plan, checked: Audit, task: Task, splits: Splits, warnings: list[Caution]) -> None:
    announce_exclusions(checked)
    facts = (f"{name}: {value}" for name, value in task.summary(checked.labels).items())
    folds = f"{len(splits.names)} folds by patient" if len(splits.names) > 1 else "the data's own split"
    cases = "synthetic cases" if checked.cohort.synthetic else "cases"
    say(
        f"{len(checked.cases)} {cases} of {len({case.patient for case in checked.cases})} patients "
        f"({some(facts)}); {folds}."
    )
    for warning in warnings:
        say(f"Warning: {warning}")
    if task.announcement():
        say(task.announcement())
    if plan.networks and request.flips is None and plan.inputs.region != "lesion":
        say(f"From the training cases: {methods.symmetry(plan.networks)} (set with --flips or --no-flips).")


def _start(
    request: Recipe, plan: Plan, source: Ensemble | None, checked: Audit, task: Task
) -> tuple[Transfer | Pretrained | None, str]:
    if not plan.networks or not (source or plan.networks[0].pretrained):
        return None, ""
    network = plan.networks[0]
    with torch.random.fork_rng([]):
        untrained = FoldNetwork(network.part(Architecture), plan.inputs, task.outputs)
    if source is None:
        pretrained = Pretrained(str(network.pretrained), backbone_name(network.model))
        pretrained.apply(untrained)  # so that weights that do not fit are refused now
        say(f"Starting from the weights of {pretrained.name}.")
        return pretrained, ""
    learned_by(str(request.init), source.scans, request.distinct_patients).refuse_overlap(
        checked.cohort.name,
        checked.cases,
        checked.identities,
        "the run given to --init",
        "which would inflate the scores. Start from a run on other patients.",
    )
    firsts = [source.networks(fold)[0] for fold in range(source.card.folds)]
    transfer = Transfer(firsts, same_target=task.same_target(source.task))
    summary = transfer.describe(untrained)
    say(f"Starting from an earlier model. {summary.capitalize()}.")
    return transfer, summary
