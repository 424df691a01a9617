"""The tree for ArviZ. These tests need no torch, and run under ArviZ 0.23 and 1.x alike."""

from dataclasses import replace
from functools import cache

import arviz as az
import arviz_plots
import arviz_stats
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import gossamer as gs
from gossamer.serving.bayesian import datatree
from tests.builders import shorten_chains

KINDS = ["ratings", "votes", "counts", "binary"]


@cache
def fitted(kind, **changes):
    graph = {"size_users": 14, "size_items": 14, "rank": 2, "shape_users": 1, "shape_items": 1}
    if kind in ("counts", "binary"):
        data = gs.simulate.graphex(kind=kind, **graph)
        model = gs.SparseNMF(2, 2, shape_users=1, shape_items=1, likelihood=kind)
    else:
        graph |= {"sigma_users": -1, "sigma_items": -1, "size_users": 40, "size_items": 30}
        data = getattr(gs.simulate, kind)(factors=2, **graph)
        model = gs.VBPCA(3, exposure=False, **changes)
    frame = data.to_frame().assign(user=lambda rows: "u" + rows["user"].astype(str))
    return model.fit(gs.Interactions.from_frame(frame, kind=kind))


@pytest.fixture
def short_chains(monkeypatch):
    """Trees of other than the usual 200 draws run their own chains, and keep none of them."""
    shorten_chains(monkeypatch)


def pairs_of(group):
    return pd.DataFrame({"user": group["pair_user"], "item": group["pair_item"]})


@pytest.mark.parametrize("kind", KINDS)
def test_the_groups_hold_the_data_and_draws_that_match_predict(kind):
    fit = fitted(kind)
    tree = fit.to_datatree(draws=400, max_observations=1500)
    assert list(tree["posterior"]["user"].values) == list(fit.users)
    observed = tree["observed_data"]["value"].values
    truth = pairs_of(tree["observed_data"]).merge(fit.seen.to_frame(), how="left")["value"]
    np.testing.assert_array_equal(observed, truth.fillna(0).clip(lower=0))

    predicted = fit.predict(pairs_of(tree["observed_data"]))
    expected = predicted["probability" if kind in ("votes", "binary") else "mean"]
    spread = predicted["sd"] / (2 if kind == "votes" else 1)
    drawn = tree["posterior_predictive"]["value"].values.reshape(400, -1)
    # On so few votes, the chains find factors that the guide has dropped.
    assert np.corrcoef(drawn.mean(axis=0), expected)[0, 1] > (0.8 if kind == "votes" else 0.95)
    assert drawn.mean() == pytest.approx(expected.mean(), rel=0.05)
    assert drawn.std(axis=0).mean() == pytest.approx(spread.mean(), rel=0.15)
    assert np.nanmax(tree["history"]["bound"]) == pytest.approx(fit.bounds.max())


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.usefixtures("short_chains")
def test_the_log_likelihood_is_scipys_at_the_drawn_vertices(kind):
    fit = fitted(kind)
    tree = fit.to_datatree(draws=5)
    value = tree["observed_data"]["value"].values
    at = {side: tree["observed_data"][f"pair_{side}"].values for side in ("user", "item")}
    drawn = tree["posterior"].dataset.astype(float).sel(user=xr.Variable("pair", at["user"]))
    drawn = drawn.sel(item=xr.Variable("pair", at["item"]))
    if kind in ("counts", "binary"):
        rate = (drawn["user_affinity"] * drawn["item_affinity"]).sum("component")
        rate = rate * drawn["user_popularity"] * drawn["item_popularity"]
        law = stats.poisson(rate) if kind == "counts" else stats.bernoulli(1 - np.exp(-rate))
        expected = law.logpmf(value)
    else:
        own = fit.posterior.likelihood
        f = (drawn["user_factors"] * drawn["item_factors"]).sum("component")
        f = f + drawn["user_bias"] + drawn["item_bias"] + own.offset
        if kind == "votes":
            expected = stats.bernoulli(stats.logistic.cdf(f)).logpmf(value)
        else:
            sd = own.scale * np.sqrt(own.noise / drawn["user_weight"])
            expected = stats.norm(own.center + own.scale * f, sd).logpdf(value)
    np.testing.assert_allclose(tree["log_likelihood"]["value"], expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("covariance", ["full", "diagonal"])
def test_without_a_chain_draws_have_the_guides_covariance(covariance):
    fit = fitted("ratings", covariance=covariance)
    fit = replace(fit, scorer=replace(fit.scorer, seen=None))
    drawn = fit.to_datatree(fit.users[0], draws=4000)["posterior"]
    vectors = np.column_stack([drawn["user_factors"][0, :, 0], drawn["user_bias"][0, :, 0]])
    expected = fit.posterior.users.covariance()[0]
    np.testing.assert_allclose(np.cov(vectors.T), expected, atol=0.07 * expected.max())


def test_a_selection_keeps_its_order_and_brings_its_neighbours():
    fit = fitted("votes")
    tree, edges = fit.to_datatree(["u3", "u1"]), fit.seen.to_frame().query("user in ['u3', 'u1']")
    assert list(tree["posterior"]["user"].values) == ["u3", "u1"]
    assert set(tree["posterior"]["item"].values) == set(edges["item"])
    assert tree["observed_data"].sizes["pair"] == len(edges)
    assert fit.to_datatree(items=2)["posterior"].sizes["user"] == fit.seen.item_degrees[2]
    with pytest.raises(gs.GossamerError, match="does not know the user 'nobody'"):
        fit.to_datatree("nobody")
    with pytest.raises(gs.GossamerError, match="Select some users or items"):
        fit.to_datatree(draws=10**10)


def test_draws_are_true_chains_with_their_hyperparameters():
    tree = fitted("counts").to_datatree(max_observations=20)
    assert tree["posterior"]["user_sigma"].shape == (2, 100)
    assert arviz_stats.summary(tree, var_names=["rate"])["r_hat"].astype(float).median() < 1.05


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
@pytest.mark.usefixtures("short_chains")
def test_arviz_compares_plots_and_saves(tmp_path):
    fit = fitted("ratings")
    flat = gs.VBPCA(1, exposure=False, user_bias=False).fit(fit.seen)
    trees = {"full": fit, "flat": flat}
    trees = {
        name: each.to_datatree(draws=100, max_observations=150) for name, each in trees.items()
    }
    assert arviz_stats.compare(trees).index[0] == "full"
    figure = arviz_plots.plot_ppc_dist(trees["full"], num_samples=5).viz["figure"].item()
    assert len(figure.axes[0].lines) == 6
    plt.close(figure)
    trees["full"].to_netcdf(tmp_path / "tree.nc", engine="h5netcdf")
    with xr.open_datatree(tmp_path / "tree.nc", engine="h5netcdf") as back:
        np.testing.assert_array_equal(back["posterior"]["f"], trees["full"]["posterior"]["f"])


@pytest.mark.usefixtures("short_chains")
def test_a_large_fit_keeps_a_sample_of_the_side_that_is_not_named(monkeypatch):
    fit = fitted("counts")
    monkeypatch.setattr(datatree, "_VERTEX_BYTES", limit := 3000)
    posterior = fit.to_datatree(draws=8)["posterior"]
    of_vertices = [v for v in posterior.values() if {"user", "item"} & set(v.dims)]
    assert limit / 2 < sum(values.nbytes for values in of_vertices) <= limit
    assert list(fit.to_datatree(fit.users, draws=8)["posterior"]["user"]) == list(fit.users)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", ["votes", "counts"])
@pytest.mark.usefixtures("short_chains")
def test_arviz_needs_no_arguments(kind):
    fit = fitted(kind)
    whole, tree = (
        method(fit.users[0], draws=40, max_observations=30)
        for method in (fit.to_datatree, fit.to_arviz)
    )
    numbers = sum(values[0, 0].size for values in whole["posterior"].values())
    for library in (az, arviz_stats):
        assert len(library.summary(tree)) <= 20
        assert len(library.summary(whole)) == numbers
        assert len(library.compare({"a": whole, "b": tree})) == 2


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.usefixtures("short_chains")
def test_arviz_plots_with_no_arguments():
    tree = fitted("counts").to_arviz(draws=40, max_observations=30)
    old = az.__version__.startswith("0.")
    for plot in (az.plot_trace, az.plot_forest, az.plot_ppc if old else az.plot_ppc_dist):
        plot(tree)
        assert any(panel.has_data() for panel in plt.gcf().axes)
        plt.close("all")
