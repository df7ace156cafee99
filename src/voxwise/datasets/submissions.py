"""Predictions in the forms that public benchmarks ask for."""

from pathlib import Path

import pandas as pd

from voxwise.core.errors import InputError, some
from voxwise.core.files import file_name, write_text
from voxwise.core.predictions import Predictions
from voxwise.datasets.lld_mmri import CLASSES
from voxwise.io.run import Run, write_json


def write_medmnist_results(run: Run, stem: str, official_classes: tuple[str, ...], name: str) -> None:
    """One file a split, named and laid out as MedMNIST's evaluator does it."""
    for split, part in Predictions.of(run.predictions).by("split").items():
        if split != "cv" and "argmax_accuracy" in run.metrics[split]:
            auc, accuracy = (run.metrics[split][metric]["value"] for metric in ("auc", "argmax_accuracy"))
            scores = Predictions(part.table, official_classes).probabilities
            table = pd.DataFrame(scores, index=part.table["case"].str.removeprefix(f"{split}-"))
            file = f"{stem}_{split}_[AUC]{auc:.3f}_[ACC]{accuracy:.3f}@{file_name(name)}.csv"
            write_text(run.path / "medmnist" / file, table.to_csv(header=False, lineterminator="\n"))


def check_lld_mmri_classes(classes: tuple[str, ...]) -> None:
    if not classes or not set(classes) <= set(CLASSES):
        raise InputError(
            f"JSON output is the LLD-MMRI challenge's, whose classes are {some(CLASSES)}. "
            f"This model's are {some(classes) or 'none'}; write a .csv."
        )


def write_lld_mmri_submission(table: pd.DataFrame, path: Path) -> None:
    """Classes go by the challenge's numbers, whatever their order in the model."""
    entries = [
        {
            "image_id": row["case"],
            "prediction": CLASSES.index(row["predicted"]),
            "score": [row.get(f"p_{name}", 0.0) for name in CLASSES],
        }
        for row in table[table["error"] == ""].to_dict("records")
    ]
    write_json(path, entries)
