"""The whole path on synthetic data."""

from pathlib import Path
from typing import Any

from voxwise.api.outputs import reading, renewed
from voxwise.api.train import train
from voxwise.core.errors import InputError
from voxwise.core.progress import say
from voxwise.datasets.synthetic import file_list, write_cohort
from voxwise.io.run import Run, is_run


def demo(out: str | Path = "voxwise-demo", *, patients: int = 90, overwrite: bool = False, **settings: Any) -> Run:
    """Writes a synthetic three-phase liver cohort to `out/data`, and trains on it in `out/run`."""
    out = Path(out)
    table = out / "data" / "cases.csv"
    if table.exists() and not table.read_bytes().partition(b"\n")[0].endswith(b",synthetic"):
        raise InputError(f"{table} is not the demo's, and would be overwritten. Choose another folder.")
    if is_run(out / "run") and not overwrite:
        raise InputError(f"{out} already holds a run. Choose another folder, or replace it with --overwrite.")
    with renewed(table.parent, file_list(patients), reading(), overwrite):
        write_cohort(table.parent, patients)
    say(f"Wrote a synthetic cohort. {table} shows the table format.")
    return train(table, out / "run", overwrite=overwrite, **settings)
