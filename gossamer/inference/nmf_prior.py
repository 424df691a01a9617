"""The sparse NMF's priors, learned from the two degree histograms."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq, minimize
from scipy.special import gammaln

from gossamer.arrays import Array
from gossamer.models.ggp import GGP, GRID, quadrature


class Histogram(NamedTuple):
    """How many `vertices` have each distinct number of `events`."""

    events: Array
    vertices: Array

    @classmethod
    def of(cls, events: Array) -> "Histogram":
        return cls(*np.unique(events, return_counts=True))


@dataclass(frozen=True)
class Fixed:
    """The parameters of one side's prior that the user has set; the others are learned."""

    sigma: float | None = None
    tau: float | None = None
    size: float | None = None
    shape: float | None = None


def _seen(sigma: float, scale: float, concentration: float) -> float:
    """Return psi at tau = 1, when a vertex's expected degree is `scale` times its popularity."""
    heard = -np.expm1(-concentration * np.log1p(scale * GRID / concentration))
    return float(quadrature(sigma) @ (heard / GRID))


def _sigma(histogram: Histogram, concentration: float) -> float:
    degrees, vertices = np.maximum(histogram.events, 1.0), histogram.vertices
    mean = np.average(degrees, weights=vertices)
    choose = gammaln(degrees + concentration) - gammaln(concentration) - gammaln(degrees + 1)

    def loss(point: Array) -> float:
        sigma, scale = point[0], np.exp(point[1])
        odds = scale * GRID / concentration
        log_pmf = choose[:, None] - np.outer(degrees, np.log1p(1 / odds))
        pmf = np.exp(log_pmf - concentration * np.log1p(odds)) @ (quadrature(sigma) / GRID)
        log_likelihood = np.log(pmf + 1e-300) - np.log(_seen(sigma, scale, concentration))
        return -float(np.average(log_likelihood, weights=vertices))

    limits = [(-3.0, 0.95), (-5.0, 25.0)]
    return float(minimize(loss, [0.0, np.log(4 * mean)], bounds=limits, method="L-BFGS-B").x[0])


def _scale(sigma: float, concentration: float, mean_degree: float) -> float:
    def excess(log_scale: float) -> float:
        seen = _seen(sigma, np.exp(log_scale), concentration)
        return float(log_scale - np.log(seen * max(mean_degree, 1.01)))

    return float(np.exp(brentq(excess, -15.0, 30.0) if excess(30.0) > 0 else 30.0))


def learn_priors(
    histograms: tuple[Histogram, Histogram],
    fixed: tuple[Fixed, Fixed],
    rank: int,
    binary: bool,
) -> tuple[GGP, GGP]:
    """Return the users' and the items' priors. Both shapes must be given."""
    events = float(histograms[0].events @ histograms[0].vertices)
    shapes = [side.shape or 1.0 for side in fixed]
    sigmas, scales = [], []
    for histogram, side, own in zip(histograms, fixed, shapes, strict=True):
        sigmas.append(_sigma(histogram, rank * own) if side.sigma is None else side.sigma)
        scales.append(_scale(sigmas[-1], rank * own, events / histogram.vertices.sum()))
    # Only the product of the taus is identified. Affinities have mean 1.
    product = rank * events / (scales[0] * scales[1])
    user_tau = fixed[0].tau or (product / fixed[1].tau if fixed[1].tau else product**0.5)
    taus = user_tau, fixed[1].tau or product / user_tau
    users, items = (
        GGP(sigma, tau, side.size or events / scale / tau**sigma, own, own)
        for sigma, tau, side, scale, own in zip(sigmas, taus, fixed, scales, shapes, strict=True)
    )
    return users, items
