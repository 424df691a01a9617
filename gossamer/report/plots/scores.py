"""Plots of a comparison of models."""

from itertools import cycle

import numpy as np
from matplotlib.figure import Figure

from gossamer.evaluation.comparison_result import Comparison
from gossamer.metrics import METRICS
from gossamer.report.figures import COLOURS, LEGEND_ABOVE, OBSERVED, literal, new_figure

FEW_EDGES = 30


def plot_scores(comparison: Comparison) -> Figure:
    """Plot each model's main score, the best first, with two standard errors on either side."""
    table, metric = comparison.table, comparison.metric
    scores, margin = table[metric].to_numpy(), 2 * table[f"{metric}_se"].fillna(0).to_numpy()
    figure, (panel,) = new_figure(height=max(3.2, 0.3 * len(table)))
    places = np.arange(len(table))
    colours = [COLOURS[place % len(COLOURS)] for place in places]
    bars = panel.barh(places, scores, 0.6, xerr=margin, color=colours, ecolor=OBSERVED)
    panel.bar_label(bars, fmt="{:.4f}", padding=3, fontsize="small")
    panel.set_yticks(places, [literal(name, 20) for name in table.index])
    better = "higher" if METRICS[metric].higher_is_better else "lower"
    panel.set_xlabel(f"{comparison.metric_label} ({better} is better)")
    panel.set_xlim(0, 1.22 * (scores + margin).max() or 1)
    panel.invert_yaxis()
    panel.grid(False, axis="y")
    return figure


def plot_scores_by_period(comparison: Comparison) -> Figure:
    """Plot each model's main score in each period of a comparison by time."""
    table = comparison.by_period.drop(columns="Random", errors="ignore")
    figure, (panel,) = new_figure()
    cutoffs = table.index.astype(str).str[: 10 if table.index.normalize().is_unique else 16]
    for (name, scores), colour in zip(table.items(), cycle(COLOURS)):
        panel.plot(cutoffs, scores, "o-", color=colour, label=literal(name, 20))
    panel.set(xlabel="cutoff", ylabel=comparison.metric_label)
    panel.margins(x=0.15)
    panel.legend(**LEGEND_ABOVE, ncols=3, fontsize="small")
    return figure


def plot_scores_by_degree(comparison: Comparison, models: int = 4) -> Figure:
    """Plot the best `models`' scores for users, and for items, with few or many known edges.

    Groups with under 30 held-out edges are left out, unless all have so few.
    """
    figure, axes = new_figure(2)
    listed = f"share found in the top {comparison.n}"
    measure = listed if comparison.heldout.implicit else comparison.metric_label
    for panel, side in zip(axes, ("user", "item"), strict=True):
        table = comparison.by_degree[comparison.by_degree["side"] == side]
        if table["edges"].max() >= FEW_EDGES:
            table = table[table["edges"] >= FEW_EDGES]
        for name in comparison.table.index[:models]:
            rows = table[table["model"] == name]
            # matplotlib leaves out of the legend any label that begins with an underscore.
            panel.plot(rows["score"].to_numpy(), "o-", ms=4, label=f" {literal(name, 20)}")
        spans = rows[["least_degree", "most_degree"]].to_numpy()
        ticks = [f"{least:,}\nto {most:,}" if most else "0" for least, most in spans]
        panel.set_xticks(range(len(ticks)), ticks, fontsize="small")
        panel.set(xlabel=f"known edges of the {side}", ylabel=measure)
        panel.margins(x=0.08)
        panel.legend(**LEGEND_ABOVE, ncols=2)
    return figure
