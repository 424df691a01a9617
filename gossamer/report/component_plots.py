"""What a fit's components consist of."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gossamer.errors import GossamerError, require_count
from gossamer.estimators import NMFFit, VBPCAFit
from gossamer.report.figures import COLOURS, label_fonts, new_figure
from gossamer.report.labels import plot_label, titles
from gossamer.report.model_plots import NO_COMPONENTS, best_known

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def component_items(
    fit: VBPCAFit | NMFFit, labels: Any = None, n: int = 8, components: int = 12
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
    fit: VBPCAFit | NMFFit, labels: Any = None, n: int = 8, components: int = 4
) -> "Figure":
    """Plot `component_items`, whose arguments these are, with a panel for each component."""
    return draw_components(component_items(fit, labels, n, components), isinstance(fit, NMFFit))


def draw_components(table: pd.DataFrame, shares: bool) -> "Figure":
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
