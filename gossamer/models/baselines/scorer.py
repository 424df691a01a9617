"""Scores that ignore the user, and scores that ignore the data."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Self

import numpy as np

from gossamer.arrays import Array
from gossamer.data import Interactions
from gossamer.data.sampling import id_keys, uniforms
from gossamer.inference.graph import Edges
from gossamer.inference.ranking import Ranking
from gossamer.serving.scorer import Scorer
from gossamer.serving.vectors import Vectors, side_by_side

_ANGLES = 8  # enough random directions that no order of a list's items is favoured


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ItemScorer(Scorer):
    """The same score for every user. Both arrays end with an unknown item's entry."""

    scores: Annotated[Array, "items+1"]
    probabilities: Annotated[Array | None, "items+1"] = None

    def predict(self, user: Array, item: Array) -> dict[str, Array]:
        if self.probabilities is None:
            return {"mean": self.scores[item]}
        return {"mean": self.scores[item], "probability": self.probabilities[item]}

    @cached_property
    def _vectors(self) -> Vectors:
        return Vectors(side_by_side([np.ones((1, 1))]), side_by_side([self.scores[:, None]]))

    def top(self, user: Array, items: Array | None, seen: Edges, n: int) -> Ranking:
        return self._vectors.top(np.zeros_like(user), items, seen, n)

    def fold(self, seen: Interactions, hidden: Array) -> Self:
        return self


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RandomScorer(Scorer):
    """Draws from evenly spaced `quantiles` of the training values. A pair always gets the same."""

    seen: Interactions
    quantiles: Annotated[Array, None]
    seed: int

    def _keys(self, users: bool) -> Array:
        return np.append(id_keys(self.seen.users if users else self.seen.items), np.uint64(0))

    def _vectors(self, users: bool) -> Array:
        # Every direction is as likely as any other, so every order of the items is too.
        keys, streams = self._keys(users), range(8 + users, 8 + 2 * _ANGLES, 2)
        angles = [2 * np.pi * uniforms(keys, self.seed, stream) for stream in streams]
        return side_by_side([wave(angle)[:, None] for angle in angles for wave in (np.cos, np.sin)])

    def predict(self, user: Array, item: Array) -> dict[str, Array]:
        keys = self._keys(True)[user] * np.uint64(2**32 + 15)
        draws = uniforms(keys + item.astype(np.uint64), self.seed, 7)
        return {"mean": self.quantiles[(draws * len(self.quantiles)).astype(int)]}

    @cached_property
    def _order(self) -> Vectors:
        catalogue = self.cache.once("vectors", lambda: self._vectors(False))
        return Vectors(self._vectors(True), catalogue, self.cache)

    def score(self, user: Array, item: Array) -> Array:
        return self._order.score(user, item)

    def top(self, user: Array, items: Array | None, seen: Edges, n: int) -> Ranking:
        return self._order.top(user, items, seen, n)

    def fold(self, seen: Interactions, hidden: Array) -> Self:
        return replace(self, seen=seen)
