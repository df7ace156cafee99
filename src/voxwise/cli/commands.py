"""Each command: its flags, one call to the API, and what it prints."""

from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, Parameter

import voxwise
from voxwise.cli import summaries
from voxwise.cli.console import show, show_table
from voxwise.core.recipe import Architecture, Augmentation, Columns, Decision, Preparation, Schedule, Settings

app = App(
    name="voxwise",
    help="From 3D CT or MR scans and a table of labels to a cross-validated classifier. For research only.",
    version=lambda: voxwise.__version__,
    default_parameter=Parameter(negative_iterable=(), negative_none=()),
    suppress_keyboard_interrupt=False,
)

Data = Annotated[str, Parameter(help="A table (CSV, TSV, xlsx), an .npz archive, or medmnist:NAME.")]
MaybeData = Annotated[
    str | None, Parameter(help="A table or archive. Without it, --image and --mask give one case.")
]
RunPath = Annotated[Path, Parameter(help="A run, or its model folder.")]
Out = Annotated[Path, Parameter(name=("--out", "-o"), help="Where to write.")]
Overwrite = Annotated[bool, Parameter(negative=(), help="Replace what is already there.")]
Device = Annotated[str | None, Parameter(help="cpu, cuda, cuda:1 or mps. Default: the fastest.")]
CacheFolder = Annotated[Path | None, Parameter(help="Where crops are kept. Default: your user cache folder.")]
RecipeName = Annotated[str | None, Parameter(help="A shipped recipe or a TOML file. Flags outrank it.")]
Table = Annotated[Columns | None, Parameter(name="*", group="Your table")]
Crop = Annotated[Preparation | None, Parameter(name="*", group="Crops")]
Network = Annotated[Architecture | None, Parameter(name="*", group="Network")]
Random = Annotated[Augmentation | None, Parameter(name="*", group="Augmentation")]
Fitting = Annotated[Schedule | None, Parameter(name="*", group="Training")]
Deciding = Annotated[Decision | None, Parameter(name="*", group="Operating point")]


def given(*groups: Settings | None) -> dict[str, Any]:
    """Only the flags that were typed, so that the others do not hide a recipe's values."""
    return {name: value for group in groups if group for name, value in group.given().items()}


@app.command(sort_key=0)
def demo(
    *,
    out: Out = Path("voxwise-demo"),
    patients: Annotated[int, Parameter(help="The cohort's size.")] = 90,
    overwrite: Overwrite = False,
    device: Device = None,
    crop: Crop = None,
    network: Network = None,
    fitting: Fitting = None,
) -> None:
    """Write a synthetic three-phase liver cohort, train on it, and report."""
    summaries.run(
        voxwise.demo(
            out, patients=patients, overwrite=overwrite, device=device, **given(crop, network, fitting)
        )
    )


@app.command(sort_key=2)
def train(
    data: Data,
    /,
    *,
    out: Out,
    recipe: RecipeName = None,
    init: Annotated[Path | None, Parameter(help="Start from this run's weights.")] = None,
    overwrite: Overwrite = False,
    device: Device = None,
    cache: CacheFolder = None,
    table: Table = None,
    crop: Crop = None,
    network: Network = None,
    random: Random = None,
    fitting: Fitting = None,
    deciding: Deciding = None,
) -> None:
    """Train and cross-validate a classifier, and write its report."""
    settings = given(table, crop, network, random, fitting, deciding)
    summaries.run(
        voxwise.train(
            data, out, recipe=recipe, init=init, overwrite=overwrite, device=device, cache=cache, **settings
        )
    )


@app.command(sort_key=3)
def predict(
    run: RunPath,
    data: MaybeData = None,
    /,
    *,
    out: Annotated[
        Path | None, Parameter(name=("--out", "-o"), help="A .csv, or a .json for LLD-MMRI.")
    ] = None,
    overwrite: Overwrite = False,
    device: Device = None,
    table: Table = None,
) -> int:
    """Predict new cases. Labels are not needed."""
    result = voxwise.predict(run, data, out, overwrite=overwrite, device=device, **given(table))
    if out is None or data is None:
        show_table(result.drop(columns="error").round(4))
    return summaries.rows(result, "Predicted", out)


@app.command(sort_key=10)
def models(
    *, phases: int = 3, classes: int = 2, shape: tuple[int, int, int] = (14, 112, 112), width: float = 1.0
) -> None:
    """List the models, with their sizes and papers."""
    table = voxwise.models(phases, classes, shape, width)
    table["parameters"] = [f"{count / 1e6:6.2f} M" for count in table["parameters"]]
    table["multiply_adds"] = [f"{count / 1e9:6.2f} G" for count in table["multiply_adds"]]
    show(f"For one case of {phases} x {' x '.join(map(str, shape))} and {classes} classes:\n")
    show_table(table.rename(columns={"multiply_adds": "multiply-adds"}))
    show("\nsnn-<model> shares that model's backbone across phases.")
