"""Many draws from the guides, without torch. Draws are on the first axis."""

from dataclasses import dataclass

import numpy as np

from gossamer.arrays import Array
from gossamer.models.nmf_posterior import NMFSide
from gossamer.models.vbpca_posterior import VBPCASide


@dataclass(frozen=True, eq=False)
class Draws:
    """Joint draws of some users and some items, one chain after another.

    Attributes
    ----------
    users, items : ndarray, shape (draws, n, rank + 1)
        Factors and then the bias, or affinities and then the popularity.
    weights : ndarray, shape (draws, users)
        The users' noise weights, which are 1 in a model that has none.
    diverging : ndarray of bool, shape (chains, draws in each), or None
        For draws from NUTS, which transitions diverged.
    """

    users: Array
    items: Array
    weights: Array
    diverging: Array | None = None

    def take(self, users: Array, items: Array) -> "Draws":
        parts = self.users[:, users], self.items[:, items], self.weights[:, users]
        return Draws(*parts, self.diverging)


def cholesky(side: VBPCASide) -> Array:
    """Return the lower roots of a side's covariances, shape (n, rank + 1, rank + 1)."""
    covariance = side.covariance().astype(float)
    # A covariance is a difference of float32 second moments, and may fall just short of definite.
    jitter = 1e-6 * (side.mean**2 + side.variance).sum(axis=1) + 1e-12
    return np.linalg.cholesky(covariance + np.multiply.outer(jitter, np.eye(side.mean.shape[1])))


def gaussian_draws(side: VBPCASide, count: int, rng: np.random.Generator) -> Array:
    """Return draws of the factors and the bias, shape (count, n, rank + 1)."""
    draws = np.empty((count, *side.mean.shape), np.float32)
    for rows in side.blocks():
        some = side.take(rows, features=False)
        noise = rng.standard_normal((*some.mean.shape, count), np.float32)
        if side.diagonal:
            noise *= np.sqrt(some.spread)[..., None]
        else:
            noise = cholesky(some).astype(np.float32) @ noise
        draws[:, rows] = some.mean + noise.transpose(2, 0, 1)
    draws[..., side.prior.variances == 0] = 0
    return draws


def gamma_draws(side: NMFSide, count: int, rng: np.random.Generator) -> Array:
    """Return draws of the affinities and then the popularity, shape (count, n, K + 1).

    The data fixes their product far better than either, so independent draws would be too spread
    out. Popularity is drawn from its exact conditional, given the affinities.
    """
    shape = side.affinity_shape
    affinity = rng.standard_gamma(shape, (count, *shape.shape)) / side.affinity_rate
    rate = side.prior.tau + affinity @ side.other_mass
    return np.dstack([affinity, rng.standard_gamma(side.popularity_shape, rate.shape) / rate])
