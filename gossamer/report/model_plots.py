"""Plots of a fitted VBPCA, and of predicted probabilities."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from gossamer import metrics
from gossamer.arrays import Array
from gossamer.errors import GossamerError, require_choice
from gossamer.estimators import VBPCAFit
from gossamer.report.figures import COLOURS, OBSERVED, label_fonts, new_figure
from gossamer.report.labels import plot_label, titles

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_POINTS = 1000
NO_COMPONENTS = "The fit kept no component: each user's and each item's average explains the data."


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
        raise GossamerError(NO_COMPONENTS)
    figure, (panel,) = new_figure()
    panel.bar(table.index, table["relevance"], color=COLOURS[5], alpha=0.5, label="relevance")
    panel.bar(table.index, table["variance"], color=COLOURS[0], label="explained variance")
    panel.axvline(fit.effective_rank + 0.5, color=OBSERVED, linestyle=":", label="effective rank")
    panel.locator_params(axis="x", integer=True, min_n_ticks=1)
    unit = fit.posterior.likelihood.unit
    panel.set(xlabel="component", ylabel=f"variance of the {unit}")
    panel.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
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
    count = len(fit.explained_variance)
    if not all(1 <= component <= count for component in components):
        raise GossamerError(f"Components {components} cannot be mapped: the fit has {count}.")
    ids = fit.items if side == "items" else fit.users
    table = (fit.loadings if side == "items" else fit.scores).sel(component=list(components))
    degrees = fit.seen.item_degrees if side == "items" else fit.seen.user_degrees
    rows = best_known(degrees)
    points, spreads = table["mean"].values[rows], table["sd"].values[rows]
    figure, (panel,) = new_figure(height=4.2)
    panel.scatter(*points.T, s=8, alpha=0.35, linewidths=0)
    named = _outermost(points)
    panel.errorbar(*points[named].T, *spreads[named, ::-1].T, "none", lw=0.7, color=COLOURS[1])
    # Titles are too long to stand among the points, so a letter leads to each.
    keys, style = [], {"ha": "center", "va": "center_baseline", "color": "white", "size": "small"}
    for letter, at, title in zip("ABCDEFGH", named, titles(ids, labels, rows[named]), strict=False):
        keys += panel.plot(*points[at], "o", ms=11, color=COLOURS[1])
        keys[-1].set_label(f"{letter}: {plot_label(title, 27)}")
        panel.text(*points[at], letter, **style)
    place = {"loc": "lower center", "bbox_to_anchor": (0.45, 1), "ncols": 2, "columnspacing": 1}
    bare = {"handlelength": 0, "handletextpad": 0, "markerscale": 0, "frameon": False}
    panel.legend(handles=keys, prop={"size": "small", "family": label_fonts()}, **place, **bare)
    panel.set(xlabel=f"component {components[0]}", ylabel=f"component {components[1]}")
    return figure


def best_known(degrees: Array) -> Array:
    """Return the 1,000 vertices with the most edges: people know them, and so does the fit."""
    return np.argsort(-degrees, kind="stable")[:_MOST_POINTS]


def _outermost(points: Array) -> Array:
    """Return the points that lie furthest in eight directions, but for those that would touch."""
    unit = points / np.maximum(np.ptp(points, axis=0), 1e-12)
    named: list[int] = []
    for direction in ((1, 0), (-1, 0), (0, 1), (0, -1), (1, 1), (-1, -1), (1, -1), (-1, 1)):
        apart = (np.linalg.norm(unit[:, None] - unit[named], axis=2) > 0.1).all(axis=1)
        if apart.any():
            named.append(int(np.argmax(np.where(apart, unit @ direction, -np.inf))))
    return np.array(named)
