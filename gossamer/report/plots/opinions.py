"""Plots of ideal points and of opinion groups."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from gossamer.data import Ids, TableLike
from gossamer.errors import require_count
from gossamer.models.vbpca.opinions.groups import Groups
from gossamer.models.vbpca.opinions.ideal_points import IdealPoints
from gossamer.report.figures import COLOURS, OBSERVED, label_fonts, new_figure, plot_label
from gossamer.report.plots.components import best_known
from gossamer.serving.labels import titles

_MOST_NAMED, _MOST_BARS = 26, 200


def _names(index: pd.Index, labels: TableLike | None, width: int) -> list[str]:
    ids, codes = Ids.encode(index)
    return [plot_label(title, width, flush_right=True) for title in titles(ids, labels, codes)]


def plot_ideal_points(points: IdealPoints, labels: TableLike | None = None) -> Figure:
    """Plot the users in order with their intervals, and beside them where the items cut.

    With more dimensions, the second panel maps the users on the first two. Of many users, the 200
    with the most votes are drawn, and of those some are named.

    Parameters
    ----------
    points : IdealPoints
    labels : path, frame, Series or dict, optional
        A name for each user.
    """
    users = points.users.iloc[best_known(points.users["votes"].to_numpy())[:_MOST_BARS]]
    users, (figure, (left, right)) = users.sort_values("position"), new_figure(2, height=4.6)
    rows = np.arange(len(users))
    left.hlines(rows, users["low"], users["high"], color=COLOURS[5], linewidth=1.2)
    left.plot(users["position"], rows, "o", markersize=2.5, color=COLOURS[0])
    named = np.unique(np.linspace(0, len(users) - 1, _MOST_NAMED).round().astype(int))
    left.set_yticks(
        named, _names(users.index[named], labels, 24), size="small", family=label_fonts()
    )
    some = f"{len(users)} most active users" if len(users) < len(points) else "users"
    left.set(xlabel="position, with its 90% interval", title=f"The {some}, in order")
    if points.dimensions > 1:
        spreads = users["sd_2"], users["sd"]
        right.errorbar(users["position"], users["position_2"], *spreads, "none", lw=0.5, alpha=0.5)
        right.plot(users["position"], users["position_2"], "o", markersize=3, color=COLOURS[0])
        right.set(xlabel="position", ylabel="second position", title="A cross is one sd either way")
        return figure
    items = points.items.query("discrimination_low * discrimination_high > 0")
    ends = users["low"].min(), users["high"].max()
    right.hist(items["cut_point"], bins=30, range=ends, color=COLOURS[1])
    right.set(xlabel="cut point", ylabel="items", xlim=left.get_xlim())
    right.set_title("Where the items divide them")
    return figure


def plot_groups(groups: Groups, labels: TableLike | None = None, n: int = 6) -> Figure:
    """Map the users by group, and plot each group's support for the items that unite and divide.

    Parameters
    ----------
    groups : Groups
    labels : path, frame, Series or dict, optional
        A title for each item.
    n : int
        How many of `agreed` and of `divisive` are shown.
    """
    require_count("n", n)
    users = groups.users.iloc[best_known(groups.users["votes"].to_numpy())]
    agreed = groups.agreed(n).index
    items = agreed.append(groups.divisive(n).index.difference(agreed, sort=False))
    figure, (left, right) = new_figure(2, height=4.2)
    for at, (group, size) in enumerate(groups.sizes["users"].items()):
        colour, own = COLOURS[at % len(COLOURS)], users[users["group"] == group]
        opacity = own["chance"].to_numpy() ** 3 * 0.7 if len(own) else None
        left.scatter(own["x"], own["y"], s=10, color=colour, alpha=opacity, linewidths=0)
        left.plot([], [], "o", color=colour, label=f"group {group}: {size:,.0f} users")
        support = groups.support.xs(group, level="group").loc[items]
        rows = np.arange(len(items)) + 0.4 * ((at + 0.5) / len(groups.sizes) - 0.5)
        right.hlines(rows, support["low"], support["high"], color=colour, linewidth=1.2)
        right.plot(support["share"], rows, "o", markersize=4, color=colour)
    left.set(xlabel="first dimension (log odds)", ylabel="second dimension")
    left.set_aspect("equal", "datalim")
    left.set_title("Users; the paler, the less certain")
    left.legend(frameon=False, fontsize="small")
    right.axhline(len(agreed) - 0.5, color=OBSERVED, linestyle=":", linewidth=1)
    right.set_yticks(
        range(len(items)), _names(items, labels, 30), size="small", family=label_fonts()
    )
    right.set(xlabel="share of votes for, with its 90% interval", xlim=(0, 1))
    right.set_title("Items that unite (above) and divide", loc="right")
    right.xaxis.set_major_formatter("{x:.0%}")
    right.invert_yaxis()
    return figure
