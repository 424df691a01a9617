import numpy as np
import pytest
from scipy import integrate, stats
from scipy.special import gamma

import gossamer as gs
from gossamer.models.ggp.degrees import (
    Histogram,
    distance,
    gamma_poisson_bins,
    log2_starts,
    log_intensity,
    poisson_bins,
)
from gossamer.models.nmf.degrees import DegreeModel, rate_moments
from gossamer.models.simulate.atoms import Envelope


@pytest.mark.parametrize(("sigma", "shape"), [(0.5, 1), (0, 0.3), (-2, 0.5), (-1, 1), (0.9, 20)])
@pytest.mark.parametrize("rate", [0.01, 1, 8])
def test_the_intensity_integrates_over_the_total_affinity(sigma, shape, rate):
    def integrand(log_total):
        total = np.exp(log_total)
        levy = (rate / total) ** -sigma * np.exp(-rate / total) / gamma(1 - sigma)
        return levy * stats.gamma.pdf(total, shape, scale=1 / shape) * total

    expected = integrate.quad(integrand, -12, 6, points=[-4, 0])[0]
    assert np.exp(log_intensity(np.log(rate), sigma, shape)) == pytest.approx(expected, rel=1e-5)


def test_bins_add_up_the_mass_functions():
    starts, degrees = log2_starts(20), np.arange(1, 2000)
    assert starts.tolist() == [1, 2, 4, 8, 16]
    poisson = Histogram(degrees, stats.poisson.pmf(degrees, 9)).binned(starts)
    np.testing.assert_allclose(poisson_bins(np.array([9.0]), starts)[0], poisson)
    shifted = Histogram(degrees, stats.nbinom.pmf(degrees - 3, 0.7, 0.7 / 5.7)).binned(starts)
    found = gamma_poisson_bins(np.array([0.7]), np.array([5.0]), starts, np.array([3]))
    np.testing.assert_allclose(found[0], shifted)
    assert distance(np.array([6, 4]), np.array([3, 5])) == 0.4


@pytest.fixture(scope="module")
def fit():
    data = gs.simulate.graphex(0.3, 0.4, 150, 150, 4, tau_users=5, tau_items=5, seed=1)
    return gs.SparseNMF(4, 1, shape_users=0.1, shape_items=0.1, likelihood="counts").fit(data)


def conditional_rates(side, rng):
    totals = rng.gamma(side.affinity_shape, 1 / side.affinity_rate) @ side.other_mass
    return totals * rng.gamma(side.popularity_shape, 1 / (side.prior.tau + totals))


def test_rate_moments_match_draws_of_every_affinity(fit):
    side, rng = fit.posterior.items.take(slice(300)), np.random.default_rng(0)
    rates = np.array([conditional_rates(side, rng) for _ in range(3000)])
    first, second = rate_moments(side)
    np.testing.assert_allclose(first, rates.mean(axis=0), rtol=0.1)
    assert np.mean(first / rates.mean(axis=0)) == pytest.approx(1, abs=0.01)
    assert np.mean(second / (rates**2).mean(axis=0)) == pytest.approx(1, abs=0.02)


def test_predicted_degrees_match_a_vertex_by_vertex_simulation(fit):
    side, rng, starts = fit.posterior.items, np.random.default_rng(0), log2_starts(64)
    prior = side.prior

    def draw(seed):
        # The unseen are the prior's vertices that have no event in a first round.
        atoms = Envelope(prior, fit.posterior.users.prior, 4).draw(np.random.default_rng(seed))
        unseen = atoms.popularity * (side.other_mass @ atoms.affinity)
        rates = np.append(conditional_rates(side, rng), unseen[rng.poisson(unseen) == 0])
        dust = np.ones(rng.poisson(2 * atoms.dust * side.other_mass.sum()))
        return Histogram.of(np.append(rng.poisson(2 * rates), dust)).binned(starts)

    direct = np.array([draw(seed) for seed in range(200)])
    ours = DegreeModel.of(side, side.events.round().astype(int)).again(2, starts, 2000, rng)
    assert distance(direct.mean(axis=0), ours.histogram.mean(axis=0)) < 0.02
    np.testing.assert_allclose(ours.histogram.std(axis=0)[:4], direct.std(axis=0)[:4], rtol=0.2)
