"""The bound never falls, and the integrals in it are right."""

import numpy as np
import pytest
from scipy import integrate, special

import gossamer as gs
from gossamer.models.ggp.process import GGP
from tests.builders import interactions


def assert_never_falls(bounds, least):
    assert len(bounds) >= least
    assert np.diff(bounds).min() > -2e-6 * abs(bounds[-1])  # float32 rounding
    assert bounds[-1] > bounds[0]


@pytest.mark.parametrize("kind", ["counts", "binary"])
@pytest.mark.parametrize("sigma", [-0.5, 0.0, 0.5, None])
@pytest.mark.parametrize("shape", [0.01, 0.5])
def test_the_nmf_bound_never_falls(kind, sigma, shape):
    model = gs.SparseNMF(
        6, 1, sigma, sigma, shape_users=shape, shape_items=shape, max_sweeps=110, tol=0
    )
    assert_never_falls(model.fit(interactions(kind)).bounds, 80)


@pytest.mark.parametrize("covariance", ["full", "diagonal"])
@pytest.mark.parametrize(
    "changes",
    [{}, {"exposure": False}, {"exposure": False, "user_bias": False, "noise": "shared"}],
)
@pytest.mark.parametrize("kind", ["ratings", "votes"])
def test_the_gaussian_vbpca_bound_never_falls(kind, covariance, changes):
    model = gs.VBPCA(5, "gaussian", covariance, max_sweeps=50, tol=0, **changes)
    assert_never_falls(model.fit(interactions(kind)).bounds, 40)


@pytest.mark.parametrize("sigma", [-2.0, -0.1, 0.0, 0.3, 0.7])
def test_unseen_vertices_match_adaptive_quadrature(sigma):
    prior, mass = GGP(sigma, 2.5, 1.0, 0.3, 0.7), np.array([0.2, 5.0, 40.0])

    def integrand(log_x):
        x = np.exp(log_x)
        heard = -np.expm1(-prior.shape * np.log1p(x * mass / prior.rate).sum())
        return heard * x**-sigma * np.exp(-prior.tau * x) / special.gamma(1 - sigma)

    psi, gradient = prior.unseen(mass)
    assert psi == pytest.approx(integrate.quad(integrand, -200, 6, limit=300)[0], rel=1e-6)
    slopes = [
        (prior.unseen(mass + d)[0] - prior.unseen(mass - d)[0]) / 2e-5 for d in 1e-5 * np.eye(3)
    ]
    np.testing.assert_allclose(gradient, slopes, rtol=1e-5)


def test_a_tolerance_of_zero_runs_every_sweep_and_a_short_fit_says_so():
    data = interactions("ratings")
    assert gs.VBPCA(max_sweeps=70, tol=0).fit(data).trace.sweeps == 70
    assert gs.SparseNMF(4, 1, max_sweeps=70, tol=0).fit(data).traces[0].sweeps == 70
    for model in (gs.VBPCA(max_sweeps=2), gs.SparseNMF(4, 1, max_sweeps=2)):
        with pytest.warns(gs.ConvergenceWarning, match="after 2 sweeps"):
            assert not model.fit(data).converged
