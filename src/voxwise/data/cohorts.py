"""What `DATA` can be: a table, an archive, a MedMNIST name, or one case given by options."""

from dataclasses import replace
from pathlib import Path

from voxwise.core.cohort import Cohort
from voxwise.core.errors import InputError, some
from voxwise.core.recipe import Columns, Preparation
from voxwise.data import medmnist
from voxwise.data.cache import cache_folder
from voxwise.io.table import read_table, single_case


def open_cohort(
    data: str | Path | None,
    columns: Columns,
    settings: Preparation,
    labelled: bool = True,
    cache: str | Path | None = None,
) -> Cohort:
    if data is None:
        if not columns.image or not settings.phases:
            raise InputError("Give a table, or one case with --image.")
        cohort = single_case(columns, settings.phases)
    elif str(data).startswith(medmnist.PREFIX) or str(data).lower().endswith(".npz"):
        if named := set(columns.part(Columns).model_dump(exclude_defaults=True)) - {
            "skip_invalid",
            "distinct_patients",
        }:
            raise InputError(f"{data} has no columns, so {some(sorted(named))} cannot apply.")
        name = str(data).removeprefix(medmnist.PREFIX)
        path = Path(data) if name == str(data) else medmnist.download(name, cache_folder(cache))
        cohort = medmnist.read_cohort(path, settings.phases)
    else:
        cohort = read_table(data, columns, settings.phases, labelled, whole=settings.region == "whole")
    if settings.region == "whole":
        return replace(cohort, cases=tuple(replace(case, regions={}) for case in cohort.cases))
    return cohort
