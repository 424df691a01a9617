"""Parts of a log by time, and what its times say."""

import warnings
from dataclasses import replace

import numpy as np

from gossamer.arrays import Array
from gossamer.data.events import DAY, LATEST, Events, as_date
from gossamer.data.interactions import Interactions
from gossamer.data.tables.assembly import ids_in_use
from gossamer.data.tables.repeats import merge
from gossamer.errors import GossamerError

_USUAL_HORIZON, _MOST_SHARE = 14 * DAY, 0.1
# At most this many events at one end of a log, or this share of them, can be wrongly dated.
_FEW_OUTLIERS, _OUTLIER_SHARE, _LEAST_EVENTS = 3, 0.001, 300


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


def without_outlying_times(data: Interactions) -> Interactions:
    """Move to the log's ends the rows that have no date, and the few that are dated far beyond.

    One mistyped year would otherwise leave empty the last periods, from which models learn.
    """
    if data.events is None:
        return data
    time = data.events.time
    if not len(dated := time[time < LATEST]):
        return data.without_times()
    first, last = _ends(dated)
    if first <= time.min() and time.max() <= last:
        return data
    if len(outliers := dated[(dated < first) | (dated > last)]):
        warnings.warn(
            f"The log runs from {as_date(first)} to {as_date(last)}, but for {len(outliers):,} of "
            f"its rows, such as one of {as_date(outliers[0])}. They are moved to its nearer end.",
            stacklevel=2,
        )
    return replace(data, events=replace(data.events, time=time.clip(first, last)))


def _ends(time: Array) -> tuple[float, float]:
    """Return a log's first and last times, without a few that a long gap parts from the rest."""
    if len(time) < _LEAST_EVENTS:
        return time.min(), time.max()
    count = max(_FEW_OUTLIERS, int(_OUTLIER_SHARE * len(time))) + 1
    parted = np.partition(time, [count - 1, -count])
    early, late = np.sort(parted[:count])[::-1], np.sort(parted[-count:])  # each from the inside
    length = max(late[0] - early[0], _USUAL_HORIZON)

    def before_gap(outwards: Array, gap: float) -> float:
        return float(outwards[np.append(np.abs(np.diff(outwards)) > gap, True).argmax()])

    # Logs often begin slowly, so only a far longer gap counts there.
    return before_gap(early, length), before_gap(late, 2 * usual_horizon(length))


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
