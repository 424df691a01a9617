"""Posterior-predictive degrees of one side of a sparse NMF.

A degree depends on a vertex's K affinities only through their total, weighted by the other side's
mass. One pass over the guide gives that total's moments, and then a draw costs nothing per vertex.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gossamer.arrays import Array
from gossamer.models.ggp.degrees import gamma_poisson_bins, log_intensity, poisson_bins
from gossamer.models.nmf.posterior import NMFSide
from gossamer.threads import each, spans

_STEP = 0.02
_LOG_RATES = np.arange(-16.0, 20.0, _STEP)


class DegreeDraws(NamedTuple):
    """Draws of a `histogram`, shape (draws, bins), and of the total degree, shape (draws,)."""

    histogram: Array
    edges: Array


def rate_moments(side: NMFSide) -> tuple[Array, Array]:
    """Return the mean and the mean square of each seen vertex's rate of events.

    Affinities come from the guide, and popularity from its exact conditional given them: the
    guide's own independent factors would be too spread out.
    """
    mass = side.other_mass.astype(np.float32)

    def block(rows: slice) -> Array:
        some = side.take(rows)
        scales = mass / some.affinity_rate
        means = some.affinity_shape * scales
        return np.stack([means.sum(axis=1), np.einsum("nk,nk->n", means, scales)])

    blocks = spans(len(side.popularity), 2**17 // len(mass))
    mean, variance = np.hstack(each(block, blocks)).astype(float)
    # Two-point Gauss-Laguerre rule, for a gamma total with those moments.
    root = np.sqrt(mean**2 / variance + 1) * np.array([[-1], [1]])
    weights, totals = (1 - 1 / root) / 2, variance / mean * root * (root + 1)
    scale, shape = totals / (side.prior.tau + totals), side.popularity_shape
    return shape * (weights * scale).sum(0), shape * (shape + 1) * (weights * scale**2).sum(0)


@dataclass(frozen=True, eq=False)
class DegreeModel:
    """The posterior of a side's expected degrees.

    Events that repeat an edge add no degree. Their share is taken from the fit, vertex by vertex.

    Attributes
    ----------
    vertices, shape, mean : ndarray, shape (groups,)
        Seen vertices, grouped by degree: how many, and the gamma law of their expected degree.
    rates, intensity, degrees : ndarray, shape (nodes,)
        The prior, on a grid: a rate of events, how many vertices have it, and their mean degree.
    """

    vertices: Array
    shape: Array
    mean: Array
    rates: Array
    intensity: Array
    degrees: Array

    @classmethod
    def of(cls, side: NMFSide, degrees: Array) -> "DegreeModel":
        """Summarise a posterior, given its vertices' observed `degrees`, shape (n,)."""
        fresh = np.minimum(degrees / side.events, 1)
        first, second = rate_moments(side)
        distinct, group, vertices = np.unique(degrees, return_inverse=True, return_counts=True)
        mean, square, events = (
            np.bincount(group, terms) / vertices
            for terms in (first * fresh, second * fresh**2, side.events)
        )
        prior, mass = side.prior, side.other_mass
        scale = mass.sum() * prior.shape / prior.rate / prior.tau
        concentration = prior.shape * mass.sum() ** 2 / (mass @ mass)
        log_density = log_intensity(_LOG_RATES - np.log(scale), prior.sigma, concentration)
        intensity = _STEP * np.exp(log_density + np.log(prior.size * prior.tau**prior.sigma))
        # Below the grid a vertex has at most one edge, and their mass is a geometric series.
        intensity[0] /= -np.expm1(-(1 - prior.sigma) * _STEP)
        rates, events = np.exp(_LOG_RATES), np.sort(events)
        typical = rates * np.interp(rates, events, np.minimum(distinct / events, 1))
        return cls(vertices, mean**2 / (square - mean**2), mean, rates, intensity, typical)

    @property
    def _unseen(self) -> Array:
        return np.asarray(self.intensity * np.exp(-self.rates))

    @property
    def edges(self) -> float:
        """The expected edges of a replicate."""
        return float(self.vertices @ self.mean + self._unseen @ self.degrees)

    def again(
        self, growth: float, starts: Array, draws: int, rng: np.random.Generator
    ) -> DegreeDraws:
        """Draw the degrees that a fresh other side, `growth` times as large, gives this side.

        Vertices that had no edge are included. Those that get none are not counted.
        """
        unseen = _poisson_draws(self._unseen, growth * self.degrees, starts, draws, rng)
        chances = gamma_poisson_bins(self.shape, growth * self.mean, np.append(0, starts))
        chances /= chances.sum(axis=1, keepdims=True)
        seen = sum(
            rng.multinomial(count, chance, draws)[:, 1:]
            for count, chance in zip(self.vertices, chances, strict=True)
        )
        size = draws, len(self.mean)
        rates = rng.gamma(self.vertices * self.shape, growth * self.mean / self.shape, size)
        return DegreeDraws(unseen.histogram + seen, unseen.edges + rng.poisson(rates.sum(axis=1)))

    def newcomers(
        self, growth: float, starts: Array, draws: int, rng: np.random.Generator
    ) -> DegreeDraws:
        """Draw the degrees of new vertices, from `growth` times as much of this side's process."""
        return _poisson_draws(growth * self.intensity, self.degrees, starts, draws, rng)


def _poisson_draws(
    intensity: Array, degrees: Array, starts: Array, draws: int, rng: np.random.Generator
) -> DegreeDraws:
    """Draw from a Poisson process of vertices with these mean `degrees`."""
    used = intensity > 1e-12
    intensity, degrees = intensity[used], degrees[used]
    histogram = rng.poisson(intensity @ poisson_bins(degrees, starts), (draws, len(starts)))
    mean, excess = intensity @ degrees + 1e-12, intensity @ degrees**2 + 1e-24
    return DegreeDraws(histogram, rng.poisson(rng.gamma(mean**2 / excess, excess / mean, draws)))
