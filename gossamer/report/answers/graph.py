"""The report's questions about the data, and about its graph."""

import numpy as np
import pandas as pd

from gossamer.data import Interactions
from gossamer.errors import GossamerError
from gossamer.evaluation import Evaluation
from gossamer.evaluation.sparsity_verdict import Sparsity
from gossamer.models.ggp.degree_filters import FEW_VERTICES
from gossamer.models.ggp.forecast import Forecast
from gossamer.report.plots.checks import plot_degrees
from gossamer.report.plots.data import plot_activity, plot_values
from gossamer.report.plots.graph import plot_density, plot_forecast
from gossamer.report.section import Section
from gossamer.serving.growth import CalendarForecast

_MOST_COLUMNS = 40
_SPARSENESS = {
    "sparse": "are sparse: new ones keep appearing as the data grows",
    "dense": "are dense: their number levels off as the data grows",
    "undecided": "could be sparse or dense",
}


def contents(section: Section, data: Interactions) -> None:
    summary, (sizes, *reading) = data.summary(), data.describe().splitlines()
    users, items = summary["user_degrees"], summary["item_degrees"]
    busiest = np.sort(data.user_degrees)[-max(data.n_users // 10, 1) :]
    section.sentences += [
        sizes,
        f"An edge is a user and an item that met, and {100 * summary['density']:.3g}% of all pairs "
        f"are edges. The median user has {users['median']:,.10g}, and the median item "
        f"{items['median']:,.10g}. That number of edges is called the degree.",
    ]
    if data.n_users >= 10:
        section.sentences.append(
            f"The busiest tenth of the users have {busiest.sum() / len(data):.0%} of the edges."
        )
    section.show(plot_activity(data), "How active the users are, and how popular the items.")
    if data.kind != "binary":
        section.show(plot_values(data), f"How often each {data.kind[:-1]} occurs.")
    forms = {"mean": ",.1f", "median": ",.10g", "max": ",", "share_one": ".0%"}
    rows = {
        name: [format(side[key], form) for key, form in forms.items()]
        for name, side in (("per user", users), ("per item", items))
    }
    columns = ["mean", "median", "most", "just 1"]
    section.table = pd.DataFrame.from_dict(rows, "index", columns=columns).rename_axis("Edges")
    section.notes += reading


def table_contents(section: Section, data: Interactions) -> None:
    empty = 1 - len(data) / (data.n_users * data.n_items)
    section.sentences += [
        f"A table of {data.n_users:,} rows and {data.n_items:,} columns, with {empty:.1%} of its "
        "cells empty.",
        "Below, a row is called a user, a column an item, and a filled cell an edge.",
    ]
    columns = data.to_frame().groupby("item")["value"].agg(["count", "mean", "std", "min", "max"])
    table = columns[:_MOST_COLUMNS].map("{:,.4g}".format).assign(count=columns["count"])
    section.table = table.rename(columns={"count": "filled", "std": "sd"}).rename_axis("column")
    section.notes += data.describe().splitlines()[1:]
    if data.n_items > _MOST_COLUMNS:
        section.notes.append(f"Only {_MOST_COLUMNS} of the columns are listed.")


def sparseness(section: Section, data: Interactions, result: Sparsity) -> None:
    if min(data.n_users, data.n_items) < FEW_VERTICES:
        raise GossamerError(f"It needs at least {FEW_VERTICES} users and {FEW_VERTICES} items.")
    users, items = _SPARSENESS[result.users.verdict], _SPARSENESS[result.items.verdict]
    both = f"The users and the items {users}."
    section.sentences += [
        both if users == items else f"The users {users}. The items {items}.",
        "Sparse means more here than mostly empty: a larger sample would be emptier still. The "
        "items are sparse if more users keep bringing new items. Sigma is the power of that "
        "growth, so a side is sparse if its sigma is above 0.",
        *result.lines,
    ]
    section.show(
        plot_density(result),
        "The density of random samples of the data. A dense graph's levels off towards the right, "
        "and a sparse graph's keeps falling.",
    )


def degrees(section: Section, evaluation: Evaluation) -> None:
    if evaluation.check is None:
        raise GossamerError(evaluation.verdict)
    section.sentences += [
        evaluation.verdict,
        "A degree is a number of edges, so this asks whether SparseNMF, the model of who met what, "
        "gives as many quiet and busy users and items as there are. A misfit casts doubt on its "
        "picture of the whole graph, and not on the scores above, which were measured.",
    ]
    section.show(
        plot_degrees(evaluation.check),
        "Users and items by their number of edges: in the training data, and in graphs drawn from "
        "the fitted model.",
    )
    section.notes.append(
        "The distance adds up the gaps between the dots and the line, as a share of the users or "
        f"of the items. A misfit is one above {evaluation.check.tolerance}, and beyond chance."
    )


def growth(section: Section, forecast: Forecast) -> None:
    items, edges = forecast.items, forecast.edges
    section.sentences += [
        f"With {forecast.scenario}, expect {items.mean:,.0f} items with an edge (90% interval "
        f"{items.low:,.0f} to {items.high:,.0f}), against {items.now:,} now.",
        f"The edges would go from {edges.now:,} to {edges.mean:,.0f} ({edges.low:,.0f} to "
        f"{edges.high:,.0f}).",
        *filter(None, [forecast.caution]),
    ]
    section.show(plot_forecast(forecast), "The number of items, and their degrees, after growth.")
    section.notes.append(
        "The forecast for more users takes them to be like those already here, over the same span "
        "of time. Its intervals come from forecasting this data from samples of it."
    )


def growth_by_date(section: Section, forecast: CalendarForecast) -> None:
    counts = [
        f"{count.mean:,.0f} {name} ({count.low:,.0f} to {count.high:,.0f})"
        for name, count in forecast.counts.items()
    ]
    section.sentences.append(
        f"If the log goes on as it has, then by {forecast.until:%Y-%m-%d} expect {counts[0]}, "
        f"{counts[1]} and {counts[2]}."
    )
    section.show(plot_forecast(forecast), "The log's growth so far, and its forecast by date.")
