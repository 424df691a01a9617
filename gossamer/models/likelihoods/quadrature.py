"""A likelihood's edge terms from its values alone, by Stein's identities."""

from collections.abc import Callable

import numpy as np

from gossamer.arrays import Array

LogLikelihood = Callable[[Array], Array]
"""Gives each edge's log likelihood, given each edge's f."""

_LEAST_SD, _LEAST_CURVATURE, _LOWEST = 0.03, 1e-6, -1e12
_BINS, _LEAST_SHARE = 16, 0.1


def gauss_hermite(count: int) -> tuple[Array, Array]:
    """Return the nodes and weights of a standard normal."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    return nodes, weights / weights.sum()


def expected_terms(
    log_likelihood: LogLikelihood, mean: Array, variance: Array, count: int = 7
) -> tuple[Array, Array, Array]:
    """Return what `Likelihood.edge_terms` does, from `count` nodes."""
    sd = np.sqrt(np.maximum(variance, _LEAST_SD**2, dtype=float))
    nodes, weights = gauss_hermite(count)
    values = np.fmax([log_likelihood(mean + sd * node) for node in nodes], _LOWEST)
    level, slope, bend = (weights * np.array([np.ones(count), nodes, 1 - nodes**2])) @ values
    return slope / sd, _positive(bend / sd**2, mean), -level


def _positive(curvature: Array, f: Array) -> Array:
    """Where a likelihood is not log-concave, take each negative curvature off those at a like f.

    Merely dropping it would make every vertex too sure, and slow to move.
    """
    kept = np.maximum(curvature, _LEAST_CURVATURE)
    if curvature.min(initial=0) >= 0:
        return np.asarray(kept)
    bins = ((f - f.min()) * (_BINS / (np.ptp(f) + 1e-9))).astype(np.intp)
    signed, whole = (np.bincount(bins, one) + kept.mean() for one in (curvature, kept))
    return np.asarray(kept * np.maximum(signed / whole, _LEAST_SHARE)[bins])
