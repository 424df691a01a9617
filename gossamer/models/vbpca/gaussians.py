"""One side's Gaussian posteriors in the layout that kernels read, with full covariances.

A user is the vector (factors, bias, 1) and an item (factors, 1, bias), so f is the offset plus
their dot product. Second moments are packed triangles with the off-diagonal entries times sqrt 2,
so E[(f - offset)^2] is a dot product too, and any linear map of the vertices is linear in them.
"""

from abc import ABC, abstractmethod
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np

from gossamer.arrays import Array
from gossamer.inference.edge_products import edge_dots
from gossamer.inference.graph import Edges
from gossamer.inference.kernels.simd import LANES, aligned, padded_zeros
from gossamer.inference.ranking import dots
from gossamer.models.likelihoods.base import Likelihood
from gossamer.models.vbpca import kernels
from gossamer.models.vbpca.posterior import PINNED_VARIANCE, VertexPrior
from gossamer.stored import Stored
from gossamer.threads import each, spans, summed


class Step(NamedTuple):
    """How far an update goes: a `share` of the way, and no further than moves f by `max_step`."""

    share: float = 1.0
    max_step: float = np.inf


class Vertices:
    """One side's padded vectors `mean`, made from factors and biases of shape (n, rank + 1)."""

    def __init__(self, values: Array, *, users: bool) -> None:
        self.users, self.rank = users, values.shape[1] - 1
        self.mean = padded_zeros(len(values), self.rank + 2)
        self.mean[:, self.slots], self.mean[:, self.one] = values, 1

    @property
    def slots(self) -> Array:
        """The columns of `mean` that hold the factors and the bias."""
        return np.array([*range(self.rank), self.rank + (not self.users)])

    @property
    def one(self) -> int:
        """The column of `mean` that holds the constant."""
        return int(self.rank + self.users)

    def values(self) -> Array:
        """Return the factors and the bias."""
        return self.mean.take(self.slots, axis=1)

    def f(self, edges: Edges, other: "Vertices", likelihood: Likelihood) -> Array:
        """Return the f of these vertices' edges to the `other` side."""
        return edge_dots(edges, self.mean, other.mean) + np.float32(likelihood.offset)


class Gaussians(Vertices, Stored, ABC):
    """What both guides share. `second` has a layout of each guide's own."""

    second: Array

    def __init__(self, mean: Array, spread: Array | None, *, users: bool) -> None:
        """Take means (n, rank + 1), and spreads as in `VBPCASide` or None for zeros."""
        super().__init__(mean, users=users)
        self._hold(spread)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, mean=aligned(state["mean"]), second=aligned(state["second"]))

    def blocks(self) -> list[slice]:
        count = len(self.mean)
        return spans(count, int(np.clip(count // 8, 2**15, 2**18) // self.second.shape[1] * 4))

    def mean_squares(self) -> Array:
        """Return the sum of outer(E[factors], E[factors])."""
        parts = each(lambda rows: self.mean[rows].T @ self.mean[rows], self.blocks())
        return np.asarray(np.sum(parts, axis=0, dtype=float)[: self.rank, : self.rank])

    def widen(self, factors: Array) -> None:
        """Add factors with these means, shape (n, more), and with no spread."""
        rank, more = self.rank, factors.shape[1]
        self.transform(np.eye(rank + more, rank))
        mean, spread = self.values(), self.spread()
        mean[:, rank:-1] = factors
        Gaussians.__init__(self, mean, spread, users=self.users)

    def variances(self) -> Array:
        """Return the variances of the factors and the bias."""
        return self.spread()

    def shift_biases(self, shifts: Array) -> None:
        spread = self.spread()
        self.mean[:, self.slots[-1]] += shifts
        self._hold(spread)

    @abstractmethod
    def _hold(self, spread: Array | None) -> None:
        """Set `second` from `mean` and the spreads."""

    @abstractmethod
    def spread(self) -> Array:
        """Return the spreads, as in `VBPCASide`."""

    @abstractmethod
    def pair_moments(self, rows: Array, other: Self, columns: Array) -> tuple[Array, Array]:
        """Return the mean and variance of f - offset for some pairs."""

    @abstractmethod
    def statistics(
        self, edges: Edges, other: Self, likelihood: Likelihood, precisions: Array, reuse: Any
    ) -> Any:
        """Sum over these vertices' edges, each times its neighbour's entry in `precisions`.

        `reuse` is None or an earlier result, whose memory may be taken.
        """

    @abstractmethod
    def misfit(
        self, edges: Edges, likelihood: Likelihood, statistics: Any, precisions: Array | None = None
    ) -> Array:
        """Return terms that sum to minus the log likelihood, or each row's squared error.

        `precisions` are those that `statistics` was given, unless they were all 1.
        """

    @abstractmethod
    def update(
        self, statistics: Any, weights: Array, prior: VertexPrior, features: Array, step: Step
    ) -> tuple[Array, Array, float]:
        """Update from `statistics` times `weights`.

        Returns the sums of E[z z'], of outer(features, E[z]), and of log det Cov[z], for z the
        factors and the bias.
        """

    @abstractmethod
    def transform(self, matrix: Array) -> None:
        """Multiply the factors by `matrix` (new rank, rank)."""


def prior_precisions(prior: VertexPrior) -> Array:
    """Return 1 / variance, with a huge number standing in for a bias that is fixed at 0."""
    return np.asarray(1 / np.maximum(prior.variances, PINNED_VARIANCE), np.float32)


@cache
def _triangle(size: int) -> tuple[Array, Array, Array, Array]:
    """Return the packed entries' rows, columns and scales, and each (row, column)'s position."""
    a, b = np.tril_indices(size)
    position = np.empty((size, size), np.uint32)
    position[a, b] = position[b, a] = np.arange(len(a))
    return a, b, np.where(a == b, 1, kernels.ROOT2).astype(np.float32), position


class FullGaussians(Gaussians):
    """A full covariance for each vertex: the accurate guide."""

    def _layout(self) -> tuple[Array, Array, Array]:
        position, slots = _triangle(self.rank + 2)[3], self.slots
        a, b, _, _ = _triangle(len(slots))
        return slots.astype(np.uint32), position[slots, self.one], position[slots[a], slots[b]]

    def _hold(self, spread: Array | None) -> None:
        a, b, scale, _ = _triangle(self.rank + 2)
        self.second, products = padded_zeros(len(self.mean), len(a)), self._layout()[2]

        def block(rows: slice) -> None:
            mean = self.mean[rows].T.copy()
            second = mean[a] * mean[b]
            if spread is not None:
                second[products] += spread[rows].T
            np.multiply(second.T, scale, out=self.second[rows, : len(a)])

        each(block, self.blocks())

    def spread(self) -> Array:
        a, b, scale, _ = _triangle(self.rank + 1)
        result, products = np.empty((len(self.mean), len(a)), np.float32), self._layout()[2]

        def block(rows: slice) -> None:
            mean = self.mean[rows].T[self.slots]
            spread = self.second[rows].T[products] / scale[:, None] - mean[a] * mean[b]
            spread[a == b] = np.maximum(spread[a == b], 0)
            result[rows] = spread.T

        each(block, self.blocks())
        return result

    def variances(self) -> Array:
        squares = np.diag(_triangle(self.rank + 2)[3])[self.slots]
        return np.asarray(self.second.take(squares, axis=1) - self.values() ** 2)

    def pair_moments(self, rows: Array, other: Self, columns: Array) -> tuple[Array, Array]:
        mean = dots(self.mean, rows, other.mean, columns)
        return mean, np.maximum(dots(self.second, rows, other.second, columns) - mean**2, 0)

    def statistics(
        self, edges: Edges, other: Self, likelihood: Likelihood, precisions: Array, reuse: Any
    ) -> tuple[Array, Array, float]:
        own, theirs = (self.mean, self.second), (other.mean, other.second)
        fits = reuse is not None and all(a.shape == b.shape for a, b in zip(reuse, own))  # noqa: B905
        sums = reuse[:2] if fits else (padded_zeros(*own[0].shape), padded_zeros(*own[1].shape))
        misfits = each(
            lambda rows: likelihood.sum_edges(edges, rows, own, theirs, precisions, sums),
            edges.blocks(self.second.shape[1]),
        )
        return sums[0], sums[1], sum(misfits)

    def misfit(
        self, edges: Edges, likelihood: Likelihood, statistics: Any, precisions: Array | None = None
    ) -> Array:
        linear, quadratic, total_misfit = statistics
        if not likelihood.quadratic:
            return np.array([total_misfit])
        rows, offset = np.arange(edges.rows), likelihood.offset
        if precisions is None:
            total, squares = edges.value_sums
            errors = squares - 2 * offset * total + offset**2 * edges.degrees
        else:
            errors = edges.row_totals((edges.values - offset) ** 2 * precisions[edges.ends])
        errors -= 2 * dots(self.mean, rows, linear, rows)
        return np.asarray(np.maximum(errors + dots(self.second, rows, quadratic, rows), 0))

    def update(
        self, statistics: Any, weights: Array, prior: VertexPrior, features: Array, step: Step
    ) -> tuple[Array, Array, float]:
        layout, precisions = self._layout(), prior_precisions(prior)
        coefficients = prior.coefficients.astype(np.float32)

        def block(rows: slice) -> tuple[Array, Array, float]:
            sums = statistics[0][rows], statistics[1][rows]
            moments = self.mean[rows], self.second[rows]
            given = weights[rows], features[rows] @ coefficients, precisions, *step
            scratch = padded_zeros(6, len(layout[2]) * LANES)
            log_det = kernels.update(layout, sums, *given, moments, scratch)
            seconds = np.ones(len(moments[1]), np.float32) @ moments[1]
            return seconds.astype(float), (features[rows].T @ moments[0]).astype(float), log_det

        seconds, crosses, log_det = summed(each(block, self.blocks()))
        _, _, scale, position = _triangle(self.rank + 2)
        square = (seconds[: len(scale)] / scale)[position]
        return square[np.ix_(self.slots, self.slots)], crosses[:, self.slots], log_det

    def transform(self, matrix: Array) -> None:
        rank = len(matrix)
        whole = np.zeros((rank + 2, self.rank + 2))
        whole[:rank, : self.rank], whole[rank:, self.rank :] = matrix, np.eye(2)
        (a, b, new, _), (c, d, old, _) = _triangle(rank + 2), _triangle(self.rank + 2)
        packed = whole[a][:, c] * whole[b][:, d] + whole[a][:, d] * whole[b][:, c]
        packed *= np.outer(new, old / 2)
        blocks, self.rank = self.blocks(), rank
        self.mean = _mapped(self.mean, whole, blocks)
        self.second = _mapped(self.second, packed, blocks)


def _mapped(rows: Array, matrix: Array, blocks: list[slice]) -> Array:
    """Return `matrix` times each padded row, in the same memory if the width allows."""
    right = padded_zeros(rows.shape[1], len(matrix))
    right[: matrix.shape[1], : len(matrix)] = np.where(np.abs(matrix) > 1e-15, matrix, 0).T
    out = rows if right.shape[1] == rows.shape[1] else padded_zeros(len(rows), len(matrix))
    each(lambda block: np.matmul(rows[block], right, out=out[block]), blocks)
    return out
