"""Plots of a fitted VBPCA, and of predicted probabilities."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from gossamer import metrics
from gossamer.errors import GossamerError, require_choice
from gossamer.estimators import VBPCAFit
from gossamer.report.figures import COLOURS, OBSERVED, literal, new_figure
from gossamer.report.labels import titles

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_POINTS, _MOST_LABELS = 3000, 10


def plot_reliability(votes: ArrayLike, probability: ArrayLike, bins: int = 10) -> "Figure":
    """Plot the share of upvotes against their predicted probability, with 90% intervals."""
    counts, predicted, observed = metrics.reliability(votes, probability, bins)
    # Wilson's interval, which stays within 0 and 1 for a small bin.
    pull = 1.645**2 / counts
    middle = (observed + pull / 2) / (1 + pull)
    reach = np.sqrt(pull * (observed * (1 - observed) + pull / 4)) / (1 + pull)
    figure, (panel,) = new_figure()
    panel.plot([0, 1], [0, 1], color=OBSERVED, linestyle=":", linewidth=1, label="calibrated")
    panel.vlines(predicted, middle - reach, middle + reach, color=COLOURS[0])
    error = metrics.calibration_error(votes, probability, bins)
    panel.plot(predicted, observed, "o", markersize=4, label=f"model (error {error:.3f})")
    panel.set(xlabel="predicted probability of an upvote", ylabel="share of upvotes")
    panel.legend(frameon=False, loc="upper left")
    return figure


def plot_relevance(fit: VBPCAFit) -> "Figure":
    """Plot each component's relevance, and the part of it that the fit has pinned down."""
    table = fit.explained_variance
    if not len(table):
        raise GossamerError("ARD dropped every component: the biases alone explain the data.")
    figure, (panel,) = new_figure()
    panel.bar(table.index, table["relevance"], color=COLOURS[5], alpha=0.5, label="relevance")
    panel.bar(table.index, table["variance"], color=COLOURS[0], label="explained variance")
    panel.axvline(fit.effective_rank + 0.5, color=OBSERVED, linestyle=":", label="effective rank")
    panel.locator_params(axis="x", integer=True, min_n_ticks=1)
    unit = "log odds" if fit.posterior.likelihood.logistic else "values"
    panel.set(xlabel="component", ylabel=f"variance of the {unit}")
    panel.legend(frameon=False)
    return figure


def plot_map(
    fit: VBPCAFit, side: str = "items", components: tuple[int, int] = (1, 2), labels: Any = None
) -> "Figure":
    """Map the best known items, or users, on two components, and name those that stand out.

    Parameters
    ----------
    side : {"items", "users"}
    components : (int, int)
        Counted from 1.
    labels : path, frame, Series or dict, optional
        A title for each id.
    """
    require_choice("side", side, ("items", "users"))
    if not all(1 <= component <= fit.rank for component in components):
        raise GossamerError(f"Components {components} cannot be mapped: the fit has {fit.rank}.")
    ids = fit.items if side == "items" else fit.users
    table = (fit.loadings if side == "items" else fit.scores).sel(component=list(components))
    rows = np.argsort((table["sd"].values ** 2).sum(axis=1), kind="stable")[:_MOST_POINTS]
    points, spreads = table["mean"].values[rows], table["sd"].values[rows]
    names = titles(ids, labels, rows)
    figure, (panel,) = new_figure(height=4.2)
    panel.scatter(*points.T, s=8, alpha=0.35, linewidths=0)
    unit = (points - points.min(axis=0)) / np.maximum(np.ptp(points, axis=0), 1e-12)
    named: list[int] = []
    for at in np.argsort(-np.linalg.norm(unit - np.median(unit, axis=0), axis=1)):
        # A name takes most of the width, so two names never share a height.
        if len(named) < _MOST_LABELS and (np.abs(unit[named, 1] - unit[at, 1]) > 0.07).all():
            named.append(int(at))
            panel.errorbar(*points[at], *spreads[at, ::-1], "o", ms=3, lw=0.7, color=COLOURS[1])
            left = unit[at, 0] > 0.5
            place = {"xytext": (-4 if left else 4, 3), "ha": "right" if left else "left"}
            text = literal(names[at], 26)
            panel.annotate(text, points[at], textcoords="offset points", fontsize=8, **place)
    panel.set(xlabel=f"component {components[0]}", ylabel=f"component {components[1]}")
    return figure
