"""Plots of a graph's density and growth."""

import numpy as np
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure

from gossamer.evaluation.sparsity_verdict import Sparsity
from gossamer.models.ggp.forecast import Forecast
from gossamer.report.figures import BAND, COLOURS, DOTS, OBSERVED, new_figure, plain_log
from gossamer.report.plots.checks import degree_axes
from gossamer.serving.growth import CalendarForecast


def plot_density(result: Sparsity) -> Figure:
    """Plot the density under p-sampling of each side. A dense graph's is level towards p = 1."""
    figure, axes = new_figure(2)
    shares = result.density["p"]
    sides = ("items", "users", result.users), ("users", "items", result.items)
    for panel, (sampled, tested, side) in zip(axes, sides, strict=True):
        density = result.density[f"{sampled}_sampled"]
        panel.loglog(shares, density, color=OBSERVED, label="this data")
        panel.axhline(density.iloc[-1], color=COLOURS[1], ls="--", label="a large dense graph")
        if side.verdict == "sparse":
            limit = density.iloc[-1] * shares**-side.sigma
            panel.plot(shares, limit, color=COLOURS[0], ls=":", label="a large graph of this sigma")
        finding = "filtered" if side.filtered else f"{side.verdict}, sigma {side.sigma:.2f}"
        panel.set(
            title=f"{tested.capitalize()}: {finding}", ylabel="share of the pairs that are edges"
        )
        limits = density.iloc[-1] / 1.3, 1.6 * density.max()
        panel.set(xlabel=f"share of the {sampled} kept", ylim=limits)
        plain_log(panel.xaxis, percent=True)
        plain_log(panel.yaxis, percent=True)
        panel.legend(frameon=False, fontsize="small")
    return figure


def _plot_by_date(forecast: CalendarForecast) -> Figure:
    figure, panels = new_figure(3)
    for panel, name in zip(panels, forecast.counts, strict=True):
        curve = forecast.curve[forecast.curve["count"] == name]
        past = curve[curve["low"] == curve["high"]]
        panel.fill_between(curve["time"], curve["low"], curve["high"], **BAND)
        panel.plot(curve["time"], curve["mean"], color=COLOURS[0], label="forecast")
        panel.plot(past["time"], past["mean"], color=OBSERVED, label="observed")
        panel.set(title=f"{name} so far", ylim=(0, None))
        panel.yaxis.set_major_formatter("{x:,.0f}")
        panel.xaxis.set_major_formatter(ConciseDateFormatter(panel.xaxis.get_major_locator()))  # type: ignore[no-untyped-call]
    panels[0].legend(frameon=False, fontsize="small", loc="upper left")
    return figure


def plot_forecast(forecast: Forecast | CalendarForecast) -> Figure:
    """Plot the side that growth reveals, with a 90% band, and its degrees; or counts by date."""
    if isinstance(forecast, CalendarForecast):
        return _plot_by_date(forecast)
    by_users = abs(np.log(forecast.user_growth)) >= abs(np.log(forecast.item_growth))
    grown, name = ("user", "item") if by_users else ("item", "user")
    figure, (counts, degrees) = new_figure(2)
    curve = forecast.curve[forecast.curve["count"] == f"{name}s"]
    growth = curve[f"{grown}_growth"]
    counts.fill_between(growth, curve["low"], curve["high"], **BAND)
    counts.plot(growth, curve["mean"], color=COLOURS[0], label="forecast")
    counts.plot(1, forecast.counts[f"{name}s"].now, "o", color=OBSERVED, label="now")
    counts.set(xlabel=f"times the {grown}s", ylabel=f"{name}s with an edge")
    counts.set_ylim(0, 1.1 * curve["high"].max())
    counts.yaxis.set_major_formatter("{x:,.0f}")
    counts.legend(frameon=False, fontsize="small", loc="lower right")
    table = forecast.item_degrees if by_users else forecast.user_degrees
    degrees.plot(table["degree_from"], table["mean"], color=COLOURS[0], label="forecast")
    degrees.plot(table["degree_from"], table["now"], **DOTS, label="now")
    degree_axes(degrees, name, max(table["mean"].max(), table["now"].max()))
    figure.suptitle(f"The {name}s, with {forecast.scenario}")
    return figure
