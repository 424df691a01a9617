"""What the order of a user's events says of their next one."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Self

import numpy as np
from scipy import sparse

from gossamer.arrays import Array, joined_ranges
from gossamer.data import Interactions
from gossamer.inference.edge_products import edge_sums
from gossamer.inference.graph import Edges
from gossamer.inference.ranking import Ranking, dots, filled_up
from gossamer.models.blend.network import Signals
from gossamer.models.blend.signals.transitions import LEAST_DEGREE, RELATIONS, Steps, Transitions
from gossamer.models.blend.signals.trend import WINDOWS, Trends
from gossamer.models.knn.similarity import Product
from gossamer.serving.scorer import ItemCache, all_unless
from gossamer.stored import OTHER_USERS, UNSAVED, Stored

MEMORIES = {"short": (0.2, 0.4, 0.3, 0.1), "long": (0.02, 0.08, 0.3, 0.6), "flat": (0, 0, 0, 1)}
"""How the history at each decay counts towards the shortlist."""

_DECAYS = np.array([0, 0.6, 0.9, 1])  # an event counts by one of these, to the power of its `back`
_SECOND_STEP, _SECOND_WEIGHT = 24, 0.5  # the likeliest next items lead on to others
_TRENDING, _TREND_WEIGHT, _OWN_WEIGHT = 200, 0.5, 1.0
_PRIOR_VISITS = 5.0


class History:
    """Some users' edges, with their `counts` and `shares` at each decay, shape (edges, decays)."""

    def __init__(self, seen: Interactions) -> None:
        self.edges, self.steps, owner = Edges.of(seen.matrix), Steps.of(seen), seen.user_codes
        edge, back = self.steps.edge, self.steps.back
        self.counts = _sums(edge, _DECAYS ** back[:, None], len(seen))
        self.totals = np.maximum(_sums(owner, self.counts, seen.n_users), 1e-30)
        self.shares = (self.counts / self.totals[owner]).astype(np.float32)
        self.roots = (self.counts / np.sqrt(self.totals[owner])).astype(np.float32)
        self.back, self.baskets = np.full(len(seen), np.inf), np.zeros(seen.n_users)
        np.minimum.at(self.back, edge, back)
        np.maximum.at(self.baskets, owner[edge], back + 1)
        self.ended = np.full(seen.n_users, -np.inf)
        np.maximum.at(self.ended, owner[edge], self.steps.time)

    def of_users(self, users: Array) -> tuple[Edges, Array]:
        """Return some users' edges, and their places among all."""
        degrees = self.edges.degrees[users]
        at, starts = (
            joined_ranges(self.edges.starts[users], degrees),
            np.append(0, degrees.cumsum()),
        )
        return Edges(starts, self.edges.ends[at], self.edges.values[at], self.edges.columns), at


@dataclass(frozen=True, eq=False)
class OrderFeatures(Stored):
    """The transitions of `train`, for the users of `seen`.

    Attributes
    ----------
    items : dict of ndarray, shape (items,)
        How popular each item is, how much of that was late in its users' histories, and how often
        it is taken first, or again.
    trend : ndarray, shape (items,)
        Each item's share of the latest events.
    repeat_share : float
        Of all events, if lists are to hold repeats, and otherwise 0.
    basket_size : float
    memory : str
        One of the `MEMORIES`.
    steady : bool
        Whether trends are left out.
    """

    train: Annotated[Interactions, OTHER_USERS]
    seen: Interactions
    transitions: Transitions
    items: Annotated[dict[str, Array], "items"]
    trend: Annotated[Array, "items"]
    repeat_share: float
    basket_size: float
    memory: str
    steady: Annotated[bool, UNSAVED] = False
    cache: Annotated[ItemCache, UNSAVED] = field(default_factory=ItemCache)

    @classmethod
    def of(cls, train: Interactions, repeats: bool, memory: str, seed: int) -> Self:
        history, item, count = History(train), train.item_codes, train.n_items
        steps, weights = history.steps, history.steps.weights
        met, degrees = item[steps.edge], np.bincount(steps.edge)
        totals = _sums(met, weights[:, None] * _DECAYS ** steps.back[:, None], count)
        parts = {f"late {decay}": totals[:, at] for at, decay in enumerate(_DECAYS[:-1])}
        first = steps.back + 1 == history.baskets[steps.user]
        parts["first"] = np.bincount(met, weights * first, count)
        parts["again"] = np.bincount(met, weights * (1 - 1 / degrees[steps.edge]), count)
        visits = np.maximum(totals[:, -1], LEAST_DEGREE)
        items = {name: _lift(part, totals[:, -1]) for name, part in parts.items()}
        items["share"] = (visits / visits.sum()).astype(np.float32)
        trend = totals[:, 0] + totals[:, 1] / 3
        if train.dated:
            trends = Trends(met, steps.time, weights, count)
            trend = trends.mixture(trends.ends[-1]) + items["share"] / 100
        share = repeats * float((parts["again"].sum() + 0.5) / (weights.sum() + 1))
        rest = trend / trend.sum(), share, len(met) / (steps.basket.max() + 1), memory
        return cls(train, train, Transitions.of(train, steps, seed), items, *rest)

    def fold(self, seen: Interactions) -> Self:
        return replace(self, seen=seen)

    def without_trend(self) -> Self:
        """Return what it would be if each item had always been as popular as it is overall."""
        usual = {name: np.ones_like(one) for name, one in self.items.items() if "late" in name}
        items, trend = self.items | usual, self.items["share"]
        return replace(self, items=items, trend=trend, steady=True, cache=ItemCache())

    @property
    def item_shares(self) -> Array:
        """The share of the next baskets that hold each item; last, 0 for an unknown one."""
        return self.cache.once("shares", lambda: np.append(self.trend * self.basket_size, 0))

    @cached_property
    def _history(self) -> History:
        return History(self.seen)

    @property
    def _trends(self) -> Trends | None:
        def trends() -> Trends:
            steps, train = Steps.of(self.train), self.train
            return Trends(train.item_codes[steps.edge], steps.time, steps.weights, train.n_items)

        return self.cache.once("trends", trends) if self.train.dated and not self.steady else None

    def _when(self, user: Array) -> Array:
        """A fitted user's next event comes after the log's end, and a session's after its last."""
        return np.full(len(user), np.inf) if self.seen is self.train else self._history.ended[user]

    def _table(self) -> Edges:
        """Each item leads to its neighbours and itself, and further rows to what was trending."""
        own = _OWN_WEIGHT * self.repeat_share / (1 - self.repeat_share)
        rows = [self.transitions.neighbours.matrix() + own * sparse.eye_array(len(self.trend))]
        trends = self._trends
        for trend in map(trends.mixture, trends.ends) if trends else [self.trend]:
            trending = sparse.csr_array(_TREND_WEIGHT * trend[None])
            trending.data[np.argsort(-trending.data, kind="stable")[_TRENDING:]] = 0
            rows.append(trending)
        (table := sparse.vstack(rows, "csr")).eliminate_zeros()
        return Edges.of(table)

    def _product(self, users: Array) -> Product:
        """Return the scores of some users: two steps on from their history."""
        (own, at), count = self._history.of_users(users), len(self.trend)
        own = own.with_values(self._history.shares[at] @ np.array(MEMORIES[self.memory], "f4"))
        ones, rows = self.cache.once("ones", lambda: np.ones(count)), np.arange(len(users))
        ahead = Product(own, self.transitions.neighbours).top(rows, ones, own, _SECOND_STEP)
        row, place = np.nonzero(ahead.codes >= 0)
        weights = ahead.scores[row, place]
        weights *= _SECOND_WEIGHT / np.bincount(row, weights)[row]
        owner = np.concatenate([np.repeat(rows, own.degrees), row, rows])
        moment = self._trends.moments(self._when(users)) if self._trends else 0 * rows
        ends = np.concatenate([own.ends, ahead.codes[row, place], count + moment], dtype=np.int32)
        values = np.concatenate([own.values, weights, np.ones(len(rows))], dtype=np.float32)
        order = owner.argsort(kind="stable")
        starts = owner[order].searchsorted(np.arange(len(users) + 1))
        table = self.cache.once("table", self._table)
        return Product(Edges(starts, ends[order], values[order], table.rows), table)

    @property
    def _floor(self) -> Array:
        return np.asarray(
            self.cache.once("floor", lambda: (self.trend + self.items["share"]) / 1e6)
        )

    def score(self, user: Array, item: Array) -> Array:
        users, row = np.unique(user, return_inverse=True)
        return np.asarray(self._product(users).entries(row, item) + self._floor[item])

    def top(self, user: Array, items: Array | None, seen: Edges, n: int) -> Ranking:
        squares = np.full(seen.columns, 1.0 if items is None else np.inf)
        squares[items] = 1
        found = self._product(user).top(np.arange(len(user)), squares, seen, n)
        return filled_up(found, all_unless(items, seen), self._floor, seen)

    def signals(self, user: Array, item: Array) -> Signals:
        history, edge = self._history, self.seen.edge_positions(user, item)
        users, row = np.unique(user, return_inverse=True)
        own, at = history.of_users(users)
        found = {"score": self._product(users).entries(row, item) + self._floor[item]}
        # A user's own steps are among the transitions, unless they were folded in.
        sums = self.transitions.sums(own, history.roots[at], row, item) * (edge < 0)[:, None, None]
        shares = np.ascontiguousarray(history.shares[at].T)
        popular = self.items["share"][own.ends] ** 0.5
        for place, decay in enumerate(_DECAYS):
            found |= {f"{name} {decay}": sums[:, place, at] for at, name in enumerate(RELATIONS)}
            for name, vectors in zip(("latent", "cosine"), self.transitions.vectors, strict=True):
                profiles = edge_sums(own, vectors, shares[place])
                found[f"{name} {decay}"] = dots(profiles, row, vectors, item)
        found["taste"] = own.row_totals(shares[1] * popular)[row]
        found["baskets"], found["items"] = history.baskets[user], own.degrees[row]
        found["basket"] = history.totals[user, 0]
        found |= {f"item {name}": trait[item] for name, trait in self.items.items()}
        if self.train.dated:
            usual = [found["item share"]] * len(WINDOWS)
            lately = self._trends.shares(self._when(user), item) if self._trends else usual
            found |= {f"trend {size}": one for size, one in zip(WINDOWS, lately, strict=True)}
        return found | (self._own(user, edge) if self.repeat_share else {})

    def _own(self, user: Array, edge: Array) -> Signals:
        history, met = self._history, edge >= 0
        found = {f"own {decay}": history.counts[edge, at] for at, decay in enumerate(_DECAYS)}
        found["own last"] = 1 / (1 + history.back[edge])
        found["own share"] = history.counts[edge, -1] / history.baskets[user]
        found["own"] = np.ones(len(edge))
        again = history.totals[user, -1] / history.edges.degrees[user] - 1
        return {name: values * met for name, values in found.items()} | {"again": again}


def _sums(rows: Array, values: Array, count: int) -> Array:
    return np.column_stack([np.bincount(rows, column, count) for column in values.T])


def _lift(part: Array, whole: Array) -> Array:
    """Return each item's ratio over that of all items, drawn towards 1."""
    usual = (part.sum() + 1) / whole.sum()
    return np.asarray((part / usual + _PRIOR_VISITS) / (whole + _PRIOR_VISITS), np.float32)
