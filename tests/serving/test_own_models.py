"""A changed Pyro model answers by its own likelihood, folds in, and saves."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from pandas.testing import assert_frame_equal
from pyro.infer.autoguide import AutoNormal, init_to_value
from scipy import stats

import gossamer as gs
from gossamer.inference.pyro import svi
from gossamer.serving.bayesian import own_scorer, refining
from tests.builders import interactions, shorten_chains

pytestmark = pytest.mark.filterwarnings("ignore::gossamer.errors.ConvergenceWarning")
PAIRS = [("u3", 17), ("u0", 7), ("u5", 97)]


@pytest.fixture(autouse=True)
def few_steps_and_draws(monkeypatch):
    monkeypatch.setattr(svi, "_FOLD_RATES", np.geomspace(0.3, 0.01, 40))
    monkeypatch.setattr(refining, "GUIDE_DRAWS", 30)
    monkeypatch.setattr(own_scorer, "GUIDE_DRAWS", 40)


@cache
def fitted(kind):
    torch.set_num_threads(1)
    data = interactions(kind, users=30, items=16, density=0.9)
    if kind in ("counts", "binary"):
        return gs.SparseNMF(2, 1, likelihood=kind).fit(data)
    likelihood = "gaussian" if kind == "ratings" else "logistic"
    return gs.VBPCA(2, likelihood=likelihood, exposure=False).fit(data)


@cache
def refined(kind, changed, steps=5):
    return fitted(kind).refine(fitted(kind).model(changed), max_steps=steps)


class SameVBPCA(gs.models.VBPCAModel):
    pass


class SameNMF(gs.models.NMFModel):
    pass


class Leaning(gs.models.VBPCAModel):
    """Each user's values lean by a site of their own, and the noise has tails that are learned."""

    def forward(self, users=None, pairs=None):
        self.tails = pyro.sample("tails", dist.Gamma(8.0, 1.0))
        with pyro.plate("leaning", self.n_users):
            self.lean = pyro.sample("lean", dist.Normal(0.0, 1.0))
        return super().forward(users, pairs)

    def distribution(self, f, weight):
        normal = super().distribution(f, weight)
        return dist.StudentT(2 + self.tails, normal.loc + self.lean[self.pair_user], normal.scale)


class Bursts(gs.models.NMFModel):
    def distribution(self, rate):
        share = pyro.param("share", torch.tensor(0.5), dist.constraints.unit_interval)
        return dist.NegativeBinomial(rate / -torch.log1p(-share), probs=share)


class Reversed(gs.models.VBPCAModel):
    def distribution(self, f, weight):
        return super().distribution(-f, weight)


def with_prior(tails):
    def model(posterior, data):
        changed = gs.models.VBPCAModel(posterior, data)
        changed.users.distribution = lambda mean, sd: dist.StudentT(tails, mean, sd).to_event(1)
        return changed

    return model


@pytest.mark.parametrize("kind", ["ratings", "votes", "counts", "binary"])
def test_running_an_unchanged_model_gives_the_closed_forms(kind):
    own = refined(kind, SameNMF if fitted(kind).seen.implicit else SameVBPCA)
    found = own.predict(own.seen)
    expected = own.scorer.stock.predict(own.seen.user_codes, own.seen.item_codes)
    assert list(found.columns[2:-2]) == list(expected)
    for name, values in expected.items():
        assert np.abs(found[name] - values).mean() < (0.08 if name in ("low", "high") else 0.05)


@pytest.mark.parametrize("kind", ["votes", "counts"])
def test_intervals_hold_the_truth_where_the_guide_is_too_narrow(kind, monkeypatch):
    monkeypatch.setattr("gossamer.inference.chains._MOST_THIN", 1)
    graph = {"size_users": 50, "size_items": 50, "rank": 2, "shape_users": 1, "shape_items": 1}
    if kind == "votes":
        data, truth = gs.simulate.votes(factors=2, exposure=0, return_truth=True, **graph)
        true = np.tanh(truth.scores(data.user_codes, data.item_codes) / 2)
        fit, changed = gs.VBPCA(4, exposure=False).fit(data), SameVBPCA
    else:
        data, truth = gs.simulate.graphex(return_truth=True, **graph)
        true = (truth.users.weights @ truth.items.weights.T)[data.user_codes, data.item_codes]
        fit, changed = gs.SparseNMF(3, 1).fit(data), SameNMF
    own = fit.refine(fit.model(changed), max_steps=3)
    found, true = own.intervals(data.pairs()[::9]), true[::9]
    assert 0.82 < pd.Series(true).between(found["score_low"], found["score_high"]).mean() < 0.97
    if kind == "votes":
        ratios = own.loadings["bias_sd"] / fit.loadings["bias_sd"]
        assert (
            0.75 < float(ratios.median()) < 1.1
        )  # so short a chain of Metropolis steps mixes less


def test_hamiltonian_chains_of_nearly_the_stock_prior_agree_with_gibbs():
    own, stock = refined("votes", with_prior(1e3)), fitted("votes")
    ours, theirs = (fit.intervals(stock.seen.pairs()[::5]) for fit in (own, stock))
    low, high = (np.tanh(theirs[end] / 2) for end in ("score_low", "score_high"))
    widths = (ours["score_high"] - ours["score_low"]) / (high - low)
    assert widths.median() == pytest.approx(1, abs=0.2)
    assert ((ours["score_low"] - low) / (high - low)).abs().median() < 0.15


def test_exploring_a_changed_model_draws_other_lists_for_other_seeds(monkeypatch):
    shorten_chains(monkeypatch)
    own = refined("counts", Bursts, 30)
    first, again, other = (own.recommend(n=2, explore=True, seed=seed) for seed in (0, 0, 1))
    assert_frame_equal(first, again)
    assert not first["item"].equals(other["item"])


def test_a_changed_model_of_a_table_imputes_new_rows():
    rng = np.random.default_rng(0)
    whole = pd.DataFrame((rng.normal(size=(40, 1)) + rng.normal(0, 0.3, (40, 3))) * [1, 10, 100])
    table = whole.mask(rng.random(whole.shape) < 0.2)
    fit = gs.VBPCA(1).fit(gs.Interactions.from_matrix(table))
    own = fit.refine(fit.model(SameVBPCA), max_steps=1)
    assert ((own.impute(table) - fit.impute(table)) / whole.std()).abs().mean(axis=None) < 0.05
    with pytest.raises(gs.GossamerError, match="stock likelihood"):
        own.impute(draws=2)


def test_predictions_and_lists_follow_the_changed_likelihood():
    own, stock = refined("votes", Reversed, 60), fitted("votes")
    chances = [fit.predict(stock.seen)["probability"] for fit in (own, stock)]
    assert (chances[0] - chances[1]).abs().mean() < 0.05
    assert np.corrcoef(own.posterior.users.mean[:, -1], stock.posterior.users.mean[:, -1])[0, 1] < 0
    every = own.predict([("u3", item) for item in own.items]).nlargest(3, "mean")
    listed = own.recommend("u3", 3, repeats=True)
    assert listed["item"].tolist() == every["item"].tolist()
    np.testing.assert_allclose(listed["score"], every["mean"])


def test_the_log_likelihood_is_the_changed_models_at_its_new_sites(monkeypatch):
    shorten_chains(monkeypatch)
    own = refined("ratings", Leaning)
    tree, noise = own.to_datatree(draws=5), own.posterior.likelihood
    data, drawn = tree["observed_data"], tree["posterior"].dataset
    users = drawn[["lean", "user_weight"]].sel(user=data["pair_user"].variable)
    mean = noise.center + noise.scale * drawn["f"] + users["lean"]
    sd = noise.scale * np.sqrt(noise.noise / users["user_weight"])
    expected = stats.t(2 + drawn["tails"].values[..., None], mean, sd).logpdf(data["value"])
    np.testing.assert_allclose(tree["log_likelihood"]["value"], expected, rtol=1e-3, atol=1e-4)


def test_a_fold_in_learns_a_users_new_sites_and_saves(tmp_path, monkeypatch):
    shorten_chains(monkeypatch)
    own = refined("ratings", Leaning)
    history = pd.MultiIndex.from_product([["a", "b"], own.items], names=["user", "item"])
    history = history.to_frame(index=False).assign(value=np.repeat([1, 5], len(own.items)))
    folded = own.fold_in(history)
    low, high = folded.to_datatree(draws=20)["posterior"]["lean"].mean(["chain", "draw"]).values
    assert low < -0.5
    assert high > 0.5
    predicted = folded.predict(history)
    assert (predicted["mean"] - history["value"]).abs().mean() < 0.4
    folded.save(tmp_path / "own.nc")
    loaded = gs.load(tmp_path / "own.nc", Leaning)
    assert_frame_equal(loaded.predict(history), predicted)
    assert_frame_equal(loaded.intervals(history), folded.intervals(history))


def test_a_fold_in_of_the_nmf_gives_nearly_the_users_own_predictions():
    own = refined("counts", Bursts, 30)
    before, after = own.predict(own.seen), own.fold_in(own.seen, replace=True).predict(own.seen)
    assert before["mean"].corr(after["mean"]) > 0.95
    assert own.recommend("nobody", 2)["known_user"].tolist() == [False, False]


def test_a_param_statement_is_trained_and_saved_outside_the_global_store(tmp_path):
    own = refined("counts", Bursts, 30)
    assert own.model().share < 0.4  # the counts are Poisson
    assert "share" not in pyro.get_param_store()
    own.save(tmp_path / "own.nc")
    loaded = gs.load(tmp_path / "own.nc", model=Bursts)
    assert_frame_equal(loaded.predict(PAIRS), own.predict(PAIRS), check_exact=True)


def test_nuts_samples_new_sites_and_first_trains_new_parameters(monkeypatch):
    monkeypatch.setattr(svi, "_WINDOW", 1)
    short = {"draws": 4, "warmup": 4, "chains": 2, "max_tree_depth": 2}
    sampled = refined("ratings", Leaning).sample(**short)
    assert sampled.to_datatree()["posterior"]["lean"].shape == (2, 4, len(sampled.users))
    assert sampled.predict(PAIRS)["mean"].between(1, 5).all()
    stock = fitted("counts")
    hasty = type(stock)(stock.settings.set_params(tol=1.0), stock.seen, stock.scorer)
    assert hasty.sample(stock.model(Bursts), **short).model().share < 0.49


def test_loading_needs_the_model_that_was_saved(tmp_path):
    path = tmp_path / "own.nc"
    refined("votes", with_prior(3.0)).save(path)
    assert gs.load(path, with_prior(3.0)).engine == "svi"
    for model, message in [
        (None, "none of its code"),
        (Reversed, "does not predict as"),
        (with_prior(30.0), "does not predict as"),
        (gs.models.VBPCAModel, "does not predict as"),
        ("Reversed", "could not be made"),
    ]:
        with pytest.raises(gs.GossamerError, match=message):
            gs.load(path, model)
    fitted("votes").save(path)
    with pytest.raises(gs.GossamerError, match="holds a stock model"):
        gs.load(path, Reversed)


class Discrete(gs.models.VBPCAModel):
    def forward(self, users=None, pairs=None):
        pyro.sample("coin", dist.Bernoulli(0.5))
        return super().forward(users, pairs)


class Empty(gs.models.VBPCAModel):
    def forward(self, users=None, pairs=None):
        self.users(users)


class Doubled(gs.models.NMFModel):
    def distribution(self, rate):
        return dist.Poisson(2 * rate)


class ParameterForEachUser(gs.models.VBPCAModel):
    def distribution(self, f, weight):
        shift = pyro.param("shift", torch.zeros(self.n_users))
        return super().distribution(f + shift[self.pair_user], weight)


class SiteOfFixedSize(gs.models.VBPCAModel):
    def forward(self, users=None, pairs=None):
        pyro.sample("shift", dist.Normal(torch.zeros(len(fitted("votes").users)), 1.0).to_event(1))
        return super().forward(users, pairs)


@pytest.mark.parametrize(
    ("kind", "changed", "message"),
    [
        ("votes", Discrete, "'coin' is discrete"),
        ("votes", Empty, "lacks f, item_coefficients"),
        ("counts", Doubled, "does not give 0 the chance"),
        ("votes", ParameterForEachUser, "holds shift for each user"),
        ("votes", SiteOfFixedSize, "size of 'shift' is fixed"),
    ],
)
def test_what_cannot_work_is_refused_with_its_cause(kind, changed, message):
    with pytest.raises(gs.GossamerError, match=message):
        refined(kind, changed, 1).fold_in([("new", 7, 1)])


def test_a_model_of_another_rank_is_refused():
    fit = fitted("counts")
    with pytest.raises(gs.GossamerError, match="another rank"):
        fit.refine(gs.SparseNMF(3, 1).fit(fit.seen).model())


def test_autoguides_refine_and_take_nothing_from_each_other():
    for fit in (fitted("ratings"), fitted("counts")):
        model, first = fit.model(), pyro.poutine.trace(fit.guide()).get_trace().nodes
        values = {name: first[name]["value"].detach() for name in model.owners}
        guide = AutoNormal(model, init_loc_fn=init_to_value(values=values))
        means = [f.predict(fit.seen)["mean"] for f in (fit, fit.refine(model, guide, max_steps=30))]
        assert means[0].corr(means[1]) > 0.85


def test_threads_refine_as_one_does():
    fit = fitted("ratings")

    def means(seed):
        return fit.refine(fit.model(Leaning), max_steps=4, seed=seed).posterior.items.mean

    with ThreadPoolExecutor(2) as pool:
        np.testing.assert_array_equal(list(pool.map(means, [0, 1])), [means(0), means(1)])


def test_set_threads_covers_torch():
    before = torch.get_num_threads()
    try:
        gs.set_threads(3)
        assert torch.get_num_threads() == 3
    finally:
        gs.set_threads(None)
        torch.set_num_threads(before)
