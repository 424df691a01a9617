"""Parts of a log by time, and what its times say."""

import numpy as np

from gossamer.data.events import DAY, Events
from gossamer.data.interactions import Interactions
from gossamer.data.tables.assembly import ids_in_use
from gossamer.data.tables.repeats import merge
from gossamer.errors import GossamerError

_USUAL_HORIZON, _MOST_SHARE = 14 * DAY, 0.1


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
