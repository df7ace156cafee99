"""A trained model on new cases."""

import itertools
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from voxwise.api import clinical
from voxwise.api.cohorts import open_cohort
from voxwise.api.learned import learned_by
from voxwise.api.outputs import reading, renewed
from voxwise.core.cohort import Case, Cohort
from voxwise.core.crops import Crops, Inputs
from voxwise.core.errors import InputError, Problem
from voxwise.core.recipe import Columns
from voxwise.data.cache import Cache
from voxwise.data.prepare import Prepared, prepare
from voxwise.data.workers import each_case
from voxwise.datasets.submissions import check_lld_mmri_classes, write_lld_mmri_submission
from voxwise.experts.model import Ensemble
from voxwise.experts.storage import load_model
from voxwise.io.text import write_csv
from voxwise.nets.device import choose_device

_CASES_AT_ONCE = 16


class Model:
    """A saved model, ready to predict."""

    def __init__(self, ensemble: Ensemble, path: Path) -> None:
        self.ensemble, self.path = ensemble, path
        self.classes = ensemble.task.classes
        self.phases = tuple(ensemble.card.inputs.phase_names)

    def predict(self, data: str | Path | None = None, **columns: Any) -> pd.DataFrame:
        """`case`, the task's answer, and `error, unusual, disagreement, learned_from` for each row of `data`.

        `columns` are the fields of `Columns`; without `data`, `image=...` gives one case. A row that cannot be read
        has an `error` and no probabilities. `unusual` says how a case is unlike the training cases.
        `disagreement` is the standard deviation, over folds and networks, of the predicted class's probability.
        `learned_from` is `this scan` or `this patient` for a case that the model has learned from.
        """
        options = Columns.checked(**columns)
        return self.scored(self.cohort(data, options), options)

    def cohort(self, data: str | Path | None, options: Columns) -> Cohort:
        return open_cohort(data, options, self.ensemble.card.inputs, labelled=False, task=self.ensemble.task)

    def scored(self, cohort: Cohort, options: Columns) -> pd.DataFrame:
        learned = learned_by(self.path, self.ensemble.scans, options.distinct_patients)
        clinical.check_option(self.ensemble.card.clinical, options)
        failed, tables = list(cohort.problems), []
        prepared = self.prepared(cohort, failed)
        while batch := list(itertools.islice(prepared, _CASES_AT_ONCE)):
            cases = [case for case, _ in batch]
            known = learned.overlap(cases, [own.identity for _, own in batch])
            names = pd.DataFrame({"row": [case.row for case in cases], "case": [case.name for case in cases]})
            tables.append(names.join(self._answers(batch, options)).assign(learned_from=known))
        if not cohort.name and failed:
            raise InputError(failed[0].cause)
        texts = ["error", "unusual", "learned_from"]
        tables += [pd.DataFrame([{"row": own.row, "case": own.case, "error": own.cause} for own in failed])]
        table = pd.concat(tables)
        # An archive's cases have no row, and are read in order.
        table = table.sort_values("row", kind="stable", ignore_index=True) if len(table) else table
        task = self.ensemble.task
        texts += [name for name in task.answer_columns if name not in task.columns]
        columns = ["case", *task.answer_columns, "error", "unusual", "disagreement"]
        table = table.reindex(columns=[*columns, "learned_from"])
        return table.assign(**{name: table[name].astype(object).fillna("").astype(str) for name in texts})

    def prepared(self, cohort: Cohort, failed: list[Problem]) -> Iterator[tuple[Case, Prepared]]:
        """Each readable case; the others are added to `failed`. Nothing is cached."""
        job = partial(prepare, plan=self.ensemble.card.inputs)
        for case, result in each_case(cohort.cases, job, Cache(None), "Reading cases"):
            if isinstance(result, Problem):
                failed.append(result)
            else:
                yield case, result

    def inputs(self, batch: Sequence[tuple[Case, Prepared]], options: Columns) -> tuple[Inputs, list[str]]:
        """These cases as the experts take them, and how each is unlike the training cases."""
        card, measured, values, doubts = self.ensemble.card, [], [], []
        for case, prepared in batch:
            own, remarks = clinical.for_prediction(case, card.clinical, options)
            measured.append(self.ensemble.measurements(prepared))
            values.append(own)
            found = card.training_range.doubts(prepared.raw.facts)
            doubts.append("; ".join(found + [remark.removesuffix(".") for remark in remarks]))
        crops = Crops.join([prepared.crops for _, prepared in batch])
        return self.ensemble.inputs(crops, pd.DataFrame(measured, index=range(len(batch))), values), doubts

    def _answers(self, batch: Sequence[tuple[Case, Prepared]], options: Columns) -> pd.DataFrame:
        blend, (inputs, doubts) = self.ensemble.card.blend, self.inputs(batch, options)
        by_member = blend.combined(self.ensemble.outputs(inputs))
        table = self.ensemble.task.predictions(by_member.mean(axis=0), blend.calibration)
        numbers, task = blend.calibration.numbers(by_member), self.ensemble.task
        said = table.get("predicted", [""] * len(batch))
        spread = [task.tracked(numbers[:, at], name).std() for at, name in enumerate(said)]
        return table.assign(unusual=doubts, disagreement=spread if len(by_member) > 1 else np.nan)


def load(run: str | Path, device: str | None = None) -> Model:
    """Opens a run, or its `model` folder wherever that has been moved."""
    return Model(load_model(run, choose_device(device)), Path(run).resolve())


def predict(
    run: str | Path,
    data: str | Path | None = None,
    out: str | Path | None = None,
    *,
    overwrite: bool = False,
    device: str | None = None,
    **columns: Any,
) -> pd.DataFrame:
    """`load(run).predict(data)`, written to `out` as CSV or, for `.json`, as an LLD-MMRI submission."""
    model, options = load(run, device), Columns.checked(**columns)
    cohort = model.cohort(data, options)
    if out is None:
        return model.scored(cohort, options)
    out = Path(out)
    submission = out.suffix.lower() == ".json"
    if submission:
        check_lld_mmri_classes(model.classes)
    with renewed(out.parent, [out.name], reading(cohorts=[cohort], runs=[run]), overwrite):
        table = model.scored(cohort, options)
        (write_lld_mmri_submission if submission else write_csv)(table, out)
    return table
