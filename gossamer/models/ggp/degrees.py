"""The degrees that a generalized gamma process gives its vertices.

The other side is a Poisson process, so a vertex's degree is Poisson given its own parameters. A
degree histogram is therefore a mixture of Poissons over the vertices' rates.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import betainc, gammainc, gammaln, kve

from gossamer.arrays import Array

# From here up the affinities hardly vary in total, and the Bessel function would overflow.
MOST_CONCENTRATION = 24.0


class Histogram(NamedTuple):
    """How many `vertices` have each distinct number of `events`."""

    events: Array
    vertices: Array

    @classmethod
    def of(cls, events: Array) -> "Histogram":
        """Count the vertices that have an event."""
        return cls(*np.unique(events[events > 0], return_counts=True))

    def binned(self, starts: Array) -> Array:
        """Return the vertices in bins that begin at `starts`; the last is open."""
        bins = np.searchsorted(starts[1:], self.events, "right")
        return np.bincount(bins, self.vertices, len(starts))

    def surviving(self, share: Array | float) -> Array:
        """Return how many vertices are expected to keep an event, for each `share` that is kept."""
        lost = np.asarray(1 - share)[..., None] ** self.events
        return np.asarray((1 - lost) @ self.vertices)

    def thinned(self, share: float, starts: Array) -> Array:
        """Return what `binned` is expected to give, if only a `share` of the events is kept."""
        spare = self.events[:, None] - starts + 1
        at_least = betainc(starts, np.maximum(spare, 1), share) * (spare > 0)
        return np.asarray(self.vertices @ between(at_least))


def log2_starts(most: float) -> Array:
    """Return the first degrees of the bins 1, 2-3, 4-7, ... that reach `most`."""
    return 2 ** np.arange(int(np.log2(max(most, 1))) + 1)


def distance(observed: Array, predicted: Array) -> Array:
    """Return the L1 distance between histograms (last axis), over the observed vertices."""
    return np.asarray(np.abs(observed - predicted).sum(-1) / np.maximum(observed.sum(-1), 1))


def log_intensity(log_rate: Array, sigma: float, concentration: float) -> Array:
    """Return the log intensity of vertices in log(x z), at size 1 and tau 1.

    x is popularity, and z, the total affinity, is gamma with mean 1 and shape `concentration`.
    Integrating over z gives a Bessel function.
    """
    concentration = min(concentration, MOST_CONCENTRATION)
    order, log_shape = concentration + sigma, np.log(concentration)
    argument = 2 * np.exp(np.clip((log_rate + log_shape) / 2, -22, 15))
    bessel = np.log(kve(order, argument)) - argument + order * np.log(argument / 2)
    level = np.log(2) - sigma * log_shape - gammaln(concentration) - gammaln(1 - sigma)
    return np.asarray(level + bessel - sigma * log_rate)


def between(at_least: Array) -> Array:
    """Turn the chances of reaching each bin (last axis) into those of falling in it."""
    return np.asarray(np.maximum(-np.diff(at_least, append=0), 0))


def poisson_bins(means: Array, starts: Array) -> Array:
    """Return the chance of each bin, the last being open, shape (len(means), len(starts))."""
    return between(gammainc(starts, means[:, None]))


def gamma_poisson_bins(shape: Array, mean: Array, starts: Array, base: Array | int = 0) -> Array:
    """As `poisson_bins`, for `base` plus a Poisson whose mean is gamma distributed."""
    needed = starts - np.reshape(base, (-1, 1))
    at_least = betainc(np.maximum(needed, 1), shape[:, None], (mean / (mean + shape))[:, None])
    return between(np.where(needed > 0, at_least, 1.0))
