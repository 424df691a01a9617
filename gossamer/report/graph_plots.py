"""Plots of a graph's degrees, density and growth."""

from typing import TYPE_CHECKING, Any

import numpy as np

from gossamer.evaluation.checks_result import DegreeCheck, SideCheck
from gossamer.report.figures import COLOURS, OBSERVED, new_figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot_degrees(check: DegreeCheck) -> "Figure":
    """Plot each side's observed degrees over the predictive mean and 90% band, on log-log axes."""
    figure, axes = new_figure(2)
    for panel, (name, side) in zip(axes, check.sides.items(), strict=True):
        draw_degrees(panel, side, name)
        outcome = "misfit" if check.fails(side) else "fits"
        panel.set_title(f"{name.capitalize()}s: {outcome}, distance {side.distance:.3f}")
    return figure


def draw_degrees(panel: Any, side: SideCheck, name: str) -> None:
    """Draw one side of a check on matplotlib axes. `name` is "user" or "item"."""
    low, high = np.quantile(side.predicted, [0.05, 0.95], axis=0)
    panel.fill_between(side.starts, low, high, color=COLOURS[0], alpha=0.25, lw=0, label="90% band")
    panel.plot(side.starts, side.predicted.mean(axis=0), color=COLOURS[0], label="predicted")
    panel.plot(
        side.starts, side.observed, "o", ms=4, color=OBSERVED, label="observed", clip_on=False
    )
    _degree_axes(panel, name, max(high.max(), side.observed.max()))


def _degree_axes(panel: Any, name: str, most: float) -> None:
    panel.set_xscale("log", base=2)
    panel.xaxis.set_major_formatter("{x:,.0f}")
    # Linear below 1, so that an empty bin is shown.
    panel.set_yscale("symlog", linthresh=1, linscale=0.4)
    panel.yaxis.set_major_formatter("{x:,.0f}")
    panel.set(xlabel="degree (a bin reaches to twice this)", ylabel=f"{name}s", ylim=(0, 2 * most))
    panel.legend(frameon=False, fontsize="small")
