"""The look that all charts share."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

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


def new_axes(x: str, y: str, size: tuple[float, float] = (3.0, 2.9)) -> Axes:
    return Figure(size).add_subplot(xlabel=x, ylabel=y)


def as_svg(axes: Axes) -> str:
    text = io.StringIO()
    axes.figure.savefig(text, format="svg", metadata={"Date": None, "Creator": None})  # type: ignore[union-attr]
    return text.getvalue()


def short(name: str) -> str:
    """Also keeps matplotlib from hiding a name that begins with an underscore."""
    return (" " if name.startswith("_") else "") + (name if len(name) <= 26 else f"{name[:25]}…")


def unit_square(x: str, y: str) -> Axes:
    axes = new_axes(x, y)
    axes.plot([0, 1], [0, 1], color=GREY, linewidth=0.8, linestyle=":")
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    return axes
