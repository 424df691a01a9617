"""The parameters of VBPCA's guide, and its learned hyperparameters, as arrays.

A vertex is a vector of `rank` factors and then a bias. The mean of a pair's value is
``center + scale * f``, or its log odds are ``f``, where
``f = offset + user bias + item bias + user factors . item factors``.
"""

from dataclasses import dataclass, replace

import numpy as np
import scipy

from gossamer.arrays import Array
from gossamer.io.archive import Record, Tree
from gossamer.models.likelihoods.base import Likelihood
from gossamer.threads import spans

PINNED_VARIANCE = 1e-12
"""What kernels use for a prior variance of 0."""


@dataclass(frozen=True, eq=False)
class VertexPrior:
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
    """

    variances: Array
    coefficients: Array
    relevance: Array
    gram: Array

    def saved(self) -> Tree:
        regression = {"coefficients": self.coefficients, "relevance": self.relevance}
        return regression | {"variances": self.variances, "gram": self.gram}

    @classmethod
    def restore(cls, record: Record, size: int | None) -> "VertexPrior":
        coefficients = record.array("coefficients", None, size)
        width, size = coefficients.shape
        rest = record.array("relevance", width, 2), record.array("gram", width, width)
        return cls(record.array("variances", size), coefficients, *rest)

    @property
    def groups(self) -> Array:
        """Each coordinate's column of `relevance`."""
        return np.append(np.zeros(len(self.variances) - 1, int), 1)

    def unit_covariances(self) -> Array:
        """Return the coefficients' posterior covariance for each group, shape (2, F, F).

        Times a coordinate's variance, it is the covariance of that coordinate's coefficients.
        """
        return self.coefficient_posterior()[0]

    def coefficient_posterior(self) -> tuple[Array, Array]:
        """Return `unit_covariances`, and each group's log det(I + relevance * gram)."""
        covariances, log_dets = np.empty((2, *self.gram.shape)), np.empty(2)
        for group, roots in enumerate(np.sqrt(self.relevance.T)):
            factor = np.linalg.cholesky(np.eye(len(roots)) + np.outer(roots, roots) * self.gram)
            half = scipy.linalg.lapack.dtrtri(factor, lower=1)[0] * roots
            covariances[group], log_dets[group] = half.T @ half, 2 * np.log(np.diag(factor)).sum()
        return covariances, log_dets


@dataclass(frozen=True, eq=False)
class VBPCASide:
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

    prior: VertexPrior
    features: Array
    mean: Array
    spread: Array

    def saved(self) -> Tree:
        vertices = {"features": self.features, "mean": self.mean, "spread": self.spread}
        return vertices | {"prior": self.prior.saved()}

    @classmethod
    def restore(cls, record: Record, count: int, size: int | None, diagonal: bool) -> "VBPCASide":
        prior = VertexPrior.restore(record.part("prior"), size)
        width, size = prior.coefficients.shape
        spread = record.array("spread", count, size if diagonal else size * (size + 1) // 2)
        mean = record.array("mean", count, size)
        return cls(prior, record.array("features", count, width), mean, spread)

    @property
    def diagonal(self) -> bool:
        return self.spread.shape == self.mean.shape

    @property
    def variance(self) -> Array:
        """Each coordinate's variance, shape (n, rank + 1)."""
        if self.diagonal:
            return self.spread
        return self.spread[:, np.equal(*np.tril_indices(self.mean.shape[1]))]

    def covariance(self, rows: Array | slice = slice(None)) -> Array:
        """Return some vertices' covariance matrices, shape (rows, rank + 1, rank + 1)."""
        size, spread = self.mean.shape[1], self.spread[rows]
        a, b = np.diag_indices(size) if self.diagonal else np.tril_indices(size)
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
        return np.linalg.cholesky(
            covariance + np.multiply.outer(jitter, np.eye(self.mean.shape[1]))
        )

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
        size = self.mean.shape[1]
        spread = self.prior.variances
        if not self.diagonal:
            spread = np.diag(spread)[np.tril_indices(size)]
        kept, mean = features[:, : self.features.shape[1]], features @ self.prior.coefficients
        new = kept, mean, np.tile(spread, (len(features), 1))
        old = self.features, self.mean, self.spread
        joined = (np.concatenate(pair, dtype=np.float32) for pair in zip(old, new, strict=True))
        return VBPCASide(self.prior, *joined)


@dataclass(frozen=True, eq=False)
class VBPCAPosterior:
    """The whole fit. `weights` has the gamma shape and rate of each user's weight, (n, 2)."""

    users: VBPCASide
    items: VBPCASide
    likelihood: Likelihood
    weights: Array

    def weights_with_prior(self) -> Array:
        """Return `weights`, and after them the prior's shape and rate."""
        prior = self.likelihood.weight_shape if self.likelihood.weighted else 1.0
        return np.vstack([self.weights, [prior, prior]])
