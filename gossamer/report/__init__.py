"""The HTML report, and its plots, each of which returns a matplotlib figure."""

from gossamer.report.component_plots import component_items, plot_components
from gossamer.report.data_plots import plot_activity, plot_values
from gossamer.report.graph_plots import plot_degrees, plot_density, plot_forecast
from gossamer.report.model_plots import plot_map, plot_relevance, plot_reliability
from gossamer.report.opinion_plots import plot_groups, plot_ideal_points
from gossamer.report.page import Report, report
from gossamer.report.score_plots import (
    plot_edge_reliability,
    plot_scores,
    plot_scores_by_degree,
    plot_scores_by_period,
    plot_spread,
)
from gossamer.report.vote_plots import plot_upvote_check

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
