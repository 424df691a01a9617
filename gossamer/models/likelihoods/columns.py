"""How each column of a table is brought to a standard normal scale, and back."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from scipy.special import ndtri

from gossamer.arrays import Array
from gossamer.data.codings import MOST_LEVELS, few_levels, grain
from gossamer.models.likelihoods.censored import FAR
from gossamer.stored import Stored

# An end value that this share of a column holds, and this many cells, is the column's limit.
_PILE_SHARE, _PILE = 0.05, 5
# Shares, correlations and percentages: the least, the most, and what values reach to show them.
_SCALES = (0.0, 1.0, 0.6), (-1.0, 1.0, 0.9), (0.0, 100.0, 90.0)
_REACH = 50  # ranges beyond the values: without a bound, this only keeps a curve's values finite
_STRETCHED_REACH = 2  # a curve that stretches both tails soon gives absurd values
_QUANTILES = 200  # enough to judge a column's shape by
_STRAIGHT = 1e4  # sds: at this width, the curve is a line
_BENDS = np.geomspace(1e-4, 10, 16)
# A curve must leave this much less of the normal scores unexplained, times their number. A sample
# from a normal distribution leaves about 1.5 in all.
_LEAST_GAIN = 1.0


@dataclass(frozen=True, eq=False)
class Columns(Stored):
    """Each field has a first axis over the columns.

    A measurement y has the latent value ``(arcsinh((y - origin) / width) - center) / scale``. With
    the origin beyond the values this is a logarithm, among them it draws in both tails, and at a
    great width it is a line.

    Attributes
    ----------
    curve : ndarray, shape (n, 4)
        The origin, width, center and scale.
    levels : ndarray, shape (n, MOST_LEVELS)
        An ordered column's values, or the least and the most that a measurement can be. The last
        is repeated to fill the row.
    cuts : ndarray, shape (n, MOST_LEVELS + 1)
        The ends of each level's range of latent values. For a measurement, the three ranges are
        those of its least value, of all in between, and of its most.
    steps : ndarray, shape (n,)
        The number of an ordered column's levels, and 0 for a measurement.
    grains : ndarray, shape (n,), or None
        What all of a measurement's values are multiples of, such as 1 for counts, or else 0.
    ranges : ndarray, shape (n,), or None
        How far a measurement's highest value lay above its lowest.
    """

    curve: Annotated[Array, "columns", 4]
    levels: Annotated[Array, "columns", MOST_LEVELS]
    cuts: Annotated[Array, "columns", MOST_LEVELS + 1]
    steps: Annotated[Array, int, "columns"]
    grains: Annotated[Array | None, "columns"] = None
    ranges: Annotated[Array | None, "columns"] = None

    @property
    def ordered(self) -> Array:
        return np.asarray(self.steps > 0)

    @classmethod
    def of(cls, columns: list[Array], unknown: tuple[float, float], curved: bool) -> "Columns":
        """Describe some columns' values, and last one that has none.

        For an empty column, `unknown` has the mean and the sd to assume.
        """
        mean, sd = unknown
        empty = _measured(_line(mean, sd), mean - FAR * sd / 2, mean + FAR * sd / 2)
        each = [_described(np.sort(values), curved) if len(values) else empty for values in columns]
        grains = np.array([*map(grain, columns), 0.0])
        ranges = np.array([*(np.ptp(values) if len(values) else sd for values in columns), sd])
        curve, levels, cuts, steps = map(np.array, zip(*each, empty, strict=True))
        return cls(curve, levels, cuts, steps, grains, ranges)


def to_latent(curve: Array, values: Array) -> tuple[Array, Array]:
    """Return measurements' latent values, and the logs of their derivatives."""
    origin, width, center, scale = np.moveaxis(curve, -1, 0)
    latent = (np.arcsinh((values - origin) / width) - center) / scale
    return latent, -np.log(scale * np.hypot(width, values - origin))


def from_latent(curve: Array, latent: Array) -> Array:
    origin, width, center, scale = np.moveaxis(curve, -1, 0)
    return np.asarray(origin + width * np.sinh(center + scale * latent))


def _line(mean: float, sd: float) -> Array:
    return np.array([mean, _STRAIGHT * sd, 0, 1 / _STRAIGHT])


def _row(curve: Array, levels: Array, cuts: Array, ordered: bool) -> tuple[Array, ...]:
    filled = np.append(levels, np.full(MOST_LEVELS - len(levels), levels[-1]))
    ends = np.concatenate([[-FAR], cuts, np.full(MOST_LEVELS - len(cuts), FAR)])
    return curve, filled, ends, np.array(ordered * len(levels))


def _measured(curve: Array, least: float, most: float, step: float = 0.0) -> tuple[Array, ...]:
    cuts = to_latent(curve, np.array([least + step / 2, most - step / 2]))[0]
    return _row(curve, np.array([least, most]), np.clip(cuts, -FAR / 2, FAR / 2), False)


def _bounds(low: float, high: float, reach: float) -> tuple[float, float]:
    """Return the least and the most that a column can be, whose values have this range."""
    for least, most, reached in _SCALES:
        if least <= low and reached <= high <= most:
            return least, most
    least, most = low - reach * (high - low), high + reach * (high - low)
    return max(least, 0) if low >= 0 else least, min(most, 0) if high <= 0 else most


def _described(values: Array, curved: bool) -> tuple[Array, ...]:
    """Return one row of `Columns` for some sorted values."""
    levels, counts = np.unique(values, return_counts=True)
    count, few = len(values), len(levels) <= MOST_LEVELS
    if len(levels) == 1 or few_levels(values):
        return _row(_line(0, 1), levels, ndtri(np.cumsum(counts)[:-1] / count), True)
    piled = (counts[[0, -1]] >= max(_PILE, _PILE_SHARE * count)) & (not few)
    first, stop = counts[0] * piled[0], count - counts[-1] * piled[1]
    ranks = np.linspace(first, stop - 1, min(stop - first, _QUANTILES)).round().astype(int)
    quantiles, scores = values[ranks], ndtri((ranks + 0.5) / count)
    origin, width = _line(values.mean(), values.std())[:2]
    if curved:
        origin, width = _most_normal(quantiles, scores, origin, width)
    stretched = quantiles[0] <= origin <= quantiles[-1] and width < np.ptp(values)
    bounds = _bounds(values[0], values[-1], _STRETCHED_REACH if stretched else _REACH)
    least, most = np.where(piled, values[[0, -1]], bounds)
    bent = np.arcsinh((values - origin) / width)
    scale, center = bent.std(), bent.mean()
    if piled.any():  # what lies beyond a limit is unknown, so the rest has to tell
        scale = bent[ranks].std() / scores.std()
        center = bent[ranks].mean() - scale * scores.mean()
    return _measured(np.array([origin, width, center, scale]), least, most, grain(levels))


def _most_normal(quantiles: Array, scores: Array, origin: float, width: float) -> Array:
    """Return the origin and width that line quantiles up best with normal scores.

    The given ones, those of a line, stay unless a curve is clearly better.
    """
    gaps = _BENDS * quantiles.std()
    middle = np.full(len(gaps), np.median(quantiles))
    origins = np.concatenate([[origin], quantiles[0] - gaps, quantiles[-1] + gaps, middle])
    widths = np.concatenate([[width], gaps / 4, gaps / 4, gaps])
    bent = np.arcsinh((quantiles - origins[:, None]) / widths[:, None])
    bent -= bent.mean(axis=1, keepdims=True)
    explained = (bent @ scores) ** 2 / (bent**2).sum(axis=1) / scores.var()
    explained[0] += _LEAST_GAIN
    return np.array([origins, widths])[:, explained.argmax()]
