"""Choosing settings on the last periods of the training data."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from gossamer.arrays import Array
from gossamer.data import Ids, Interactions, periods
from gossamer.data.sampling import id_keys, uniforms
from gossamer.inference.graph import Edges
from gossamer.inference.validation import Validation

_MOST_USERS = 3000  # of a period: more would cost time and change no choice
_STREAM = 9
HALF_LIVES = 4.0 ** np.arange(-2, 4)  # in periods ahead: for 14 days, from a day to 2.5 years
_USUAL_SHARE = 0.3  # of an item's popularity stays with it, whatever the fashion


@dataclass(frozen=True, eq=False)
class Period(Validation):
    """What the known `users` did after `now`. `lookup` holds their rows of `train`.

    `active` marks every user of `train` who came back, of whom `users` are some. If the log has
    `repeats`, a user's own items may be listed.
    """

    users: Array
    active: Array
    now: float
    repeats: bool

    def question(self) -> tuple[Array, Array, Edges]:
        seen = self.lookup.select(np.full(len(self.lookup), not self.repeats), keep_ids=True)
        return self.users, np.arange(self.train.n_items, dtype=np.int32), Edges.of(seen.matrix)


def last_periods(data: Interactions, length: float, count: int, repeats: bool) -> Iterator[Period]:
    """Yield up to `count` periods in which a known user came back, the latest first."""
    last = periods.span(data)[1]
    for now in last - length * np.arange(1, count + 1):
        train, later = periods.between(data, -np.inf, now), periods.between(data, now, now + length)
        user, item = train.users.codes(later.users), train.items.codes(later.items)
        active = np.isin(np.arange(train.n_users), user)
        if not active.any():
            continue
        draws = uniforms(id_keys(train.users), 0, _STREAM)
        users = np.flatnonzero(active & (draws < _MOST_USERS / active.sum())).astype(np.int32)
        ids = Ids(train.users[users])
        row, item = ids.codes(later.users)[later.user_codes], item[later.item_codes]
        kept = (row >= 0) & (item >= 0)
        heldout = train.with_edges(ids, train.items, row[kept], item[kept], later.values[kept])
        lookup = Interactions(ids, train.items, train.matrix[users], train.kind)
        hidden = np.zeros(train.n_items, bool)
        yield Period(train, lookup, heldout, hidden, users, active, float(now), repeats)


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

    ladder = [np.inf, *ahead * HALF_LIVES]
    best = max(ladder, key=lambda half_life: np.log(shares(~last, half_life)[item[last]]).sum())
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
