import io

import numpy as np
import pytest

import gossamer as gs
from tests.builders import planted, shorten_chains


@pytest.fixture(autouse=True)
def short_chains(monkeypatch):
    shorten_chains(monkeypatch)


@pytest.fixture(scope="module")
def fit():
    return gs.VBPCA(rank=4).fit(planted(200, 30, rank=2)[0])


def test_reliability_shows_each_bin():
    panel = gs.report.plot_reliability([1, -1, 1, 1], [0.2, 0.2, 0.9, 0.9]).axes[0]
    np.testing.assert_allclose(panel.lines[1].get_xydata(), [[0.2, 0.5], [0.9, 1.0]])


def test_relevance_shows_each_component(fit):
    bars = gs.report.plot_relevance(fit).axes[0].containers[1]
    np.testing.assert_allclose(bars.datavalues, fit.explained_variance["variance"])


def test_the_map_keeps_labels_as_text(fit):
    figure = gs.report.plot_map(fit, labels={str(item): r"$\nothing$" for item in fit.items})
    assert len(figure.axes[0].collections[0].get_offsets()) == len(fit.items)
    assert "nothing" in figure.axes[0].get_legend().get_texts()[0].get_text()
    figure.savefig(io.BytesIO())  # mathematics that does not parse would fail here
    with pytest.raises(gs.GossamerError, match="cannot be mapped"):
        gs.report.plot_map(fit, "users", (1, 9))


def test_the_map_names_both_ends_of_the_first_component(fit):
    named = [text.get_text() for text in gs.report.plot_map(fit).axes[0].get_legend().get_texts()]
    first = fit.loadings["mean"].sel(component=1).to_pandas()
    assert named[:2] == [f"A: {first.idxmax()}", f"B: {first.idxmin()}"]


def test_a_component_is_shown_by_its_two_ends(fit):
    table = gs.report.component_items(fit, {item: f"film {item}" for item in fit.items}, n=4)
    order = fit.loadings["mean"].sel(component=2).to_pandas().sort_values(ascending=False)
    rows = table[table["component"] == 2]
    assert rows["title"].tolist() == [f"film {item}" for item in order.index[[0, 1, -2, -1]]]
    bars = gs.report.plot_components(fit, n=4).axes[1].containers[0]
    np.testing.assert_allclose(bars.datavalues, order.iloc[[0, 1, -2, -1]])
