"""The baselines' settings."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from gossamer.data import DataLike, Interactions
from gossamer.errors import GossamerError, require_nonnegative
from gossamer.inference.inputs import refuse_options, require_values, training_data
from gossamer.models.baselines.scorer import ItemScorer, RandomScorer
from gossamer.serving.fit import Fit
from gossamer.serving.scorer import Scorer
from gossamer.serving.settings import Settings

_QUANTILES = 4096  # they stand for the training values, in a size that does not grow with those


class Baseline(Settings):
    """A model whose fit is a plain `Fit`, and takes no options."""

    timed: ClassVar[bool] = False

    @abstractmethod
    def _fitted(self, data: Interactions, seed: int) -> Scorer: ...

    def fit(self, data: DataLike, seed: int = 0, **others: object) -> Fit[Any]:
        refuse_options(self, others)
        data = training_data(data, seed, timed=self.timed)
        return Fit(self, data, self._fitted(data, seed))


class AlwaysUp(Baseline):
    """Predict an upvote for every pair."""

    name: ClassVar = "always-up"

    def _fitted(self, data: Interactions, seed: int) -> ItemScorer:
        if data.kind != "votes":
            raise GossamerError(f"AlwaysUp needs votes, but the data holds {data.kind}.")
        return ItemScorer(scores=np.ones(data.n_items + 1))


class Popularity(Baseline):
    """Score an item by the share of users who have an edge to it."""

    name: ClassVar = "popularity"

    def _fitted(self, data: Interactions, seed: int) -> ItemScorer:
        return ItemScorer(scores=np.append(data.item_degrees, 0) / data.n_users)


@dataclass(frozen=True, repr=False)
class ItemMean(Baseline):
    """Predict an item's mean value, as if it had `smoothing` more edges at the mean of all."""

    smoothing: float = 1.0
    name: ClassVar = "item-mean"

    def __post_init__(self) -> None:
        require_nonnegative("smoothing", self.smoothing)

    def _fitted(self, data: Interactions, seed: int) -> ItemScorer:
        valued = require_values(data, "ItemMean")
        sums = np.bincount(valued.item_codes, valued.values, data.n_items + 1)
        degrees = np.append(valued.item_degrees, 0)
        more = np.where(degrees > 0, self.smoothing, 1)
        means = (sums + more * valued.values.mean()) / (degrees + more)
        chances = (1 + means) / 2 if data.kind == "votes" else None
        return ItemScorer(scores=means, probabilities=chances)


class Random(Baseline):
    """Predict a value drawn from the training values, and rank items at random."""

    name: ClassVar = "random"

    def _fitted(self, data: Interactions, seed: int) -> RandomScorer:
        values = np.sort(require_values(data, "Random").values)
        quantiles = values[((np.arange(_QUANTILES) + 0.5) * len(values) / _QUANTILES).astype(int)]
        return RandomScorer(seen=data, quantiles=quantiles, seed=seed)
