"""The learner of values: a ridge regression whose penalty the evidence chooses."""

from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np
import scipy

from gossamer.arrays import Array
from gossamer.stored import Stored
from gossamer.threads import each, spans

_LEAST_PENALTY, _MOST_PENALTY, _PENALTIES = 0.5, 1e7, 40
_ROWS_AT_ONCE = 2**12


@dataclass(frozen=True, eq=False)
class Linear(Stored):
    """A linear function of one source's features, held to the range that it learned on."""

    low: Annotated[Array, "width"]
    high: Annotated[Array, "width"]
    center: Annotated[Array, "width"]
    weights: Annotated[Array, "width"]

    def __call__(self, features: Array) -> Array:
        # Unlike a matrix product, this rounds each pair's result the same in any batch.
        centered = np.clip(features, self.low, self.high) - self.center
        return np.asarray((centered * self.weights).sum(axis=1))


@dataclass(frozen=True, eq=False)
class Ridge(Stored):
    """The sum of a `Linear` part for each source of signals.

    Attributes
    ----------
    least_degrees : ndarray, shape (2,)
        Hardly any case had a user or an item with fewer edges, so below them the sum fades.
    unexplained : float
        The share of the squared errors that it leaves.
    """

    parts: dict[str, Linear]
    least_degrees: Annotated[Array, 2]
    unexplained: float

    def support(self, degrees: Array) -> Array:
        """Return from 0 to 1 how like the cases some pairs are, given their two degrees."""
        shares = np.where(
            degrees < self.least_degrees, degrees / np.maximum(self.least_degrees, 1), 1
        )
        return np.asarray(shares.prod(axis=1))


class Moments(NamedTuple):
    """The weighted products of some cases' features, with their target as a last feature."""

    products: Array
    cases: int

    @classmethod
    def of(cls, features: Array, target: Array, weights: Array) -> "Moments":
        def block(rows: slice) -> Array:
            scaled = np.column_stack([features[rows], target[rows].astype(np.float32)])
            scaled *= np.sqrt(weights[rows, None], dtype=np.float32)
            return np.asarray(scaled.T @ scaled, float)

        none = np.zeros((features.shape[1] + 1,) * 2)
        return cls(sum(each(block, spans(len(target), _ROWS_AT_ONCE)), none), len(target))

    def __add__(self, other: "Moments") -> "Moments":  # type: ignore[override]
        return Moments(self.products + other.products, self.cases + other.cases)

    def penalty(self, least_noise: float) -> float:
        """Return a penalty, by the posterior mean of its logarithm.

        The variance of the noise, at a weight of 1, is the likeliest that is not below the least.
        """
        penalties = np.geomspace(_LEAST_PENALTY, _MOST_PENALTY, _PENALTIES)
        sizes, axes = np.linalg.eigh(self.products[:-1, :-1])
        totals = np.maximum(sizes, 0) + penalties[:, None]
        left = self.products[-1, -1] - ((self.products[-1, :-1] @ axes) ** 2 / totals).sum(axis=1)
        noise = np.maximum(left / max(self.cases, 1), least_noise)
        occam = np.log(totals / penalties[:, None]).sum(axis=1)
        evidence = -(self.cases * np.log(noise) + left / noise + occam) / 2
        return float(np.exp(scipy.special.softmax(evidence) @ np.log(penalties)))

    def weights(self, used: Array, penalty: float) -> Array:
        """Return the weight of each feature, and 0 for one that is not `used`."""
        at, weights = np.flatnonzero(used), np.zeros(len(used), np.float32)
        precision = self.products[np.ix_(at, at)] + penalty * np.eye(len(at))
        weights[at] = scipy.linalg.cho_solve(
            scipy.linalg.cho_factor(precision), self.products[-1, at]
        )
        return weights
