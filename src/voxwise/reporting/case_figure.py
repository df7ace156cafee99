"""One case as a figure for a journal: three planes of each phase, plain and under its heat map."""

import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib import patheffects
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from voxwise.charts.style import styled
from voxwise.core.files import atomic
from voxwise.core.windows import GreyWindow
from voxwise.reporting.pictures import outline_edges

DPI = 300
_WIDTH, _MARGIN, _GAP, _LINE = 7.0, 0.08, 0.03, 0.17  # in inches; the width is that of a journal's two columns
_OUTLINE = "#00e5ff"
# Each plane's name, and the patient's side at its left, right, top and bottom edge.
_PLANES = (("axial", "RLAP"), ("coronal", "RLSI"), ("sagittal", "APSI"))
_HEAT = matplotlib.colormaps["inferno"](np.linspace(0.3, 1, 256))
_HEAT[:, 3] = 0.75 * np.clip(np.linspace(-0.1, 1.9, 256), 0, 1)  # weak evidence leaves the scan visible


@dataclass(frozen=True)
class Triptych:
    """Planes are (D, H, W) with one axis of length 1, in the order axial, coronal, sagittal."""

    caption: str
    voxels: Sequence[np.ndarray]
    outlines: Sequence[np.ndarray]
    spacing: np.ndarray
    window: GreyWindow
    inverted: bool = False  # PET is read dark on white
    heat: Sequence[np.ndarray] | None = None


@styled()
def write_case_figure(path: Path, title: str, triptychs: Sequence[Triptych], legend: str, anatomical: bool) -> None:
    """`legend` names the heat. Bare arrays are not `anatomical`, and so get no side marks and no scale bar."""
    across = 2 if len(triptychs) > 3 else 1
    side = ((_WIDTH - _MARGIN) / across - _MARGIN - 2 * _GAP) / 3
    title = textwrap.fill(title, 100)
    top, bottom = _MARGIN + _LINE * (title.count("\n") + 1.3), 0.5 if legend else _MARGIN
    height = top + math.ceil(len(triptychs) / across) * (side + _LINE + _GAP) + bottom
    figure = Figure((_WIDTH, height))
    figure.set_layout_engine("none")

    def place(left: float, down: float, width: float, tall: float) -> tuple[float, float, float, float]:
        return left / _WIDTH, 1 - (down + tall) / height, width / _WIDTH, tall / height

    figure.text(*place(_MARGIN, _MARGIN, 0, 0)[:2], title, va="top", weight="bold")
    for index, own in enumerate(triptychs):
        row, column = divmod(index, across)
        left, down = _MARGIN + column * (_WIDTH - _MARGIN) / across, top + row * (side + _LINE + _GAP) + _LINE
        caption = textwrap.shorten(own.caption, 130 // across, placeholder="…")
        figure.text(*place(left, down - _GAP, 0, 0)[:2], caption, va="bottom", size=7.5)
        field = max((np.array(plane.shape) * own.spacing).max() for plane in own.voxels)
        for axis in range(3):
            axes = figure.add_axes(place(left + axis * (side + _GAP), down, side, side))
            _draw_plane(axes, own, axis, field)
            if anatomical:
                _mark(axes, axis, field, size=7 if across == 1 else 5)
    if legend:
        axes = figure.add_axes(place(_WIDTH / 3, height - bottom + 0.05, _WIDTH / 3, 0.09))
        on_grey = ListedColormap(0.5 + _HEAT[:, 3:] * (_HEAT[:, :3] - 0.5))
        figure.colorbar(ScalarMappable(cmap=on_grey), axes, orientation="horizontal", ticks=[0, 0.5, 1])
        axes.tick_params(labelsize=6, length=2, pad=1)
        axes.set_xlabel(textwrap.shorten(legend, 130, placeholder="…"), size=7.5, labelpad=1)
    with atomic(path) as scratch:
        figure.savefig(scratch, dpi=DPI, pil_kwargs={"compress_level": 3})


def _draw_plane(axes: Axes, own: Triptych, axis: int, field: float) -> None:
    """In millimetres from the middle, with the head or the front at the top."""

    def flat(plane: np.ndarray) -> np.ndarray:
        return plane.squeeze(axis)[:: -1 if axis else 1]

    steps = np.delete(own.spacing, axis)
    tall, wide = steps * flat(own.voxels[axis]).shape / 2
    low, high = own.window
    grey = np.nan_to_num((flat(own.voxels[axis]) - low) / (high - low)).clip(0, 1)
    rgb = np.repeat((1 - grey if own.inverted else grey)[..., None], 3, axis=2)
    if own.heat is not None:
        colour = _HEAT[(255 * flat(own.heat[axis]).clip(0, 1)).round().astype(int)]
        rgb += colour[..., 3:] * (colour[..., :3] - rgb)
    axes.imshow((255 * rgb).round().astype(np.uint8), extent=(-wide, wide, tall, -tall), interpolation="bilinear")
    edges = outline_edges(flat(own.outlines[axis])) * steps[::-1] - (wide, tall)
    axes.add_collection(LineCollection(list(edges), colors=_OUTLINE, linewidths=0.5, capstyle="projecting"))
    axes.set(xlim=(-field / 2, field / 2), ylim=(field / 2, -field / 2), xticks=[], yticks=[], facecolor="black")
    axes.spines[:].set_visible(False)


def _mark(axes: Axes, axis: int, field: float, size: float) -> None:
    edged = [patheffects.withStroke(linewidth=size / 5, foreground="black")]

    def write(x: float, y: float, text: str, align: str) -> None:
        axes.text(
            x, y, text, transform=axes.transAxes, color="white", size=size, path_effects=edged, ha=align, va="center"
        )

    name, sides = _PLANES[axis]
    for letter, (x, y) in zip(sides, ((0.05, 0.5), (0.95, 0.5), (0.5, 0.94), (0.5, 0.05)), strict=True):
        write(x, y, letter, "center")
    write(0.03, 0.94, name, "left")
    length = scale_bar(field)
    edged_line = [patheffects.withStroke(linewidth=2.4, foreground="black")]
    ends = np.array([0.04 * field, 0.04 * field + length]) - field / 2
    axes.plot(ends, [0.46 * field] * 2, "w-", linewidth=1.4, solid_capstyle="butt", path_effects=edged_line)
    write(0.04, 0.1, f"{length:g} mm", "left")


def scale_bar(field: float) -> float:
    """The longest round length that is at most a third of the field."""
    decade = 10.0 ** math.floor(math.log10(field / 3))
    return max(step * decade for step in (1, 2, 5) if step * decade <= field / 3 * 1.000001)
