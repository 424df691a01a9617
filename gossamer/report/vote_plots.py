"""Plots of checks on votes."""

from typing import TYPE_CHECKING

import numpy as np

from gossamer.evaluation.upvotes import BINS, LEAST_VOTES, UpvoteCheck
from gossamer.report.figures import COLOURS, OBSERVED, new_figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot_upvote_check(check: UpvoteCheck) -> "Figure":
    """Plot each side's histogram of upvote shares over the predictive mean and 90% band."""
    figure, axes = new_figure(len(check.sides))
    edges = np.linspace(0, 1, BINS + 1)
    for panel, (name, side) in zip(axes, check.sides.items(), strict=True):
        observed, drawn = side.histograms
        low, high = np.quantile(drawn, [0.05, 0.95], axis=0)
        band = {"fill": True, "color": COLOURS[0], "alpha": 0.25, "label": "90% band"}
        panel.stairs(high, edges, baseline=low, **band)
        panel.stairs(drawn.mean(axis=0), edges, baseline=None, color=COLOURS[0], label="predicted")
        panel.plot(edges[1:] - 0.5 / BINS, observed, "o", ms=4, color=OBSERVED, label="observed")
        panel.set(
            title=f"{name.capitalize()}s: {'fits' if side.passed else 'misfit'}, "
            f"distance {side.distance:.3f}",
            xlabel="share of upvotes",
            ylabel=f"{name}s with {LEAST_VOTES} votes or more",
            xlim=(0, 1),
            ylim=(0, 1.1 * max(high.max(), observed.max())),
        )
        for axis in (panel.xaxis, panel.yaxis):
            axis.set_major_formatter("{x:.0%}")
        panel.legend(frameon=False, fontsize="small")
    return figure
