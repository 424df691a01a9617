"""Plots, each of which returns a matplotlib figure."""

from gossamer.report.graph_plots import plot_degrees, plot_density, plot_forecast
from gossamer.report.model_plots import plot_map, plot_relevance, plot_reliability
from gossamer.report.vote_plots import plot_upvote_check

__all__ = [
    "plot_degrees",
    "plot_density",
    "plot_forecast",
    "plot_map",
    "plot_relevance",
    "plot_reliability",
    "plot_upvote_check",
]
