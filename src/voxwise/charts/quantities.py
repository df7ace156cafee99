"""Charts of a predicted number against the true one."""

from typing import Any

import numpy as np

from voxwise.charts.style import COLOURS, GREY, as_svg, new_axes, short, styled
from voxwise.statistics.quantities import limits_of_agreement

_DOTS: dict[str, Any] = {"marker": "o", "linestyle": "none", "markersize": 3, "markeredgewidth": 0, "alpha": 0.7}


@styled()
def against_truth(true: np.ndarray, predicted: np.ndarray, missed: np.ndarray, name: str) -> str:
    """`missed` marks the cases that lie outside their prediction interval."""
    axes = new_axes(f"True {short(name)}", f"Predicted {short(name)}")
    ends = [min(true.min(), predicted.min()), max(true.max(), predicted.max())]
    axes.plot(ends, ends, color=GREY, linewidth=0.8, linestyle=":")
    axes.plot(true[~missed], predicted[~missed], color=COLOURS[0], **_DOTS)
    if missed.any():
        axes.plot(true[missed], predicted[missed], color=COLOURS[1], label="Outside its interval", **_DOTS)
        axes.legend(loc="upper left", handletextpad=0)
    return as_svg(axes)


@styled()
def bland_altman(true: np.ndarray, predicted: np.ndarray) -> str:
    axes = new_axes("Mean of predicted and true", "Predicted less true")
    axes.plot((true + predicted) / 2, predicted - true, color=COLOURS[0], **_DOTS)
    levels = limits_of_agreement(predicted - true, np.ones((1, len(true))))
    for (level,), line in zip(levels, ("--", "-", "--"), strict=True):
        if np.isfinite(level):
            axes.axhline(level, color=GREY, linewidth=0.8, linestyle=line)
            axes.text(1, level, f"   {level:+.3g}", transform=axes.get_yaxis_transform(), va="center", size=8)
    return as_svg(axes)
