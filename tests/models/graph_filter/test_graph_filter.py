"""The graph filter, against dense linear algebra."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import gossamer as gs
from gossamer.inference.graph import Edges
from gossamer.models.graph_filter.spectrum import NORMALISATION, Spectrum
from tests.builders import interactions

RIDGE, POPULARITY = 2.0, 0.3


def dense(data):
    """Return the edges, the normalised graph, and the items' shares of the users."""
    met = data.matrix.toarray()
    return met, met / np.outer(met.sum(axis=1), met.sum(axis=0)) ** NORMALISATION, met.mean(axis=0)


def every_pair(data):
    return np.divmod(np.arange(data.n_users * data.n_items), data.n_items)


@pytest.fixture(scope="module")
def data():
    return interactions("binary", users=90, items=40)


@pytest.mark.parametrize("seed", range(3))
def test_at_full_rank_it_is_a_ridge_regression_of_items_on_items(seed):
    data = interactions("binary", users=90, items=40, seed=seed)
    fit = gs.GraphFilter(data.n_items, RIDGE, POPULARITY).fit(data)
    met, graph, shares = dense(data)
    gram = graph.T @ graph
    weights = np.linalg.solve(gram + RIDGE * gram.diagonal().mean() * np.eye(len(gram)), gram)
    histories = met * shares**-0.3
    histories /= np.linalg.norm(histories, axis=1, keepdims=True)
    expected = histories @ weights * shares**POPULARITY
    assert_allclose(fit.scorer.score(*every_pair(data)), expected.ravel(), atol=1e-4)


def test_the_vectors_are_the_leading_ones(data):
    spectrum = gs.GraphFilter(2, RIDGE, POPULARITY).fit(data).scorer.spectrum
    _, values, vectors = np.linalg.svd(dense(data)[1])
    assert_allclose(spectrum.values, values[:2] ** 2, rtol=1e-3)
    assert_allclose(np.abs(vectors[:2] @ spectrum.vectors), np.eye(2), atol=1e-2)


def test_eigenvalues_far_below_the_largest_are_found():
    rng, values = np.random.default_rng(0), np.logspace(0, -4, 60)
    left, right = (np.linalg.qr(rng.normal(size=(size, 60)))[0] for size in (200, 120))
    graph = Edges.of(sparse.csr_array(left * np.sqrt(values) @ right.T))
    assert_allclose(Spectrum.of(graph, 80, seed=0).values, values, rtol=0.01)


def test_lists_and_pairs_get_the_same_scores(data):
    fit = gs.GraphFilter(5, RIDGE, POPULARITY).fit(data)
    lists = fit.recommend(n=4)
    assert_allclose(lists["score"], fit.predict(lists[["user", "item"]])["mean"], atol=1e-6)


@pytest.mark.parametrize("step", [1, 3])
@pytest.mark.parametrize("rank", [5, 150])
def test_lists_leave_out_no_item_that_scores_higher(rank, step):
    data = interactions("binary", users=210, items=300)
    scorer, offered = gs.GraphFilter(rank, 0.5, POPULARITY).fit(data).scorer, slice(0, None, step)
    table = scorer.score(*every_pair(data)).reshape(data.n_users, -1)
    table[data.matrix.toarray() > 0] = -np.inf
    users, items = np.arange(data.n_users), np.arange(data.n_items)[offered]
    lists = scorer.top(users, items, Edges.of(data.matrix), 7)
    assert_allclose(lists.scores, -np.sort(-table[:, offered])[:, :7], atol=1e-6)
    assert_allclose(lists.scores, np.take_along_axis(table, lists.codes, 1), atol=1e-6)


def test_the_signals_about_peers_equal_brute_force(data):
    scorer = gs.GraphFilter(5, RIDGE, POPULARITY).fit(data).scorer
    met, graph, shares = dense(data)
    histories = met * shares**-0.3
    histories /= np.linalg.norm(histories, axis=1, keepdims=True)
    likeness = histories @ graph.T * (len(met) / met.sum(axis=1)) ** NORMALISATION
    terms = likeness[:, :, None] * met  # user, peer, item
    expected = {
        "peers": (terms**2).mean(axis=1),
        "close_peers": (terms**4).mean(axis=1),
        "closest_peer": terms.max(axis=1),
        "share_of_peers": (terms > 0).sum(axis=1) / met.sum(axis=0),
    }
    signals = scorer.signals(*every_pair(data))
    for name, values in expected.items():
        assert_allclose(signals[name], values.ravel(), rtol=1e-4, err_msg=name)


@pytest.mark.parametrize("setting", [{"rank": 0}, {"ridge": 0}, {"popularity": "auto"}])
def test_a_bad_setting_is_named(setting):
    with pytest.raises(gs.GossamerError, match=next(iter(setting))):
        gs.GraphFilter(**setting)
