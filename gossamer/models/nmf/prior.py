"""The sparse NMF's priors, learned from the two degree histograms."""

from dataclasses import dataclass

import numpy as np
import scipy

from gossamer.models.ggp.degree_law import likelihood_of
from gossamer.models.ggp.degrees import Histogram
from gossamer.models.ggp.process import GGP, GRID, quadrature

# Lower still, all vertices would be nearly alike. It is filtered data that asks for that.
_LEAST_SIGMA = -3.0


@dataclass(frozen=True)
class Fixed:
    """The parameters of one side's prior that the user has set; the others are learned."""

    sigma: float | None = None
    tau: float | None = None
    size: float | None = None
    shape: float | None = None


def _scale(sigma: float, concentration: float, mean_events: float) -> float:
    """Return the rate of events at popularity 1 / tau, given the mean events of a seen vertex."""
    weights = quadrature(sigma) / GRID

    def excess(log_scale: float) -> float:
        heard = -np.expm1(-concentration * np.log1p(np.exp(log_scale) * GRID / concentration))
        return float(log_scale - np.log(weights @ heard * max(mean_events, 1.01)))

    return float(
        np.exp(scipy.optimize.brentq(excess, -15.0, 30.0, xtol=1e-6) if excess(30.0) > 0 else 30.0)
    )


def events_per_edge(sigmas: list[float], shapes: list[float], rank: int, taus: float) -> float:
    """Return the prior's ratio of events to edges, given the product of the `taus`.

    A pair's product of affinities is taken to be gamma, with its true mean and variance.
    """
    spread = (1 + 1 / shapes[0]) * (1 + 1 / shapes[1]) - 1
    # The grid is even in log x, so a convolution gives the law of a product of popularities.
    weights = np.convolve(quadrature(sigmas[0]), quadrature(sigmas[1]))
    rates = rank / taus * np.append(GRID[0] * GRID, GRID[-1] * GRID[1:])
    edges = -np.expm1(-rank / spread * np.log1p(rates * spread / rank))
    return float(weights.sum() / (weights @ (edges / rates)))


def learn_priors(
    histograms: tuple[Histogram, Histogram], fixed: tuple[Fixed, Fixed], rank: int, binary: bool
) -> tuple[GGP, GGP]:
    """Return the users' and the items' priors. Both shapes must be given.

    Sigma maximises the sparsity test's likelihood, at these shapes. The taus and the sizes then
    give each side its vertices and the graph its events. If `binary`, the histograms count edges,
    which hide some events.
    """
    events = float(histograms[0].events @ histograms[0].vertices)
    shapes = [side.shape or 1.0 for side in fixed]
    sigmas = [
        max(likelihood_of(own, other, binary, rank * shape).fit().sigma, _LEAST_SIGMA)
        if side.sigma is None
        else side.sigma
        for side, shape, own, other in zip(fixed, shapes, histograms, histograms[::-1], strict=True)
    ]

    def scales_for(events: float) -> tuple[list[float], float]:
        scales = [
            _scale(sigma, rank * shape, events / histogram.vertices.sum())
            for sigma, shape, histogram in zip(sigmas, shapes, histograms, strict=True)
        ]
        # Only the product of the taus is identified. Affinities have mean 1.
        return scales, rank * events / (scales[0] * scales[1])

    scales, product = scales_for(events)
    if binary:
        # One step only: the fixed point lies far above the events that fits to real data infer.
        events *= events_per_edge(sigmas, shapes, rank, product)
        scales, product = scales_for(events)
    user_tau = fixed[0].tau or (product / fixed[1].tau if fixed[1].tau else product**0.5)
    taus = user_tau, fixed[1].tau or product / user_tau
    users, items = (
        GGP(sigma, tau, side.size or events / scale / tau**sigma, own, own)
        for sigma, tau, side, scale, own in zip(sigmas, taus, fixed, scales, shapes, strict=True)
    )
    return users, items
