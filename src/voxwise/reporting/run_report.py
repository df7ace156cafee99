"""`report.html`: what a reader needs to judge a model."""

from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from voxwise.core.files import write_text
from voxwise.core.predictions import Predictions
from voxwise.reporting import figures, methods
from voxwise.reporting.experts_table import experts_table, gain_in_words
from voxwise.reporting.pages import write_page
from voxwise.reporting.pictures import Picture
from voxwise.statistics.comparison import auc_difference, fold_aucs, p_text
from voxwise.statistics.metrics import SPLIT_NAMES, score, with_interval

_FEATURES_SHOWN = 10
_BASELINE_INPUTS = {
    "mask": "lesion volume and mean intensity",
    "box": "box size and the mean intensity at its centre",
    "none": "mean intensity",
}


@dataclass(frozen=True)
class Mistake:
    case: str
    label: str
    predicted: str
    probability: float
    pictures: list[Picture]
    shares: dict[str, float]  # of the decision, by expert
    reasons: list[str]


@dataclass(frozen=True)
class Findings:
    predictions: Predictions
    metrics: dict[str, Any]
    experts: dict[str, Any]
    cohort: pd.DataFrame
    record: dict[str, Any]
    operating_point: str
    baseline: Predictions | None
    baseline_region: str
    phases: dict[str, tuple[float, float | None]]  # the fall in probability without it, and its APSM weight
    features: pd.DataFrame  # as in feature-importance.csv
    mistakes: list[Mistake]
    heat_maps: bool
    methods: str
    synthetic: bool
    external: bool


def write_report(folder: Path, findings: Findings) -> None:
    """Writes `report.html`, `report-shareable.html`, which names no case or patient, and `figures/`."""
    split, main = findings.predictions.headline()
    baseline = findings.baseline.by("split")[split] if findings.baseline else None
    charts = _charts(main, baseline, findings.record.get("history", []))
    for name, (svg, _) in charts.items():
        write_text(folder / "figures" / f"{name}.svg", svg)
    baseline_scores = score(baseline) if baseline else None
    by_site = scores_by_site(main, findings.cohort)
    blended = len(findings.experts) > 1
    content = {
        "headline": _headline(findings, split, main),
        "verdict": _verdict(main, baseline, baseline_scores, findings),
        "operating_point": findings.operating_point,
        "experts": experts_table(findings.experts, split) if blended else None,
        "gain": gain_in_words(findings.experts, split) if blended else "",
        "heat_maps": findings.heat_maps,
        "split": split,
        "classes": main.classes,
        "figures": charts,
        "baseline": baseline_scores,
        "sites": {f"{site} ({count} cases)": results for site, (count, results) in by_site.items()},
        "folds": ["undefined" if np.isnan(area) else f"{area:.3f}" for area in fold_aucs(main)]
        if split == "cv"
        else [],
        "features": findings.features[:_FEATURES_SHOWN].to_dict("records"),
        "errors": findings.mistakes,
        "cohort": cohort_counts(findings.cohort, main.classes),
        "methods": f"{findings.methods} {methods.intervals(version('voxwise'))}",
    }
    content |= {name: getattr(findings, name) for name in ("metrics", "record", "phases", "synthetic", "external")}
    for name, shareable in (("report", False), ("report-shareable", True)):
        warnings = [item["text"] + ("" if shareable else item["cases"]) for item in findings.record["warnings"]]
        write_page(folder / f"{name}.html", "report", shareable=shareable, warnings=warnings, **content)


def scores_by_site(predictions: Predictions, cohort: pd.DataFrame) -> dict[str, tuple[int, dict[str, Any]]]:
    sites = predictions.table["case"].map(cohort.set_index("case")["site"]).replace("", "no site")
    parts = Predictions(predictions.table.assign(site=sites), predictions.classes).by("site")
    return {site: (len(part), score(part)) for site, part in parts.items()} if len(parts) > 1 else {}


def cohort_counts(cohort: pd.DataFrame, classes: tuple[str, ...]) -> pd.DataFrame:
    names = {"": "All", "train": "Training", **SPLIT_NAMES}
    rows = [
        [title, len(part), part["patient"].nunique(), *((part["label"] == name).sum() for name in classes)]
        for split, title in names.items()
        if len(part := cohort[cohort["split"] == split])
    ]
    return pd.DataFrame(rows, columns=["Part", "Cases", "Patients", *classes])


def _headline(findings: Findings, split: str, main: Predictions) -> str:
    where = {"cv": "In cross-validation on", "val": "On the tuning data,", "test": "On a held-out test of"}[split]
    classes = main.classes
    task = f"told {classes[1]} from {classes[0]}" if len(classes) == 2 else f"told {len(classes)} classes apart"
    area = findings.metrics[split]["auc"]
    return (
        f"{'On an external test of' if findings.external else where} {len(main):,} {'synthetic ' * findings.synthetic}"
        f"cases from {main.table['patient'].nunique():,} patients, "
        + (
            "only one class was present, so the AUC is undefined."
            if area["value"] is None
            else f"the model {task} with an AUC of {with_interval(area)}."
        )
    )


def _verdict(main: Predictions, baseline: Predictions | None, scores: dict[str, Any] | None, findings: Findings) -> str:
    region = findings.baseline_region
    if baseline is None or scores is None:
        return f"The plain baseline cannot be scored, since it needs a {region} for every case."
    difference = auc_difference(main, baseline)
    low, high = difference.estimate["low"], difference.estimate["high"]
    if low is None or high is None:
        return ""
    outcome = "is better" if low > 0 else "is worse" if high < 0 else "has not been shown to add anything"
    p = p_text(difference.p)
    return (
        f"A plain baseline, logistic regression on {_BASELINE_INPUTS[region]}, reaches {with_interval(scores['auc'])}. "
        f"The model {outcome}: the difference is {with_interval(difference.estimate, signed=True)}, "
        f"p {p if p.startswith('<') else f'= {p}'} ({difference.test})."
    )


def _charts(main: Predictions, baseline: Predictions | None, history: list[Any]) -> dict[str, tuple[str, str]]:
    """Each chart's SVG and caption, by its file name."""
    models = {"Model": main} | ({"Baseline": baseline} if baseline else {})
    binary = len(main.classes) == 2
    charts = {
        "confusion": (figures.confusion_matrix(main), "Cases by true and predicted class."),
        "reliability": (
            figures.reliability(main),
            "Calibration: well-calibrated probabilities lie on the diagonal.",
        ),
    }
    if len(set(main.labels)) > 1:
        charts["roc"] = (
            figures.roc_of_models(models),
            f"ROC curves{'' if binary else ', averaged over classes'}, with each AUC.",
        )
        if binary:
            charts["decision-curve"] = (
                figures.decision_curve(models),
                "Decision curve: the gain from acting at each threshold.",
            )
        else:
            charts["roc-by-class"] = figures.roc_of_classes(main), "Each class against the rest."
    if history:
        losses = {"loss": "Training (augmented)", "held_out_loss": "Held out"}
        charts["loss"] = figures.learning_curves(history, losses, "Loss"), "Loss, a line for each network."
    if any(epoch.get("held_out_auc") is not None for fold in history for epoch in fold):
        charts["held-out-auc"] = (
            figures.learning_curves(history, {"held_out_auc": "Held out"}, "AUC"),
            "Each network's own AUC on its held-out cases.",
        )
    return charts
