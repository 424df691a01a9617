"""Choosing settings on the last periods of the training data."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gossamer.arrays import Array
from gossamer.data import Ids, Interactions, periods
from gossamer.data.sampling import id_uniforms
from gossamer.inference.graph import Edges
from gossamer.inference.validation import Validation

_MOST_USERS = 3000  # of a period: more would cost time and change no choice
_STREAM = 9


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
        draws = id_uniforms(train.users, 0, _STREAM)
        users = np.flatnonzero(active & (draws < _MOST_USERS / active.sum())).astype(np.int32)
        ids = Ids(train.users[users])
        row, item = ids.codes(later.users)[later.user_codes], item[later.item_codes]
        kept = (row >= 0) & (item >= 0)
        heldout = train.with_edges(ids, train.items, row[kept], item[kept], later.values[kept])
        lookup = Interactions(ids, train.items, train.matrix[users], train.kind)
        hidden = np.zeros(train.n_items, bool)
        yield Period(train, lookup, heldout, hidden, users, active, float(now), repeats)
