"""What the times of a log say of a pair: the item's popularity now, and the user's latest items."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from gossamer.arrays import Array, fields_only
from gossamer.data import Interactions, periods
from gossamer.inference.backtest import HALF_LIVES, Recency
from gossamer.inference.graph import Edges
from gossamer.inference.ranking import Ranking, together, top_among
from gossamer.io.archive import Record, Tree
from gossamer.models.knn.similarity import Cosine, Product
from gossamer.serving.scorer import ItemCache
from gossamer.serving.vectors import Vectors, side_by_side

# Of the half-lives, those that serve where there is room for only one or two.
_SHORT, _MEDIUM, _LONG = 1, 3, 4
USER_TRAITS = len(HALF_LIVES) + 2
_NEIGHBOURS = 50
# An item with few visits is given this many of the usual kind, when its share of repeats is taken.
_PRIOR_VISITS = 10
_NUMBERS = "ahead", "repeat_share", "visits_per_user"


@dataclass(frozen=True, eq=False)
class Timeline:
    """A log as it stood at one moment, for the users of `seen`.

    Attributes
    ----------
    ahead : float
        The length of the period to foresee, in seconds.
    traits : ndarray, shape (half-lives + 3, items)
        Each item's share of the visits at each half-life, the periods since its first visit and
        since its last, and the share of its visits that were repeats.
    neighbours : Edges
        Each item's nearest items and their cosines, in a graph whose old edges count less.
    repeat_share : float
        Of recent visits, if lists are to hold repeats, and otherwise 0.
    visits_per_user : float
        The items that each user of the last period met in it.
    """

    seen: Interactions
    recency: Recency
    ahead: float
    traits: Array
    neighbours: Edges
    repeat_share: float
    visits_per_user: float
    cache: ItemCache = field(default_factory=ItemCache)

    __getstate__ = fields_only

    @classmethod
    def of(cls, train: Interactions, now: float, ahead: float, repeats: bool) -> Self:
        recency, visits = Recency.of(train, now, ahead * HALF_LIVES), periods.Visits.of(train)
        item, count = train.item_codes, train.n_items
        totals = np.array([np.bincount(item, row, count) for row in recency.counts])
        first, last = np.zeros(count), np.full(count, now - visits.time.min(initial=now))
        np.maximum.at(first, item[visits.edge], now - visits.time)
        np.minimum.at(last, item, recency.age)
        weights = np.exp2((visits.time - now) / recency.half_lives[_MEDIUM])
        again = np.bincount(item[visits.edge], weights * visits.repeats, count)
        share = float(again.sum() / max(totals[_MEDIUM].sum(), 1e-30))
        repeated = (again + _PRIOR_VISITS * share) / (totals[_MEDIUM] + _PRIOR_VISITS)
        shares = totals / np.maximum(totals.sum(axis=1, keepdims=True), 1e-30)
        traits = np.vstack([shares, first / ahead, last / ahead, repeated]).astype(np.float32)
        graph = Edges.of(train.matrix, np.sqrt(np.minimum(recency.counts[_MEDIUM], 1)))
        cosine = Cosine(graph.flipped, graph, np.maximum(graph.degrees, 1.0) ** -0.5)
        nearest = cosine.nearest(np.arange(count), min(_NEIGHBOURS, count), same=True)
        filled = nearest.codes >= 0
        starts = np.append(0, np.cumsum(filled.sum(axis=1)))
        table = Edges(
            starts, nearest.codes[filled], nearest.scores[filled].astype(np.float32), count
        )
        lately = train.user_codes[recency.age <= max(ahead, recency.age.min())]
        per_user = len(lately) / len(np.unique(lately))
        return cls(train, recency, ahead, traits, table, share * repeats, per_user)

    def fold(self, seen: Interactions) -> Self:
        return replace(self, seen=seen, recency=self.recency.over(self.seen, seen))

    @property
    def item_shares(self) -> Array:
        """The share of a period's users who now meet each item; last, 0 for an unknown one."""
        return np.append(self.traits[_SHORT] * self.visits_per_user + 1e-30, 0)

    @cached_property
    def user_traits(self) -> Array:
        """Each user's visits at each half-life, their periods since the last, and their items."""
        seen, idle = self.seen, np.full(self.seen.n_users, self.recency.age.max(initial=0))
        np.minimum.at(idle, seen.user_codes, self.recency.age)
        totals = [np.bincount(seen.user_codes, row, seen.n_users) for row in self.recency.counts]
        return np.vstack([*totals, idle / self.ahead, seen.user_degrees]).astype(np.float32)

    @property
    def lately(self) -> Array:
        """Whether each user had an event in the last period."""
        return np.asarray(self.user_traits[-2] <= 1)

    @cached_property
    def _histories(self) -> list[Edges]:
        """Each user's items as shares of their visits, of late and over the longer run."""
        # A little of the longest memory keeps the order of a history whose visits are all old.
        faded = (self.recency.counts[at] + 1e-6 * self.recency.counts[-1] for at in (_SHORT, _LONG))
        rows = [Edges.of(self.seen.matrix, counts) for counts in faded]
        totals = [np.maximum(one.row_totals(one.values), 1e-30) for one in rows]
        return [
            one.with_values(one.values / total[self.seen.user_codes])
            for one, total in zip(rows, totals, strict=True)
        ]

    @cached_property
    def _products(self) -> list[Product]:
        return [Product(history, self.neighbours) for history in self._histories]

    def signals(self, user: Array, item: Array) -> dict[str, Array]:
        edge = self._edges(user, item)
        late, long = (product.entries(user, item) for product in self._products)
        found = {"near late": late, "near long": long, "score": self._mixed(item, edge, long)}
        found |= {f"item {at}": trait[item] for at, trait in enumerate(self.traits)}
        found |= {f"user {at}": self.user_traits[at][user] for at in (_SHORT, _MEDIUM, -3, -2)}
        if self.repeat_share:
            own = np.vstack(
                [self.recency.counts[2:, edge], self.ahead / (self.ahead + self.recency.age[edge])]
            )
            found |= {f"own {at}": row * (edge >= 0) for at, row in enumerate(own)}
            found["own share"] = self._histories[1].values[edge] * (edge >= 0)
        return found

    def _edges(self, user: Array, item: Array) -> Array:
        return self.seen.edge_positions(user, item) if len(self.seen) else np.full(len(user), -1)

    def _mixed(self, item: Array, edge: Array, near: Array) -> Array:
        """Return a plain mixture of the user's own items, the trending ones and the near ones."""
        own = np.append(self._histories[1].values, 0)[edge]
        near = near / self.cache.once(
            "reach", lambda: self.neighbours.values.sum() / self.neighbours.rows + 1e-30
        )
        return np.asarray(
            self.repeat_share * own
            + (1 - self.repeat_share) * (self.traits[_SHORT, item] + near) / 2
        )

    def score(self, user: Array, item: Array) -> Array:
        return self._mixed(item, self._edges(user, item), self._products[1].entries(user, item))

    def top(self, user: Array, items: Array | None, seen: Edges, n: int) -> Ranking:
        trend = Vectors(
            side_by_side([np.ones((1, 1))]),
            side_by_side([self.traits[_SHORT, :, None]]),
            self.cache,
        )
        squares = np.full(seen.columns, 1.0 if items is None else np.inf)
        squares[items] = 1
        lists = [
            trend.top(np.zeros_like(user), items, seen, n),
            self._products[1].top(user, squares, seen, n),
        ]
        offered = together(self.seen.matrix[user], lists, items)
        return top_among(self.score, user, offered, seen, n)

    def saved(self) -> Tree:
        table = dict(zip(("starts", "ends", "cosines"), self.neighbours.arrays, strict=True))
        numbers = {name: getattr(self, name) for name in _NUMBERS}
        return table | numbers | {"recency": self.recency.saved(), "traits": self.traits}

    @classmethod
    def restore(cls, record: Record, seen: Interactions) -> Self:
        starts, ends = (
            record.array("starts", seen.n_items + 1, kinds="i"),
            record.array("ends", None, kinds="i"),
        )
        table = Edges(starts, ends, record.array("cosines", len(ends)), seen.n_items)
        table.matrix().check_format(full_check=True)  # kernels trust these indices
        traits = record.array("traits", len(HALF_LIVES) + 3, seen.n_items)
        recency = Recency.restore(record.part("recency"), len(seen))
        numbers = {name: record[name] for name in _NUMBERS}
        return cls(seen, recency, traits=traits, neighbours=table, **numbers)
