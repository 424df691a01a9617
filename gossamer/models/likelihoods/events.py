"""How weights become the events that a Poisson model counts."""

from dataclasses import dataclass

import numpy as np

from gossamer.arrays import Array
from gossamer.data import Interactions
from gossamer.inference.graph import Edges
from gossamer.serving.scorer import ItemCache

# Weights whose logarithms vary by more than this sd are compressed to it. Steps such as 1, 3
# and 5 then stay in proportion, and a thousand hours of one game do not outweigh a user's others.
_WIDEST_LOG_SD = 0.8
_MOST_EVENTS = 100.0


@dataclass(frozen=True)
class EventScale:
    """An edge holds ``(weight / unit) ** power`` events, and at least one.

    The unit comes from the data, so hours and minutes give the same fit.
    """

    unit: float
    power: float

    @staticmethod
    def statistics(weights: Array) -> Array:
        """Return what `of` needs to know of some weights."""
        logs = np.log(weights)
        return np.array([logs.min(initial=np.inf), len(logs), logs.sum(), logs @ logs])

    @classmethod
    def of(cls, *statistics: Array) -> "EventScale":
        """Learn the scale from the `statistics` of all parts of the data."""
        _, count, total, squares = np.sum(statistics, axis=0)
        mean = total / count
        sd = np.sqrt(max(squares / count - mean**2, 0))
        least = max(min(part[0] for part in statistics), mean - 2 * sd)
        return cls(float(np.exp(least)), float(_WIDEST_LOG_SD / max(sd, _WIDEST_LOG_SD)))

    def events(self, weights: Array) -> Array:
        return np.asarray(np.clip((weights / self.unit) ** self.power, 1, _MOST_EVENTS))


def weighted_history(seen: Interactions, train: Interactions, cache: ItemCache) -> Edges:
    """Return edges that count 1 each, or if the data has weights, their events as in `train`."""
    if seen.kind != "weights":
        return Edges.of(seen.matrix, np.ones(len(seen), np.float32))
    scale = cache.once("scale", lambda: EventScale.of(EventScale.statistics(train.values)))
    return Edges.of(seen.matrix, scale.events(seen.values))
