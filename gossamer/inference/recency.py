"""Counting visits so that old ones fade."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from gossamer.arrays import Array
from gossamer.data import Interactions, periods

HALF_LIVES = 4.0 ** np.arange(-2, 4)  # in periods ahead: for 14 days, from a day to 2.5 years
_USUAL_SHARE = 0.3  # of an item's popularity stays with it, whatever the fashion


def trend(item: Array, age: Array, count: int) -> Array:
    """Return how many times its usual share of the edges each item has of late.

    The half-life is the one that would have foreseen the items of the last period best.
    """
    ahead = periods.usual_horizon(age.max()) or 1.0
    last = age < ahead

    def shares(edges: Array, half_life: float) -> Array:
        weights = np.exp2((age[edges].min(initial=age.max()) - age[edges]) / half_life)
        faded, plain = (
            np.bincount(item[edges], weights, count),
            np.bincount(item[edges], None, count),
        )
        recent, usual = faded / max(faded.sum(), 1e-30), (plain + 0.5) / (plain + 0.5).sum()
        return np.asarray((1 - _USUAL_SHARE) * recent + _USUAL_SHARE * usual)

    half_lives = [np.inf, *ahead * HALF_LIVES]
    best = max(half_lives, key=lambda half_life: np.log(shares(~last, half_life)[item[last]]).sum())
    return np.asarray(shares(age >= 0, best) / shares(age >= 0, np.inf))


@dataclass(frozen=True, eq=False)
class Recency:
    """Each edge's visits as of `now`, when one that is a half-life old counts a half.

    Attributes
    ----------
    half_lives : ndarray, shape (k,)
    counts : ndarray, shape (k, edges)
    age : ndarray, shape (edges,)
        The seconds since the last visit.
    """

    now: float
    half_lives: Array
    counts: Array
    age: Array

    @classmethod
    def of(cls, data: Interactions, now: float, half_lives: Array) -> Self:
        """A visit after `now`, as in a fold-in, is of that moment."""
        edge, time = data.visits
        since, age = np.maximum(now - time, 0), np.full(len(data), np.inf)
        np.minimum.at(age, edge, since)
        counts = [np.bincount(edge, np.exp2(-since / half), len(data)) for half in half_lives]
        return cls(now, half_lives, np.array(counts, np.float32), age)
