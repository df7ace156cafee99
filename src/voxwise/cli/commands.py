"""Each command: its flags, one call to the API, and what it prints."""

from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, Parameter

import voxwise
from voxwise.cli import summaries
from voxwise.cli.console import show, show_table
from voxwise.core.errors import Problem, by_cause, plural, some
from voxwise.core.recipe import Architecture, Augmentation, Columns, Decision, Preparation, Schedule, Settings

app = App(
    name="voxwise",
    help="From 3D CT or MR scans and a table of labels to a cross-validated classifier. For research only.",
    version=lambda: voxwise.__version__,
    default_parameter=Parameter(negative_iterable=(), negative_none=()),
    suppress_keyboard_interrupt=False,
)

Data = Annotated[str, Parameter(help="A table (CSV, TSV or a workbook), an .npz archive, or medmnist:NAME.")]
MaybeData = Annotated[str | None, Parameter(help="A table or archive. Without it, --image and --mask give one case.")]
RunPath = Annotated[Path, Parameter(help="A run, or its model folder.")]
Out = Annotated[Path, Parameter(name=("--out", "-o"), help="Where to write.")]
Overwrite = Annotated[bool, Parameter(negative=(), help="Replace what is already there.")]
Device = Annotated[str | None, Parameter(help="cpu, cuda, cuda:1 or mps. Default: the fastest.")]
CacheFolder = Annotated[Path | None, Parameter(help="Where crops are kept. Default: your user cache folder.")]
RecipeName = Annotated[str | None, Parameter(help="A shipped recipe or a TOML file. Flags outrank it.")]
Table = Annotated[Columns | None, Parameter(name="*", group="Your table", allow_leading_hyphen=True)]
Crop = Annotated[Preparation | None, Parameter(name="*", group="Inputs")]
Network = Annotated[Architecture | None, Parameter(name="*", group="Network")]
Random = Annotated[Augmentation | None, Parameter(name="*", group="Augmentation")]
Fitting = Annotated[Schedule | None, Parameter(name="*", group="Training")]
Deciding = Annotated[Decision | None, Parameter(name="*", group="Task and operating point")]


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
        voxwise.demo(out, patients=patients, overwrite=overwrite, device=device, **given(crop, network, fitting))
    )


@app.command(sort_key=1)
def check(
    data: Data,
    /,
    *,
    out: Out,
    recipe: RecipeName = None,
    overwrite: Overwrite = False,
    cache: CacheFolder = None,
    table: Table = None,
    crop: Crop = None,
    deciding: Deciding = None,
) -> int:
    """List every problem in a table and its scans, and draw the crops."""
    return summaries.check(
        voxwise.check(data, out, recipe=recipe, overwrite=overwrite, cache=cache, **given(table, crop, deciding))
    )


@app.command(sort_key=2)
def train(
    data: Data,
    /,
    *,
    out: Out,
    recipe: RecipeName = None,
    fold: Annotated[str | None, Parameter(help="Train only this fold. The last to finish completes the run.")] = None,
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
    """Train and cross-validate a model, and write its report."""
    settings = given(table, crop, network, random, fitting, deciding)
    summaries.run(
        voxwise.train(data, out, recipe=recipe, fold=fold, overwrite=overwrite, device=device, cache=cache, **settings)
    )


@app.command(sort_key=2.5)
def features(
    data: Data,
    /,
    *,
    out: Out,
    overwrite: Overwrite = False,
    cache: CacheFolder = None,
    table: Table = None,
    crop: Crop = None,
) -> None:
    """Measure every case, and write a table of the features. Labels are not needed."""
    result = voxwise.features(data, out, overwrite=overwrite, cache=cache, **given(table, crop))
    show(f"Wrote {plural(result.shape[1] - 1, 'feature')} of {plural(len(result), 'case')} to {out}.")


@app.command(sort_key=3)
def predict(
    run: RunPath,
    data: MaybeData = None,
    /,
    *,
    out: Annotated[Path | None, Parameter(name=("--out", "-o"), help="A .csv, or a .json for LLD-MMRI.")] = None,
    overwrite: Overwrite = False,
    device: Device = None,
    table: Table = None,
) -> int:
    """Predict new cases. Labels are not needed."""
    result = voxwise.predict(run, data, out, overwrite=overwrite, device=device, **given(table))
    if out is None or data is None:
        shown = result.drop(columns=["error", "unusual", "learned_from"])
        # A quantity may be tiny, as ADC in mm²/s is.
        show_table(shown.round(4 if shown.select_dtypes("number").abs().max(axis=None) >= 0.1 else 8))
    unusual = result.loc[result["unusual"] != "", ["case", "unusual"]].itertuples(index=False)
    for line in by_cause(Problem(0, case, f"unlike the training data: {doubt}.") for case, doubt in unusual):
        show(line)
    if len(learned := result["case"][result["learned_from"] != ""]):
        show(
            f"The model has learned from {plural(len(learned), 'case')} here ({some(learned)}), so they do not test it."
        )
    return summaries.rows(result, "Predicted", out)


@app.command(sort_key=4)
def evaluate(
    run: RunPath,
    data: Data,
    /,
    *,
    out: Out,
    overwrite: Overwrite = False,
    device: Device = None,
    cache: CacheFolder = None,
    table: Table = None,
) -> None:
    """Test a frozen model on new patients."""
    summaries.run(voxwise.evaluate(run, data, out, overwrite=overwrite, device=device, cache=cache, **given(table)))


@app.command(sort_key=5)
def explain(
    run: RunPath,
    data: MaybeData = None,
    /,
    *,
    out: Out,
    target: Annotated[
        str | None, Parameter(name="--class", help="A class, or else higher or lower. Default: the answer.")
    ] = None,
    against: Annotated[Path | None, Parameter(help="Set this run's maps beside them.")] = None,
    method: Annotated[str, Parameter(help="integrated-gradients, or the papers' grad-cam.")] = "integrated-gradients",
    window: Annotated[
        str | None,
        Parameter(
            help="For CT: LEVEL,WIDTH or soft-tissue, lung, liver, brain, bone. Default: as suited the training cases.",
            allow_leading_hyphen=True,
        ),
    ] = None,
    overwrite: Overwrite = False,
    device: Device = None,
    table: Table = None,
) -> int:
    """Write heat maps that overlay the scans, and say what moved each answer."""
    chosen: dict[str, Any] = {"target": target, "against": against, "method": method, "window": window}
    result = voxwise.explain(run, data, out, overwrite=overwrite, device=device, **chosen, **given(table))
    return summaries.rows(result, "Explained", out)


@app.command(sort_key=6)
def compare(
    *runs: Annotated[Path, Parameter(help="Runs or external tests.")], out: Out, overwrite: Overwrite = False
) -> None:
    """Test whether runs on the same cases differ."""
    from voxwise.reporting.comparison_table import readable

    show_table(readable(voxwise.compare(runs, out, overwrite=overwrite)))
    show(f"\nP-values are after Holm's correction. Page: {out / 'comparison.html'}")


@app.command(sort_key=7)
def study(
    name: Annotated[str, Parameter(help="A shipped study or a TOML file.")],
    data: Data,
    /,
    *,
    out: Out,
    recipe: RecipeName = None,
    seeds: Annotated[list[int] | None, Parameter(consume_multiple=True, help="Such as 0 1 2.")] = None,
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
    """Train a grid of settings on shared folds, and write one table. Run it again to resume."""
    settings = given(table, crop, network, random, fitting, deciding)
    voxwise.study(
        name, data, out, recipe=recipe, seeds=seeds, overwrite=overwrite, device=device, cache=cache, **settings
    )
    show(f"\n{(out / 'study.md').read_text(encoding='utf-8')}\nCSV, Markdown and LaTeX: {out}")


importing = App(name="import", help="Turn a PACS export or a public data set into a table.", sort_key=8)
app.command(importing)


@importing.command
def dicom(
    folder: Path,
    /,
    *,
    out: Out,
    phase: Annotated[list[str] | None, Parameter(help="NAME=PATTERN, once a phase: arterial='*art*'.")] = None,
    labels: Annotated[Path | None, Parameter(help="Your label sheet, joined by patient.")] = None,
    patient: Annotated[str | None, Parameter(help="The sheet's patient column.")] = None,
    label: Annotated[str | None, Parameter(help="The sheet's label column.")] = None,
    overwrite: Overwrite = False,
) -> int:
    """A PACS export: a row for each study, with series assigned to phases."""
    table = voxwise.import_dicom(
        folder, out, phase=phase, labels=labels, patient=patient, label=label, overwrite=overwrite
    )
    return summaries.imported(table, out)


@importing.command
def lld_mmri(folder: Path, /, *, out: Out, overwrite: Overwrite = False) -> int:
    """LLD-MMRI, in any of its three layouts."""
    return summaries.imported(voxwise.import_lld_mmri(folder, out, overwrite=overwrite), out)


@importing.command
def lidc(folder: Path, /, *, out: Out, overwrite: Overwrite = False) -> int:
    """LIDC-IDRI from TCIA, with consensus masks."""
    return summaries.imported(voxwise.import_lidc(folder, out, overwrite=overwrite), out)


@app.command(sort_key=9)
def export(run: RunPath, /, *, out: Out, overwrite: Overwrite = False) -> None:
    """Write the calibrated ensemble as ONNX."""
    difference = voxwise.export(run, out, overwrite=overwrite)
    show(f"Wrote {out}, which agrees with PyTorch within {difference:.0e}. {out.name}.json describes its inputs.")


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
