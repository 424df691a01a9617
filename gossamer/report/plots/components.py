"""What a fit's components consist of, and how large they are."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from gossamer.arrays import Array
from gossamer.data import TableLike
from gossamer.errors import GossamerError, require_choice, require_count
from gossamer.estimators import NMFFit, VBPCAFit
from gossamer.report.figures import (
    COLOURS,
    LEGEND_ABOVE,
    OBSERVED,
    label_fonts,
    new_figure,
    plot_label,
)
from gossamer.serving.labels import titles

_MOST_POINTS = 1000
NO_COMPONENTS = "The fit kept no component: each user's and each item's average explains the data."


def component_items(
    fit: VBPCAFit | NMFFit, labels: TableLike | None = None, n: int = 8, components: int = 12
) -> pd.DataFrame:
    """List the `n` items that mark each of the first `components`.

    For the sparse NMF they are those with the most events. For VBPCA they are the two ends of the
    component, among the 1,000 items with the most edges.

    Returns
    -------
    pandas.DataFrame
        `component` (from 1), its `weight` (a share of the events, or of the explained variance),
        `item`, `title`, and `value` (a share of the component's events, or a loading).
    """
    require_count("n", n)
    require_count("components", components)
    if isinstance(fit, NMFFit):
        table = fit.components(n).drop(columns="rank").rename(columns={"share": "value"})
    elif isinstance(getattr(fit, "vbpca", fit), VBPCAFit):
        table = _ends(fit, n)
    else:
        raise GossamerError("Only a fit of VBPCA or of SparseNMF has components.")
    table = table[table["component"] <= components].copy()
    table.insert(3, "title", titles(fit.items, labels, fit.items.codes(table["item"])))
    return table


def _ends(fit: VBPCAFit, n: int) -> pd.DataFrame:
    if not fit.effective_rank:
        raise GossamerError(NO_COMPONENTS)
    known = best_known(fit.seen.item_degrees)
    loadings, parts = fit.positions("items")[known], []
    for component, share in fit.explained_variance["share"].iloc[: fit.effective_rank].items():
        values = loadings[:, component - 1]
        order = np.argsort(-values, kind="stable")
        ends = np.delete(order, slice((n + 1) // 2, max(len(order) - n // 2, 0)))
        columns = {"item": fit.items[known[ends]], "value": values[ends]}
        parts.append(pd.DataFrame({"component": component, "weight": share, **columns}))
    return pd.concat(parts, ignore_index=True)


def plot_components(
    fit: VBPCAFit | NMFFit, labels: TableLike | None = None, n: int = 8, components: int = 4
) -> Figure:
    """Plot `component_items`, whose arguments these are, with a panel for each component."""
    return draw_components(component_items(fit, labels, n, components), isinstance(fit, NMFFit))


def draw_components(table: pd.DataFrame, shares: bool) -> Figure:
    """Plot a table from `component_items`, whose values are `shares` of events, or loadings."""
    groups = table.groupby("component")
    figure, axes = new_figure(groups.ngroups, height=1 + 0.25 * groups.size().max())
    for panel, (component, rows) in zip(axes, groups, strict=True):
        places, colours = range(len(rows)), np.where(rows["value"] < 0, COLOURS[1], COLOURS[0])
        panel.barh(places, rows["value"], 0.7, color=colours)
        names = [plot_label(title, 30, flush_right=True) for title in rows["title"]]
        panel.set_yticks(places, names, family=label_fonts())
        whole = "events" if shares else "variance"
        title = f"Component {component}: {rows['weight'].iloc[0]:.0%} of the {whole}"
        panel.set_title(title, loc="right", fontsize="medium", fontweight="bold")
        panel.set_xlabel("share of its events" if shares else "loading")
        panel.locator_params(axis="x", nbins=4)
        if shares:
            panel.xaxis.set_major_formatter(lambda share, _: f"{100 * share:.3g}%")
        panel.invert_yaxis()
        panel.grid(False, axis="y")
    return figure


def plot_relevance(fit: VBPCAFit) -> Figure:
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
    panel.legend(**LEGEND_ABOVE, ncols=2)
    return figure


def plot_map(
    fit: VBPCAFit,
    side: str = "items",
    components: tuple[int, int] = (1, 2),
    labels: TableLike | None = None,
) -> Figure:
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
    degrees = fit.seen.item_degrees if side == "items" else fit.seen.user_degrees
    rows, columns = best_known(degrees), np.subtract(components, 1)
    sds = getattr(fit, "vbpca", fit).scorer.rough_coordinate_sds()[side == "items"]
    points, spreads = fit.positions(side)[rows][:, columns], sds[rows][:, columns]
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
