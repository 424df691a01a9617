"""Plots of whether a model is as sure as it should be. If it is, the dots lie on the diagonal."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from gossamer import metrics
from gossamer.arrays import Array
from gossamer.report.figures import COLOURS, OBSERVED, new_figure, plain_log


def _against_diagonal(
    predicted: Array, observed: Array, ends: list[float], label: str = "model"
) -> tuple[Figure, Any]:
    figure, (panel,) = new_figure()
    panel.plot(ends, ends, color=OBSERVED, linestyle=":", linewidth=1, label="calibrated")
    panel.plot(predicted, observed, "o", markersize=4, label=label)
    panel.legend(frameon=False, loc="upper left")
    return figure, panel


def plot_reliability(votes: ArrayLike, probability: ArrayLike, bins: int = 10) -> Figure:
    """Plot the share of upvotes against their predicted probability, with 90% intervals."""
    counts, predicted, observed = metrics.reliability(votes, probability, bins)
    # Wilson's interval, which stays within 0 and 1 for a small bin.
    pull = 1.645**2 / counts
    middle = (observed + pull / 2) / (1 + pull)
    margin = np.sqrt(pull * (observed * (1 - observed) + pull / 4)) / (1 + pull)
    label = f"model (error {metrics.calibration_error(votes, probability, bins):.3f})"
    figure, panel = _against_diagonal(predicted, observed, [0, 1], label)
    panel.vlines(predicted, middle - margin, middle + margin, color=COLOURS[0])
    panel.set(xlabel="predicted probability of an upvote", ylabel="share of upvotes")
    return figure


def plot_spread(values: ArrayLike, mean: ArrayLike, sd: ArrayLike, bins: int = 10) -> Figure:
    """Plot the RMSE against the predicted standard deviation, in `bins` groups of equal size."""
    squares = (np.asarray(values, float) - np.asarray(mean)) ** 2
    variance = np.asarray(sd, float) ** 2
    groups = np.array_split(np.argsort(variance, kind="stable"), min(bins, len(variance)))
    predicted, observed = np.sqrt([(variance[at].mean(), squares[at].mean()) for at in groups]).T
    ends = [0.9 * min(*predicted, *observed), 1.05 * max(*predicted, *observed)]
    figure, panel = _against_diagonal(predicted, observed, ends)
    panel.set(xlabel="predicted standard deviation", ylabel="RMSE")
    return figure


def plot_edge_reliability(present: ArrayLike, probability: ArrayLike) -> Figure:
    """Plot the share of pairs that are edges against their predicted probability, on log axes.

    There are two bins for each power of ten. One that holds no edge cannot be shown.
    """
    pairs = pd.DataFrame({"present": np.asarray(present, float), "chance": np.asarray(probability)})
    bins = pairs.groupby(np.floor(2 * np.log10(pairs["chance"].clip(1e-6, 0.999))))
    means, edges = bins.mean(), bins["present"].sum()
    chance, share, edges = (x[edges > 0] for x in (means["chance"], means["present"], edges))
    figure, panel = _against_diagonal(chance, share, [min([*chance, 0.1]) / 2, 1])
    margin = np.exp(1.645 * np.sqrt((1 - share) / edges))
    panel.vlines(chance, share / margin, (share * margin).clip(upper=1), color=COLOURS[0])
    panel.set(xscale="log", xlabel="predicted probability of an edge")
    panel.set(yscale="log", ylabel="share of pairs with an edge")
    plain_log(panel.xaxis, percent=True)
    plain_log(panel.yaxis, percent=True)
    return figure
