"""The Gibbs samplers against their models' own simulations, and the intervals that they give."""

from functools import cache, partial
from itertools import islice

import numpy as np
import pandas as pd
import pytest
import torch
from pandas.testing import assert_frame_equal
from pyro import poutine

import gossamer as gs
from experiments.benchmarks import calibration, samplers
from gossamer.inference import chains
from gossamer.models.vbpca.gibbs import VBPCASampler
from tests.builders import interactions

MODELS = {"ratings": gs.VBPCA(3, exposure=False), "counts": gs.SparseNMF(3, 2)}


@pytest.mark.parametrize("kind", ["ratings", "votes"])
def test_sweeps_and_fresh_data_in_turn_keep_vbpcas_prior(kind):
    """Geweke's test: it fails unless every step leaves the joint law of unknowns and data alone."""
    rng = np.random.default_rng(0)
    draw = partial(samplers.drawn_vbpca, kind, rng, users=3, items=3)
    first, chained, direct = draw(), [], []
    vertices = first.users.mean, first.items.mean
    edges = samplers.drawn_edges(*vertices, first.weights[:, 0], first.likelihood, rng)
    sampler = VBPCASampler(first, edges, rng, law=samplers.LAW)
    for _ in range(2000 if kind == "ratings" else 650):  # with noise, the scores wander slowly
        sampler.sweep()
        state, other = sampler.draw(), draw()
        edges = samplers.drawn_edges(
            state.users, state.items, sampler.weights, sampler.likelihood, rng
        )
        sampler.users.edges, sampler.items.edges = edges, edges.flipped
        chained.append(
            samplers.vbpca_quantities(state.users, state.items, sampler.priors, sampler.likelihood)
        )
        priors = other.users.prior, other.items.prior
        direct.append(
            samplers.vbpca_quantities(other.users.mean, other.items.mean, priors, other.likelihood)
        )
    chained, direct = (np.log(pd.DataFrame(rows).abs()) for rows in (chained, direct))
    errors = direct.std() * np.sqrt(1 / chains.mixing(chained.values[None])[1] + 1 / len(direct))
    assert ((chained.mean() - direct.mean()).abs() < 3.5 * errors).all()
    assert (errors < 0.25 * direct.std()).all()
    np.testing.assert_allclose(chained.std(), direct.std(), rtol=0.2)


def sites_of(sampler, fit):
    draw = sampler.draw()
    sides = {"user": draw.users[: len(fit.users)], "item": draw.items[: len(fit.items)]}
    if isinstance(fit.settings, gs.VBPCA):
        sites = {f"{side}_vector": values for side, values in sides.items()}
        for side, prior in zip(sides, sampler.priors, strict=True):
            sites[f"{side}_coefficients"] = prior.coefficients.T
        return sites | ({"user_weight": draw.weights} if fit.posterior.likelihood.weighted else {})
    affinities = {f"{side}_affinity": values[:, :-1] for side, values in sides.items()}
    return affinities | {f"{side}_popularity": values[:, -1] for side, values in sides.items()}


@pytest.mark.parametrize("kind", samplers.KINDS)
def test_draws_follow_the_density_that_nuts_samples(kind):
    """Stein's identity: under a density p, each coordinate x has E[x d log p / dx] = -1."""
    model = MODELS["ratings" if kind in ("ratings", "votes") else "counts"]
    fit = model.fit(interactions(kind, users=40, items=20, density=0.8))
    program, terms = fit.model(), []
    for sampler in islice(samplers.held_chain(fit, 240, np.random.default_rng(0)), 0, None, 4):
        sites = {
            name: torch.tensor(values, dtype=torch.float64, requires_grad=True)
            for name, values in sites_of(sampler, fit).items()
        }
        poutine.trace(poutine.condition(program, sites)).get_trace().log_prob_sum().backward()
        own = {name: x for name, x in sites.items() if "coefficients" not in name}
        terms.append({name: (x * x.grad).mean().item() for name, x in own.items()})
    terms = pd.DataFrame(terms)
    assert ((terms.mean() + 1).abs() < 3.5 * terms.sem()).all()
    assert (terms.sem() < 0.25).all()


@pytest.mark.filterwarnings("ignore::gossamer.errors.ConvergenceWarning")
def test_the_nmfs_chain_finds_its_hyperparameters_and_ranks_the_true_rates_evenly():
    graph = {"shape_users": 0.3, "shape_items": 1.0, "return_truth": True}
    data, truth = gs.simulate.graphex(0.3, -0.5, 60, 60, 3, "counts", seed=1, **graph)
    samples = gs.SparseNMF(3, 1).fit(data).gibbs(chains=1, warmup=150, draws=99, thin=4).samples
    for name, true in {
        "user_sigma": 0.3,
        "item_sigma": -0.5,
        "user_shape": 0.3,
        "item_shape": 1,
    }.items():
        assert abs(samples.hyper[name].mean() - true) < 3 * samples.hyper[name].std() < 0.6
    users, items = (side[..., :-1] * side[..., -1:] for side in (samples.users, samples.items))
    ranks = (users[:, ::3] @ items.mT < truth.users.weights[::3] @ truth.items.weights.T).sum(
        axis=0
    )
    np.testing.assert_allclose(np.bincount(ranks.ravel() // 20) / ranks.size, 0.2, atol=0.035)


def test_default_intervals_hold_the_truth_nine_times_in_ten():
    shares = calibration.coverage(*calibration.CASES["votes, small"], seed=0)
    for name in shares.keys() - {"edges"}:
        assert 0.83 < shares[name] < 0.97, shares


@pytest.mark.usefixtures("short_chains")
def test_large_data_gets_as_many_draws_as_can_be_kept(monkeypatch):
    fit = fresh("ratings")
    monkeypatch.setattr(chains, "_KEPT", 61 * fit.scorer.chain.draw_bytes)
    first = fit.intervals(PAIRS)
    assert fit.scorer.chain.plan().count == 60
    monkeypatch.delattr(chains.Chain, "run")
    assert_frame_equal(fit.intervals(PAIRS), first)


@pytest.mark.usefixtures("short_chains")
def test_a_check_and_a_map_share_one_short_chain(monkeypatch):
    fit = gs.VBPCA(2).fit(interactions("votes", users=40, items=20))
    assert fit.scorer.chain.plan(chains.ROUGH_DRAWS).chains == 1
    full = fit.scorer.coordinate_sds[1]
    gs.evaluation.upvote_check(fit, chains.ROUGH_DRAWS)
    monkeypatch.delattr(chains.Chain, "run")
    assert np.median(fit.scorer.rough_coordinate_sds()[1] / full) == pytest.approx(1, abs=0.25)


def fresh(kind):
    """Return a fit that has run no chain."""
    return MODELS[kind].fit(interactions(kind, users=40, items=20))


small = cache(fresh)


PAIRS = [("u0", 7), ("u1", 17), ("nobody", 7), ("u1", -1)]
HISTORY = [("u0", 7, 1), ("u0", 27, 2), ("u1", 17, 2)]


@pytest.mark.parametrize("kind", MODELS)
def test_predictions_and_lists_run_no_chain_and_share_one_sd(kind, monkeypatch):
    monkeypatch.delattr(chains.Chain, "run")
    for fit in (fresh(kind), fresh(kind).fold_in(HISTORY)):
        lists = fit.recommend(n=2)
        np.testing.assert_allclose(lists["sd"], fit.predict(lists)["sd"])


@pytest.mark.usefixtures("short_chains")
@pytest.mark.parametrize("kind", MODELS)
def test_answers_are_the_same_after_looking_saving_and_without_room_for_draws(
    kind, tmp_path, monkeypatch
):
    def answers(fit):
        return pd.concat(
            [fit.intervals(PAIRS), fit.recommend(n=2, explore=True, seed=3), fit.predict(PAIRS)]
        )

    fit = fresh(kind)
    fit.to_datatree(draws=20)
    folded = fit.fold_in(HISTORY, hidden_items=[37, 47])
    folded.save(tmp_path / "folded.nc")
    assert_frame_equal(answers(gs.load(tmp_path / "folded.nc")), answers(folded), check_exact=True)
    monkeypatch.setattr(chains, "_KEPT", 0)
    assert_frame_equal(answers(fresh(kind)), answers(fit), check_exact=True)


@pytest.mark.parametrize("kind", MODELS)
def test_a_user_who_is_folded_in_again_gets_the_same_interval(kind):
    fit = small(kind)
    edges = fit.seen.to_frame()
    own = fit.intervals(edges)
    again = fit.fold_in(edges, users=["idle"], replace=True).intervals(edges)
    assert (again["score_sd"] / own["score_sd"]).median() == pytest.approx(1, abs=0.12)
    assert ((again["score_high"] - own["score_high"]).abs() / own["score_sd"]).median() < 0.35


@pytest.mark.filterwarnings("ignore::gossamer.errors.ConvergenceWarning")
@pytest.mark.parametrize("kind", MODELS)
def test_the_engine_serves_its_draws_on_any_number_of_threads(kind, tmp_path):
    data, fits = interactions(kind, users=1500, items=100), []
    try:
        for threads in (1, 2):
            gs.set_threads(threads)
            fits.append(
                MODELS[kind].fit(data, engine="gibbs", chains=2, warmup=20, draws=20, thin=1)
            )
    finally:
        gs.set_threads(None)
    fits[1].save(tmp_path / "fit.nc")
    fit, lists = gs.load(tmp_path / "fit.nc"), fits[0].recommend(["u0", "u1"], 3)
    assert_frame_equal(fit.recommend(["u0", "u1"], 3), lists, check_exact=True)
    user, item = fit.users.codes(lists["user"]), fit.items.codes(lists["item"])
    terms = samplers.scores(fit, user, item).mean(axis=(0, 1))
    np.testing.assert_allclose(lists["score"], fit.scorer.observation.as_score(terms), rtol=1e-5)
    history = data.to_frame().head(300)
    assert fit.fold_in(history).predict(history)["mean"].corr(fit.predict(history)["mean"]) > 0.95
    assert fit.diagnostics().loc["scores: median", "r_hat"] < 1.1


def test_r_hat_is_arvizs():
    from arviz_stats.base import array_stats

    rng = np.random.default_rng(0)
    values = rng.normal(rng.normal(0, 0.3, (3, 1, 20)), rng.gamma(3, 1, (3, 1, 20)), (3, 41, 20))
    expected = array_stats.rhat(values.round(1), chain_axis=0, draw_axis=1)
    np.testing.assert_allclose(chains.split_r_hat(values.round(1)), expected)


def test_chains_that_cannot_have_mixed_say_so_and_bad_options_are_named():
    with pytest.warns(gs.ConvergenceWarning, match="have not mixed"):
        assert not small("ratings").gibbs(warmup=0, draws=3).converged
    for name in ("draws", "chains", "thin"):
        with pytest.raises(gs.GossamerError, match=f"{name} must be"):
            small("ratings").gibbs(**{name: 0})
    with pytest.raises(gs.GossamerError, match="fit that it came from"):
        small("ratings").fold_in(HISTORY).gibbs()


def test_noise_has_no_effective_components():
    rng = np.random.default_rng(0)
    for _ in range(3):
        noise = np.where(rng.random((120, 20)) < 0.3, np.nan, rng.normal(size=(120, 20)))
        assert gs.VBPCA().fit(noise).effective_rank == 0
