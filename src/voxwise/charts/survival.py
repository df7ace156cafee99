"""Charts of times to an event."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from voxwise.charts.style import COLOURS, as_svg, styled, unit_square
from voxwise.statistics.survival import FollowUp

_CASES_A_BIN, _MOST_BINS = 40, 5


@styled()
def kaplan_meier(groups: dict[str, FollowUp], unit: str) -> str:
    """With 95% bands, a tick for each censored patient, and the numbers at risk below."""
    axes, table = Figure((4.2, 3.6)).subplots(2, sharex=True, height_ratios=(6, 1))
    last = max(own.time.max() for own in groups.values())
    ticks = [tick for tick in MaxNLocator(5).tick_values(0, last) if 0 <= tick <= last]
    for row, ((name, own), colour) in enumerate(zip(groups.items(), COLOURS, strict=False)):
        times, censored = np.unique(np.append(0, own.time)), own.time[~own.event]
        axes.step(times, own.survival(times), where="post", color=colour, label=name)
        axes.fill_between(times, *own.survival_interval(times), step="post", color=colour, alpha=0.15, linewidth=0)
        axes.plot(censored, own.survival(censored), "|", color=colour, markersize=4, markeredgewidth=0.6)
        for tick in ticks:
            table.text(tick, row, str((own.time >= tick).sum()), ha="center", va="center", color=colour, size=8)
    axes.set(
        ylabel="Share without the event", ylim=(0, 1.02), xticks=ticks, xlabel=f"Time ({unit})" if unit else "Time"
    )
    axes.tick_params(labelbottom=True)
    axes.legend()
    table.set_yticks(range(len(groups)), list(groups), size=8)
    table.set_ylim(len(groups) - 0.5, -0.5)
    table.set_title("Number at risk", loc="left", size=8, pad=2)
    table.tick_params(length=0, labelbottom=False, pad=6)
    table.spines[:].set_visible(False)
    return as_svg(axes)


@styled()
def survival_calibration(follow_up: FollowUp, stated: np.ndarray, horizon: float, when: str) -> str:
    """Cases in equal-sized bins of predicted survival, each against its Kaplan-Meier estimate."""
    axes, points = unit_square(f"Predicted survival to {when}", "Observed (Kaplan-Meier)"), []
    for rows in np.array_split(stated.argsort(), np.clip(len(stated) // _CASES_A_BIN, 1, _MOST_BINS)):
        own = follow_up.take(rows)
        if own.reaches(horizon):
            points.append((stated[rows].mean(), own.survival(horizon)))
            axes.vlines(stated[rows].mean(), *own.survival_interval(horizon), color=COLOURS[0], alpha=0.4)
    axes.plot(*np.reshape(points, (-1, 2)).T, "o-", color=COLOURS[0], markersize=4)
    return as_svg(axes)
