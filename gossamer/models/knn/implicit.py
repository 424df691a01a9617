"""k-NN for counts and binary data."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gossamer.arrays import Array
from gossamer.inference.graph import BLOCK_NUMBERS, Edges
from gossamer.inference.ranking import Ranking, filled_up
from gossamer.models.knn.kernels import neighbour_sums
from gossamer.models.knn.scorer import NeighbourScorer
from gossamer.models.knn.similarity import Cosine, Product
from gossamer.models.likelihoods.events import weighted_history
from gossamer.serving.scorer import all_unless
from gossamer.threads import spans

_TIE_BREAK = 1e-12  # below any score that a neighbour gives
_PRIOR_USERS = 3  # who did not go on to the neighbour: an item with few users says little of that
_FIRST_PLACE = 3  # places count from here, so that the first does not outweigh the next few


def _all_nearest(cosine: Cosine, k: int, *, same: bool) -> Ranking:
    """Search in pieces and keep float32, since fresh memory costs as much as the search."""
    count, k = cosine.queries.rows, min(k, cosine.index.columns)
    found = Ranking(np.empty((count, k), np.int32), np.empty((count, k), np.float32))
    for rows in spans(count, BLOCK_NUMBERS // k):
        some = np.arange(rows.start, rows.stop)
        found.codes[rows], found.scores[rows] = cosine.nearest(some, k, same=same)
    return found


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ImplicitScorer(NeighbourScorer):
    """Each of a user's items lends its cosine, to the power `alpha`, to its `k` nearest items.

    User-wise, each of the `k` nearest users lends theirs to all their items. An item's score is
    the sum, times its degree to the power `popularity`. Items that nothing reaches follow, in
    order of degree, with scores just above 0.
    """

    popularity: float

    def facts(self) -> dict[str, Any]:
        return super().facts() | {"popularity": self.popularity}

    def nearest_items(self, k: int) -> Ranking:
        """Return every item's `k` nearest or more: a longer table holds the shorter ones."""
        found: Ranking | None = self.cache.get(name := f"nearest {self.damping}")
        if found is None or found.codes.shape[1] < min(k, self.train.n_items):
            found = self.cache[name] = _all_nearest(self._item_cosine, k, same=True)
        return found

    def _table_of(self, found: Ranking, columns: int) -> tuple[Edges, Array]:
        """Return the first `k` neighbours, with cosines to the power `alpha`; and the cosines."""
        table = Edges.listed(found.codes[:, : self.k], found.scores[:, : self.k], columns)
        powers = table.values if self.alpha == 1 else table.values ** np.float32(self.alpha)
        return table.with_values(powers), table.values

    @property
    def _item_table(self) -> tuple[Edges, Array]:
        def table() -> tuple[Edges, Array]:
            return self._table_of(self.nearest_items(self.k), self.train.n_items)

        return self.cache.latest("table", (self.damping, self.k, self.alpha), table)

    @cached_property
    def _product(self) -> Product:
        if self.by_item:
            return Product(weighted_history(self.seen, self.train, self.cache), self._item_table[0])
        history, train = self._history_edges(), self._train
        found = _all_nearest(self._cosine(history, train.flipped), self.k, same=history is train)
        nearest = self._table_of(found, train.rows)[0]
        return Product(nearest, weighted_history(self.train, self.train, self.cache))

    def _degrees_to(self, power: float) -> Array:
        degrees = self._train.flipped.degrees
        return self.cache.once(("degrees", power), lambda: np.maximum(degrees, 1.0) ** power)

    @property
    def _lift(self) -> Array:
        return self._degrees_to(self.popularity)

    @property
    def unit(self) -> float:
        """What scores are divided by to mean the same in a sample of the users."""
        return float(self.train.n_users**self.popularity)

    @property
    def _floor(self) -> Array:
        """Each item's score when nothing reaches it; last, an unknown item's."""
        degrees = self._train.flipped.degrees
        return np.asarray(
            self.cache.once("floor", lambda: np.append(degrees, 0) * (_TIE_BREAK / degrees.max()))
        )

    def predict(self, user: Array, item: Array) -> dict[str, Array]:
        known, scores = (user >= 0) & (item >= 0), np.zeros(len(user))
        scores[known] = self._product.entries(user[known], item[known]) * self._lift[item[known]]
        return {"mean": np.where(scores > 0, scores, self._floor[item])}

    def top(self, user: Array, items: Array | None, seen: Edges, n: int) -> Ranking:
        squares = self._degrees_to(-2 * self.popularity)
        if items is not None:
            squares = np.where(np.isin(np.arange(seen.columns), items), squares, np.inf)
        reached = self._product.top(user, squares, seen, n)
        return filled_up(reached, all_unless(items, seen), self._floor, seen)

    def signals(self, user: Array, item: Array) -> dict[str, Array]:
        """Return the score, and more of what the history's items say that have the item nearby.

        `closest` adds up the cubes of their cosines, and `conditional` about those of the shares of
        their users who met the item. `count` counts them, `ranked` does so by the item's place
        among their neighbours, and `nearest` is the largest cosine. Each user's pairs are together,
        and none comes twice. With an unknown id among them, there is only the score.
        """
        if not self.by_item or min(user.min(), item.min()) < 0:
            return {"score": self.score(user, item) / self.unit}
        degrees, (table, cosines) = self._train.flipped.degrees, self._item_table
        scales = self.cache.once(
            "conditional", lambda: np.float32(np.sqrt(degrees) / (degrees + _PRIOR_USERS)) ** 3
        )
        discounts = 1 / np.arange(
            _FIRST_PLACE, _FIRST_PLACE + min(self.k, table.columns), dtype="f4"
        )
        sums, places = np.zeros((len(user), 6), np.float32), np.full(len(degrees), -1, np.int32)
        given = self._product.queries.arrays, table.arrays, cosines, scales, discounts
        pairs = user.astype(np.int32), item.astype(np.int32)
        neighbour_sums(*given, *pairs, sums, places, np.empty(len(discounts), np.int32))
        total, closest, conditional, count, ranked, nearest = sums.T
        return {
            "score": np.where(total > 0, total * self._lift[item], self._floor[item]) / self.unit,
            "closest": closest,
            "conditional": conditional * self._degrees_to(1.5)[item],
            "count": count,
            "ranked": ranked,
            "nearest": nearest,
        }

    def cosines(self, others: Array, item: Array) -> Array:
        """Return the similarity of one `item` to some others."""
        return self._item_cosine.between(np.repeat(item, len(others)), others)

    def reasons(self, user: Array, item: Array) -> tuple[Array, Array, Array, Array]:
        first, second = self._product.queries.matrix()[user], self._product.index.matrix()
        terms = first.data * second[first.indices][:, item].toarray()[:, 0].astype(float)
        order = np.argsort(-terms, kind="stable")[: np.count_nonzero(terms)]
        codes, terms = first.indices[order], terms[order]
        edges = (
            self.seen.matrix[user][:, codes] if self.by_item else self.train.matrix[codes][:, item]
        )
        powers = terms / first.data[order] if self.by_item else first.data[order].astype(float)
        cosines = powers ** (1 / self.alpha) if self.alpha else np.ones(len(terms))
        return codes, cosines, edges.toarray().ravel(), terms * self._lift[item]
