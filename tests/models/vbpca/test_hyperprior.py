"""VBPCA's hyperpriors: the chain that users get against `chain_model`, and what they are for."""

from functools import cache

import numpy as np
import pandas as pd
import pyro
import pytest
import torch
from pyro import poutine

import gossamer as gs
from experiments.benchmarks import calibration
from gossamer.inference.chains import mixing
from gossamer.models.vbpca.hyperprior import Hyperprior
from gossamer.models.vbpca.prior import first_relevance, missed_spread


def edges_of(values, kind):
    user, item = np.nonzero(~np.isnan(values))
    frame = pd.DataFrame({"user": user, "item": item, "value": values[user, item]})
    return gs.Interactions.from_frame(frame, kind=kind)


@cache
def small_fit(kind):
    """Return a fit in which a trait, which is more extreme at busy items, informs the factors."""
    rng = np.random.default_rng(0)
    trait = np.resize([1, -1], 12) * np.linspace(0.1, 2, 12)
    f = np.outer(rng.normal(0, 2, 30), trait + rng.normal(0, 0.5, 12)) + rng.normal(size=12)
    values = f + rng.logistic(size=f.shape) * (1 if kind == "votes" else 0.4)
    values[rng.random(f.shape) > np.linspace(0.2, 1, 12)] = np.nan
    if kind == "table":
        return gs.VBPCA(3).fit(values)
    data = edges_of(np.sign(values) if kind == "votes" else values, kind)
    traits = pd.DataFrame({"item": range(12), "trait": trait})
    return gs.VBPCA(3, exposure=False).fit(data, item_covariates=traits)


def state_of(sampler):
    """Return a chain's sites, without unknown ids, and with the factors' variances as one array."""
    law, likelihood = sampler.law, sampler.likelihood
    sites = {"variances": sampler.priors[1].variances[:-1]}
    sides = zip(("user", "item"), (sampler.users, sampler.items), sampler.priors, strict=True)
    for name, side, prior in sides:
        # An absent term keeps its place by a standard normal, or a relevance of 1.
        vectors, relevance = side.values()[:-1], prior.relevance + (prior.relevance == 0)
        units = first_relevance(prior.gram[0, 0], prior.gram)
        scales = [
            law.draw_shared_scale(column[:shared], units[:shared], sampler.rng)
            for column, shared in zip(relevance.T, (None, -prior.covariates or None), strict=True)
        ]
        sites |= {f"{name}_vector": vectors, f"{name}_coefficients": prior.coefficients.T}
        sites |= {f"{name}_relevance": relevance, f"{name}_relevance_scale": scales}
        sites[f"{name}_bias_variance"] = prior.variances[-1]
    if likelihood.quadratic:
        noise = getattr(likelihood, "column_noise", likelihood)
        sites |= {"noise": noise.noise, "log_noise_shape": np.log(noise.noise_shape)}
        sites["user_weight"] = sampler.weights[:-1]
        if noise is not likelihood:
            sites["column_weight"] = likelihood.column_weights[:-1, 0]
    return {name: torch.tensor(np.array(x, float), requires_grad=True) for name, x in sites.items()}


def log_density(model, state):
    """Return the model's log density at a `state_of` a chain."""
    total, rank = state["variances"].sum(), len(state["variances"])
    sites = state | {"factor_variance": total, "factor_shares": state["variances"] / total}
    trace = poutine.trace(poutine.condition(model, sites)).get_trace()
    assert not poutine.util.prune_subsample_sites(trace).stochastic_nodes
    return trace.log_prob_sum() - (rank - 1) * total.log()


@pytest.mark.parametrize("kind", ["ratings", "votes", "table"])
def test_the_chain_that_users_get_samples_the_chain_model(kind):
    """Stein's identity: under a density p, each coordinate x has E[x d log p / dx] = -1."""
    fit, rows = small_fit(kind), []
    model, sampler = fit.chain_model(), fit.scorer.chain.start(0, np.random.default_rng(0))
    assert not list(model.parameters())
    assert kind == "table" or sampler.priors[1].widening > 0.3
    for number in range(-30, 160):
        sampler.sweep()
        sampler.sweep()
        if number >= 0:
            log_density(model, state := state_of(sampler)).backward()
            terms = {
                n: (x * x.grad).detach().numpy() for n, x in state.items() if x.grad is not None
            }
            terms.pop("log_noise_shape", None)  # whose limits the identity leaves out
            for side, prior in zip(("user", "item"), sampler.priors, strict=True):
                masks = prior.variances > 0, prior.present, prior.present[[0, -1]].T
                for part, mask in zip(("vector", "coefficients", "relevance"), masks, strict=True):
                    terms[f"{side}_{part}"] = terms[f"{side}_{part}"][..., mask]
            rows.append({name: each.mean() for name, each in terms.items() if each.size})
    terms = pd.DataFrame(rows)
    errors = terms.std() / np.sqrt(mixing(terms.values[None])[1])
    assert ((terms.mean() + 1).abs() < 3.5 * errors).all(), (terms.mean() + 1) / errors
    assert errors.median() < 0.3


@pytest.mark.parametrize("k", [0, 2, 3])
def test_the_ratio_that_accepts_a_variance_is_that_of_pyros_priors(k):
    fit, variances = small_fit("votes"), np.array([0.5, 2.0, 0.01, 0.3])

    def log_prior(variances):
        total = (variances := torch.tensor(variances))[:-1].sum()
        sites = {"factor_variance": total, "factor_shares": variances[:-1] / total}
        sites["item_bias_variance"] = variances[-1]
        nodes = poutine.trace(fit.chain_model()).get_trace().nodes
        jacobian = variances.log().sum() - 2 * total.log()
        return jacobian + sum(nodes[name]["fn"].log_prob(x) for name, x in sites.items())

    moved = np.where(np.arange(4) == k, 1.3, variances)
    ratio = Hyperprior.of(fit.posterior.likelihood).log_ratio(variances, k, 1.3)
    assert ratio == pytest.approx((log_prior(moved) - log_prior(variances)).item())


def test_the_chain_model_has_the_spare_components_and_runs_under_nuts():
    fit = small_fit("ratings")
    pyro.set_rng_seed(0)
    run = pyro.infer.MCMC(
        pyro.infer.NUTS(fit.chain_model(), max_tree_depth=2), 2, 2, disable_progbar=True
    )
    run.run()
    assert fit.rank < 3
    assert run.get_samples()["item_vector"].shape == (2, 12, 4)


def test_the_missed_spread_is_the_sum_over_the_edges_of_a_complete_graph():
    rng, curvature, prior = np.random.default_rng(0), 0.2, np.array([0.5])
    users, items = rng.normal(size=(7, 1)), rng.normal(size=(5, 1))
    item_doubt = np.ones(1)
    for _ in range(100):
        user_doubt = 1 / (1 + curvature * (items**2 + item_doubt).sum(axis=0))
        item_doubt = 1 / (1 / prior + curvature * (users**2 + user_doubt).sum(axis=0))
    missed = missed_spread(7 * user_doubt, 7, items, np.tile(item_doubt, (5, 1)), prior)
    np.testing.assert_allclose(missed, 35 * curvature * user_doubt * item_doubt)


def test_spare_components_leave_the_noise_alone():
    rng, sds = np.random.default_rng(0), []
    for _ in range(3):
        values = rng.normal(size=(120, 3)) @ rng.normal(0, 0.5, (3, 50))
        values += rng.normal(0, 0.6, values.shape)
        values[rng.random(values.shape) > 0.35] = np.nan
        fit = gs.VBPCA(noise="shared").fit(edges_of(values, "ratings"))
        noise = [draw.hyper["noise"] for draw in fit.scorer.chain.first_draws]
        sds.append(np.mean(noise) ** 0.5 * fit.posterior.likelihood.scale)
    assert np.mean(sds) == pytest.approx(0.6, abs=0.03)


def test_strong_factors_survive_very_sparse_votes_and_intervals_hold_them():
    graph = gs.simulate.graphex(0.5, 0.5, 110, 110, rank=1, kind="binary", seed=0)
    votes, others = calibration.planted_votes(graph.to_frame(), 0.9, seed=0)
    assert votes["user"].value_counts().median() < 5
    fit = gs.VBPCA().fit(votes)
    assert fit.rank >= 3
    assert 0.8 < calibration.planted_held(fit, others) < 0.97
    assert calibration.busy_loss_ratio(fit, votes, others) < 1.02
