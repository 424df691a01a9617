"""The HTML report, and its plots, each of which returns a matplotlib figure."""

from gossamer.report.page import Report, report
from gossamer.report.plots.calibration import plot_edge_reliability, plot_reliability, plot_spread
from gossamer.report.plots.checks import plot_degrees, plot_upvote_check
from gossamer.report.plots.components import (
    component_items,
    plot_components,
    plot_map,
    plot_relevance,
)
from gossamer.report.plots.data import plot_activity, plot_values
from gossamer.report.plots.graph import plot_density, plot_forecast
from gossamer.report.plots.opinions import plot_groups, plot_ideal_points
from gossamer.report.plots.scores import plot_scores, plot_scores_by_degree, plot_scores_by_period

__all__ = [
    "Report",
    "component_items",
    "plot_activity",
    "plot_components",
    "plot_degrees",
    "plot_density",
    "plot_edge_reliability",
    "plot_forecast",
    "plot_groups",
    "plot_ideal_points",
    "plot_map",
    "plot_relevance",
    "plot_reliability",
    "plot_scores",
    "plot_scores_by_degree",
    "plot_scores_by_period",
    "plot_spread",
    "plot_upvote_check",
    "plot_values",
    "report",
]
