"""Charts of classes and their probabilities."""

from typing import Any

import numpy as np
from scipy import stats
from sklearn.metrics import roc_curve

from voxwise.charts.style import COLOURS, GREY, INK, as_svg, new_axes, short, styled, unit_square
from voxwise.core.predictions import Predictions
from voxwise.statistics.metrics import auc, confusion


def _curve(predictions: Predictions, index: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """One class against the rest or, with no `index`, the mean of those curves."""
    labels, probabilities = predictions.labels, predictions.probabilities
    if index is None and len(predictions.classes) > 2:
        rates = np.linspace(0, 1, 401)
        found = np.mean([np.interp(rates, *_curve(predictions, k)) for k in np.unique(labels)], axis=0)
        return np.append(0, rates), np.append(0, found)
    index = 1 if index is None else index
    return roc_curve(labels == index, probabilities[:, index])[:2]


@styled()
def roc_of_models(models: dict[str, Predictions]) -> str:
    axes = unit_square("1 - specificity", "Sensitivity")
    for name, predictions in models.items():
        area = auc(predictions.labels, predictions.probabilities)
        axes.plot(*_curve(predictions), linewidth=1.6, label=f"{short(name)} ({area:.3f})")
    axes.legend(loc="lower right")
    return as_svg(axes)


@styled()
def roc_of_cuts(predictions: Predictions) -> str:
    """Of ordered classes: each one and those above it, against those below."""
    axes, labels = unit_square("1 - specificity", "Sensitivity"), predictions.labels
    for cut in range(labels.min() + 1, labels.max() + 1):
        curve = roc_curve(labels >= cut, predictions.probabilities[:, cut:].sum(axis=1))[:2]
        axes.plot(*curve, linewidth=1.6, label=f"{short(predictions.classes[cut])} or above")
    axes.legend(loc="lower right")
    return as_svg(axes)


@styled()
def roc_of_classes(predictions: Predictions) -> str:
    axes = unit_square("1 - specificity", "Sensitivity")
    for index in np.unique(predictions.labels):
        axes.plot(*_curve(predictions, index), linewidth=1.6, label=short(predictions.classes[index]))
    axes.legend(loc="lower right")
    return as_svg(axes)


@styled()
def confusion_matrix(predictions: Predictions) -> str:
    counts, names = confusion(predictions), list(map(short, predictions.classes))
    grown = max(len(names) - 7, 0) * 0.25
    axes = new_axes("Predicted", "True", (3.0 + grown, 2.9 + grown))
    shares = counts / counts.sum(axis=1, keepdims=True).clip(1)
    axes.pcolormesh(shares, cmap="Blues", vmin=0, vmax=1, edgecolors="white")
    for (row, column), count in np.ndenumerate(counts):
        if count or len(names) < 12:
            axes.text(
                column + 0.5,
                row + 0.5,
                str(count),
                ha="center",
                va="center",
                color="white" if shares[row, column] > 0.55 else INK,
            )
    slanted: dict[str, Any] = (
        {"rotation": 35, "ha": "right", "rotation_mode": "anchor"} if len("".join(names)) > 18 else {}
    )
    axes.set_xticks(np.arange(len(names)) + 0.5, names, **slanted)
    axes.set_yticks(np.arange(len(names)) + 0.5, names)
    axes.invert_yaxis()
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return as_svg(axes)


@styled()
def reliability(predictions: Predictions) -> str:
    """Cases in equal-sized bins, with Jeffreys intervals. With more than two classes, for the likeliest class."""
    probabilities, labels = predictions.probabilities, predictions.labels
    if len(predictions.classes) == 2:
        axes = unit_square(f"Predicted probability of {short(predictions.classes[1])}", "Observed share")
        stated, happened = probabilities[:, 1], labels == 1
    else:
        axes = unit_square("Probability of the likeliest class", "Share that were right")
        stated, happened = probabilities.max(axis=1), probabilities.argmax(axis=1) == labels
    bins = np.array_split(stated.argsort(), min(max(len(stated) // 25, 1), 10))
    centres, hits, sizes = np.array([(stated[rows].mean(), happened[rows].sum(), len(rows)) for rows in bins]).T
    axes.vlines(centres, *stats.beta.interval(0.95, hits + 0.5, sizes - hits + 0.5), color=COLOURS[0], alpha=0.4)
    axes.plot(centres, hits / sizes, "o-", color=COLOURS[0], markersize=4)
    return as_svg(axes)


def net_benefit(positive: np.ndarray, treated: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Vickers and Elkin (2006). `treated` is (thresholds, cases)."""
    return (treated & positive).mean(axis=1) - (treated & ~positive).mean(axis=1) * thresholds / (1 - thresholds)


@styled()
def decision_curve(models: dict[str, Predictions]) -> str:
    axes, thresholds = new_axes("Threshold probability", "Net benefit"), np.linspace(0.01, 0.95, 95)
    for name, predictions in models.items():
        positive = predictions.labels == 1
        treated = predictions.probabilities[:, 1] >= thresholds[:, None]
        axes.plot(thresholds, net_benefit(positive, treated, thresholds), linewidth=1.6, label=short(name))
    axes.plot(
        thresholds,
        net_benefit(positive, np.ones_like(treated), thresholds),
        color=GREY,
        linewidth=1,
        label="Act on all",
    )
    axes.axhline(0, color=GREY, linewidth=1, linestyle=":", label="Act on none")
    axes.set(xlim=(0, 1), ylim=(-0.1 * positive.mean(), 1.35 * positive.mean()))
    axes.legend(ncols=2, loc="upper center")
    return as_svg(axes)
