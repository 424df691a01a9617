"""The diagonal guide of VBPCA, whose sweep is linear in the rank."""

from typing import Any, NamedTuple, Self

import numpy as np

from gossamer.arrays import Array
from gossamer.inference.edge_products import edge_dots, edge_sums
from gossamer.inference.graph import Edges
from gossamer.inference.kernels.simd import padded_zeros
from gossamer.inference.ranking import dots
from gossamer.models.likelihoods.base import Likelihood
from gossamer.models.vbpca.gaussians import Gaussians, Step, prior_precisions
from gossamer.models.vbpca.posterior import VertexPrior
from gossamer.threads import each, spans, summed

_EDGES_AT_ONCE = 1 << 16  # whose terms stay in the processor's cache


class _Terms(NamedTuple):
    """Each edge's expected slope, curvature and misfit, and whose edges they are."""

    edges: Edges
    other: "DiagonalGaussians"
    slope: Array
    curvature: Array
    misfit: Array


class DiagonalGaussians(Gaussians):
    """Independent coordinates.

    `second` is (mean^2 + variance, variance) for a user and (variance, mean^2) for an item, so
    that the dot product across a pair is the variance of f.
    """

    def _hold(self, spread: Array | None) -> None:
        width = self.mean.shape[1]
        if getattr(self, "second", np.empty(0)).shape != (len(self.mean), 2 * width):
            self.second = padded_zeros(len(self.mean), 2 * width)
        if spread is not None:
            self._variance(self.second)[:, self.slots] = spread
        self._square(slice(None))

    def _variance(self, second: Array) -> Array:
        return np.hsplit(second, 2)[self.users]

    def _square(self, rows: slice) -> None:
        first, second = np.hsplit(self.second[rows], 2)
        if self.users:
            first[:] = self.mean[rows] ** 2 + second
        else:
            second[:] = self.mean[rows] ** 2

    def spread(self) -> Array:
        return self._variance(self.second).take(self.slots, axis=1)

    def pair_moments(self, rows: Array, other: Self, columns: Array) -> tuple[Array, Array]:
        mean = dots(self.mean, rows, other.mean, columns)
        return mean, dots(self.second, rows, other.second, columns)

    def statistics(
        self, edges: Edges, other: Self, likelihood: Likelihood, precisions: Array, reuse: Any
    ) -> _Terms:
        mean = self.f(edges, other, likelihood)
        variance = edge_dots(edges, self.second, other.second)
        terms = np.empty((3, len(mean)), np.float32)

        def block(part: slice) -> None:
            terms[:, part] = likelihood.edge_terms(edges.values[part], mean[part], variance[part])
            terms[:2, part] *= precisions.take(edges.ends[part])

        each(block, spans(len(mean), _EDGES_AT_ONCE))
        return _Terms(edges, other, *terms)

    def misfit(
        self, edges: Edges, likelihood: Likelihood, statistics: Any, precisions: Array | None = None
    ) -> Array:
        misfit = statistics.misfit
        return edges.row_totals(misfit if precisions is None else misfit * precisions[edges.ends])

    def update(
        self, statistics: Any, weights: Array, prior: VertexPrior, features: Array, step: Step
    ) -> tuple[Array, Array, float]:
        """Set the variances exactly; move the means by a diagonal Newton step and a line search."""
        edges, other, slope, curvature, _ = statistics
        slots, blocks = self.slots, self.blocks()
        direction = edge_sums(edges, other.mean, slope)
        seconds = edge_sums(edges, other.second, curvature)
        precisions, free = np.zeros((2, self.mean.shape[1]), np.float32)
        precisions[slots], free[slots] = prior_precisions(prior), 1
        coefficients = np.zeros((features.shape[1], len(free)), np.float32)
        coefficients[:, slots] = prior.coefficients
        rise, bend = np.empty((2, edges.rows))

        def aim(rows: slice) -> None:
            weighted = seconds[rows] * weights[rows, None]
            first, second = np.hsplit(weighted, 2)
            uncertainty, mean = other._variance(weighted), self.mean[rows]
            precision = precisions + (first if other.users else first + second)
            if step.share < 1:
                before = free / (self._variance(self.second[rows]) + (1 - free))
                precision = before + np.float32(step.share) * (precision - before)
            variance = free / (precision + (1 - free))
            gradient = weights[rows, None] * direction[rows] - uncertainty * mean
            gradient -= precisions * (mean - features[rows] @ coefficients)
            self._variance(self.second[rows])[:], direction[rows] = variance, gradient * variance
            rise[rows] = np.einsum("ik,ik->i", gradient, direction[rows])
            bend[rows] = np.einsum("ik,ik->i", precisions + uncertainty, direction[rows] ** 2)

        each(aim, blocks)
        change = edges.row_totals(curvature * edge_dots(edges, direction, other.mean) ** 2)
        length = step.share * rise / np.maximum(bend + weights * change, 1e-30)
        if np.isfinite(step.max_step):
            unit = np.sqrt((edges.row_totals(curvature) + 1e-9) / np.maximum(change, 1e-12))
            length = np.minimum(length, step.max_step * unit)
        length = length.astype(np.float32)

        def move(rows: slice) -> tuple[Array, Array, float]:
            self.mean[rows] += length[rows, None] * direction[rows]
            self._square(rows)
            mean, variance = self.mean[rows][:, slots], self._variance(self.second[rows])[:, slots]
            squares = (mean**2 + variance).sum(axis=0, dtype=float)
            log_det = np.log(variance).sum(dtype=float)
            return squares, (features[rows].T @ mean).astype(float), log_det

        squares, crosses, log_det = summed(each(move, blocks))
        return np.diag(squares), crosses, log_det

    def transform(self, matrix: Array) -> None:
        """As in the base class, for a matrix that only scales, reorders and drops factors."""
        sizes = np.pad(np.abs(matrix), [(0, 0), (0, 1)])  # there may be no factor yet
        source = np.append(sizes.argmax(axis=1), self.rank)
        scale = np.append(matrix.sum(axis=1), 1).astype(np.float32)
        mean = self.mean[:, self.slots[source]] * scale
        spread = self.spread()[:, source] * scale**2
        del self.second
        Gaussians.__init__(self, mean, spread, users=self.users)
