"""The occasions on which a user met an item."""

from typing import NamedTuple

import numpy as np

from gossamer.arrays import Array
from gossamer.data.events import DAY

# Rows of one pair this close are one visit, such as a view, a cart and a purchase.
_VISIT = DAY / 2
_REPEATING_SHARE = 0.05  # of visits; films are seen again less often, and goods bought again more


class Visits(NamedTuple):
    """The occasions on which each edge was met, in the order of the edges and then of time."""

    edge: Array
    time: Array

    @classmethod
    def of(cls, edge: Array, time: Array) -> "Visits":
        order = np.lexsort((time, edge))
        edge, time = edge[order], time[order]
        fresh = (np.diff(edge, prepend=-1) != 0) | (np.diff(time, prepend=0) >= _VISIT)
        return cls(edge[fresh], time[fresh])

    @property
    def repeats(self) -> Array:
        """Whether each visit is to an edge that had one before."""
        return np.asarray(np.diff(self.edge, prepend=-1) == 0)

    @property
    def repeating(self) -> bool:
        """Whether people come back to the same items."""
        return bool(len(self.edge) and self.repeats.mean() >= _REPEATING_SHARE)
