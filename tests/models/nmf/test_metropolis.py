"""The chain of a sparse NMF with a changed likelihood, against that model's own density."""

import numpy as np
import pandas as pd
import pytest
import torch
from pyro import poutine

import gossamer as gs
from experiments.extensions import changed_nmf
from gossamer.inference.pyro.modules import tensor
from gossamer.models.nmf.metropolis import PoissonStandIn, has_stock_priors


def stock(likelihood="binary"):
    rows, _ = changed_nmf.simulated("bursts", 12, 0)
    data = gs.Interactions.from_frame(rows, kind="counts")
    return gs.SparseNMF(3, 1, likelihood=likelihood).fit(data)


def test_a_poisson_likelihood_is_its_own_stand_in():
    fit = stock("counts")
    rates = np.random.default_rng(0).lognormal(0, 2, len(fit.seen))
    stand_in = PoissonStandIn(fit.model(), rates)
    np.testing.assert_array_equal(stand_in.events, fit.seen.values)
    np.testing.assert_allclose(stand_in.slope, 0, atol=1e-6)


def test_a_changed_prior_is_left_to_hamiltonian_chains():
    fit = stock()
    assert has_stock_priors(fit.model(changed_nmf.Bursts))
    assert not has_stock_priors(fit.model(changed_nmf.EvenItems))


def test_draws_follow_the_changed_density_even_with_a_poor_stand_in():
    """Stein's identity: under a density p, each coordinate x has E[x d log p / dx] = -1."""
    fit = stock()
    refined = fit.refine(fit.model(changed_nmf.Bursts))
    model, chain, terms = refined.model(), refined.scorer.sampled.chain, []
    sampler = chain.start(0, np.random.default_rng(0))
    sampler.sides[0].stand_in.slope *= 0.7
    for sweep in range(-30, 600):
        sampler.sweep()
        if sweep >= 0 and not sweep % 6:
            # The model holds the priors and the unseen vertices, which move in a chain.
            users, items = sampler.sides
            model.users.reset(users.prior, items.mass)
            model.items.reset(items.prior, users.mass)
            sites = model.sites(sampler.draw(), None)
            sites = {name: tensor(x[:-1]).requires_grad_() for name, x in sites.items()}
            poutine.trace(poutine.condition(model, sites)).get_trace().log_prob_sum().backward()
            terms.append({name: torch.mean(x * x.grad).item() for name, x in sites.items()})
    terms = pd.DataFrame(terms)
    assert ((terms.mean() + 1).abs() < 3.5 * terms.sem()).all(), terms.mean()
    assert (terms.sem() < 0.15).all()


def test_a_user_who_is_folded_in_again_gets_the_same_interval(tmp_path):
    fit = stock()
    refined, edges = fit.refine(fit.model(changed_nmf.Bursts)), fit.seen.to_frame()
    refined.fold_in(edges, users=["idle"], replace=True).save(tmp_path / "fit.nc")
    own = refined.intervals(edges)
    again = gs.load(tmp_path / "fit.nc", model=changed_nmf.Bursts).intervals(edges)
    assert (again["score_sd"] / own["score_sd"]).median() == pytest.approx(1, abs=0.15)
    assert ((again["score_high"] - own["score_high"]).abs() / own["score_sd"]).median() < 0.5
