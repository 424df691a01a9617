"""Parts of a log by time, and what its times say."""

import warnings
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np

from gossamer.arrays import Array
from gossamer.data.events import (
    DAY,
    LATEST,
    REPEATING_SHARE,
    YEAR,
    Events,
    as_date,
    baskets,
    crawler_weights,
)
from gossamer.data.interactions import Interactions
from gossamer.data.tables.assembly import ids_in_use
from gossamer.data.tables.repeats import merge
from gossamer.errors import GossamerError

_USUAL_HORIZON, _MOST_SHARE = 14 * DAY, 0.1
# At most this many rows at one end of a log, or this share of them, can be wrongly dated.
_FEW_OUTLIERS, _OUTLIER_SHARE, _LEAST_EVENTS = 3, 0.01, 50
# Activity goes on while rows come at this share of the log's slowest pace. Logs begin slowly.
_FIRST_PACE, _LAST_PACE = 0.01, 0.3
_FUTURE_SHARE = 0.1  # of the rows, which may be dated over a year from today
_UNFINISHED = 0.6  # of the rows of the weeks or months before it
_SESSION_GAP = 1800.0  # seconds
_SAMPLE, _ROWS_PER_DATE = 20_000, 10


def require_events(data: Interactions) -> Events:
    if data.events is None or not data.dated:
        notes = [note for note in (data.reading.notes if data.reading else ()) if "time" in note]
        cause = notes[0] if notes else "name their column with --time (time= in Python)"
        raise GossamerError(f"This needs the events' times, and the data has none: {cause}.")
    return data.events


def span(data: Interactions) -> tuple[float, float]:
    """Return the first and the last time of a log."""
    times = require_events(data).clock
    return float(times.min()), float(times.max())


def usual_horizon(length: float) -> float:
    """Return how far ahead to look in a log of this length, in seconds."""
    return min(_USUAL_HORIZON, _MOST_SHARE * length)


def last_cutoffs(data: Interactions, asked: float | None, count: int) -> tuple[float, Array]:
    """Return the length of a log's periods, and the bounds of the last `count`, in rising order.

    The length is as `asked`, or else the usual one, but holds a whole number of coarse dates.
    """
    first, last = span(data)
    length = asked or usual_horizon(last - first)
    dates, step = _coarse(require_events(data).clock)
    if not step:
        return length, last - length * np.arange(count, -1, -1)
    length = step * max(round(length / step), 1)
    bounds = last - length * np.arange(count, -1, -1)
    nearest = dates[np.abs(dates - bounds[:, None]).argmin(axis=1)]  # months differ in length
    return length, np.where(np.abs(nearest - bounds) < step / 2, nearest, bounds)


def _coarse(time: Array) -> tuple[Array, float]:
    """Return the usual distinct times, and their step if they are days or coarser, or else 0."""
    dates = np.unique(some := time[:: 1 + len(time) // _SAMPLE])
    tied = len(dates) > 2 and len(some) >= _ROWS_PER_DATE * max(len(dates), 10)
    step = float(np.median(np.diff(dates))) if tied else 0.0
    return dates, step * (step >= DAY)


def with_ends(data: Interactions, warn: bool = True) -> Interactions:
    """Mark where a log's activity begins and ends, which a few misdated rows cannot move.

    One mistyped year would otherwise leave empty the last periods, from which models learn.
    """
    if (log := data.events) is None or not log.dated:
        return data
    if not len(dated := log.time[(log.time > -np.inf) & (log.time < LATEST)]):
        return data.without_times()
    if (ends := _ends(dated)) == (log.ends or (dated.min(), log.time.max())):
        return data
    margin = max(usual_horizon(ends[1] - ends[0]), 1.5 * _coarse(dated)[1], DAY)
    if warn and len(far := dated[np.abs(dated - dated.clip(*ends)) > margin]):
        warnings.warn(
            f"The log is active from {as_date(ends[0])} to {as_date(ends[1])}. The "
            f"{len(far):,} of its rows beyond that, such as {as_date(far[0])}, count as within it.",
            stacklevel=2,
        )
    return replace(data, events=replace(log, ends=ends))


def _ends(time: Array) -> tuple[float, float]:
    """Find each end as a change point in the rate of rows, by their cumulative sum."""
    if len(time) < _LEAST_EVENTS:
        return float(time.min()), float(time.max())
    future = time > datetime.now(UTC).timestamp() + YEAR
    time = time[~future] if future.mean() < _FUTURE_SHARE else time
    if _coarse(time)[1] > DAY:
        dates, rows = np.unique(time, return_counts=True)
        time = time[time < dates[-1]] if rows[-1] < _UNFINISHED * rows[-3:-1].min() else time
    time, count = np.sort(time), max(_FEW_OUTLIERS, int(_OUTLIER_SHARE * len(time))) + 1
    tenths = time[np.linspace(count - 1, len(time) - count, 11).astype(int)]
    rate = len(time) / 10 / max(np.diff(tenths).max(), DAY)

    def end(outwards: Array, pace: float) -> float:
        surplus = np.arange(count) - pace * rate * np.abs(outwards - outwards[0])
        return float(outwards[surplus.argmax()])

    return end(time[:count][::-1], _FIRST_PACE), end(time[-count:], _LAST_PACE)


def between(data: Interactions, start: float, stop: float) -> Interactions:
    """Return the data that the events after `start`, and up to `stop`, would have given alone."""
    log = require_events(data)
    return merged(data, log.take((log.clock > start) & (log.clock <= stop)))


def holds_sequences(data: Interactions) -> bool:
    """Whether the question to ask of some data is what each user does next.

    It is for positions, and for sessions: events that mostly come minutes apart, from users who
    stay under a day.
    """
    if (log := data.events) is None or not log.dated or not data.implicit:
        return log is not None and not log.dated
    order = np.lexsort((log.clock, log.user))
    user, gaps = log.user[order][1:], np.diff(log.clock[order])
    steps = (user == log.user[order][:-1]) & (gaps > 0)
    brief = np.bincount(user, gaps * steps, len(log.users))[user] < DAY
    return bool(2 * np.count_nonzero(steps & brief & (gaps < _SESSION_GAP)) > steps.sum())


def repeats_next(data: Interactions) -> bool:
    """Whether a user's next event is often a repeat, however soon it comes."""
    user = data.user_codes[(met := data.occasions()).edge]
    weights = crawler_weights(np.bincount(user))[user]
    return bool(weights @ met.repeats >= REPEATING_SHARE * weights.sum())


def as_days(data: Interactions) -> Interactions:
    """Date a log of positions so that each basket is a day, and everyone's last is today."""
    if (log := data.events) is None or log.dated:
        return data
    time = -DAY * baskets(log.user, log.clock)[1]
    return replace(data, events=replace(log, time=time, dated=True))


def last_events(data: Interactions) -> tuple[Interactions, Interactions]:
    """Split off each user's last basket. A user who has only one stays whole in the first part."""
    log = data.events or require_events(data)
    met = (log.value > 0) | (not data.implicit)
    user, back = log.user[met], baskets(log.user[met], log.clock[met])[1]
    last = (back == 0) & (np.bincount(user, back)[user] > 0)
    begins = np.full(len(log.users), np.inf)
    begins[user[last]] = log.clock[met][last]
    later = log.clock >= begins[log.user]
    return merged(data, log.take(~later)), merged(data, log.take(later & met))


def merged(like: Interactions, log: Events, *, keep_ids: bool = False) -> Interactions:
    """Return the data that some events make, of the same kind and schema as other data."""
    users, items = log.users, log.items
    shape = len(users), len(items)
    matrix, _ = merge(log.user, log.item, log.value, shape, like.implicit, log.time)
    if like.kind == "binary":
        matrix.data[:] = 1
    if not keep_ids:
        integers = all(ids.values.dtype == np.int64 for ids in (like.users, like.items))
        users, items, matrix = ids_in_use(users, items, matrix, integers)
    return Interactions(users, items, matrix, like.kind, None, like.schema, log)
