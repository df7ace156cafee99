"""Charts, as SVG text."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from scipy import stats
from sklearn.metrics import roc_curve

from voxwise.core.predictions import Predictions
from voxwise.statistics.metrics import auc, confusion

INK, GREY = "#1d2733", "#8a94a0"
# Okabe and Ito's colours, which readers with a colour deficiency can tell apart.
COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999933"]

_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a class named with dollar signs stays text
    "svg.fonttype": "none",
    "svg.hashsalt": "voxwise",
    "font.size": 9,
    "text.color": INK,
    "axes.edgecolor": GREY,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": cycler(linestyle=["-", "--", ":"]) * cycler(color=COLOURS),
    "legend.frameon": False,
    "legend.fontsize": 8,
    "figure.constrained_layout.use": True,
}


@contextmanager
def styled() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|constrained_layout")  # the reader's own fonts draw SVG text
        yield


def _axes(x: str, y: str, size: tuple[float, float] = (3.0, 2.9)) -> Axes:
    return Figure(size).add_subplot(xlabel=x, ylabel=y)


def _svg(axes: Axes) -> str:
    text = io.StringIO()
    axes.figure.savefig(text, format="svg", metadata={"Date": None, "Creator": None})  # type: ignore[union-attr]
    return text.getvalue()


def _short(name: str) -> str:
    """Also keeps matplotlib from hiding a name that begins with an underscore."""
    return (" " if name.startswith("_") else "") + (name if len(name) <= 26 else f"{name[:25]}…")


def _square(x: str, y: str) -> Axes:
    axes = _axes(x, y)
    axes.plot([0, 1], [0, 1], color=GREY, linewidth=0.8, linestyle=":")
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    return axes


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
    axes = _square("1 - specificity", "Sensitivity")
    for name, predictions in models.items():
        area = auc(predictions.labels, predictions.probabilities)
        axes.plot(*_curve(predictions), linewidth=1.6, label=f"{_short(name)} ({area:.3f})")
    axes.legend(loc="lower right")
    return _svg(axes)


@styled()
def roc_of_classes(predictions: Predictions) -> str:
    axes = _square("1 - specificity", "Sensitivity")
    for index in np.unique(predictions.labels):
        axes.plot(*_curve(predictions, index), linewidth=1.6, label=_short(predictions.classes[index]))
    axes.legend(loc="lower right")
    return _svg(axes)


@styled()
def confusion_matrix(predictions: Predictions) -> str:
    counts, names = confusion(predictions), list(map(_short, predictions.classes))
    grown = max(len(names) - 7, 0) * 0.25
    axes = _axes("Predicted", "True", (3.0 + grown, 2.9 + grown))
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
    return _svg(axes)


@styled()
def learning_curves(histories: list[list[dict[str, float]]], measures: dict[str, str], title: str) -> str:
    """One line for each network and measure."""
    axes = _axes("Epoch", title)
    for (measure, name), colour in zip(measures.items(), COLOURS[2 - len(measures) :], strict=False):
        for fold, history in enumerate(histories):
            points = np.array([(epoch["epoch"], epoch[measure]) for epoch in history if epoch.get(measure) is not None])
            if len(points):
                axes.plot(
                    *points.T,
                    ".-",
                    color=colour,
                    alpha=0.7,
                    linewidth=1,
                    markersize=2,
                    label=None if fold else name,
                )
    axes.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    if axes.get_legend_handles_labels()[0]:
        axes.legend()
    return _svg(axes)


@styled()
def reliability(predictions: Predictions) -> str:
    """Cases in equal-sized bins, with Jeffreys intervals. With more than two classes, for the likeliest class."""
    probabilities, labels = predictions.probabilities, predictions.labels
    if len(predictions.classes) == 2:
        axes = _square(f"Predicted probability of {_short(predictions.classes[1])}", "Observed share")
        stated, happened = probabilities[:, 1], labels == 1
    else:
        axes = _square("Probability of the likeliest class", "Share that were right")
        stated, happened = probabilities.max(axis=1), probabilities.argmax(axis=1) == labels
    bins = np.array_split(stated.argsort(), min(max(len(stated) // 25, 1), 10))
    centres, hits, sizes = np.array([(stated[rows].mean(), happened[rows].sum(), len(rows)) for rows in bins]).T
    axes.vlines(centres, *stats.beta.interval(0.95, hits + 0.5, sizes - hits + 0.5), color=COLOURS[0], alpha=0.4)
    axes.plot(centres, hits / sizes, "o-", color=COLOURS[0], markersize=4)
    return _svg(axes)


def net_benefit(positive: np.ndarray, treated: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Vickers and Elkin (2006). `treated` is (thresholds, cases)."""
    return (treated & positive).mean(axis=1) - (treated & ~positive).mean(axis=1) * thresholds / (1 - thresholds)


@styled()
def decision_curve(models: dict[str, Predictions]) -> str:
    axes, thresholds = _axes("Threshold probability", "Net benefit"), np.linspace(0.01, 0.95, 95)
    for name, predictions in models.items():
        positive = predictions.labels == 1
        treated = predictions.probabilities[:, 1] >= thresholds[:, None]
        axes.plot(thresholds, net_benefit(positive, treated, thresholds), linewidth=1.6, label=_short(name))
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
    return _svg(axes)
