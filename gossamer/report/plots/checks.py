"""Plots of predictive checks: an observed histogram, over the mean and band of its replicates."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gossamer.evaluation.checks import PredictiveCheck
from gossamer.evaluation.degrees_result import DegreeCheck, SideCheck
from gossamer.evaluation.upvotes import BINS, LEAST_VOTES, UpvoteCheck
from gossamer.report.figures import BAND, COLOURS, DOTS, new_figure, plain_log


def _panels(check: PredictiveCheck) -> tuple[Figure, list[Any]]:
    """Return a panel for each side, with its outcome as the title."""
    figure, axes = new_figure(len(check.sides))
    for panel, (name, side) in zip(axes, check.sides.items(), strict=True):
        outcome = "misfit" if check.fails(side) else "fits"
        panel.set_title(f"{name.capitalize()}s: {outcome}, distance {side.distance:.3f}")
    return figure, axes


def plot_degrees(check: DegreeCheck) -> Figure:
    """Plot each side's observed degrees over the predictive mean and 90% band, on log-log axes."""
    figure, axes = _panels(check)
    for panel, (name, side) in zip(axes, check.sides.items(), strict=True):
        draw_degrees(panel, side, name)
    return figure


def draw_degrees(panel: Axes, side: SideCheck, name: str) -> None:
    """Draw one side of a check on matplotlib axes. `name` is "user" or "item"."""
    low, high = np.quantile(side.predicted, [0.05, 0.95], axis=0)
    panel.fill_between(side.starts, low, high, **BAND)
    panel.plot(side.starts, side.predicted.mean(axis=0), color=COLOURS[0], label="predicted")
    panel.plot(side.starts, side.observed, **DOTS, label="observed")
    degree_axes(panel, name, max(high.max(), side.observed.max()))


def degree_axes(panel: Axes, name: str, most: float) -> None:
    """Set up the axes of a histogram of degrees, whose fullest bin holds `most`."""
    panel.set_xscale("log")
    plain_log(panel.xaxis)
    # Linear below 1, so that an empty bin is shown.
    panel.set_yscale("symlog", linthresh=1, linscale=0.4)
    panel.yaxis.set_major_formatter("{x:,.0f}")
    panel.set(xlabel="degree (bins 1, 2-3, 4-7, ...)", ylabel=f"{name}s", ylim=(0, 2 * most))
    panel.legend(frameon=False, fontsize="small")


def plot_upvote_check(check: UpvoteCheck) -> Figure:
    """Plot each side's histogram of upvote shares over the predictive mean and 90% band."""
    (figure, axes), edges = _panels(check), np.linspace(0, 1, BINS + 1)
    for panel, (name, side) in zip(axes, check.sides.items(), strict=True):
        observed, drawn = side.histograms
        low, high = np.quantile(drawn, [0.05, 0.95], axis=0)
        panel.stairs(high, edges, baseline=low, fill=True, **BAND)
        panel.stairs(drawn.mean(axis=0), edges, baseline=None, color=COLOURS[0], label="predicted")
        panel.plot(edges[1:] - 0.5 / BINS, observed, **DOTS, label="observed")
        panel.set(xlabel="share of upvotes", ylabel=f"{name}s with {LEAST_VOTES} votes or more")
        panel.set(xlim=(0, 1), ylim=(0, 1.1 * max(high.max(), observed.max())))
        for axis in (panel.xaxis, panel.yaxis):
            axis.set_major_formatter("{x:.0%}")
        panel.legend(frameon=False, fontsize="small")
    return figure
