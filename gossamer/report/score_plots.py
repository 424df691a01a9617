"""Plots of a comparison of models, and of whether their uncertainty holds."""

from itertools import cycle
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from gossamer.evaluation.comparison_result import Comparison
from gossamer.metrics import METRICS
from gossamer.report.figures import COLOURS, OBSERVED, literal, new_figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FEW_EDGES = 30
_AXES = {"error": "classification error", "rmse": "RMSE"}


def plot_scores(comparison: Comparison) -> "Figure":
    """Plot each model's main score, the best first, with two standard errors on either side."""
    table, metric = comparison.table, comparison.metric
    scores, reach = table[metric].to_numpy(), 2 * table[f"{metric}_se"].fillna(0).to_numpy()
    figure, (panel,) = new_figure(height=max(3.2, 0.3 * len(table)))
    places = np.arange(len(table))
    colours = [COLOURS[place % len(COLOURS)] for place in places]
    bars = panel.barh(places, scores, 0.6, xerr=reach, color=colours, ecolor=OBSERVED)
    panel.bar_label(bars, fmt="{:.4f}", padding=3, fontsize="small")
    panel.set_yticks(places, [literal(name, 20) for name in table.index])
    better = "higher" if METRICS[metric].higher_is_better else "lower"
    panel.set_xlabel(f"{_AXES.get(metric, f'NDCG@{comparison.n}')} ({better} is better)")
    panel.set_xlim(0, 1.22 * (scores + reach).max() or 1)
    panel.invert_yaxis()
    panel.grid(False, axis="y")
    return figure


def plot_scores_by_period(comparison: Comparison) -> "Figure":
    """Plot each model's main score in each period of a comparison by time."""
    table = comparison.by_period.drop(columns="Random", errors="ignore")
    figure, (panel,) = new_figure()
    cutoffs = table.index.astype(str).str[: 10 if table.index.normalize().is_unique else 16]
    for (name, scores), colour in zip(table.items(), cycle(COLOURS)):
        panel.plot(cutoffs, scores, "o-", color=colour, label=literal(name, 20))
    panel.set(xlabel="cutoff", ylabel=_AXES.get(comparison.metric, f"NDCG@{comparison.n}"))
    panel.margins(x=0.15)
    panel.legend(
        loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False, fontsize="small"
    )
    return figure


def plot_scores_by_degree(comparison: Comparison, models: int = 4) -> "Figure":
    """Plot the best `models`' scores for users, and for items, with few or many known edges.

    Groups with under 30 held-out edges are left out, unless all have so few.
    """
    figure, axes = new_figure(2)
    measure = _AXES.get(comparison.metric, f"share found in the top {comparison.n}")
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
        panel.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
    return figure


def plot_spread(values: ArrayLike, mean: ArrayLike, sd: ArrayLike, bins: int = 10) -> "Figure":
    """Plot the RMSE against the predicted standard deviation, in `bins` groups of equal size."""
    squares = (np.asarray(values, float) - np.asarray(mean)) ** 2
    variance = np.asarray(sd, float) ** 2
    groups = np.array_split(np.argsort(variance, kind="stable"), min(bins, len(variance)))
    predicted, observed = np.sqrt([(variance[at].mean(), squares[at].mean()) for at in groups]).T
    figure, (panel,) = new_figure()
    ends = [0.9 * min(*predicted, *observed), 1.05 * max(*predicted, *observed)]
    panel.plot(ends, ends, color=OBSERVED, linestyle=":", linewidth=1, label="calibrated")
    panel.plot(predicted, observed, "o", markersize=5, label="model")
    panel.set(xlabel="predicted standard deviation", ylabel="RMSE")
    panel.legend(frameon=False, loc="upper left")
    return figure


def plot_edge_reliability(present: ArrayLike, probability: ArrayLike) -> "Figure":
    """Plot the share of pairs that are edges against their predicted probability, on log axes.

    There are two bins for each power of ten. One that holds no edge cannot be shown.
    """
    pairs = pd.DataFrame({"present": np.asarray(present, float), "chance": np.asarray(probability)})
    bins = pairs.groupby(np.floor(2 * np.log10(pairs["chance"].clip(1e-6, 0.999))))
    means, edges = bins.mean(), bins["present"].sum()
    means, edges = means[edges > 0], edges[edges > 0]
    figure, (panel,) = new_figure()
    ends = [min([*means["chance"], 0.1]) / 2, 1]
    panel.loglog(ends, ends, color=OBSERVED, linestyle=":", linewidth=1, label="calibrated")
    reach = np.exp(1.645 * np.sqrt((1 - means["present"]) / edges))
    low, high = means["present"] / reach, (means["present"] * reach).clip(upper=1)
    panel.vlines(means["chance"], low, high, color=COLOURS[0])
    panel.plot(means["chance"], means["present"], "o", markersize=4, label="model")
    panel.set(xlabel="predicted probability of an edge", ylabel="share of pairs with an edge")
    panel.legend(frameon=False, loc="upper left")
    return figure
