"""Counting visits so that old ones fade."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from gossamer.arrays import Array
from gossamer.data import Interactions

HALF_LIVES = 4.0 ** np.arange(-2, 4)  # in horizons: for 14 days, from a day to 2.5 years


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
