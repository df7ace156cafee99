"""`report.html`: what a reader needs to judge a model."""

from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from voxwise.charts.learning import learning_curves
from voxwise.core.files import write_text
from voxwise.core.predictions import Predictions
from voxwise.reporting import methods
from voxwise.reporting.experts_table import experts_table, gain_in_words
from voxwise.reporting.pages import write_page
from voxwise.reporting.pictures import Picture
from voxwise.statistics.bootstrap import SPLIT_NAMES, with_interval
from voxwise.statistics.comparison import p_in_words
from voxwise.tasks.task import Chart, Task

_FEATURES_SHOWN = 10
_BASELINE_INPUTS = {
    "mask": "lesion volume and mean intensity",
    "box": "box size and the mean intensity at its centre",
    "none": "mean intensity",
}


@dataclass(frozen=True)
class Mistake:
    case: str
    truth: str
    answer: str
    pictures: list[Picture]
    shares: dict[str, float]  # of the decision, by expert
    reasons: list[str]


@dataclass(frozen=True)
class Findings:
    task: Task
    predictions: Predictions
    metrics: dict[str, Any]
    experts: dict[str, Any]
    cohort: pd.DataFrame
    record: dict[str, Any]
    operating_point: str
    baseline: Predictions | None
    baseline_region: str
    phases: dict[str, tuple[float, float | None]]  # the loss without it, and its APSM weight
    features: pd.DataFrame  # as in feature-importance.csv
    mistakes: list[Mistake]
    heat_maps: bool
    methods: str
    synthetic: bool
    external: bool


def write_report(folder: Path, findings: Findings) -> None:
    """Writes `report.html`, `report-shareable.html`, which names no case or patient, and `figures/`."""
    task, (split, main) = findings.task, findings.predictions.headline()
    baseline = findings.baseline.by("split")[split] if findings.baseline else None
    charts = task.charts(main, baseline)
    curves = _learning_charts(findings.record.get("history", []))
    for name, (svg, _) in (charts | curves).items():
        write_text(folder / "figures" / f"{name}.svg", svg)
    baseline_scores = task.scores(baseline) if baseline else None
    by_site = scores_by_site(main, findings.cohort, task)
    blended = len(findings.experts) > 1
    content = {
        "headline": _headline(findings, split, main),
        "verdict": _verdict(main, baseline, baseline_scores, findings),
        "operating_point": findings.operating_point,
        "experts": experts_table(findings.experts, split, task) if blended else None,
        "gain": gain_in_words(findings.experts, split, task) if blended else "",
        "heat_maps": findings.heat_maps,
        "split": split,
        "task": task,
        "figures": charts,
        "curves": curves,
        "baseline": baseline_scores,
        "sites": {f"{site} ({count} cases)": results for site, (count, results) in by_site.items()},
        "folds": ["undefined" if np.isnan(area) else f"{area:.3f}" for area in task.by_fold(main)]
        if split == "cv"
        else [],
        "features": findings.features[findings.features["mean_effect"] > 0][:_FEATURES_SHOWN].to_dict("records"),
        "errors": findings.mistakes,
        "cohort": cohort_counts(findings.cohort, task),
        "methods": f"{findings.methods} {methods.intervals(version('voxwise'))}",
    }
    content |= {name: getattr(findings, name) for name in ("metrics", "record", "phases", "synthetic", "external")}
    for name, shareable in (("report", False), ("report-shareable", True)):
        warnings = [item["text"] + ("" if shareable else item["cases"]) for item in findings.record["warnings"]]
        write_page(folder / f"{name}.html", "report", shareable=shareable, warnings=warnings, **content)


def scores_by_site(predictions: Predictions, cohort: pd.DataFrame, task: Task) -> dict[str, tuple[int, dict[str, Any]]]:
    sites = predictions.table["case"].map(cohort.set_index("case")["site"]).replace("", "no site")
    parts = Predictions(predictions.table.assign(site=sites), predictions.classes).by("site")
    return {site: (len(part), task.scores(part)) for site, part in parts.items()} if len(parts) > 1 else {}


def cohort_counts(cohort: pd.DataFrame, task: Task | None) -> pd.DataFrame:
    names = {"": "All", "train": "Training", **SPLIT_NAMES}
    parts = {title: part for split, title in names.items() if len(part := cohort[cohort["split"] == split])}
    sizes = [[title, len(part), part["patient"].nunique()] for title, part in parts.items()]
    facts = pd.DataFrame([task.summary(list(part["label"])) if task else {} for part in parts.values()])
    return pd.concat([pd.DataFrame(sizes, columns=["Part", "Cases", "Patients"]), facts], axis=1)


def _headline(findings: Findings, split: str, main: Predictions) -> str:
    where = {"cv": "In cross-validation on", "val": "On the tuning data,", "test": "On a held-out test of"}[split]
    task = findings.task
    area = findings.metrics[split][task.main_metric]
    return (
        f"{'On an external test of' if findings.external else where} {len(main):,} {'synthetic ' * findings.synthetic}"
        f"cases from {main.table['patient'].nunique():,} patients, "
        + (
            f"the outcomes were all alike, so {task.metric_names[task.main_metric]} is undefined."
            if area["value"] is None
            else f"the model {task.achievement} of {with_interval(area)}."
        )
    )


def _verdict(main: Predictions, baseline: Predictions | None, scores: dict[str, Any] | None, findings: Findings) -> str:
    region = findings.baseline_region
    if baseline is None or scores is None:
        return f"The plain baseline cannot be scored, since it needs a {region} for every case."
    difference = findings.task.difference(main, baseline)
    low, high = difference.estimate["low"], difference.estimate["high"]
    if low is None or high is None:
        return ""
    outcome = "is better" if low > 0 else "is worse" if high < 0 else "has not been shown to add anything"
    regression, value = findings.task.words.regression, with_interval(scores[findings.task.main_metric])
    return (
        f"A plain baseline, {regression} on {_BASELINE_INPUTS[region]}, reaches {value}. "
        f"The model {outcome}: the difference is {with_interval(difference.estimate, signed=True)}, "
        f"{p_in_words(difference.p)} ({difference.test})."
    )


def _learning_charts(history: list[Any]) -> dict[str, Chart]:
    if not history:
        return {}
    losses = {"loss": "Training (augmented)", "held_out_loss": "Held out"}
    charts = {"loss": (learning_curves(history, losses, "Loss"), "Loss, a line for each network.")}
    for key, title in (("held_out_auc", "AUC"), ("held_out_concordance", "concordance")):
        if any(epoch.get(key) is not None for fold in history for epoch in fold):
            curves = learning_curves(history, {key: "Held out"}, title)
            charts[key.replace("_", "-")] = curves, f"Each network's own {title} on its held-out cases."
    return charts
