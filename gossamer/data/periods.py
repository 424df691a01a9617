"""Parts of a log by time, and what its times say."""

from typing import NamedTuple

import numpy as np

from gossamer.arrays import Array
from gossamer.data.events import DAY, Events
from gossamer.data.interactions import Interactions
from gossamer.data.tables.assembly import ids_in_use
from gossamer.data.tables.repeats import merge
from gossamer.errors import GossamerError

_USUAL_HORIZON, _MOST_SHARE = 14 * DAY, 0.1
# Rows of one pair this close are one visit, such as a view, a cart and a purchase.
_VISIT = DAY / 2
_REPEATING_SHARE = 0.05  # of visits; films are seen again less often, and goods bought again more


def require_events(data: Interactions) -> Events:
    if data.events is None:
        notes = [note for note in (data.reading.notes if data.reading else ()) if "time" in note]
        cause = notes[0] if notes else "name their column with --time (time= in Python)"
        raise GossamerError(f"This needs the events' times, and the data has none: {cause}.")
    return data.events


def span(data: Interactions) -> tuple[float, float]:
    """Return the first and the last time of a log."""
    times = require_events(data).time
    return float(times.min()), float(times.max())


def usual_horizon(length: float) -> float:
    """Return how far ahead to look in a log of this length, in seconds."""
    return min(_USUAL_HORIZON, _MOST_SHARE * length)


def between(data: Interactions, start: float, stop: float) -> Interactions:
    """Return the data that the events after `start`, and up to `stop`, would have given alone."""
    log = require_events(data)
    log = log.take((log.time > start) & (log.time <= stop))
    shape = len(log.users), len(log.items)
    matrix, _ = merge(
        log.user, log.item, log.value, shape, data.implicit, lambda at: [log.time[at]]
    )
    if data.kind == "binary":
        matrix.data[:] = 1
    integers = all(ids.values.dtype == np.int64 for ids in (data.users, data.items))
    users, items, matrix = ids_in_use(log.users, log.items, matrix, integers)
    return Interactions(users, items, matrix, data.kind, None, data.schema, log)


class Visits(NamedTuple):
    """The occasions on which each edge was met, in the order of the edges and then of time."""

    edge: Array
    time: Array

    @classmethod
    def of(cls, data: Interactions) -> "Visits":
        log, edge = require_events(data), data.event_edges
        rows = np.flatnonzero((edge >= 0) & ((log.value > 0) | (not data.implicit)))
        rows = rows[np.lexsort((log.time[rows], edge[rows]))]
        edge, time = edge[rows], log.time[rows]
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
