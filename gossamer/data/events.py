"""When things happened: the rows of a log with their repeats, and the visits that they make."""

import re
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property
from typing import Annotated, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from gossamer.arrays import Array
from gossamer.data.ids import Ids
from gossamer.errors import GossamerError
from gossamer.stored import Stored

DAY = 86_400.0
YEAR = 365.25 * DAY
LATEST = 7e9  # a time in 2191, which stands for "now" wherever a log has ended before it
NEXT = "next"  # the horizon of each user's next event, whenever that comes
_UNITS = {"h": DAY / 24, "d": DAY, "w": 7 * DAY, "y": YEAR}
# Rows of one pair this close are one visit, such as a view, a cart and a purchase.
_VISIT = DAY / 2
_BUSIEST = 10
REPEATING_SHARE = 0.05  # of visits; films are seen again less often, and goods bought again more


@dataclass(frozen=True, eq=False)
class Events(Stored):
    """A log's rows, in its order. It has returns and overruled votes, which its edges do not show.

    Attributes
    ----------
    user, item : ndarray, shape (n_events,)
        Codes into `users` and `items`.
    time : ndarray, shape (n_events,)
        Seconds since 1970 in UTC, as they were read, and -inf for a blank. Unless they are `dated`,
        they are positions or basket numbers, which only put each user's rows in order.
    value : ndarray, shape (n_events,)
    ends : (float, float) or None
        When the log's activity begins and ends, once a fit or a split has found that.
    """

    users: Ids
    items: Ids
    user: Annotated[Array, int, "events"]
    item: Annotated[Array, int, "events"]
    time: Annotated[Array, "events"]
    value: Array
    ends: tuple[float, float] | None = None
    dated: bool = True

    @cached_property
    def clock(self) -> Array:
        """The times that models go by. A row after the `ends` is at the last.

        One before them, or a blank, is at its item's median time, so that it ages no item.
        A blank position comes first.
        """
        if not self.dated:
            return self.time.clip(np.finfo(np.float32).min)
        first, last = self.ends or (np.finfo(float).min, np.inf)
        clock, unknown = self.time.clip(None, last), self.time < first
        if unknown.any():
            medians = pd.Series(clock[~unknown]).groupby(self.item[~unknown]).quantile(0.5, "lower")
            usual = medians.quantile(0.5, "lower") if len(medians) else min(last, LATEST)
            clock[unknown] = medians.reindex(self.item[unknown], fill_value=usual)
        return np.asarray(clock)

    def state(self) -> dict[str, object]:
        """Keep only the ids in use: the others belong to rows that a split or a filter left out."""
        users, user = np.unique(self.user, return_inverse=True)
        items, item = np.unique(self.item, return_inverse=True)
        ids = {"users": Ids(self.users[users]), "items": Ids(self.items[items])}
        codes = {"user": user.astype(np.int32), "item": item.astype(np.int32)}
        return super().state() | ids | codes

    def take(self, rows: Array) -> "Events":
        columns = self.user[rows], self.item[rows], self.time[rows], self.value[rows]
        return Events(self.users, self.items, *columns, self.ends, self.dated)

    def joined(self, later: "Events") -> "Events":
        """Return these rows and then the `later` ones."""
        users, user = _joined(self.users, self.user, later.users, later.user)
        items, item = _joined(self.items, self.item, later.items, later.item)
        time, value = np.append(self.time, later.time), np.append(self.value, later.value)
        return Events(users, items, user, item, time, value, None, self.dated)

    def following(self, earlier: "Events") -> "Events":
        """Move a user's positions behind their `earlier` ones, if they start again."""
        log, known = earlier.joined(self), len(earlier.time)
        first, last = (
            pd.Series(earlier.clock).groupby(log.user[:known]).agg(end).reindex(log.user[known:])
            for end in ("min", "max")
        )
        begins = pd.Series(self.clock).groupby(self.user).transform("min").to_numpy()
        again = np.isfinite(self.time) & (begins <= first.to_numpy())
        return replace(
            self, time=np.where(again, self.time + last.to_numpy() + 1 - begins, self.time)
        )

    def transpose(self) -> "Events":
        return replace(self, users=self.items, items=self.users, user=self.item, item=self.user)

    def to_frame(self) -> pd.DataFrame:
        """Return one row for each event, with the columns user, item, value and time."""
        ids = {"user": self.users[self.user], "item": self.items[self.item]}
        time = (
            as_dates(self.time) if self.dated else np.where(self.time > -np.inf, self.time, np.nan)
        )
        return pd.DataFrame(ids | {"value": self.value.astype(float), "time": time})


class Visits(NamedTuple):
    """The occasions on which each edge was met, in the order of the edges and then of time."""

    edge: Array
    time: Array

    @classmethod
    def of(cls, edge: Array, time: Array, merged: bool = True) -> "Visits":
        order = np.lexsort((time, edge))
        edge, time = edge[order], time[order]
        gaps = np.diff(time, prepend=0)
        fresh = (np.diff(edge, prepend=-1) != 0) | (gaps >= _VISIT if merged else gaps > 0)
        return cls(edge[fresh], time[fresh])

    @property
    def repeats(self) -> Array:
        """Whether each visit is to an edge that had one before."""
        return np.asarray(np.diff(self.edge, prepend=-1) == 0)

    @property
    def repeating(self) -> bool:
        """Whether people come back to the same items."""
        return bool(len(self.edge) and self.repeats.mean() >= REPEATING_SHARE)


def crawler_weights(sizes: Array) -> Array:
    """Return 1 for each user, but ever less for one who has many times a busy user's events."""
    sizes = np.maximum(sizes, 1)
    return np.asarray(np.minimum(_BUSIEST * np.quantile(sizes, 0.95) / sizes, 1) ** 2)


def baskets(user: Array, time: Array) -> tuple[Array, Array]:
    """Number the rows that share a user and a time, by user and then in the order of time.

    Returns each row's basket, and how many later ones its user has.
    """
    order = np.lexsort((time, user))
    owner, when, fresh = user[order], time[order], np.ones(len(user), bool)
    fresh[1:] = (owner[1:] != owner[:-1]) | (when[1:] != when[:-1])
    rising, basket = fresh.cumsum() - 1, np.empty(len(user), np.int64)
    basket[order] = rising
    return basket, rising[owner.searchsorted(user, "right") - 1] - basket


def _joined(first: Ids, codes: Array, second: Ids, more: Array) -> tuple[Ids, Array]:
    if first is second:
        return first, np.append(codes, more)
    both, moved = first.joined(second)
    return both, np.append(moved[codes], both.codes(second)[more])


def as_dates(seconds: ArrayLike) -> pd.Timestamp | pd.DatetimeIndex:
    micro = np.round(np.multiply(seconds, 1e6))
    return pd.to_datetime(np.where(np.isfinite(micro), micro, np.nan)[()], unit="us")


def as_date(seconds: float) -> str:
    return str(as_dates(seconds).strftime("%Y-%m-%d %H:%M"))


def as_seconds(period: str | timedelta) -> float:
    """Return the length of a period such as "36h", "14d", "4w" or "1y"."""
    if isinstance(period, timedelta):
        seconds = period.total_seconds()
    else:
        found = re.fullmatch(r"(\d+\.?\d*) ?([hdwy])[a-z]*", str(period).strip().lower())
        seconds = float(found[1]) * _UNITS[found[2]] if found else 0.0
    if seconds <= 0:
        raise GossamerError(f'A period is such as "36h", "14d" or "4w", not {period!r}.')
    return seconds


def as_text(period: str | timedelta | None) -> str | None:
    """Check a period, and return it in a form that a saved file can hold."""
    seconds = None if period is None else as_seconds(period)
    return f"{(seconds or 0) / _UNITS['h']:f}h" if isinstance(period, timedelta) else period


def in_words(seconds: float) -> str:
    count, unit = (seconds / DAY, "day") if seconds >= DAY else (24 * seconds / DAY, "hour")
    return f"{count:,.3g} {unit}{'s' * bool(count != 1)}" if count < 1000 else f"{count:,.0f} days"
