"""The generalized gamma process with gamma affinities: the prior of one side of the sparse NMF."""

from dataclasses import dataclass, replace

import numpy as np
import scipy

from gossamer.arrays import Array
from gossamer.errors import GossamerError
from gossamer.stored import Stored

LEAST_SIGMA = -20
"""The quadrature reaches no lower."""
STEP = 0.25
"""From one node of the quadrature to the next, in log x."""
_LOG_GRID = np.arange(-45.0, 12.0 + STEP / 2, STEP)
GRID: Array = np.exp(_LOG_GRID)
"""The values of tau x at which integrals over popularity are taken."""


def require_sigma(name: str, value: float) -> None:
    """Refuse a sigma for which the process does not exist, or cannot be integrated."""
    if not LEAST_SIGMA <= value < 1:
        raise GossamerError(f"{name} must be below 1, and at least {LEAST_SIGMA}, not {value!r}.")


def quadrature(sigma: float | Array) -> Array:
    """Return weights for the integral of f(x) x rho(dx) at tau = 1, given f on `GRID`.

    This is the trapezoid rule in log x. f must tend to a constant at 0: the grid's lower tail is
    then a geometric series, which the first weight carries. A column of sigmas gives a row each.
    """
    weights: Array = STEP * np.exp(
        (1 - sigma) * _LOG_GRID - GRID - scipy.special.gammaln(1 - sigma)
    )
    weights[..., :1] /= -np.expm1(-(1 - sigma) * STEP)
    return weights


@dataclass(frozen=True)
class GGP(Stored):
    """Vertices with a popularity x and an affinity for each component.

    Popularities are a Poisson process of intensity
    ``size * x**(-1 - sigma) * exp(-tau * x) / Gamma(1 - sigma)``, and affinities are independent
    ``Gamma(shape, rate)``. A negative `sigma` gives finitely many vertices.
    """

    sigma: float
    tau: float
    size: float
    shape: float
    rate: float

    @property
    def mean_mass(self) -> float:
        """The expected mass in each component."""
        return float(self.size * np.float64(self.tau) ** (self.sigma - 1) * self.shape / self.rate)

    def unseen(self, mass: Array) -> tuple[float, Array]:
        """Integrate over the vertices, given the other side's mass in each component, shape (K,).

        Returns
        -------
        psi : float
            The expected number of vertices with an edge, for each unit of `size`.
        gradient : ndarray, shape (K,)
            Its derivative in `mass`: the leftover mass, for each unit of `size`.
        """
        weights = quadrature(self.sigma) * self.tau**self.sigma
        used = np.flatnonzero(weights)[-1] + 1
        x, weights = GRID[:used], weights[:used]
        scale = self.tau * self.rate
        load = np.multiply.outer(x / scale, mass)
        log_silent = -self.shape * np.log1p(load).sum(axis=1)
        psi = weights @ (-np.expm1(log_silent) / x)
        gradient = (weights * np.exp(log_silent)) @ (1 / (1 + load)) * (self.shape / scale)
        return float(psi), gradient

    def seen(self, mass: Array, sigmas: Array, taus: Array) -> Array:
        """Return the psi of `unseen` at other values, shape (len(sigmas), len(taus))."""
        tau, column = taus.min(), sigmas[:, None]
        x = GRID / tau
        log_silent = -self.shape * np.log1p(np.multiply.outer(x / self.rate, mass)).sum(axis=1)
        terms = quadrature(column) * tau**column * (-np.expm1(log_silent) / GRID)
        return np.asarray(terms @ np.exp(np.multiply.outer(x, tau - taus)))

    def scaled(self, factor: float) -> "GGP":
        """Return the law of these vertices after their popularities are multiplied by `factor`."""
        return replace(self, tau=self.tau / factor, size=self.size * factor**self.sigma)
