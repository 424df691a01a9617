"""What VBPCA asks of a likelihood."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from gossamer.arrays import Array, Tensor
from gossamer.inference.graph import Edges
from gossamer.inference.kernels.edges import row_dots, row_sums
from gossamer.models.likelihoods.quadrature import expected_terms
from gossamer.stored import Stored

if TYPE_CHECKING:
    from gossamer.models.likelihoods.distributions import ArrayLaw

Moments = tuple[Array, Array]
"""Vertices' padded first and second moments, or sums of those."""

InverseGamma = tuple[float, float]
"""A shape and a scale."""


class ValueSummary(NamedTuple):
    """The training values. `levels` holds the distinct ones if they form a scale, or else none."""

    kind: str
    size: int
    mean: float
    sd: float
    levels: Array


@dataclass(frozen=True)
class Likelihood(Stored, ABC):
    """The law of a value given ``f = offset + user bias + item bias + factors . factors``.

    A subclass's fields are saved by their names. It needs only `start` and `distribution`.
    The other methods follow from those, and are overridden for speed.
    """

    offset: float = 0.0
    center: float = 0.0
    scale: float = 1.0

    kinds: ClassVar[tuple[str, ...]] = "votes", "ratings", "counts", "weights"
    """The kinds of data that it suits."""
    unit: ClassVar[str] = "values"
    """What ``center + scale * f`` measures, for plots."""
    quadratic: ClassVar[bool] = False
    """Whether `edge_terms` are those of a squared error, so that an update is exact in one step."""
    conjugate: ClassVar[bool] = False
    """Whether it has `draw_terms`. Without them, a chain takes Metropolis steps."""
    linear: ClassVar[bool] = True
    """Whether ``center + scale * f`` serves as a pair's score. If not, its expected value does."""

    shared_scale: ClassVar[bool] = True
    """Whether an f means the same value at every item."""

    observes_all_pairs: ClassVar[bool] = False

    @classmethod
    @abstractmethod
    def start(cls, values: ValueSummary, user_noise: bool) -> Self:
        """Return the likelihood that a fit starts from."""

    @abstractmethod
    def distribution(self, f: Tensor, weight: "Tensor | float", **parameters: Tensor) -> Any:
        """Return the Pyro distribution of observed values. All arguments are tensors."""

    def _law(self, f: Array, weights: Array | float = 1.0) -> "ArrayLaw":
        from gossamer.models.likelihoods.distributions import ArrayLaw

        learned = {name: getattr(self, name) for name in self.parameters()}
        return ArrayLaw(self.distribution, f, weights, learned)

    def edge_terms(self, values: Array, mean: Array, variance: Array) -> tuple[Array, Array, Array]:
        """Return the expected slope, curvature and misfit, for f ~ N(mean, variance).

        The misfit is minus the log likelihood, and the curvature is minus its second derivative.
        """
        observed = self.observed(self.center + self.scale * values, np.ones(len(values), bool))
        return expected_terms(lambda f: self._law(f).log_probability(observed), mean, variance)

    def predict(self, mean: Array, variance: Array, weights: Array) -> dict[str, Array]:
        """Return the columns of `predict`. `weights` is the gamma law of each noise weight."""
        from gossamer.models.likelihoods.distributions import predicted

        return predicted(self._law, mean, variance)

    def draw(self, terms: Array, weights: Array, rng: np.random.Generator) -> Array:
        """Draw observed values, given f and the users' noise weights."""
        return self._law(terms, weights).draw(int(rng.integers(2**31)))

    def log_probability(self, terms: Array, weights: Array, observed: Array) -> Array:
        """Return the log probability of each observed value."""
        return self._law(terms, weights).log_probability(observed)

    @property
    def limits(self) -> tuple[float, float]:
        """The ends of the rating scale, which predictions keep to."""
        return -np.inf, np.inf

    def coded(self, values: Array) -> Array:
        """Return edges' values as the solver reads them, and NaN for one that says nothing."""
        return (values - self.center) / self.scale

    def observed(self, values: Array, present: Array) -> Array:
        """Return edges' values as `distribution` reads them. A Bernoulli's upvote is 1."""
        return (values > 0).astype(float) if self._law(np.zeros(1)).binary else values

    def as_score(self, terms: Array) -> Array:
        return self.center + self.scale * terms

    def parameters(self) -> dict[str, float]:
        """Return the lower bound of each field that SVI is to learn."""
        return {}

    def restarted(self) -> Self:
        """Return where SVI should start from, when all factors are random."""
        return self

    def sum_edges(
        self,
        edges: Edges,
        rows: slice,
        own: Moments,
        other: Moments,
        precisions: Array,
        sums: Moments,
    ) -> float:
        """Set sums = (sum h E[z], sum p E[z z']) over the neighbours z of some rows.

        p is an edge's curvature, and h its slope plus p E[f - offset]. Returns the total misfit.
        Override this with a kernel for speed.
        """
        first, stop = edges.starts[rows.start], edges.starts[rows.stop]
        starts, ends = edges.starts[rows.start : rows.stop + 1] - first, edges.ends[first:stop]
        graph = starts, ends, 0, len(starts) - 1
        mean, second = np.empty((2, len(ends)), np.float32)
        row_dots(*graph, own[0][rows], other[0], mean)
        row_dots(*graph, own[1][rows], other[1], second)
        variance = np.maximum(second - mean**2, 0)
        slope, curvature, misfit = self.edge_terms(
            edges.values[first:stop], mean + self.offset, variance
        )
        for at, weights in enumerate((slope + curvature * mean, curvature)):
            sums[at][rows] = 0
            row_sums(
                *graph, (weights * precisions[ends]).astype(np.float32), other[at], sums[at][rows]
            )
        return float(misfit.sum(dtype=float))

    def draw_terms(
        self, values: Array, f: Callable[[], Array], rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Draw p and h, in float32, given which an edge's log likelihood is h f - p f^2 / 2.

        `f` is a call, as it costs a pass over the edges.
        """
        raise NotImplementedError

    # A likelihood with a level of noise overrides the rest.

    @property
    def weight_shape(self) -> float:
        """Users' noise weights are gamma with this shape and rate. Infinity makes them all 1."""
        return np.inf

    @property
    def weighted(self) -> bool:
        return bool(np.isfinite(self.weight_shape))

    @property
    def noise_level(self) -> float:
        """The variance of the noise at a weight of 1."""
        return 1.0

    def draw_noise(
        self, errors: Array, degrees: Array, law: InverseGamma, rng: np.random.Generator
    ) -> Self:
        """Draw the `parameters`, given each user's sum of squared errors and the noise's `law`."""
        return self

    def draw_weights(self, errors: Array, degrees: Array, rng: np.random.Generator) -> Array:
        """Draw the users' noise weights, given their sums of squared errors."""
        if not self.weighted:
            return np.ones(len(degrees))
        rates = self.weight_shape + errors / (2 * self.noise_level)
        return np.asarray(rng.standard_gamma(self.weight_shape + degrees / 2) / rates)

    def measure(self, misfit: Array, degrees: Array, weights: Array) -> tuple[Array, Array]:
        """Return the terms of the bound and further sums for `learned`, and the new weights."""
        return np.array([-misfit.sum(), 0.0]), weights

    def learned(self, sums: Array, n_users: int, n_edges: int) -> Self:
        """Return the best likelihood, given the sums of `measure` over all users."""
        return self

    def precisions(self, weights: Array) -> Array:
        """Return what multiplies the terms of each user's edges."""
        return np.ones(len(weights), np.float32)

    def learned_cuts(self, range_sums: Array) -> Self:
        """Return better cut points, given the sums of `kernels.truncated_moments`."""
        return self

    # A likelihood that differs between items overrides these.

    def at(self, items: Array) -> Self:
        """Return the likelihood of some pairs, given their items' codes."""
        return self

    def item_precisions(self) -> Array | None:
        """Return what multiplies the terms of each item's edges, and last an unknown item's."""
        return None

    def item_terms(self) -> float:
        """Return the terms of the bound that belong to no user."""
        return 0.0

    def learned_items(self, errors: Array) -> Self:
        """Return the best likelihood, given each item's sum of expected squared errors."""
        return self

    def draw_item_noise(
        self, edges: Edges, errors: Array, law: InverseGamma, rng: np.random.Generator
    ) -> Self:
        """Draw the items' levels of noise, given each edge's squared error."""
        return self

    def edge_precisions(self, edges: Edges, user_precisions: Array) -> Array:
        """Return the precision of the noise on some users' edges."""
        by_user, by_item = np.repeat(user_precisions, edges.degrees), self.item_precisions()
        return by_user if by_item is None else by_user * by_item[edges.ends]
