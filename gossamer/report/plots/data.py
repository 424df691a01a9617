"""Plots of the data itself."""

import numpy as np
from matplotlib.figure import Figure

from gossamer.data import DataLike
from gossamer.errors import GossamerError
from gossamer.io.reader import as_interactions
from gossamer.report.figures import COLOURS, new_figure, plain_log

_MOST_BARS = 25


def plot_activity(data: DataLike) -> Figure:
    """Plot the share of the users, and of the items, that have at least each number of edges."""
    data = as_interactions(data)
    if not len(data):
        raise GossamerError("The data has no edges.")
    figure, (panel,) = new_figure()
    for name, degrees in (("users", data.user_degrees), ("items", data.item_degrees)):
        levels, counts = np.unique(degrees[degrees > 0], return_counts=True)
        shares = 100 * np.cumsum(counts[::-1])[::-1] / len(degrees)
        marker = "o" if len(levels) < _MOST_BARS else ""
        panel.plot(levels, shares, marker=marker, ms=4, drawstyle="steps-pre", label=name)
    panel.set(xscale="log", yscale="log", xlabel="edges", ylabel="% with at least so many")
    plain_log(panel.xaxis)
    plain_log(panel.yaxis)
    panel.legend(frameon=False)
    return figure


def plot_values(data: DataLike) -> Figure:
    """Plot how often each vote, rating or count occurs."""
    data = as_interactions(data)
    if data.kind == "binary" or not len(data):
        raise GossamerError("The data has no values to plot.")
    figure, (panel,) = new_figure()
    levels, counts = np.unique(data.values, return_counts=True)
    if data.kind == "votes":
        names = np.array(["down", "pass", "up"])[levels.astype(int) + 1]
        colours = np.array([COLOURS[1], COLOURS[6], COLOURS[0]])[levels.astype(int) + 1]
        bars = panel.bar(names, counts, 0.6, color=colours)
        panel.bar_label(bars, [f"{count / len(data):.1%}" for count in counts], padding=2)
        panel.set_xlim(len(levels) / 2 - 2, len(levels) / 2 + 1)
    elif data.kind == "counts" and levels[-1] > _MOST_BARS:
        panel.loglog(levels, counts, "o", ms=3)
        plain_log(panel.xaxis)
        plain_log(panel.yaxis)
    elif data.kind == "weights" and len(levels) > _MOST_BARS:
        panel.hist(levels, np.geomspace(levels[0], levels[-1], _MOST_BARS), weights=counts)
        panel.set_xscale("log")
        plain_log(panel.xaxis)
    elif len(levels) <= _MOST_BARS:
        panel.bar(levels, counts, 0.8 * np.diff(levels).min(initial=max(np.ptp(levels), 1)))
        if len(levels) <= _MOST_BARS // 2:
            panel.set_xticks(levels, [f"{level:.4g}" for level in levels])
    else:
        panel.hist(levels, _MOST_BARS, weights=counts)
    if panel.get_yscale() == "linear":
        panel.locator_params(axis="y", integer=True)
        panel.yaxis.set_major_formatter("{x:,.0f}")
    panel.margins(y=0.1)
    panel.set(xlabel=data.kind[:-1], ylabel="edges")
    return figure
