"""The parameters of VBPCA's guide, and its learned hyperparameters, as arrays.

A vertex is a vector of `rank` factors and then a bias. The mean of a pair's value is
``center + scale * f``, or its log odds are ``f``, where
``f = offset + user bias + item bias + user factors . item factors``.
"""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
import scipy

from gossamer.arrays import Array
from gossamer.models.likelihoods.base import Likelihood
from gossamer.stored import UNSAVED, Stored
from gossamer.threads import spans

PINNED_VARIANCE = 1e-12
"""What kernels use for a prior variance of 0."""
_BUSY = 64  # edges, beyond which more hardly improve a vertex's features


def thinness(degrees: Array) -> Array:
    """Return 1 for a vertex without edges, and less with the log of its degree, down to 0."""
    return np.asarray(np.maximum(1 - np.log1p(degrees) / np.log(_BUSY), 0), np.float32)


@dataclass(frozen=True, eq=False)
class VertexPrior(Stored):
    """The prior of one side: coordinate k of a vertex is N(features . coefficients_k, variances_k).

    Attributes
    ----------
    variances : ndarray, shape (rank + 1,)
        0 for the bias of a side that has none.
    coefficients : ndarray, shape (F, rank + 1)
        Their posterior means. The first feature is the constant 1. Without exposure or covariates
        it is the only one, and its relevance for the factors is 0.
    relevance : ndarray, shape (F, 2)
        A coefficient's prior variance is its coordinate's variance times its feature's relevance,
        which is in column 0 for the factors and in column 1 for the bias.
    gram : ndarray, shape (F, F)
        ``features.T @ features`` over the training vertices.
    covariates : int
        How many of the features, which are the last ones, are covariates.
    widening : float
        In a chain, the log of what multiplies the factors' variances at a vertex without edges.
        It fades as `thinness` does. A guide has none.
    """

    variances: Annotated[Array, "rank+1"]
    coefficients: Annotated[Array, "width", "rank+1"]
    relevance: Annotated[Array, "width", 2]
    gram: Annotated[Array, "width", "width"]
    covariates: int = 0
    widening: Annotated[float, UNSAVED] = 0.0

    @property
    def groups(self) -> Array:
        """Each coordinate's column of `relevance`."""
        return np.array([0] * (len(self.variances) - 1) + [1])

    def spreads(self, thinness: Array) -> Array:
        """Return what multiplies `variances` at some vertices, shape (n, rank + 1)."""
        spreads = np.ones((len(thinness), len(self.variances)), np.float32)
        spreads[:, :-1] = np.exp(self.widening * thinness)[:, None]
        return spreads

    def learned(self, ard: bool) -> Array:
        """Return which variances are learned: any bias's, and with ARD the factors'."""
        return np.asarray((self.variances > 0) & (ard | (self.groups == 1)))

    @property
    def present(self) -> Array:
        """Which coefficients can differ from 0, shape (rank + 1, F)."""
        return np.asarray((self.relevance.T[self.groups] > 0) & (self.variances > 0)[:, None])

    def coefficient_posterior(self) -> tuple[Array, Array]:
        """Return each group's covariance, shape (2, F, F), and its log det(I + relevance * gram).

        Times a coordinate's variance, the first is the posterior covariance of its coefficients.
        """
        covariances, log_dets = np.empty((2, *self.gram.shape)), np.empty(2)
        for group, roots in enumerate(np.sqrt(self.relevance.T)):
            factor = np.linalg.cholesky(np.eye(len(roots)) + np.outer(roots, roots) * self.gram)
            half = scipy.linalg.lapack.dtrtri(factor, lower=1)[0] * roots
            covariances[group], log_dets[group] = half.T @ half, 2 * np.log(np.diag(factor)).sum()
        return covariances, log_dets


@dataclass(frozen=True, eq=False)
class VBPCASide(Stored):
    """The posterior of the users, or of the items: one Gaussian for each.

    Attributes
    ----------
    prior : VertexPrior
    features : ndarray, shape (n, F)
    mean : ndarray, shape (n, rank + 1)
    spread : ndarray
        Variances, shape (n, rank + 1), for the diagonal guide. Otherwise the covariances' lower
        triangles in the order of ``np.tril_indices(rank + 1)``.
    """

    prior: Annotated[VertexPrior, "rank", "width"]
    features: Annotated[Array, "vertices", "width"]
    mean: Annotated[Array, "vertices", "rank+1"]
    spread: Annotated[Array, "vertices", None]

    def check(self) -> None:
        if self.spread.shape[1] != len(self.entries[0]):
            raise ValueError(f"spread has the shape {self.spread.shape}")

    @property
    def diagonal(self) -> bool:
        return self.spread.shape == self.mean.shape

    @property
    def entries(self) -> tuple[Array, ...]:
        """The rows and the columns of the entries of a covariance that `spread` holds."""
        size = self.mean.shape[1]
        return np.diag_indices(size) if self.diagonal else np.tril_indices(size)

    @property
    def variance(self) -> Array:
        """Each coordinate's variance, shape (n, rank + 1)."""
        return self.spread if self.diagonal else self.spread[:, np.equal(*self.entries)]

    def covariance(self, rows: Array | slice = slice(None)) -> Array:
        """Return some vertices' covariance matrices, shape (rows, rank + 1, rank + 1)."""
        size, spread, (a, b) = self.mean.shape[1], self.spread[rows], self.entries
        result = np.zeros((len(spread), size, size), spread.dtype)
        result[:, a, b] = result[:, b, a] = spread
        return result

    def blocks(self) -> list[slice]:
        """Cut the vertices into runs whose covariances are small enough to unpack."""
        return spans(len(self.mean), 2**20 // self.mean.shape[1] ** 2)

    def mean_covariance(self) -> Array:
        """Return the average of the covariances, shape (rank + 1, rank + 1)."""
        average = self.spread.mean(axis=0, keepdims=True, dtype=float)
        return np.asarray(replace(self, mean=self.mean[:1], spread=average).covariance()[0])

    def take(self, rows: Array | slice, *, features: bool = True) -> "VBPCASide":
        """Return some of the vertices, with their features or with none."""
        kept = self.features if features else self.features[:, :0]
        return VBPCASide(self.prior, kept[rows], self.mean[rows], self.spread[rows])

    def cholesky(self) -> Array:
        """Return the lower roots of the covariances, shape (n, rank + 1, rank + 1)."""
        covariance = self.covariance().astype(float)
        # As a difference of float32 second moments, a covariance may fall short of definite.
        jitter = 1e-6 * (self.mean**2 + self.variance).sum(axis=1) + 1e-12
        return np.linalg.cholesky(covariance + jitter[:, None, None] * np.eye(self.mean.shape[1]))

    def draws(self, count: int, rng: np.random.Generator) -> Array:
        """Return draws of the factors and the bias, shape (count, n, rank + 1)."""
        draws = np.empty((count, *self.mean.shape), np.float32)
        for rows in self.blocks():
            some = self.take(rows, features=False)
            noise = rng.standard_normal((*some.mean.shape, count), np.float32)
            if self.diagonal:
                noise *= np.sqrt(some.spread)[..., None]
            else:
                noise = some.cholesky().astype(np.float32) @ noise
            draws[:, rows] = some.mean + noise.transpose(2, 0, 1)
        draws[..., self.prior.variances == 0] = 0
        return draws

    def extended(self, features: Array) -> "VBPCASide":
        """Return this side followed by vertices that have `features` and no edges."""
        spread = np.diag(self.prior.variances)[self.entries]
        kept, mean = features[:, : self.features.shape[1]], features @ self.prior.coefficients
        new = kept, mean, np.tile(spread, (len(features), 1))
        old = self.features, self.mean, self.spread
        joined = (np.concatenate(pair, dtype=np.float32) for pair in zip(old, new, strict=True))
        return VBPCASide(self.prior, *joined)


@dataclass(frozen=True, eq=False)
class VBPCAPosterior(Stored):
    """The whole fit. `weights` has the gamma shape and rate of each user's weight, (n, 2)."""

    users: Annotated[VBPCASide, "rank", {"vertices": "users"}]
    items: Annotated[VBPCASide, "rank", {"vertices": "items"}]
    likelihood: Likelihood
    weights: Annotated[Array, "users", 2]

    def weights_with_prior(self) -> Array:
        """Return `weights`, and after them the prior's shape and rate."""
        prior = self.likelihood.weight_shape if self.likelihood.weighted else 1.0
        return np.vstack([self.weights, [prior, prior]])
