"""Plots of a graph's degrees, density and growth."""

from typing import TYPE_CHECKING, Any

import numpy as np

from gossamer.evaluation.checks_result import DegreeCheck, SideCheck
from gossamer.evaluation.sparsity_verdict import Sparsity
from gossamer.models.ggp.forecast_result import Forecast
from gossamer.report.figures import COLOURS, OBSERVED, new_figure
from gossamer.serving.growth import CalendarForecast

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_BAND = {"color": COLOURS[0], "alpha": 0.25, "lw": 0, "label": "90% band"}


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


def plot_density(result: Sparsity) -> "Figure":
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
        panel.set(title=f"{tested.capitalize()}: {finding}", ylabel="edges / (users x items)")
        panel.set(
            xlabel=f"share of the {sampled} kept",
            ylim=(density.iloc[-1] / 1.3, 1.6 * density.max()),
        )
        _plain_ticks(panel.xaxis, "{x:.0%}", (1,))
        _plain_ticks(panel.yaxis, "{x:g}", (1, 2, 5))
        panel.legend(frameon=False, fontsize="small")
    return figure


def _plot_by_date(forecast: CalendarForecast) -> "Figure":
    figure, panels = new_figure(3)
    for panel, name in zip(panels, forecast.counts, strict=True):
        curve = forecast.curve[forecast.curve["count"] == name]
        past = curve[curve["low"] == curve["high"]]
        panel.fill_between(curve["time"], curve["low"], curve["high"], **_BAND)
        panel.plot(curve["time"], curve["mean"], color=COLOURS[0], label="forecast")
        panel.plot(past["time"], past["mean"], color=OBSERVED, label="observed")
        panel.set(title=name, ylim=(0, None))
        panel.yaxis.set_major_formatter("{x:,.0f}")
        panel.tick_params(axis="x", labelrotation=30)
    panels[0].legend(frameon=False, fontsize="small", loc="upper left")
    return figure


def plot_forecast(forecast: Forecast | CalendarForecast) -> "Figure":
    """Plot the side that growth reveals, with a 90% band, and its degrees; or counts by date."""
    if isinstance(forecast, CalendarForecast):
        return _plot_by_date(forecast)
    by_users = abs(np.log(forecast.user_growth)) >= abs(np.log(forecast.item_growth))
    grown, name = ("user", "item") if by_users else ("item", "user")
    figure, (counts, degrees) = new_figure(2)
    curve = forecast.curve[forecast.curve["count"] == f"{name}s"]
    growth = curve[f"{grown}_growth"]
    counts.fill_between(growth, curve["low"], curve["high"], **_BAND)
    counts.plot(growth, curve["mean"], color=COLOURS[0], label="forecast")
    counts.plot(1, forecast.counts[f"{name}s"].now, "o", color=OBSERVED, label="now")
    counts.set(xlabel=f"times the {grown}s", ylabel=f"{name}s with an edge", ylim=(0, None))
    counts.yaxis.set_major_formatter("{x:,.0f}")
    counts.legend(frameon=False, fontsize="small", loc="lower right")
    table = forecast.item_degrees if by_users else forecast.user_degrees
    degrees.plot(table["degree_from"], table["mean"], color=COLOURS[0], label="forecast")
    degrees.plot(
        table["degree_from"], table["now"], "o", ms=4, color=OBSERVED, label="now", clip_on=False
    )
    _degree_axes(degrees, name, max(table["mean"].max(), table["now"].max()))
    figure.suptitle(f"The {name}s, with {forecast.scenario}")
    return figure


def _plain_ticks(axis: Any, form: str, multiples: tuple[int, ...]) -> None:
    from matplotlib.ticker import LogLocator

    axis.set_major_locator(LogLocator(subs=multiples))
    axis.set_major_formatter(form)
    axis.set_minor_formatter("")


def _degree_axes(panel: Any, name: str, most: float) -> None:
    panel.set_xscale("log")
    narrow = panel.get_xlim()[1] < 200
    _plain_ticks(panel.xaxis, "{x:,.0f}", (1, 2, 5) if narrow else (1,))
    # Linear below 1, so that an empty bin is shown.
    panel.set_yscale("symlog", linthresh=1, linscale=0.4)
    panel.yaxis.set_major_formatter("{x:,.0f}")
    panel.set(xlabel="degree (bins 1, 2-3, 4-7, ...)", ylabel=f"{name}s", ylim=(0, 2 * most))
    panel.legend(frameon=False, fontsize="small")
