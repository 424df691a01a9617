"""What the times of a log say of a pair: the item's popularity now, and the user's latest items."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Self

import numpy as np

from gossamer.arrays import Array
from gossamer.data import Interactions
from gossamer.data.events import DAY, crawler_weights
from gossamer.inference.graph import Edges
from gossamer.inference.ranking import Ranking, top_among, union
from gossamer.inference.recency import HALF_LIVES, Recency
from gossamer.models.baselines.scorer import ItemScorer
from gossamer.models.blend.signals.recency import LONG, MEDIUM, SHORT, RecencyFeatures
from gossamer.models.blend.signals.user_neighbours import UserNeighbours
from gossamer.models.knn.similarity import Cosine, Product
from gossamer.serving.scorer import ItemCache
from gossamer.stored import OTHER_USERS, UNSAVED, Stored

_NEIGHBOURS = 50
_LEAST_WEEKS, _MOST_WEEKS = 3, 8
# An item with few visits is given this many of the usual kind, when its share of repeats is taken.
_PRIOR_VISITS = 10
_ITEM_TRAITS = [*(f"share {at}" for at in range(len(HALF_LIVES))), "age", "idle", "repeats", "new"]


@dataclass(frozen=True, eq=False)
class TimeFeatures(Stored):
    """A log as it stood at `now`, for some users.

    Attributes
    ----------
    recency : RecencyFeatures
        Those users' own times, with `now` and the `horizon`, in seconds, that is to be foreseen.
    items : dict of ndarray, shape (items,)
        Each item's share of the visits at each half-life, the periods since its first visit and
        since its last, and the shares of its visits that were repeats, and that were of late.
    neighbours : Edges
        Each item's nearest items and their cosines, in a graph whose old edges count less.
    repeat_share : float
        Of recent visits, if lists are to hold repeats, and otherwise 0.
    visits_per_user : float
        The items that each user of the last period met in it.
    """

    recency: RecencyFeatures
    items: Annotated[dict[str, Array], "items"]
    neighbours: Annotated[Edges, {"rows": "items"}]
    peers: Annotated[UserNeighbours, OTHER_USERS]
    repeat_share: float
    visits_per_user: float
    cache: Annotated[ItemCache, UNSAVED] = field(default_factory=ItemCache)

    @classmethod
    def of(cls, train: Interactions, now: float, horizon: float, repeats: bool) -> Self:
        recency = RecencyFeatures(train, now, horizon)
        faded = recency.visits
        weights = crawler_weights(train.user_degrees)
        items, share = _item_traits(train, faded, weights[train.user_codes], horizon)
        lately = train.user_codes[faded.age <= max(horizon, faded.age.min())]
        per_user = float(weights[lately].sum() / len(np.unique(lately)))
        neighbours = _nearest(Edges.of(train.matrix, np.sqrt(np.minimum(faded.counts[MEDIUM], 1))))
        peers = UserNeighbours(train, faded.counts[SHORT : MEDIUM + 1])
        return cls(recency, items, neighbours, peers, share * repeats, per_user)

    def fold(self, seen: Interactions) -> Self:
        return replace(self, recency=replace(self.recency, seen=seen))

    def without_trend(self) -> Self:
        """Return what it would be if each item had always been as popular as it is overall."""
        ever = self.items[f"share {len(HALF_LIVES) - 1}"]
        usual = {name: ever for name in self.items if name.startswith("share")}
        usual["new"] = np.full_like(ever, self.items["new"] @ ever)
        return replace(self, items=self.items | usual, cache=ItemCache())

    def periods_in(self, horizon: float) -> float:
        """Return the activity to expect within a horizon, by its weekdays, in usual periods."""
        training = replace(self.recency, seen=self.peers.train)
        shares = self.cache.once("week", lambda: _weekdays(training.days[1]))
        weeks, days = divmod(horizon / DAY, 7)
        weeks += np.interp(days, np.arange(8), np.append(0, np.cumsum(shares)))
        return float(7 * DAY * weeks / self.recency.horizon)

    @property
    def _trend(self) -> Array:
        return self.items[f"share {SHORT}"]

    @property
    def item_shares(self) -> Array:
        """The share of a period's users who now meet each item; last, 0 for an unknown one."""
        return np.append(self._trend * self.visits_per_user + 1e-30, 0)

    @cached_property
    def _products(self) -> list[Product]:
        return [Product(history, self.neighbours) for history in self.recency.histories]

    @cached_property
    def _tastes(self) -> dict[str, Array]:
        """How popular and how new each user's items are."""
        shares, item = self.recency.histories[1].values, self.recency.seen.item_codes
        names = f"share {LONG}", "new"
        return {
            name: self.recency.by_user(shares * self.items[name][item] ** 0.5) for name in names
        }

    def signals(self, user: Array, item: Array) -> dict[str, Array]:
        edge = self.recency.seen.edge_positions(user, item)
        late, long = (product.entries(user, item) for product in self._products)
        found = {"near late": late, "near long": long, "score": self._mixed(item, edge, long)}
        found |= {f"item {name}": trait[item] for name, trait in self.items.items()}
        found |= {f"user {name}": trait[user] for name, trait in self.recency.users.items()}
        found |= {f"taste {name}": trait[user] for name, trait in self._tastes.items()}
        found |= self.peers.signals(self.recency.histories[1], user, item)
        if self.repeat_share:
            found |= {f"own {name}": _at(trait, edge) for name, trait in self.recency.own.items()}
        return found

    def _mixed(self, item: Array, edge: Array, near: Array) -> Array:
        """Return a plain mixture of the user's own items, the trending ones and the near ones."""
        usual = self.cache.once(
            "cosines", lambda: self.neighbours.values.sum() / self.neighbours.rows
        )
        own, others = _at(self.recency.histories[1].values, edge), self._trend[item]
        others = (others + near / (usual or 1)) / 2
        return np.asarray(self.repeat_share * own + (1 - self.repeat_share) * others)

    def score(self, user: Array, item: Array) -> Array:
        edge = self.recency.seen.edge_positions(user, item)
        return self._mixed(item, edge, self._products[1].entries(user, item))

    def top(self, user: Array, items: Array | None, seen: Edges, n: int) -> Ranking:
        trending = self.cache.once("trend", lambda: ItemScorer(scores=self._trend))
        squares = np.full(seen.columns, 1.0 if items is None else np.inf)
        squares[items] = 1
        lists = [trending.top(user, items, seen, n), self._products[1].top(user, squares, seen, n)]
        offered = union(self.recency.seen.matrix[user], lists, items)
        return top_among(self.score, user, offered, seen, n)


def _weekdays(ages: Array) -> Array:
    """Return the share of a week's activity on each of the next seven days.

    `ages` has how many days ago each user came, once for each such day.
    """
    weeks = min(int(ages.max()) // 7, _MOST_WEEKS)
    days = ages[ages < 7 * weeks]
    counts = np.bincount(days, minlength=7 * weeks).reshape(weeks, 7)[:, ::-1]
    if weeks < _LEAST_WEEKS or 2 * np.count_nonzero(counts) < counts.size:  # or dates are coarse
        return np.full(7, 1 / 7)
    shares = np.median((counts + 1) / (counts + 1).sum(axis=1, keepdims=True), axis=0)
    return np.asarray(shares / shares.sum())


def _at(values: Array, edge: Array) -> Array:
    """Return the edges' values, with 0 for the edge -1."""
    return np.where(edge >= 0, values[edge], 0) if len(values) else np.zeros(len(edge))


def _item_traits(
    train: Interactions, recency: Recency, edge_weights: Array, horizon: float
) -> tuple[dict[str, Array], float]:
    """Return `TimeFeatures.items`, and the share of all recent visits that were repeats."""
    item, count, visits = train.item_codes, train.n_items, train.visits
    totals = np.array([np.bincount(item, row * edge_weights, count) for row in recency.counts])
    since = recency.now - visits.time
    first, last = np.zeros(count), np.full(count, since.max())
    np.maximum.at(first, item[visits.edge], since)
    np.minimum.at(last, item, recency.age)
    weights = np.exp2(-since / recency.half_lives[MEDIUM]) * edge_weights[visits.edge]
    again = np.bincount(item[visits.edge], weights * visits.repeats, count)
    share = float(again.sum() / max(totals[MEDIUM].sum(), 1e-30))
    repeated = (again + _PRIOR_VISITS * share) / (totals[MEDIUM] + _PRIOR_VISITS)
    shares = totals / np.maximum(totals.sum(axis=1, keepdims=True), 1e-30)
    new = totals[SHORT + 1] / (totals[-1] + 1)
    traits = np.array([*shares, first / horizon, last / horizon, repeated, new], np.float32)
    return dict(zip(_ITEM_TRAITS, traits, strict=True)), share


def _nearest(graph: Edges) -> Edges:
    cosine = Cosine(graph.flipped, graph, np.maximum(graph.degrees, 1.0) ** -0.5)
    nearest = cosine.nearest(np.arange(graph.columns), min(_NEIGHBOURS, graph.columns), same=True)
    return Edges.listed(nearest.codes, nearest.scores, graph.columns)
