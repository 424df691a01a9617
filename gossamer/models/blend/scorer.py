"""The blend's answers for coded pairs."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from gossamer.arrays import Array
from gossamer.data import Interactions
from gossamer.inference.graph import BLOCK_NUMBERS, Edges
from gossamer.inference.ranking import Ranking
from gossamer.io.archive import Tree
from gossamer.models.knn.scorer import NeighbourScorer
from gossamer.serving.scorer import Scorer, all_unless
from gossamer.threads import spans

_DEPTH = 4  # each member's list is this many times as long as the blend's, and grows by as much


def combined(rates: Array, sums: Array, weight: float, smoothing: float) -> Array:
    return np.asarray(np.maximum(rates, 1e-30) ** (1 - weight) * (sums + smoothing) ** weight)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BlendScorer(Scorer):
    """`nmf` is an `NMFScorer`, or in `drawn` one of its draws."""

    nmf: Any
    knn: NeighbourScorer
    weight: float
    smoothing: float

    def facts(self) -> dict[str, Any]:
        return {"weight": self.weight, "converged": self.nmf.converged}

    def score(self, user: Array, item: Array) -> Array:
        parts = self.nmf.score(user, item), self.knn.score(user, item)
        return combined(*parts, self.weight, self.smoothing)

    def score_sd(self, user: Array, item: Array) -> Array:
        rate, variance = self.nmf.moments(user, item)
        score = combined(rate, self.knn.score(user, item), self.weight, self.smoothing)
        return np.asarray(score * (1 - self.weight) * np.sqrt(variance) / np.maximum(rate, 1e-30))

    def predict(self, user: Array, item: Array) -> dict[str, Array]:
        return {**self.nmf.predict(user, item), "score": self.score(user, item)}

    def shortlist(
        self, user: Array, item: Array | None, seen: Edges, depth: int
    ) -> tuple[Array, Array, Array, Array]:
        """Return the items in either model's top `depth`, both scores, and a ceiling for the rest.

        The first three have the shape (users, 2 depth), with codes of -1 in the unused places.
        """
        lists = [part.top(user, item, seen, depth) for part in (self.nmf, self.knn)]
        codes = np.sort(np.hstack([each.codes for each in lists]), axis=1)
        codes[:, 1:][codes[:, 1:] == codes[:, :-1]] = -1
        rows, places = np.nonzero(codes >= 0)
        rates, sums = np.zeros((2, *codes.shape))
        rates[rows, places] = self.nmf.score(user[rows], codes[rows, places])
        sums[rows, places] = self.knn.score(user[rows], codes[rows, places])
        last = (np.maximum(each.scores[:, -1], 0) for each in lists)
        ceiling = combined(next(last), next(last), self.weight, self.smoothing)
        return codes, rates, sums, np.where(lists[0].codes[:, -1] >= 0, ceiling, -np.inf)

    def top(self, user: Array, items: Array | None, seen: Edges, n: int) -> Ranking:
        """Deepen both lists until no item outside them can enter (Fagin's threshold rule)."""
        result, pending, depth = Ranking.empty(len(user), n), np.arange(len(user)), _DEPTH * n
        history, count = seen.matrix(), len(all_unless(items, seen))
        while len(pending):
            depth, unsettled = min(depth, count + 1), []
            for part in spans(len(pending), BLOCK_NUMBERS // depth):
                rows = pending[part]
                codes, rates, sums, ceiling = self.shortlist(
                    user[rows], items, Edges.of(history[rows]), depth
                )
                scores = combined(rates, sums, self.weight, self.smoothing)
                scores = np.where(codes >= 0, scores, -np.inf)
                best = np.argsort(-scores, axis=1, kind="stable")[:, :n]
                result.codes[rows] = np.take_along_axis(codes, best, axis=1)
                result.scores[rows] = np.take_along_axis(scores, best, axis=1)
                unsettled.append(rows[result.scores[rows, -1] < ceiling])
            pending, depth = np.concatenate(unsettled), depth * _DEPTH
        return result

    def similar(self, item: Array, n: int) -> Ranking:
        return self.knn.similar(item, n)

    def drawn(self, seed: int) -> Self:
        return replace(self, nmf=self.nmf.drawn(seed))

    def fold(self, seen: Interactions, hidden: Array) -> Self:
        return replace(self, nmf=self.nmf.fold(seen, hidden), knn=self.knn.fold(seen, hidden))

    def saved(self) -> Tree:
        members = {"nmf": self.nmf.saved(), "knn": self.knn.saved()}
        return members | {"weight": self.weight, "smoothing": self.smoothing}
