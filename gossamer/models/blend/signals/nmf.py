"""The sparse NMF as a member of a blend."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Self

import numpy as np

from gossamer.arrays import Array, rows_among
from gossamer.data import Ids, Interactions
from gossamer.inference.graph import Edges
from gossamer.inference.ranking import Ranking
from gossamer.models.nmf.scorer import NMFScorer
from gossamer.stored import Stored


def _rows(present: Array) -> Array:
    """Return each vertex's row among the present ones, or -1; and last, -1 for an unknown one."""
    return np.append(rows_among(present), -1).astype(np.int32)


@dataclass(frozen=True, eq=False)
class NMFMember(Stored):
    """The sparse NMF in a blend's codes, which may cover users and items that have no edge.

    A fold-in waits until the NMF is asked something, which many blends' lists never do.
    """

    fitted: Annotated[NMFScorer, {"users": "factored users", "items": "factored items"}]
    seen: Interactions
    user_rows: Annotated[Array, int, "users+1"]
    item_rows: Annotated[Array, int, "items+1"]
    hidden: Array | None = None  # of a fold-in that is still to be made

    def state(self) -> dict[str, object]:
        return super().state() | {"fitted": self.scorer, "hidden": None}

    @classmethod
    def of(cls, fitted: NMFScorer, seen: Interactions, train: Interactions) -> Self:
        """The NMF has the items that have edges in `train`, and the users too unless folded in."""
        users = (seen.user_degrees > 0) | (seen is not train)
        return cls(fitted, seen, _rows(users), _rows(train.item_degrees > 0))

    def fold(self, seen: Interactions, hidden: Array) -> Self:
        return replace(self, seen=seen, user_rows=_rows(np.ones(seen.n_users, bool)), hidden=hidden)

    @cached_property
    def edges(self) -> Interactions:
        """The edges of `seen`, in the NMF's codes."""
        return _restricted(self.seen, self.user_rows[:-1] >= 0, self.item_rows[:-1] >= 0)

    @cached_property
    def scorer(self) -> NMFScorer:
        if self.hidden is None:
            return self.fitted
        return self.fitted.fold(self.edges, self.hidden[self.item_rows[:-1] >= 0])

    def coded(self, user: Array, item: Array) -> tuple[Array, Array]:
        return self.user_rows[user], self.item_rows[item]

    def score(self, user: Array, item: Array) -> Array:
        return self.scorer.score(*self.coded(user, item))

    def top(self, user: Array, items: Array | None, seen: Edges, n: int) -> Ranking:
        codes = np.flatnonzero(self.item_rows >= 0)
        if items is not None and not len(items := np.intersect1d(items, codes)):
            return Ranking.empty(len(user), n)
        offered = None if items is None else self.item_rows[items]
        found = self.scorer.top(self.user_rows[user], offered, Edges.of(seen.matrix()[:, codes]), n)
        return Ranking(np.append(codes, -1).astype(np.int32)[found.codes], found.scores)


def _restricted(data: Interactions, users: Array, items: Array) -> Interactions:
    """Return the edges among the users and items of two masks."""
    if users.all() and items.all():
        return data
    matrix = data.matrix[users][:, items]
    return replace(data, users=Ids(data.users[users]), items=Ids(data.items[items]), matrix=matrix)
