import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats

import gossamer as gs
from gossamer.models.ggp.degree_law import DegreeLikelihood, likelihood_of
from gossamer.models.nmf.prior import Fixed, Histogram, events_per_edge, learn_priors

SHAPED = Fixed(shape=0.1), Fixed(shape=0.1)


def histograms(data):
    return Histogram.of(data.matrix.sum(axis=1)), Histogram.of(data.matrix.sum(axis=0))


def test_bin_chances_are_those_of_a_mixed_negative_binomial():
    sigma, scale, shape = 0.4, 300.0, 1.5
    likelihood = DegreeLikelihood(Histogram.of(np.array([1, 5000])), None, shape)
    starts, _, chances = likelihood.grid
    ours = likelihood.intensity(np.array([sigma, np.log(scale)])) @ chances

    def integrand(log_x):
        x = np.exp(log_x)
        at_least = stats.nbinom.sf(starts - 1, shape, shape / (shape + scale * x))
        return -np.diff(at_least) * x**-sigma * np.exp(-x)

    direct = integrate.quad_vec(integrand, -32, 4, epsrel=1e-6)[0]
    common = direct > 1e-5 * direct.sum()
    np.testing.assert_allclose((ours / ours.sum())[common], (direct / direct.sum())[common], 0.02)


def test_the_interval_ends_where_the_profile_has_fallen_enough():
    users, items = histograms(gs.simulate.graphex(0.2, 0.2, 60, 60))
    law = likelihood_of(items, users, binary=False).fit()
    sigma, low, high = law.interval(2.0)
    costs = [law.likelihood.maximise(law.point, at, law.dispersion)[1].cost for at in (low, high)]
    best = law.likelihood.maximise(law.point, sigma, law.dispersion)[1].cost
    np.testing.assert_allclose(np.sqrt(2 * (np.array(costs) - best)), 2, rtol=0.1)


def test_counts_give_back_the_priors_that_made_them():
    data = gs.simulate.graphex(0.2, 0.5, 200, 300, tau_users=2, tau_items=2)
    users, items = learn_priors(histograms(data), SHAPED, 10, binary=False)
    assert (users.sigma, items.sigma) == pytest.approx((0.2, 0.5), abs=0.03)
    assert (users.tau, users.size, items.size) == pytest.approx((2, 200, 300), rel=0.2)


def test_saturation_corrects_sigma_and_tau_on_binary_data():
    counted = histograms(gs.simulate.graphex(0.3, 0.3, 300, 300, kind="binary"))
    modelled, ignored = (learn_priors(counted, SHAPED, 10, binary)[1] for binary in (True, False))
    assert modelled.sigma == pytest.approx(0.3, abs=0.03)
    assert ignored.sigma < modelled.sigma - 0.02
    assert abs(np.log(modelled.tau)) < abs(np.log(ignored.tau)) / 2


@pytest.mark.parametrize(("shape", "error"), [(2, 0.03), (0.1, 0.15)])
def test_events_per_edge_match_a_simulated_graph(shape, error):
    # Under a small shape, a product of affinities is more skewed than the gamma that stands for it.
    settings = {"tau_users": 4, "tau_items": 4, "shape_users": shape, "shape_items": shape}
    data = gs.simulate.graphex(0.1, 0.3, 600, 600, **settings)
    expected = events_per_edge([0.1, 0.3], [shape, shape], 10, 16)
    assert expected == pytest.approx(data.values.mean(), rel=error)


def test_fixed_parameters_are_kept():
    fixed = Fixed(-0.3, 2.0, 50.0, 0.2), Fixed(None, 3.0, None, 0.1)
    users, items = learn_priors(histograms(gs.simulate.graphex(0.2, 0.2, 30, 30)), fixed, 5, True)
    assert (users.sigma, users.tau, users.size, users.shape, items.tau) == (-0.3, 2, 50, 0.2, 3)


@settings(max_examples=12)
@given(
    st.lists(st.integers(1, 10**7), min_size=1, max_size=8), st.integers(1, 10**6), st.booleans()
)
def test_any_histogram_gives_finite_priors(events, vertices, binary):
    histogram = Histogram(np.unique(events), np.full(len(set(events)), vertices))
    for prior in learn_priors((histogram, histogram), SHAPED, 8, binary):
        assert prior.sigma < 1
        assert 0 < prior.tau < np.inf
        assert 0 < prior.size < np.inf
