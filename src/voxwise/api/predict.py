"""A trained model on new cases."""

import itertools
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from voxwise.api.learned import learned_by
from voxwise.api.outputs import reading, renewed
from voxwise.core.cohort import Case, Cohort
from voxwise.core.crops import Crops
from voxwise.core.errors import InputError, Problem
from voxwise.core.recipe import Columns, Preparation
from voxwise.data.cache import Cache
from voxwise.data.cohorts import open_cohort
from voxwise.data.files import Files
from voxwise.data.prepare import Cut, cut
from voxwise.data.workers import each_case
from voxwise.inference.device import choose_device
from voxwise.inference.ensemble import Ensemble
from voxwise.io.submissions import check_lld_mmri_classes, write_lld_mmri_submission
from voxwise.io.text import write_csv

_CASES_AT_ONCE = 16


class Model:
    """A saved model, ready to predict."""

    def __init__(self, ensemble: Ensemble, path: Path) -> None:
        self.ensemble, self.path = ensemble, path
        self.classes = ensemble.card.classes
        self.phases = tuple(ensemble.card.preparation.phases or ())

    def predict(self, data: str | Path | None = None, **columns: Any) -> pd.DataFrame:
        """`case, predicted, p_<class>..., error, unusual, disagreement, learned_from` for each row of `data`.

        `columns` are the fields of `Columns`; without `data`, `image=...` gives one case. A row that cannot be read
        has an `error` and no probabilities. `unusual` says how a case is unlike the training cases. `disagreement`
        is the standard deviation of the networks' probabilities for the predicted class. `learned_from` is `this scan`
        or `this patient` for a case that the model has learned from, whose probabilities flatter it.
        """
        options = Columns.checked(**columns)
        return self.scored(self.cohort(data, options), options)

    def cohort(self, data: str | Path | None, options: Columns) -> Cohort:
        return open_cohort(data, options, self.ensemble.card.preparation, labelled=False)

    def scored(self, cohort: Cohort, options: Columns) -> pd.DataFrame:
        card, learned = self.ensemble.card, learned_by(self.path, self.ensemble.scans, options.distinct_patients)
        failed, rows = list(cohort.problems), {}
        prepared = self.prepared(cohort, failed)
        while batch := list(itertools.islice(prepared, _CASES_AT_ONCE)):
            logits = self.ensemble.logits(Crops.join([crops for _, _, crops in batch]), np.arange(len(batch)))
            probabilities = card.calibration.probabilities(logits.mean(axis=1))
            predicted = card.calibration.decide(probabilities)
            known = learned.overlap([case for case, _, _ in batch], [item.identity for _, item, _ in batch])
            for (case, item, _), by_fold, own, index, seen in zip(
                batch, logits, probabilities, predicted, known, strict=True
            ):
                spread = card.calibration.probabilities(by_fold)[:, index].std() if len(by_fold) > 1 else np.nan
                rows[case.name] = [self.classes[index], *own, "", card.familiar.doubts(item.facts), spread, seen]
        if not cohort.name and failed:
            raise InputError(failed[0].cause)

        listed = [(case.row, [case.name, *rows[case.name]]) for case in cohort.cases if case.name in rows]
        listed += [
            (item.row, [item.case, "", *[np.nan] * len(self.classes), item.cause, "", np.nan, ""]) for item in failed
        ]
        names = [
            "case",
            "predicted",
            *(f"p_{name}" for name in self.classes),
            "error",
            "unusual",
            "disagreement",
            "learned_from",
        ]
        return pd.DataFrame([row for _, row in sorted(listed, key=lambda pair: pair[0])], columns=names)

    def prepared(self, cohort: Cohort, failed: list[Problem]) -> Iterator[tuple[Case, Cut, Crops]]:
        """Each readable case as the network takes it; the others are added to `failed`. Nothing is cached."""
        job = partial(_prepare, settings=self.ensemble.card.preparation)
        for case, result in each_case(cohort.cases, job, Cache(None), "Reading cases"):
            if isinstance(result, Problem):
                failed.append(result)
            else:
                yield case, *result


def _prepare(case: Case, files: Files, settings: Preparation) -> tuple[Cut, Crops]:
    item = cut(case, files, settings)
    return item, item.tensor(settings)


def load(run: str | Path, device: str | None = None) -> Model:
    """Opens a run, or its `model` folder wherever that has been moved."""
    return Model(Ensemble.load(run, choose_device(device)), Path(run).resolve())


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
