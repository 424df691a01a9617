"""Scoring the lists of held-out users, and choosing settings by that."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from gossamer import metrics
from gossamer.arrays import Array
from gossamer.data import Ids, Interactions
from gossamer.data.sampling import id_keys, id_uniforms
from gossamer.data.splits import Split
from gossamer.inference.graph import Edges
from gossamer.inference.holdouts import MOST_USERS, by_users
from gossamer.progress import task

LIST_LENGTH = 20

_LEAST_USERS = 30  # with fewer, a choice is noise
_PERIOD_STREAM = 9


@dataclass(frozen=True, eq=False)
class Validation:
    """A holdout in the codes of `train`. `lookup` and `heldout` share their users.

    `users` are their codes for a scorer: their rows of `lookup`, which is to be folded in, or in a
    period their rows of `train`. With `repeats`, a user's own items may be listed.
    """

    train: Interactions
    lookup: Interactions
    heldout: Interactions
    hidden: Array
    users: Array
    repeats: bool = False

    @classmethod
    def of(cls, split: Split, *, repeats: bool = False, most: int = MOST_USERS) -> "Validation":
        """Take the users who have a history.

        One may have no heldout edge: without those, listed items would seem to be taken too often.
        """
        train, hidden = split.train, np.zeros(split.train.n_items, bool)
        if split.lookup is None:
            came = np.flatnonzero(split.heldout.users.codes(train.users) >= 0)
            users = came[id_uniforms(train.users, 0, _PERIOD_STREAM)[came] * len(came) < most]
            ids = Ids(train.users[users])
            lookup = Interactions(ids, train.items, train.matrix[users], train.kind)
        else:
            known = train.items.codes(split.lookup.items)[split.lookup.item_codes] >= 0
            lookup = _recoded(split.lookup, split.lookup.select(known).users, train)
            users, hidden[train.items.codes(split.candidates)] = np.arange(lookup.n_users), True
        heldout = _recoded(split.heldout, lookup.users, train)
        return cls(train, lookup, heldout, hidden, users.astype(np.int32), repeats)

    @classmethod
    def within(cls, data: Interactions, seed: int) -> "Validation | None":
        """Hold out some users once. Return None if too few of them can be scored."""
        if (turn := next(by_users(data, seed), None)) is None:
            return None
        heldout = (split := next(turn)).scorable()[0]
        if heldout.n_users < _LEAST_USERS or (lookup := split.lookup) is None:
            return None
        lookup = lookup.select((heldout.users.codes(lookup.users) >= 0)[lookup.user_codes])
        return cls.of(replace(split, heldout=heldout, lookup=lookup))

    @property
    def user_keys(self) -> Array:
        return id_keys(self.lookup.users)

    def question(self) -> tuple[Array, Array, Edges]:
        """Return the users, the candidates and the seen edges, as `Scorer.top` takes them."""
        items = np.flatnonzero(self.hidden | (not self.hidden.any())).astype(np.int32)
        rows = np.full(len(self.users), -1) if self.repeats else np.arange(len(self.users))
        return self.users, items, Edges.of_rows(self.lookup.matrix, rows)

    def hits(self, codes: Array) -> Array:
        """Return whether each listed item, shape (users, n), is heldout for its user."""
        return self.heldout.edge_positions(np.arange(len(codes))[:, None], codes) >= 0

    def ndcg(self, hits: Array) -> float:
        return float(metrics.ndcg(hits, self.heldout.user_degrees).mean())

    def tuned(
        self, label: str, scorer: Any, grids: Mapping[str, Sequence[Any]], start: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Return the fields under which a scorer of the lookup users makes the best lists."""

        def score(**settings: Any) -> float:
            advance()
            lists = replace(scorer, **settings).top(*self.question(), LIST_LENGTH)
            return self.ndcg(self.hits(lists.codes))

        with task(label) as advance:
            return coordinate_search(score, grids, start)


def _recoded(data: Interactions, users: Ids, train: Interactions) -> Interactions:
    """Return the edges of some users to the items that `train` knows, in those codes."""
    user = users.codes(data.users)[data.user_codes]
    item = train.items.codes(data.items)[data.item_codes]
    kept = (user >= 0) & (item >= 0)
    return train.with_edges(users, train.items, user[kept], item[kept], data.values[kept])


def coordinate_search(
    score: Callable[..., float], grids: Mapping[str, Sequence[Any]], start: Mapping[str, Any]
) -> dict[str, Any]:
    """Step along each setting's grid of values while `score(**settings)` rises."""
    best, value = dict(start), cache(score)
    for _ in range(2):
        for name, grid in grids.items():
            for step in (1, -1):
                while 0 <= (at := grid.index(best[name]) + step) < len(grid):
                    if value(**(best | {name: grid[at]})) <= value(**best):
                        break
                    best[name] = grid[at]
    return best
