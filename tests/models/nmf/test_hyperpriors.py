"""The sparse NMF's chains, with their hyperparameters, against the Pyro model."""

import numpy as np
import pandas as pd
import pytest
import torch
from pyro import poutine

import gossamer as gs
from gossamer.inference.chains import Plan, mixing
from gossamer.inference.pyro.modules import tensor
from gossamer.models.ggp.model import expected_seen
from gossamer.models.ggp.process import GGP

SIDES = "user", "item"


def graph(kind, size=12):
    return gs.simulate.graphex(0.2, -0.3, size, size, 2, kind, shape_users=0.5, shape_items=0.5)


def test_the_expected_vertices_are_the_same_on_a_lattice_and_in_torch():
    mass, sigmas, taus = np.array([30.0, 2.0]), np.array([-4, 0, 0.9]), np.array([0.3, 1, 9])
    lattice = GGP(0.1, 1.0, 1.0, 0.4, 0.7).seen(mass, sigmas, taus)
    for (row, column), psi in np.ndenumerate(lattice):
        law = sigmas[row], taus[column], 1.0, 0.4, 0.7
        assert psi == pytest.approx(GGP(*law).unseen(mass)[0], rel=1e-6)
        assert psi == pytest.approx(expected_seen(*map(tensor, (mass, *law))).item(), rel=1e-6)


def stein_terms(model, draw):
    """Return the divergence of p v over p for some vector fields v. Under p, each has mean 0."""
    sites = {name: tensor(value) for name, value in draw.hyper.items()}
    sites |= {name: tensor(x[:-1]) for name, x in model.sites(draw, None).items()}
    for x in sites.values():
        x.requires_grad_()
    poutine.trace(poutine.condition(model, sites)).get_trace().log_prob_sum().backward()
    with torch.no_grad():
        terms = {
            name: (x.grad if "sigma" in name else x * x.grad + 1).sum().item()
            for name, x in sites.items()
        }
    if {"user_tau", "user_size", "item_size"} <= terms.keys():
        # This field changes no rate, so its terms are small, and the test is sharp.
        terms["trade"] = terms["user_popularity"] - terms["item_popularity"] - terms["user_tau"]
        for side, sign in zip(SIDES, (1, -1), strict=True):
            terms["trade"] += sign * draw.hyper[f"{side}_sigma"] * terms[f"{side}_size"]
    return terms


@pytest.mark.parametrize(
    ("kind", "fixed"), [("counts", {}), ("binary", {}), ("counts", {"size_items": 12.0})]
)
def test_the_chain_that_users_get_samples_the_chain_model(kind, fixed):
    # At a higher rank the shapes are so small that affinities reach the floor of float32.
    fit = gs.SparseNMF(2, 1, **fixed).fit(graph(kind))
    model, draws = fit.chain_model(), fit.scorer.chain.run(Plan(1, 100, 200, 6))
    terms = pd.DataFrame([stein_terms(model, draw) for draw in draws])
    assert ("item_size" in terms) != bool(fixed)
    errors = terms.std() / np.sqrt(np.minimum(mixing(terms.values[None])[1], len(terms)))
    assert (terms.mean().abs() < 3.5 * errors).all(), terms.mean() / errors


def test_the_chain_model_has_the_chains_rank_and_runs_on_its_own():
    fit = gs.SparseNMF(starts=1).fit(graph("counts", 40))
    sites = poutine.trace(fit.chain_model()).get_trace().nodes
    assert sites["user_affinity"]["value"].shape[1] == fit.scorer.chain.rank < fit.rank
    with pytest.raises(gs.GossamerError, match="no minibatch"):
        fit.chain_model()(torch.arange(3))


def test_sigma_and_tau_mix():
    table = gs.SparseNMF(2).fit(graph("counts", 40)).gibbs(chains=2, warmup=100).diagnostics()
    assert table.loc[["user_sigma", "item_sigma", "user_tau"], "r_hat"].max() < 1.1
    assert table.loc["user_tau", "ess"] > 60
