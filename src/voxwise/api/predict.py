"""A trained model on new cases."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from voxwise.api.outputs import check_output
from voxwise.core.cohort import Case, Cohort
from voxwise.core.crops import Crops
from voxwise.core.errors import InputError, Problem
from voxwise.core.predictions import scored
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

    def __init__(self, ensemble: Ensemble) -> None:
        self.ensemble = ensemble
        self.classes = ensemble.card.classes
        self.phases = tuple(ensemble.card.preparation.phases or ())

    def predict(self, data: str | Path | None = None, **columns: Any) -> pd.DataFrame:
        """`case, predicted, p_<class>..., error` for each row of `data`, or for the one case in `image=...`.

        `columns` are the fields of `Columns`. A row that cannot be read has an `error` and no probabilities.
        """
        cohort = open_cohort(data, Columns.checked(**columns), self.ensemble.card.preparation, labelled=False)
        failed, names, logits = list(cohort.problems), [], []
        waiting: list[Crops] = []
        for case, _, crops in self.prepared(cohort, failed):
            names.append((case.row, case.name))
            waiting.append(crops)
            if len(waiting) == _CASES_AT_ONCE:
                logits.append(self._logits(waiting))
        logits += [self._logits(waiting)] if waiting else []
        if data is None and failed:
            raise InputError(failed[0].cause)

        calibration = self.ensemble.card.calibration
        probabilities = calibration.probabilities(np.concatenate([np.zeros((0, len(self.classes))), *logits]))
        table = scored(self.classes, probabilities, calibration.decide(probabilities))
        done = pd.concat([pd.DataFrame(names, columns=["row", "case"]), table], axis=1).assign(error="")
        errors = [{"row": item.row, "case": item.case, "predicted": "", "error": item.cause} for item in failed]
        rows = pd.DataFrame(done.to_dict("records") + errors, columns=done.columns)
        return rows.sort_values("row", kind="stable").drop(columns="row").reset_index(drop=True)

    def prepared(self, cohort: Cohort, failed: list[Problem]) -> Iterator[tuple[Case, Cut, Crops]]:
        """Each readable case as the network takes it; the others are added to `failed`. Nothing is cached."""
        job = partial(_prepare, settings=self.ensemble.card.preparation)
        for case, result in each_case(cohort.cases, job, Cache(None), "Reading cases"):
            if isinstance(result, Problem):
                failed.append(result)
            else:
                yield case, *result

    def _logits(self, waiting: list[Crops]) -> np.ndarray:
        crops = Crops.join(waiting)
        waiting.clear()
        return self.ensemble.logits(crops, np.arange(len(crops)))


def _prepare(case: Case, files: Files, settings: Preparation) -> tuple[Cut, Crops]:
    item = cut(case, files, settings)
    return item, item.tensor(settings)


def load(run: str | Path, device: str | None = None) -> Model:
    """Opens a run, or its `model` folder wherever that has been moved."""
    return Model(Ensemble.load(run, choose_device(device)))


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
    model = load(run, device)
    submission = out is not None and Path(out).suffix.lower() == ".json"
    if submission:
        check_lld_mmri_classes(model.classes)
    if out is not None:
        check_output(Path(out), overwrite, inputs=[data], ours=("case,predicted,", '[\n {\n  "image_id"'))
    table = model.predict(data, **columns)
    if out is not None:
        (write_lld_mmri_submission if submission else write_csv)(table, Path(out))
    return table
