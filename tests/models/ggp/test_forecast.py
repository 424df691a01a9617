import json

import numpy as np
import pytest

import gossamer as gs
from gossamer.data.sampling import k_core, sample_items, sample_users
from gossamer.models.ggp.degree_law import DegreeLaw, SigmaDrift
from gossamer.models.ggp.degrees import Histogram, distance
from gossamer.models.ggp.forecast import forecast
from tests.builders import unsteady_graph


@pytest.fixture(scope="module")
def graph():
    return gs.simulate.graphex(0.3, 0.5, 300, 200, kind="binary")


def truth(data):
    return {"users": data.n_users, "items": data.n_items, "edges": len(data)}


def test_intervals_from_a_quarter_of_the_users_hold_the_whole_graph(graph):
    results = [forecast(sample_users(graph, 0.25, seed), 4, seed=seed) for seed in range(6)]
    for name, value in truth(graph).items():
        counts = [result.counts[name] for result in results]
        assert sum(count.low <= value <= count.high for count in counts) >= 5
        assert np.mean([count.mean for count in counts]) == pytest.approx(value, rel=0.08)
        assert max(count.high / count.low for count in counts) < 2
    tables = [result.item_degrees for result in results]
    actual = [Histogram.of(graph.item_degrees).binned(t["degree_from"].to_numpy()) for t in tables]
    assert (
        np.mean([distance(a, t["mean"].to_numpy()) for a, t in zip(actual, tables, strict=True)])
        < 0.1
    )


def test_both_sides_can_grow(graph):
    result = forecast(sample_items(sample_users(graph, 0.5), 0.5), 2, 2)
    for name, value in truth(graph).items():
        assert result.counts[name].mean == pytest.approx(value, rel=0.15)
    assert result.user_degrees["mean"].sum() == pytest.approx(result.users.mean)


def test_items_are_the_mirror_image_of_users(graph):
    ours, mirrored = (
        forecast(graph, 3, backtest=False),
        forecast(graph.transpose(), 1, 3, backtest=False),
    )
    assert vars(ours.items) == pytest.approx(vars(mirrored.users))
    np.testing.assert_allclose(ours.item_degrees, mirrored.user_degrees)


def test_shrinking_is_p_sampling(graph):
    result, samples = forecast(graph, 0.3), [sample_users(graph, 0.3, seed) for seed in range(40)]
    assert result.items.mean == pytest.approx(np.mean([x.n_items for x in samples]), rel=0.02)
    ones = np.mean([(x.item_degrees == 1).sum() for x in samples])
    assert result.item_degrees["mean"][0] == pytest.approx(ones, rel=0.02)


def test_no_growth_is_the_data(graph):
    result = forecast(graph)
    for name, value in truth(graph).items():
        assert set(vars(result.counts[name]).values()) == {value}
    np.testing.assert_allclose(result.item_degrees["mean"], result.item_degrees["now"])


def test_a_dense_graph_has_few_items_left_to_find():
    data = gs.simulate.graphon(600, 300)
    assert forecast(data, 100).items.mean == pytest.approx(300, rel=0.02)


def test_a_fit_forecasts_as_its_data_and_keeps_a_fixed_sigma():
    data = gs.simulate.graphex(0.3, 0.5, 50, 50)
    settings = {"rank": 2, "starts": 1, "shape_users": 1, "shape_items": 1}
    learned = gs.SparseNMF(**settings).fit(data).forecast(user_growth=20)
    dense = gs.SparseNMF(sigma_items=-0.5, **settings).fit(data).forecast(user_growth=20)
    assert learned.to_dict() == forecast(data, 20).to_dict()
    assert dense.items.mean < 0.9 * learned.items.mean
    assert json.loads(json.dumps(learned.to_dict(), allow_nan=False))["caution"] is None
    assert "20 times the users" in str(learned)


def test_a_sigma_that_drifts_widens_far_forecasts_and_draws_a_caution(monkeypatch):
    data = unsteady_graph()
    result = forecast(data, 1000)
    assert "Items: Sigma moves" in result.caution
    monkeypatch.setattr(DegreeLaw, "drift", lambda law: SigmaDrift(0.0, 1.0, law.sigma))
    steady = forecast(data, 1000)
    assert (steady.caution, steady.items.mean) == (None, result.items.mean)
    assert result.items.high > 1.1 * steady.items.high


def test_filtered_data_draws_a_caution(graph):
    result = forecast(k_core(graph, 5), 2, backtest=False)
    assert "filtered" in str(result)
    assert "filtered" in result._repr_html_()


@pytest.mark.parametrize("growth", [0, -1, np.nan, np.inf])
def test_a_bad_growth_is_refused(graph, growth):
    with pytest.raises(gs.GossamerError, match="item_growth"):
        forecast(graph, item_growth=growth)


def test_too_few_users_to_back_test_are_refused():
    with pytest.raises(gs.GossamerError, match="at least 60 users"):
        forecast([(1, 1), (2, 1)], 5)
