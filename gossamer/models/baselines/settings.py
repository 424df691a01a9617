"""The baselines' settings. They have none to choose."""

from typing import Any, ClassVar

import numpy as np

from gossamer.data import Interactions
from gossamer.errors import GossamerError
from gossamer.inference.inputs import require_values, training_data
from gossamer.io.archive import Record
from gossamer.models.baselines.scorer import ItemScorer, RandomScorer
from gossamer.serving.fit import Fit
from gossamer.serving.settings import Settings

_QUANTILES = 4096  # they stand for the training values, in a size that does not grow with those


class _ByItem(Settings):
    def restore(self, seen: Interactions, record: Record) -> Fit[ItemScorer]:
        stored = [name for name in ("scores", "probabilities") if record[name] is not None]
        arrays: Any = {name: record.array(name, seen.n_items + 1) for name in stored}
        return Fit(self, seen, ItemScorer(**arrays))


class AlwaysUp(_ByItem):
    """Predict an upvote for every pair."""

    name: ClassVar = "always-up"

    def fit(self, data: Any, seed: int = 0) -> Fit[ItemScorer]:
        data = training_data(data, seed)
        if data.kind != "votes":
            raise GossamerError(f"AlwaysUp needs votes, but the data holds {data.kind}.")
        return Fit(self, data, ItemScorer(scores=np.ones(data.n_items + 1)))


class Popularity(_ByItem):
    """Score an item by the share of users who have an edge to it."""

    name: ClassVar = "popularity"

    def fit(self, data: Any, seed: int = 0) -> Fit[ItemScorer]:
        data = training_data(data, seed)
        return Fit(self, data, ItemScorer(scores=np.append(data.item_degrees, 0) / data.n_users))


class ItemMean(_ByItem):
    """Predict an item's mean value, as if it had one more edge at the mean of all values."""

    name: ClassVar = "item-mean"

    def fit(self, data: Any, seed: int = 0) -> Fit[ItemScorer]:
        data = training_data(data, seed)
        valued = require_values(data, "ItemMean")
        sums = np.bincount(valued.item_codes, valued.values, data.n_items + 1)
        means = (sums + valued.values.mean()) / (np.append(valued.item_degrees, 0) + 1)
        chances = (1 + means) / 2 if data.kind == "votes" else None
        return Fit(self, data, ItemScorer(scores=means, probabilities=chances))


class Random(Settings):
    """Predict a value drawn from the training values, and rank items at random."""

    name: ClassVar = "random"

    def fit(self, data: Any, seed: int = 0) -> Fit[RandomScorer]:
        data = training_data(data, seed)
        values = np.sort(require_values(data, "Random").values)
        quantiles = values[((np.arange(_QUANTILES) + 0.5) * len(values) / _QUANTILES).astype(int)]
        return Fit(self, data, RandomScorer(seen=data, quantiles=quantiles, seed=seed))

    def restore(self, seen: Interactions, record: Record) -> Fit[RandomScorer]:
        quantiles = record.array("quantiles", None)
        return Fit(self, seen, RandomScorer(seen=seen, quantiles=quantiles, seed=record["seed"]))
