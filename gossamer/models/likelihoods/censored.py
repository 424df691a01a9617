"""Values that stand for a range of a Gaussian one: stars, yes or no, a reading at its limit.

The Gaussian value is then latent. Each sweep replaces it by its expectation, or by a draw, and goes
on as if it had been measured (Albert and Chib 1993).
"""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy.special import log_ndtr, ndtr, ndtri_exp

from gossamer.arrays import Array, Tensor
from gossamer.inference.graph import Edges
from gossamer.inference.kernels.edges import TILE
from gossamer.models.likelihoods import kernels
from gossamer.models.likelihoods.base import Likelihood
from gossamer.models.likelihoods.gaussian import INTERVAL, Gaussian
from gossamer.threads import each, spans, summed

FAR = 1e3
"""Stands for infinity among standardised values, and keeps arithmetic finite."""
_EDGES_AT_ONCE = 1 << 15


def upper_tails(low: Array, high: Array) -> tuple[Array, Array, Array]:
    """Mirror ranges of a standard normal to its upper side, where small tails keep their digits.

    Returns each one's sign, the log of the tail beyond its near end, and its share of that tail.
    """
    sign = np.where(low + high < 0, -1.0, 1.0)
    near, far = (log_ndtr(-pick(sign * low, sign * high)) for pick in (np.minimum, np.maximum))
    return sign, near, -np.expm1(far - near)


def truncated_normal(
    mean: Array, sd: Array | float, low: Array | float, high: Array | float, uniforms: Array
) -> Array:
    """Turn `uniforms` into draws of Gaussians that are held between `low` and `high`."""
    sign, tail, share = upper_tails((low - mean) / sd, (high - mean) / sd)
    return np.asarray(mean - sign * sd * ndtri_exp(tail + np.log1p(-uniforms * share)))


def level_chances(cuts: Array, mean: Array, sd: Array) -> Array:
    """Return the chance that a Gaussian falls between each two `cuts`, shape (pairs, levels)."""
    return np.asarray(np.diff(ndtr((cuts - mean[:, None]) / sd[:, None]), axis=1))


def level_summary(levels: Array, chances: Array) -> dict[str, Array]:
    """Return the columns of `predict`. An interval leaves out the nearest to 5% at each end."""
    levels, tail = np.broadcast_to(levels, chances.shape), (1 - INTERVAL) / 2
    mean = np.clip((chances * levels).sum(axis=1), levels[:, 0], levels[:, -1])
    sd = np.sqrt((chances * (levels - mean[:, None]) ** 2).sum(axis=1))
    middles, rows = np.cumsum(chances, axis=1) - chances / 2, np.arange(len(mean))
    low = levels[rows, (middles < tail).sum(axis=1)]
    high = levels[rows, (middles < 1 - tail).sum(axis=1) - 1]
    return {"mean": mean, "sd": sd, "low": np.minimum(low, mean), "high": np.maximum(high, mean)}


@dataclass(frozen=True, eq=False)
class Censored(Gaussian):
    """A value is a rising function of a latent Gaussian one, and may be flat over some ranges."""

    linear: ClassVar = False

    @property
    @abstractmethod
    def ends(self) -> Array:
        """The range with the number r runs from `ends[r]` to `ends[r + 1]`."""

    @abstractmethod
    def placed(self, values: Array) -> tuple[Array, Array, Array]:
        """Return each value's range, or -1 if it gives its latent value away.

        For those, the other two results are the latent value and the log of its derivative.
        """

    @abstractmethod
    def decoded(self, latent: Array) -> Array:
        """Return the values that some latent ones give."""

    def latent_variances(self) -> Array | float:
        """Return what multiplies the noise of each pair's item."""
        return 1.0

    def coded(self, values: Array) -> Array:
        """A range is coded as `FAR` plus its number. One without ends says nothing, and is NaN."""
        ranges, latent, _ = self.placed(values)
        silent = np.append(np.diff(self.ends) >= 2 * FAR, False)[ranges]
        return np.where(silent, np.nan, np.where(ranges < 0, latent, FAR + ranges))

    def distribution(self, f: Tensor, weight: "Tensor | float", **parameters: Tensor) -> Any:
        from gossamer.models.likelihoods.distributions import CensoredNormal

        variance = parameters.get("noise", self.noise) * f.new_tensor(self.latent_variances())
        return CensoredNormal(f, (variance / weight) ** 0.5, self.ends, self.placed, self.decoded)

    def _noise_sd(self, weights: Array) -> Array:
        return np.asarray(np.sqrt(self.noise * self.latent_variances() / weights))

    def draw(self, terms: Array, weights: Array, rng: np.random.Generator) -> Array:
        return self.decoded(rng.normal(terms, self._noise_sd(weights)))

    def log_probability(self, terms: Array, weights: Array, observed: Array) -> Array:
        (ranges, latent, log_slopes), sd = self.placed(observed), self._noise_sd(weights)
        first = np.maximum(ranges, 0)
        _, tail, share = upper_tails(*((self.ends[at] - terms) / sd for at in (first, first + 1)))
        density = log_slopes - (((latent - terms) / sd) ** 2 + np.log(2 * np.pi)) / 2 - np.log(sd)
        return np.where(ranges < 0, density, tail + np.log(share))


class LatentMoments(NamedTuple):
    """`edges` with the latent values' means, and their `variances`, 0 where a value is known.

    `entropy` is theirs in all, and `range_sums` are those of `kernels.truncated_moments`.
    """

    edges: Edges
    variances: Array
    entropy: float
    range_sums: Array


class Latents:
    """The latent values of some edges, which hold the codes of `Censored.coded`.

    Each method takes every edge's f, and the precision of its noise.
    """

    def __init__(self, edges: Edges) -> None:
        self._edges, self._censored = edges, np.flatnonzero(edges.values >= FAR)
        self._ranges = (edges.values[self._censored] - FAR).astype(np.int32)
        self._flip = np.argsort(edges.ends, kind="stable")
        self._blocks = spans(len(self._ranges), _EDGES_AT_ONCE)

    @classmethod
    def of(cls, edges: Edges, likelihood: Likelihood) -> "Latents | None":
        censored = isinstance(likelihood, Censored) and (edges.values >= FAR).any()
        return cls(edges) if censored else None

    def _with(self, values: Array) -> Edges:
        edges = self._edges.with_values(values)
        vars(edges)["flipped"] = self._edges.flipped.with_values(values[self._flip])  # no new sort
        return edges

    def expected(self, likelihood: Likelihood, f: Array, precisions: Array) -> LatentMoments:
        assert isinstance(likelihood, Censored)
        values, variances = self._edges.values.copy(), np.zeros_like(self._edges.values)
        ends = likelihood.ends.astype(np.float32)

        def block(part: slice) -> tuple[float, Array]:
            sums, scratch = np.zeros((len(ends) - 1, 5)), np.ones((8, TILE), np.float32)
            given = self._censored[part], self._ranges[part], ends, f, precisions
            return kernels.truncated_moments(*given, values, variances, sums, scratch), sums

        entropy, sums = summed(each(block, self._blocks))
        return LatentMoments(self._with(values), variances, entropy, sums)

    def drawn(
        self, likelihood: Likelihood, f: Array, precisions: Array, rng: np.random.Generator
    ) -> Edges:
        assert isinstance(likelihood, Censored)
        values, ends = self._edges.values.copy(), likelihood.ends
        uniforms = rng.random(len(self._ranges))

        def block(part: slice) -> None:
            edges, ranges = self._censored[part], self._ranges[part]
            mean, sd = f[edges], precisions[edges] ** -0.5
            values[edges] = truncated_normal(
                mean, sd, ends[ranges], ends[ranges + 1], uniforms[part]
            )

        each(block, self._blocks)
        return self._with(values)
