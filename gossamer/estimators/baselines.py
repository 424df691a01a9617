"""The baselines that any model should beat."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from gossamer.arrays import Array
from gossamer.data import Interactions
from gossamer.data.sampling import id_keys, uniforms
from gossamer.errors import GossamerError
from gossamer.estimators.base import Fit
from gossamer.estimators.inputs import require_values, training_data
from gossamer.estimators.vectors import VectorFit, side_by_side
from gossamer.inference.ranking import Ranking


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ItemScoreFit(VectorFit):
    """The same score for every user. `scores` ends with that of an unknown item."""

    scores: Array
    probabilities: Array | None = None

    def _vectors(self, users: bool, rng: np.random.Generator | None) -> Array:
        return side_by_side([np.ones((len(self.users) + 1, 1)) if users else self.scores[:, None]])

    def _predict(self, user: Array, item: Array) -> dict[str, Array]:
        if self.probabilities is None:
            return {"mean": self.scores[item]}
        return {"mean": self.scores[item], "probability": self.probabilities[item]}

    def _fold(self, seen: Interactions, hidden: Array) -> Self:
        return replace(self, seen=seen)

    def _similar(self, item: Array, n: int) -> Ranking:
        return Fit._similar(self, item, n)

    def _drawn(self, seed: int) -> Fit:
        return Fit._drawn(self, seed)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RandomFit(ItemScoreFit):
    """`scores` holds evenly spaced quantiles of the training values."""

    seed: int

    def _vectors(self, users: bool, rng: np.random.Generator | None) -> Array:
        # Every direction is as likely as any other, so every order of the items is too.
        keys = np.append(id_keys(self.users if users else self.items), np.uint64(0))
        angles = [2 * np.pi * uniforms(keys, self.seed, 8 + 2 * k + users) for k in range(8)]
        return side_by_side([wave(angle)[:, None] for angle in angles for wave in (np.cos, np.sin)])

    def _predict(self, user: Array, item: Array) -> dict[str, Array]:
        keys = np.append(id_keys(self.users), np.uint64(0))[user] * np.uint64(2**32 + 15)
        draws = uniforms(keys + item.astype(np.uint64), self.seed, 7)
        return {"mean": self.scores[(draws * len(self.scores)).astype(int)]}


@dataclass(frozen=True)
class AlwaysUp:
    """Predict an upvote for every pair."""

    def fit(self, data: Any, seed: int = 0) -> ItemScoreFit:
        data = training_data(data, seed)
        if data.kind != "votes":
            raise GossamerError(f"AlwaysUp needs votes, but the data holds {data.kind}.")
        return ItemScoreFit(settings=self, seen=data, scores=np.ones(data.n_items + 1))


@dataclass(frozen=True)
class Random:
    """Predict a value drawn from the training values, and rank items at random."""

    def fit(self, data: Any, seed: int = 0) -> RandomFit:
        data = training_data(data, seed)
        values = np.sort(require_values(data, "Random").values)
        quantiles = values[((np.arange(4096) + 0.5) * len(values) / 4096).astype(int)]
        return RandomFit(settings=self, seen=data, scores=quantiles, seed=seed)


@dataclass(frozen=True)
class Popularity:
    """Score an item by the share of users who have an edge to it."""

    def fit(self, data: Any, seed: int = 0) -> ItemScoreFit:
        data = training_data(data, seed)
        shares = np.append(data.item_degrees, 0) / data.n_users
        return ItemScoreFit(settings=self, seen=data, scores=shares)


@dataclass(frozen=True)
class ItemMean:
    """Predict an item's mean value, as if it had one more edge at the mean of all values."""

    def fit(self, data: Any, seed: int = 0) -> ItemScoreFit:
        data = training_data(data, seed)
        valued = require_values(data, "ItemMean")
        sums = np.bincount(valued.item_codes, valued.values, data.n_items + 1)
        means = (sums + valued.values.mean()) / (np.append(valued.item_degrees, 0) + 1)
        chances = (1 + means) / 2 if data.kind == "votes" else None
        return ItemScoreFit(settings=self, seen=data, scores=means, probabilities=chances)
