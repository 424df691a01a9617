import json

import numpy as np
import pytest

import gossamer as gs
from gossamer.data.sampling import k_core, sample_users, thin
from gossamer.evaluation.sparsity_verdict import sparsity
from gossamer.models.ggp.degree_filters import filtering
from gossamer.models.ggp.degrees import Histogram
from tests.builders import unsteady_graph


@pytest.fixture(scope="module")
def graph():
    return gs.simulate.graphex(0.3, 0.5, 100, 100, kind="binary")


def capped(data, most):
    return data.select(np.arange(len(data)) - data.matrix.indptr[data.user_codes] < most)


@pytest.mark.parametrize("kind", ["counts", "binary"])
def test_each_side_gets_its_own_sigma_and_verdict(kind):
    result = sparsity(gs.simulate.graphex(-0.5, 0.5, 300, 200, kind=kind))
    assert (result.users.verdict, result.items.verdict) == ("dense", "sparse")
    assert result.users.sigma == pytest.approx(-0.5, abs=0.2)
    assert result.items.sigma == pytest.approx(0.5, abs=0.03)
    assert (result.likelihood, result.filtered) == (kind, False)


def test_intervals_cover_sigma_about_as_often_as_they_claim():
    results = [
        sparsity(gs.simulate.graphex(0.3, 0.3, 50, 50, seed=s), level=0.7) for s in range(20)
    ]
    covered = [side.low < 0.3 < side.high for one in results for side in (one.users, one.items)]
    assert 0.55 <= np.mean(covered) <= 0.92


def test_the_interval_holds_the_sigmas_of_p_samples_of_a_graph_that_breaks_the_law():
    data = unsteady_graph()
    items = sparsity(data).items
    sampled = np.mean([sparsity(sample_users(data, 0.1, seed)).items.sigma for seed in range(3)])
    assert not items.low + items.drift < sampled < items.high - items.drift
    assert items.low < sampled < items.high
    assert "Sigma moves" in items.reason


def test_a_graph_that_follows_the_law_has_no_drift(graph):
    result = sparsity(graph)
    assert max(result.users.drift, result.items.drift) < 0.02
    assert "Sigma moves" not in str(result)


@pytest.mark.parametrize("mean_rate", [0.002, 0.05, 1])
def test_a_graphon_is_dense_and_not_filtered(mean_rate):
    result = sparsity(gs.simulate.graphon(1000, 500, mean_rate))
    assert (result.users.verdict, result.items.verdict) == ("dense", "dense")


@pytest.mark.parametrize("k", [2, 20])
def test_a_core_is_recognised(graph, k):
    result = sparsity(k_core(graph, k))
    assert (result.users.verdict, result.items.verdict) == ("undecided", "undecided")
    assert f"filtered: items with a degree below {k} are missing" in str(result)


def test_a_core_that_was_then_split_by_edges_gets_no_verdict(graph):
    result = sparsity(thin(k_core(graph, 10), 0.9))
    assert (result.users.verdict, result.items.verdict) == ("undecided", "undecided")


@pytest.mark.parametrize("most", [1, 5, 100])
def test_a_cap_is_recognised_and_leaves_the_items_sparse(graph, most):
    shuffled = gs.simulate.graphex(-0.5, 0.5, 600, 60, kind="binary")
    result = sparsity(capped(shuffled if most == 100 else graph, most))
    assert (result.users.filtered, result.users.verdict) == (True, "undecided")
    assert result.items.verdict != "dense"


def test_poisson_mixtures_and_heaps_are_not_taken_for_filters():
    rng = np.random.default_rng(0)
    for _ in range(300):
        shape, mean, count = 10 ** rng.uniform([-1, 0, 1], [3, 3.5, 4.5])
        degrees = rng.poisson(rng.gamma(shape, mean / shape, int(count)))
        assert filtering(Histogram.of(np.append(degrees, round(mean))), "user") is None
    heaped = np.append(rng.geometric(0.2, 10_000), np.full(1000, 10))
    assert filtering(Histogram.of(heaped), "user") is None


def test_users_who_met_every_item_on_offer_are_not_capped():
    degrees = np.minimum(np.random.default_rng(0).geometric(0.03, 2000), 50)
    rows = [(user, item) for user, degree in enumerate(degrees) for item in range(degree)]
    withdrawn = [(user, 100 + user) for user in np.flatnonzero(degrees < 9)[:60]]
    assert not sparsity(rows + withdrawn).users.filtered


def test_the_density_curve_is_that_of_p_samples(graph):
    row = sparsity(graph).density.iloc[15]
    samples = [sample_users(graph, row["p"], seed) for seed in range(60)]
    edges, users, items = np.mean([(len(x), x.n_users, x.n_items) for x in samples], axis=0)
    assert row["users_sampled"] == pytest.approx(edges / users / items, rel=0.04)


def test_bursts_and_values_do_not_move_sigma(graph):
    values = np.where(np.random.default_rng(0).random(len(graph)) < 0.02, 5000, 1)
    edges = graph.users, graph.items, graph.user_codes, graph.item_codes, values
    plain = sparsity(graph).items
    for kind in ("counts", "ratings"):
        assert sparsity(gs.Interactions.from_codes(*edges, kind)).items == plain


@pytest.mark.parametrize("rows", [[(1, 1)], [(1, item) for item in range(99)], [(1, 1), (2, 1)]])
def test_tiny_data_is_undecided(rows):
    result = sparsity(rows)
    assert (result.users.verdict, result.items.verdict) == ("undecided", "undecided")
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["items"]["reason"]
    assert "undecided" in result._repr_html_()


def test_a_bad_level_is_refused(graph):
    with pytest.raises(gs.GossamerError, match="level"):
        sparsity(graph, level=90)


def test_real_verdicts(real_data):
    for name in ("movietweetings/train", "epinions-reviews/all"):
        assert sparsity(real_data / f"implicit/{name}.csv.gz").items.verdict == "sparse"
    gowalla = sparsity(real_data / "implicit/gowalla/train.csv.gz")
    assert gowalla.users.filtered
    assert gowalla.items.filtered
