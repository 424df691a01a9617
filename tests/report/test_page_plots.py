"""The plots of data and of scores show the numbers that they are given."""

import io

import numpy as np
import pandas as pd
import pytest

import gossamer as gs
from gossamer.report.figures import plot_label, wide_fonts
from gossamer.report.plots.components import draw_components
from gossamer.serving.labels import read_labels
from tests.builders import interactions


def test_activity_is_the_share_with_at_least_so_many_edges():
    data = gs.Interactions.from_frame([("a", 1), ("a", 2), ("a", 3), ("b", 1)])
    users, items = gs.report.plot_activity(data).axes[0].lines
    np.testing.assert_allclose(users.get_xydata(), [[1, 100], [3, 50]])
    np.testing.assert_allclose(items.get_xydata(), [[1, 100], [2, 100 / 3]])


@pytest.mark.parametrize("kind", ["votes", "ratings", "counts"])
def test_the_bars_of_values_hold_every_edge(kind):
    data = interactions(kind)
    assert gs.report.plot_values(data).axes[0].containers[0].datavalues.sum() == len(data)


def test_scores_are_drawn_as_the_comparison_has_them():
    models = {"_means $": gs.ItemMean(), "up": gs.AlwaysUp()}
    compared = gs.evaluation.comparison(interactions("votes"), models, "per-user")
    bars = gs.report.plot_scores(compared).axes[0].containers[-1]
    np.testing.assert_allclose(bars.datavalues, compared.table["error"])
    panel = gs.report.plot_scores_by_degree(compared).axes[1]
    rows = compared.by_degree.query("side == 'item' and edges >= 30")
    drawn = np.concatenate([line.get_ydata() for line in panel.lines])
    np.testing.assert_allclose(drawn, rows["score"])
    assert len(panel.get_legend().get_texts()) == 2


def test_true_uncertainty_lies_on_the_diagonal():
    rng = np.random.default_rng(0)
    sd, chance = rng.uniform(0.5, 2, 50_000), 10 ** rng.uniform(-2, 0, 50_000)
    spread = gs.report.plot_spread(rng.normal(3, sd), np.full(len(sd), 3), sd)
    edges = gs.report.plot_edge_reliability(rng.random(len(sd)) < chance, chance)
    for figure, count in ((spread, 10), (edges, 4)):
        predicted, observed = figure.axes[0].lines[1].get_data()
        assert len(predicted) == count
        np.testing.assert_allclose(observed, predicted, rtol=0.15)


def test_titles_come_from_the_column_that_is_named_so_or_else_the_first_of_text():
    table = pd.DataFrame({"item": [7], "year": [1984], "genre": ["drama"], "Title": ["Amadeus"]})
    assert read_labels(table).tolist() == ["Amadeus"]
    assert read_labels(table.drop(columns="Title")).tolist() == ["drama"]
    with pytest.raises(gs.GossamerError, match="two columns"):
        read_labels(table[["item"]])


def test_a_log_of_sales_gives_titles_from_the_column_that_follows_the_item():
    log = pd.DataFrame({"order": list("abcd"), "item": [7, 8, 7, 8], "what": ["mug", "tin"] * 2})
    assert read_labels(log).to_dict() == {7: "mug", 8: "tin"}
    with pytest.raises(gs.GossamerError, match="disagree"):
        read_labels(log.drop(columns="what"))


@pytest.mark.filterwarnings("error:Glyph")
def test_chinese_and_japanese_titles_are_drawn():
    if not wide_fonts():
        pytest.skip("no font for Chinese or Japanese is installed")
    rows = {"component": 1, "weight": 1.0, "title": ["計程車司機", "となりのトトロ"], "value": 0.5}
    draw_components(pd.DataFrame(rows), shares=True).savefig(io.BytesIO())


def test_wide_letters_count_twice():
    assert plot_label("abcdef", 6) == "abcdef"
    assert plot_label("計程車司機", 6).strip() == "計程…"
