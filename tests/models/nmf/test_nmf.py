"""The sparse NMF, on data with known structure."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyro
import pytest
from pyro.infer import TraceMeanField_ELBO
from scipy import sparse

import gossamer as gs
from gossamer.inference.graph import Edges
from gossamer.inference.kernels.simd import padded
from gossamer.models.ggp.process import GGP
from gossamer.models.nmf.gibbs import SampledSide
from tests.builders import clustered, interactions

SMALL = gs.SparseNMF(rank=8, starts=2)


def everything(fit):
    return fit.predict([(user, item) for user in fit.users for item in fit.items])


@pytest.mark.parametrize("kind", ["counts", "binary"])
def test_predictions_add_up_to_the_data(kind):
    data = interactions(kind, users=400)
    table = everything(SMALL.fit(data))
    assert table["mean"].sum() == pytest.approx(data.values.sum(), rel=0.05)
    assert table["probability"].sum() == pytest.approx(len(data), rel=0.05)


def test_components_and_mixes_show_the_two_tastes():
    fit = gs.SparseNMF(rank=2, starts=3).fit(interactions("counts"))
    table, mix = fit.components(n=8), fit.user_mix(["u0", "u1"])
    tastes = (table["item"] // 10 % 2).groupby(table["component"]).mean()
    assert sorted(tastes) == [0, 1]
    assert table.groupby("component")["weight"].first().sum() == pytest.approx(1)
    assert tastes[mix.idxmax(axis=1)].tolist() == [0, 1]
    np.testing.assert_allclose(mix.sum(axis=1), 1, rtol=1e-5)


def test_huge_counts_do_not_wreck_the_default_fit():
    frame = clustered("counts", users=400)
    loops = np.where(np.arange(len(frame)) % 500 == 0, 350_000, frame["value"])
    clean, wild = (
        SMALL.fit(gs.Interactions.from_frame(each, kind="counts", missing=[]))
        for each in (frame, frame.assign(value=loops))
    )
    assert (clean.binary, wild.binary) == (False, True)
    assert everything(wild)["probability"].corr(everything(clean)["probability"]) > 0.95
    assert np.isfinite(everything(replace(SMALL, likelihood="counts").fit(wild.seen))["sd"]).all()


def test_hidden_items_are_not_taken_for_dislikes():
    fit = gs.SparseNMF(rank=2, starts=1).fit(interactions("binary", users=400))
    history = [("x", item) for item in (7, 17, 27, 37, 47, 57)]
    hidden = [item for item in fit.items if item > 60 and item // 10 % 2]
    pairs = [("x", item) for item in hidden]
    absent, unseen = (fit.fold_in(history, h).predict(pairs)["mean"].mean() for h in (None, hidden))
    assert unseen > 1.5 * absent


def test_the_shape_follows_how_mixed_the_users_are():
    def learned(shape):
        rng = np.random.default_rng(0)
        rates = rng.gamma(shape, 1 / shape, (900, 8)) @ rng.gamma(shape, 1 / shape, (8, 200))
        counts = rng.poisson(rates / 60).astype(float)
        data = gs.Interactions.from_matrix(np.where(counts, counts, np.nan), kind="counts")
        return gs.SparseNMF(rank=8, starts=1).fit(data).posterior.users.prior.shape

    assert 3 * learned(0.1) < learned(3.0)


@pytest.mark.parametrize("kind", ["counts", "binary"])
def test_the_bound_is_pyros_where_most_items_have_one_event(kind):
    pages = pd.DataFrame({"user": "crawler", "item": range(10**4, 10**4 + 2000), "value": 1})
    frame = pd.concat([interactions(kind).to_frame(), pages])
    data = gs.Interactions.from_frame(frame, kind="counts")
    fit = gs.SparseNMF(2, 1, sigma_items=0.97, likelihood=kind).fit(data)
    assert fit.converged
    model, guide = fit.model(), fit.guide(allocate=True)
    pyro.set_rng_seed(0)
    assert -TraceMeanField_ELBO(20).loss(model, guide) == pytest.approx(fit.bounds[-1], abs=500)


def test_a_fit_with_rounded_neighbours_predicts_as_an_exact_one(monkeypatch):
    data = gs.simulate.graphex(-1, -1, 80, 80, 3, "counts", 0)
    # After many sweeps, the two could be on their ways to different optima.
    model = gs.SparseNMF(40, 1, shape_users=0.5, shape_items=0.5, max_sweeps=6, tol=0)
    pairs = data.to_frame()
    exact = model.fit(data)
    monkeypatch.setattr("gossamer.models.nmf.training._rounds", lambda *_: True)
    rounded = model.fit(data)
    assert 0 < abs(rounded.bounds[-1] / exact.bounds[-1] - 1) < 1e-3
    ratios = rounded.predict(pairs)["mean"] / exact.predict(pairs)["mean"]
    assert np.median(np.abs(ratios - 1)) < 0.01


@pytest.mark.parametrize("rank", [3, 40])
def test_a_chain_divides_at_least_one_event_by_the_rates(rank):
    rng, count = np.random.default_rng(rank), 20_000
    for rate in (0.01, 0.7, 6.0):
        item, users = rng.dirichlet(np.ones(rank)) * rate, np.ones((count, rank))
        edges = Edges.of(sparse.csr_array(np.ones((count, 1))))
        side = SampledSide(users, np.ones(count), GGP(0.0, 1.0, 1.0, 1.0, 1.0), edges)
        side.allocate(padded(item[None]), item, True, rng)
        counts, expected = side.counts[:-1, :rank], item / -np.expm1(-rate)
        assert (np.abs(counts.mean(axis=0) - expected) < 4.5 * np.sqrt(expected / count)).all()
        assert (counts.sum(axis=1) == 1).mean() == pytest.approx(rate / np.expm1(rate), abs=0.01)
