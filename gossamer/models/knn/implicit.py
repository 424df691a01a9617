"""k-NN for counts and binary data."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gossamer.arrays import Array
from gossamer.data import Interactions
from gossamer.inference.graph import Edges
from gossamer.inference.ranking import Ranking, filled_up
from gossamer.models.knn.scorer import NeighbourScorer
from gossamer.models.knn.similarity import Cosine, Product
from gossamer.models.likelihoods.events import EventScale
from gossamer.serving.scorer import all_unless

_TIE_BREAK = 1e-12  # below any score that a neighbour gives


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

    def _table_of(self, cosine: Cosine, same: bool, name: str | None) -> Edges:
        """Return every query's `k` neighbours, with their cosines to the power `alpha`."""
        count, k = cosine.queries.rows, min(self.k, cosine.index.columns)
        found = self.cache.get(name or "")
        if found is None or found.codes.shape[1] < k:  # a longer table holds the shorter ones
            found = cosine.nearest(np.arange(count), k, same=same)
            found = Ranking(found.codes, found.scores.astype(np.float32))
            self.cache.update({name: found} if name else {})
        filled = found.codes[:, :k] >= 0
        weights = found.scores[:, :k][filled] ** np.float32(self.alpha)
        starts = np.append(0, np.cumsum(filled.sum(axis=1)))
        return Edges(starts, found.codes[:, :k][filled], weights, cosine.index.columns)

    @cached_property
    def _product(self) -> Product:
        history, train = self._history_edges(), self._train
        if not self.by_item:
            cosine = self._cosine(history, train.flipped)
            nearest = self._table_of(cosine, history is train, None)
            return Product(nearest, self._weighted(train, self.train))
        key = self.damping, self.k, self.alpha
        kept = self.cache.get("table")
        if kept is None or kept[0] != key:
            table = self._table_of(self._item_cosine, True, f"nearest {self.damping}")
            kept = self.cache["table"] = key, table
        return Product(self._weighted(history, self.seen), kept[1])

    def _weighted(self, edges: Edges, data: Interactions) -> Edges:
        """Let each edge count by its weight, if the data has weights."""
        if data.kind != "weights":
            return edges
        scale = self.cache.once(
            "scale", lambda: EventScale.of(EventScale.statistics(self.train.values))
        )
        return edges.with_values(scale.events(data.values))

    @property
    def _lift(self) -> Array:
        degrees = self._train.flipped.degrees
        lift: Array = self.cache.once(
            f"lift {self.popularity}", lambda: degrees ** float(self.popularity)
        )
        return lift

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
        item, squares = all_unless(items, seen), np.full(seen.columns, np.inf)
        squares[item] = self._lift[item] ** -2.0
        reached = self._product.top(user, squares, self._history_edges(), n)
        return filled_up(reached, item, self._floor, seen)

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
