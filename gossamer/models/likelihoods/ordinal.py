"""Ratings on a short scale, whose steps need not be equal."""

from dataclasses import astuple, dataclass, replace
from typing import ClassVar, Self

import numpy as np

from gossamer.arrays import Array
from gossamer.errors import GossamerError
from gossamer.models.likelihoods.base import ValueSummary
from gossamer.models.likelihoods.censored import FAR, Censored, level_chances, level_summary
from gossamer.models.likelihoods.gaussian import Gaussian, mean_weights

MOST_LEVELS = 21
"""Of a short scale, such as 0 to 10 in halves."""
_RIDGE = 1.0  # holds a cut point that no rating comes near


@dataclass(frozen=True, eq=False)
class Ordinal(Censored):
    """The ordered probit: a rating says between which two cut points its latent value fell.

    The cut points start midway between the standardised ratings, and keep that place and spread as
    a whole. So ``center + scale * f`` stays close to the ratings' own units.

    Attributes
    ----------
    levels : tuple of float
        The ratings, in rising order.
    cuts : tuple of float
        One between each two of them, on the scale of f.
    """

    levels: tuple[float, ...] = ()
    cuts: tuple[float, ...] = ()

    kinds: ClassVar = ("ratings",)

    @classmethod
    def start(cls, values: ValueSummary, user_noise: bool) -> Self:
        levels = values.levels if values.sd else np.array([values.mean])
        return cls.rounding(Gaussian.start(values, user_noise), levels)

    @classmethod
    def rounding(cls, plain: Gaussian, levels: Array) -> Self:
        """Return the law of Gaussian values that are rounded to the nearest of some `levels`."""
        if not 0 < len(levels) <= MOST_LEVELS:
            raise GossamerError(
                f"The values are no short scale, which repeats at most {MOST_LEVELS} ratings."
            )
        cuts = plain.coded((levels[1:] + levels[:-1]) / 2)
        return replace(cls(*astuple(plain)), levels=tuple(levels), cuts=tuple(cuts))

    @property
    def ends(self) -> Array:
        return np.array([-FAR, *self.cuts, FAR])

    def placed(self, values: Array) -> tuple[Array, Array, Array]:
        """A value that is not on the scale counts as the nearest that is."""
        levels, unused = np.array(self.levels), np.zeros(values.shape)
        return np.searchsorted((levels[1:] + levels[:-1]) / 2, values), unused, unused

    def decoded(self, latent: Array) -> Array:
        return np.asarray(np.take(self.levels, np.searchsorted(self.cuts, latent)))

    def measure(self, misfit: Array, degrees: Array, weights: Array) -> tuple[Array, Array]:
        sums, weights = super().measure(misfit, degrees, weights)
        sums[0] += degrees.sum() * np.log(self.scale)  # a probability has no unit
        return sums, weights

    def learned_cuts(self, range_sums: Array) -> Self:
        """Take a Newton step, less any shift or stretch: f and the noise already make those."""
        if len(cuts := np.array(self.cuts)) < 3:
            return self
        low_slope, high_slope, low_bend, high_bend, cross = range_sums.T
        curvature = np.diag(low_bend[1:] + high_bend[:-1] + _RIDGE)
        curvature -= np.diag(cross[1:-1], 1) + np.diag(cross[1:-1], -1)
        slope, held = high_slope[:-1] - low_slope[1:], np.column_stack([np.ones(len(cuts)), cuts])
        step = np.linalg.solve(curvature, slope)
        step -= held @ np.linalg.solve(held.T @ curvature @ held, held.T @ slope)
        closing = np.max(-np.diff(step) / np.diff(cuts))  # no gap may lose more than half
        return replace(self, cuts=tuple(cuts + step / max(2 * closing, 1)))

    def chances(self, mean: Array, variance: Array, weights: Array) -> Array:
        """Return the probability of each level, shape (pairs, levels), given as in `predict`."""
        if not self.weighted:
            return level_chances(
                self.ends, mean, np.sqrt(variance + self.noise / mean_weights(weights))
            )
        # The Gauss rule of two points for each user's gamma weight.
        (shape, rate), chances = weights.T, np.zeros((len(mean), len(self.levels)))
        root = np.sqrt(shape + 1)
        for side in (-1, 1):
            sd = np.sqrt(variance + self.noise * rate / (shape + 1 + side * root))
            chances += (1 - side / root[:, None]) / 2 * level_chances(self.ends, mean, sd)
        return chances

    def predict(self, mean: Array, variance: Array, weights: Array) -> dict[str, Array]:
        return level_summary(np.array(self.levels), self.chances(mean, variance, weights))
