"""How training went."""

import numpy as np

from voxwise.charts.style import COLOURS, as_svg, new_axes, styled


@styled()
def learning_curves(histories: list[list[dict[str, float]]], measures: dict[str, str], title: str) -> str:
    """One line for each network and measure."""
    axes = new_axes("Epoch", title)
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
    return as_svg(axes)
