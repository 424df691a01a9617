"""How each column of a table is brought to a standard normal scale, and back."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from scipy.special import ndtri

from gossamer.arrays import Array
from gossamer.models.likelihoods.censored import FAR
from gossamer.stored import Stored

MOST_LEVELS = 11
"""Of an ordered column, such as 0 to 10."""
_REPEATS = 3  # of each value on average, before a column's few values count as its only ones
# An end value that this share of a column holds, and this many cells, is the column's limit.
_PILE_SHARE, _PILE = 0.05, 5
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
    """

    curve: Annotated[Array, "columns", 4]
    levels: Annotated[Array, "columns", MOST_LEVELS]
    cuts: Annotated[Array, "columns", MOST_LEVELS + 1]
    steps: Annotated[Array, int, "columns"]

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
        return cls(*map(np.array, zip(*each, empty, strict=True)))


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


def _measured(curve: Array, least: float, most: float) -> tuple[Array, ...]:
    limits = np.array([least, most])
    return _row(curve, limits, np.clip(to_latent(curve, limits)[0], -FAR / 2, FAR / 2), False)


def _described(values: Array, curved: bool) -> tuple[Array, ...]:
    """Return one row of `Columns` for some sorted values."""
    levels, counts = np.unique(values, return_counts=True)
    count, few = len(values), len(levels) <= MOST_LEVELS
    if len(levels) == 1 or (few and count >= _REPEATS * len(levels)):
        return _row(_line(0, 1), levels, ndtri(np.cumsum(counts)[:-1] / count), True)
    piled = (counts[[0, -1]] >= max(_PILE, _PILE_SHARE * count)) & (not few)
    # Without a limit of its own, a column may go as far again as its values reach, but keeps a sign
    # that they all have.
    low, high = values[0], values[-1]
    least = low if piled[0] else max(2 * low - high, 0 if low >= 0 else -np.inf)
    most = high if piled[1] else min(2 * high - low, 0 if high <= 0 else np.inf)
    first, stop = counts[0] * piled[0], count - counts[-1] * piled[1]
    ranks = np.linspace(first, stop - 1, min(stop - first, _QUANTILES)).round().astype(int)
    quantiles, scores = values[ranks], ndtri((ranks + 0.5) / count)
    origin, width = _line(values.mean(), values.std())[:2]
    if curved:
        origin, width = _most_normal(quantiles, scores, origin, width)
    bent = np.arcsinh((values - origin) / width)
    scale, center = bent.std(), bent.mean()
    if piled.any():  # what lies beyond a limit is unknown, so the rest has to tell
        scale = bent[ranks].std() / scores.std()
        center = bent[ranks].mean() - scale * scores.mean()
    return _measured(np.array([origin, width, center, scale]), least, most)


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
