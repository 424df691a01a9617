"""Covariates' effects and the draws of ideal points, against simulated truth."""

import arviz as az
import numpy as np
import pandas as pd
import pyro.distributions as dist
import pytest
from pandas.testing import assert_frame_equal
from scipy.special import expit

import gossamer as gs

USERS, ITEMS = 150, 90
TRUTH = {"age": 0.03, "tenure": -0.02, "height": 0.0, "new": 0.6}
TRUTH |= {"genre=a": 0.0, "genre=b": 0.5, "genre=c": -0.4}


def simulated(seed=0, kind="gaussian"):
    """Return values with a noise of 0.6, and covariates. Age acts through a factor alone."""
    rng = np.random.default_rng(seed)
    age, height = rng.normal(0, 10, (2, USERS))
    tenure = 0.7 * age + rng.normal(0, 7, USERS)
    new, genre = np.arange(ITEMS) % 2, rng.permutation(np.resize(list("aabc"), ITEMS))
    f = np.outer(0.03 * age, 1 + np.resize([1, 1, -1, -1], ITEMS))
    f += rng.normal(-0.02 * tenure, 0.3)[:, None]
    f += rng.normal(0.6 * new - 0.3 + [TRUTH[f"genre={one}"] for one in genre], 0.3)
    user, item = np.nonzero(rng.random(f.shape) < 0.4 + 0.2 * new)
    values = rng.normal(3 + f[user, item], 0.6)
    if kind == "ordinal":
        values = values.round().clip(1, 5)
    if kind == "logistic":
        values = np.where(rng.random(len(user)) < expit(f[user, item]), 1, -1)
    users = {"user": range(USERS), "age": 40 + age, "tenure": tenure, "height": height}
    items = {"item": range(ITEMS), "new": new, "genre": genre}
    tables = {"user_covariates": pd.DataFrame(users), "item_covariates": pd.DataFrame(items)}
    return pd.DataFrame({"user": user, "item": item, "value": values}), tables


def assert_near_truth(effects):
    found = effects.set_index("covariate").loc[list(TRUTH)]
    assert (abs(found["mean"] - list(TRUTH.values())) <= 3.5 * found["sd"]).all()
    assert found.loc["new", "sd"] < 0.15


@pytest.fixture(scope="module")
def fit():
    rows, tables = simulated()
    return gs.VBPCA(3, noise="shared").fit(rows, **tables)


@pytest.mark.parametrize("kind", ["gaussian", "ordinal", "logistic"])
def test_effects_are_unbiased_and_their_intervals_hold(kind):
    fits = (
        gs.VBPCA(3, likelihood=kind).fit(rows, **tables)
        for rows, tables in (simulated(seed, kind) for seed in range(6))
    )
    found = pd.concat(one.effects() for one in fits).query("sd > 0")
    truth = found["covariate"].map(TRUTH)
    assert truth.between(found["low"], found["high"]).mean() > 0.75
    slope = np.sum(found["mean"] * truth / found["sd"] ** 2) / np.sum((truth / found["sd"]) ** 2)
    assert slope == pytest.approx(1, abs=0.15)


def test_the_table_has_a_row_for_each_covariate_and_level(fit):
    effects = fit.effects()
    assert list(effects) == ["side", "covariate", "mean", "sd", "low", "high"]
    assert list(effects["covariate"]) == list(TRUTH)
    assert list(effects["side"]) == ["user"] * 3 + ["item"] * 4
    assert not effects.set_index("covariate").loc["genre=a", "mean":].any()


def test_effects_outlast_saving_and_folding_in(fit, tmp_path):
    sampled = fit.gibbs(chains=2)
    assert_near_truth(sampled.effects())
    for one in (fit, sampled):
        one.save(tmp_path / "model.nc")
        assert_frame_equal(gs.load(tmp_path / "model.nc").effects(), one.effects())
    assert_frame_equal(fit.fold_in([("ana", 0, 4.0)]).effects(), fit.effects())


def test_a_blend_of_values_has_effects():
    rows, tables = simulated()
    assert_near_truth(gs.Blend().fit(rows, **tables).effects())


class Heavy(gs.models.VBPCAModel):
    def distribution(self, f, weight):
        normal = super().distribution(f, weight)
        return dist.StudentT(8.0, normal.loc, normal.scale)


def test_a_model_of_ones_own_has_effects_and_no_ideal_points(fit):
    own = fit.refine(fit.model(Heavy), max_steps=60)
    assert_near_truth(own.effects())
    assert "item_effect" in own.to_datatree(users=[0], draws=40)["posterior"]
    for ask in (own.ideal_points, own.groups):
        with pytest.raises(gs.GossamerError, match="not by your model"):
            ask()


def test_rare_flags_gaps_and_aliases():
    rows, _ = simulated()
    users = pd.DataFrame({"user": range(USERS), "staff": np.arange(USERS) < 3})
    users["copy"] = 2 * users["staff"]
    users["tags"] = np.resize(["x", "y", "x|y", None], USERS)
    users["size"] = np.resize([1, 2, 3, 4, np.nan], USERS)
    rows["value"] += 6 * (rows["user"] < 3) + (rows["user"] % 2 == 0)
    with pytest.warns(UserWarning, match="'copy' cannot be told"):
        effects = gs.VBPCA(3, exposure=False).fit(rows, user_covariates=users).effects()
    assert list(effects["covariate"]) == ["staff", "tags=x", "tags=y", "size"]
    assert (abs(effects["mean"] - [6, 1, 0, 0]) < 3 * effects["sd"]).all()


def test_fits_without_effects_say_why():
    rows, tables = simulated()
    with pytest.raises(gs.GossamerError, match="user_covariates or item_covariates"):
        gs.VBPCA(1, exposure=False).fit(rows).effects()
    with pytest.raises(gs.GossamerError, match="share no unit"):
        gs.VBPCA(1, likelihood="table").fit(rows, **tables).effects()
    with pytest.raises(gs.GossamerError, match="no member vbpca"):
        gs.Blend().fit(rows[["user", "item"]], **tables).effects()


def test_the_tree_has_the_effects_and_the_noise_in_the_values_units(fit):
    posterior = fit.to_datatree(users=[0])["posterior"]
    effects = fit.effects().set_index("covariate")["mean"]
    assert list(posterior["item_covariate"]) == ["new", "genre=b", "genre=c"]
    age = posterior["user_effect"].sel(user_covariate="age")
    assert age.mean().item() == pytest.approx(effects["age"])
    assert posterior["noise_sd"].mean().item() == pytest.approx(0.6, abs=0.04)
    assert "item_effect[genre=b]" in az.summary(fit.to_arviz()).index


def chambers(sizes, seed=0):
    """Return the votes of chambers that share no item, and their members' positions."""
    rng, chamber = np.random.default_rng(seed), np.repeat(range(len(sizes)), sizes)
    truth = rng.normal(np.resize([-1, 1], len(chamber)), 0.4)
    log_odds = rng.normal(0, 2, 2 * len(truth)) + np.outer(truth, rng.normal(0, 3, 2 * len(truth)))
    votes = np.where(rng.random(log_odds.shape) < expit(log_odds), 1.0, -1.0)
    return np.where(chamber[:, None] == np.repeat(chamber, 2), votes, np.nan), truth


def voted(*votes):
    data = gs.Interactions.from_matrix(np.column_stack(votes), kind="votes")
    return gs.VBPCA(1, exposure=False).fit(data)


def test_ideal_points_take_a_seed_and_give_their_draws():
    votes, truth = chambers([40])
    fit = voted(votes)
    one, other, again = (fit.ideal_points(anchor=1, seed=seed) for seed in (1, 2, 1))
    assert one.draws.equals(again.draws)
    assert not one.draws.equals(other.draws)
    draws = one.draws.sel(dimension=1)
    np.testing.assert_allclose(draws.mean("draw"), one.position)
    gap = draws[:, 1::2].mean("user") - draws[:, ::2].mean("user")
    low, high = gap.quantile([0.05, 0.95])
    assert low < (truth[1::2].mean() - truth[::2].mean()) / truth.std() < high


@pytest.mark.parametrize("seed", range(3))
def test_a_link_must_orient_the_chambers(seed):
    votes, truth = chambers([30, 30], seed)
    weak = voted(votes, np.where(np.arange(60), 1, -1))
    for ask in (weak.ideal_points, weak.groups):
        with pytest.raises(gs.GossamerError, match=r"2 groups that share too few .*30, 31, 32"):
            ask()
    points = voted(votes, np.sign(truth)).ideal_points(draws=40)
    assert abs(np.corrcoef(points.position, truth)[0, 1]) > 0.9


def test_a_fringe_is_named_and_does_not_stop_the_main_body():
    votes, truth = chambers([50, 6, 6])
    with pytest.warns(UserWarning, match="12 users share too few"):
        points = voted(votes).ideal_points(draws=100)
    assert abs(np.corrcoef(points.position[:50], truth[:50])[0, 1]) > 0.9
    assert points.sd[50:].min() > 0.7
