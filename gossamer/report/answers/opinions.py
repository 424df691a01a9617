"""The report's question for a legislature or a conversation: where the users stand."""

import numpy as np
import pandas as pd

from gossamer.data import Ids, Interactions, TableLike
from gossamer.errors import GossamerError
from gossamer.estimators import VBPCA
from gossamer.models.vbpca.opinions.item_response import DetachedError
from gossamer.report.plots.opinions import plot_groups, plot_ideal_points
from gossamer.report.section import Section
from gossamer.serving.labels import titles

_DRAWS = 100  # enough for a picture
_CAMPS = 0.6  # a silhouette above what one cloud gives when it is cut in two


def _listed(table: pd.DataFrame, items: Ids, labels: TableLike | None) -> list[str]:
    names = titles(items, labels, items.codes(table.index))
    shares = table.filter(like="support").map("{:.0%}".format).to_numpy()
    return [
        f"“{name}” (support by group: {', '.join(row)})"
        for name, row in zip(names, shares, strict=True)
    ]


def standing(section: Section, data: Interactions, labels: TableLike | None) -> None:
    if len(votes := np.unique(data.without_passes().values)) == 1:
        same = "an upvote" if votes[0] > 0 else "a downvote"
        raise GossamerError(f"Every vote is {same}, so the users do not differ.")
    # The evaluation's fits lack the held-out users. This one only has to carry all the votes.
    fit = VBPCA(1, exposure=False, time=False).fit(data)
    try:
        points = fit.ideal_points(draws=_DRAWS)
    except DetachedError as error:  # the page holds no user's id
        raise GossamerError("The users form groups that share too few contested votes.") from error
    dividing = (points.items["discrimination_low"] * points.items["discrimination_high"] > 0).mean()
    width = (points["rank_high"] - points["rank_low"]).median()
    section.sentences.append(
        f"Each user has a place on one line of opinion, called their ideal point. It clearly bears "
        f"on {dividing:.0%} of the items. Lined up by it, a typical user could stand anywhere "
        f"within {width:,.0f} places of the {len(points):,} (a 90% interval)."
    )
    figure = plot_ideal_points(points)
    figure.axes[0].set_yticks([])  # the page holds no user's id
    section.show(
        figure,
        "Each user's ideal point, and the points at which a vote for an item has even odds.",
    )
    with section.attempt("The opinion groups"):
        groups = fit.groups(draws=_DRAWS)
        *first, last = (f"{size:,.0f}" for size in groups.sizes["users"])
        sizes = " and ".join(filter(None, [", ".join(first), last]))
        apart = "are separate camps" if groups.separation > _CAMPS else "shade into each other"
        gist = f"There are {len(groups.sizes)} groups, of {sizes} users, which {apart}."
        section.sentences.insert(0, gist)
        for heading, table in (("agree", groups.agreed()), ("differ", groups.divisive())):
            if listed := _listed(table, data.items, labels):
                section.sentences.append(f"The groups {heading} most surely on {listed[0]}.")
                section.lists[f"Where the groups {heading}"] = listed
        section.show(plot_groups(groups, labels), "The groups, and how each votes on some items.")
