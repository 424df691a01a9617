"""A Gaussian that stands in for each edge's likelihood, so that the kernels can take any."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from gossamer.arrays import Array, Tensor
from gossamer.inference.graph import Edges
from gossamer.models.likelihoods.base import Likelihood, ValueSummary
from gossamer.models.likelihoods.quadrature import LogLikelihood, expected_terms

MOST_EDGES = 2**24
"""Their numbers must be exact in float32."""


def numbered(user: Array, item: Array, shape: tuple[int, int]) -> Edges:
    """Return edges that are sorted by user, with their numbers as their values."""
    starts = np.searchsorted(user, np.arange(shape[0] + 1))
    return Edges(starts, item.astype(np.int32), np.arange(len(item), dtype=np.float32), shape[1])


@dataclass(frozen=True, eq=False)
class StandIn(Likelihood):
    """An edge's log likelihood is ``c + h f - p f^2 / 2``. Its value is its number.

    `terms` has the rows p, h and c.
    """

    terms: Array = field(default_factory=lambda: np.zeros((3, 0)))
    unit: str = "values"  # type: ignore[misc]

    @classmethod
    def on(cls, edges: Edges, stock: Likelihood) -> Self:
        return cls(stock.offset, terms=np.zeros((3, len(edges.ends))), unit=stock.unit)

    @classmethod
    def start(cls, values: ValueSummary, user_noise: bool) -> Self:
        raise NotImplementedError

    def distribution(self, f: Tensor, weight: "Tensor | float", **parameters: Tensor) -> Any:
        raise NotImplementedError

    def match(self, true: LogLikelihood, mean: Array, variance: Array, nodes: int) -> None:
        """Take the `true` expected level, slope and curvature, for f ~ N(mean, variance)."""
        slope, curvature, misfit = expected_terms(true, mean, variance, nodes)
        linear = slope + curvature * mean
        constant = curvature * (mean**2 + variance) / 2 - linear * mean - misfit
        self.terms[:] = curvature, linear, constant

    def log_likelihood(self, f: Array) -> Array:
        curvature, linear, constant = self.terms
        return np.asarray(constant + f * (linear - curvature * f / 2))

    def edge_terms(self, values: Array, mean: Array, variance: Array) -> tuple[Array, Array, Array]:
        curvature, linear, constant = self.terms.take(values.astype(np.intp), axis=1)
        misfit = curvature * (mean**2 + variance) / 2 - linear * mean - constant
        return linear - curvature * mean, curvature, misfit

    def draw_terms(
        self, values: Array, f: Callable[[], Array], rng: np.random.Generator
    ) -> tuple[Array, Array]:
        curvature, linear = self.terms[:2].take(values.astype(np.intp), axis=1).astype(np.float32)
        return curvature, linear
