"""k-NN for votes and ratings."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from gossamer.arrays import Array
from gossamer.inference.graph import Edges
from gossamer.models.knn.implicit import ImplicitScorer
from gossamer.models.knn.scorer import NeighbourScorer
from gossamer.models.knn.similarity import Cosine
from gossamer.serving.propensity import positive_chance
from gossamer.serving.scorer import ItemCache, Propensity

# Middling settings. Those of the values do not carry over, and a search would slow every fit.
_EXPOSURE: dict[str, Any] = {"k": 100, "alpha": 1.0, "damping": 0.5, "popularity": 0.25}


def _means(edges: Edges, default: float) -> Array:
    """Return each row's mean value, and `default` for an empty row and, last, an unknown one."""
    sums, degrees = np.append(edges.row_totals(edges.values), 0), np.append(edges.degrees, 0)
    return np.where(degrees > 0, sums / np.maximum(degrees, 1), default)


@dataclass(frozen=True, eq=False)
class _Direction:
    """The roles in equation 2. Item-wise, rows are items and voters are users; user-wise, swapped.

    `voted` leads from a voter to the candidate neighbours, and `deviations` holds each of its
    values less that neighbour's mean.
    """

    cosine: Cosine
    voted: Edges
    means: Array
    deviations: Array
    same: bool


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ValueScorer(NeighbourScorer):
    """A prediction is a mean, plus the similarity-weighted deviations of the `k` neighbours.

    With several `k`, `predict` has a column `mean_K` for each, and `mean` is that of the largest.
    """

    fallback: bool

    @property
    def _ks(self) -> tuple[int, ...]:
        return tuple(sorted(set(self.k))) if isinstance(self.k, tuple) else (self.k,)

    @cached_property
    def _direction(self) -> _Direction:
        train, history = self._train, self._history_edges()
        overall = self.cache.once("mean", lambda: float(train.values.mean(dtype=float)))
        if self.by_item:
            means = centers = self.cache.once("item means", lambda: _means(train.flipped, overall))
            cosine, voted = self._item_cosine, history
        else:
            means, centers = _means(history, overall), _means(train, overall)
            cosine, voted = self._cosine(history, train.flipped), train.flipped
        deviations = np.append(voted.values - centers[voted.ends], 0)
        return _Direction(cosine, voted, means, deviations, self.by_item or history is train)

    def _neighbours(self, user: Array, item: Array, use: Callable[..., None]) -> None:
        """Call `use(pairs, edges, cosines, weights)` as `Cosine.among` does."""
        way = self._direction

        def weighted(pairs: Array, edges: Array, cosines: Array) -> None:
            powered = (
                cosines if self.alpha == 1 else np.sign(cosines) * np.abs(cosines) ** self.alpha
            )
            use(pairs, edges, cosines, powered)

        roles = (item, user) if self.by_item else (user, item)
        way.cosine.among(way.voted, *roles, self._ks[-1], way.same, weighted)

    def predict(self, user: Array, item: Array) -> dict[str, Array]:
        way, known = self._direction, np.flatnonzero((user >= 0) & (item >= 0))
        rows, voters = (item, user) if self.by_item else (user, item)
        shifts = np.zeros((len(self._ks), len(user)))
        if self.fallback:
            # If no item of the user shares a voter with this item, no voter of this item shares an
            # item with the user. So the other direction has no similarity: its weights are equal.
            usual = way.voted.row_totals(way.deviations[:-1]) / np.maximum(way.voted.degrees, 1)
            shifts[:] = np.append(usual, 0)[voters]

        def use(pairs: Array, edges: Array, _: Array, weights: Array) -> None:
            deviations, sizes = way.deviations.take(edges), np.abs(weights)
            for shift, k in zip(shifts, self._ks, strict=True):
                total = np.einsum("pk,pk->p", weights[:, :k], deviations[:, :k])
                size = np.einsum("pk->p", sizes[:, :k])  # quicker than `sum` on short rows
                shift[known[pairs[size > 0]]] = total[size > 0] / size[size > 0]

        self._neighbours(user[known], item[known], use)
        values = self._train.values
        limits = self.cache.once("limits", lambda: (values.min(), values.max()))
        means, votes = np.clip(way.means[rows] + shifts, *limits), self.seen.kind == "votes"
        if votes and not self.fallback:
            means[:, np.append(self._voted_at_all, False)[user] == 0] = 1.0
        columns = {"mean": means[-1]}
        if votes:
            # A vote among k neighbours cannot be surer than the rule of succession allows.
            least = 1 / (self._ks[-1] + 2)
            columns["probability"] = np.clip((1 + means[-1]) / 2, least, 1 - least)
        if isinstance(self.k, tuple):
            columns |= {f"mean_{k}": mean for k, mean in zip(self._ks, means, strict=True)}
        return columns

    @cached_property
    def _propensity(self) -> Propensity:
        """Who is exposed to what is k-NN again, on the same edges without their values."""
        train = self.cache.once("met", self.train.binary)
        seen = train if self.seen is self.train else self.seen.binary()
        cache = self.cache.once("exposure", ItemCache)
        exposure = ImplicitScorer(train=train, seen=seen, by_item=True, cache=cache, **_EXPOSURE)
        if self.seen.kind == "votes":
            return Propensity(exposure, lambda means: (1 + means) / 2)
        values = self._train.values
        usual = self.cache.once(
            "usual", lambda: (values.mean(dtype=float), values.std(dtype=float))
        )
        return Propensity(exposure, partial(positive_chance, *usual))

    def propensity(self) -> Propensity:
        return self._propensity

    @property
    def _voted_at_all(self) -> Array:
        way = self._direction
        return (way.voted if self.by_item else way.cosine.queries).degrees > 0

    def reasons(self, user: Array, item: Array) -> tuple[Array, Array, Array, Array]:
        found: list[Array] = []
        self._neighbours(user, item, lambda _, *arrays: found.extend(row[0] for row in arrays))
        edges, cosines, weights = (array[found[1] != 0] for array in found)
        way = self._direction
        shares = weights * way.deviations[edges] / max(np.abs(weights).sum(), 1e-300)
        return way.voted.ends[edges], cosines, way.voted.values[edges], shares
