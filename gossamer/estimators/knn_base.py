"""What the k-NN fits for values and for implicit data share."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from gossamer.arrays import Array
from gossamer.data import Interactions
from gossamer.estimators.base import Fit
from gossamer.estimators.inputs import known_codes
from gossamer.inference.graph import Edges
from gossamer.inference.knn import Cosine
from gossamer.inference.ranking import Ranking


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class NeighbourFit(Fit):
    """Similarities come from `train` alone. `k`, `alpha` and `damping` are the values in use."""

    train: Interactions
    k: Any
    alpha: float
    damping: float

    def explain(self, user: Any, item: Any) -> pd.DataFrame:
        """Return the neighbours behind one prediction, nearest first.

        Returns
        -------
        pandas.DataFrame
            `neighbour` (an item, or a user), its `similarity`, the `value` on its edge, and its
            `contribution`. For votes and ratings the contributions add up to the prediction less
            the item's (or user's) mean; for counts and binary data, to the score.
        """
        user = known_codes(self.users, [user], "user", "Use fold_in for a new user.")
        codes, *columns = self._reasons(user, known_codes(self.items, [item], "item", ""))
        neighbours = (self.items if self._by_item else self.train.users)[codes]
        names = "neighbour", "similarity", "value", "contribution"
        return pd.DataFrame(dict(zip(names, (neighbours, *columns), strict=True)))

    @abstractmethod
    def _reasons(self, user: Array, item: Array) -> tuple[Array, Array, Array, Array]:
        """Return the columns of `explain`, with the neighbours as codes."""

    @property
    def _by_item(self) -> bool:
        return bool(self.settings.by == "item")

    @staticmethod
    def _edges(data: Interactions) -> Edges:
        return Edges.of(
            (data.binary() if data.implicit else data.without_passes(keep_ids=True)).matrix
        )

    @property
    def _train(self) -> Edges:
        return self._once("train", lambda: self._edges(self.train))

    def _history_edges(self) -> Edges:
        return self._train if self.seen is self.train else self._edges(self.seen)

    def _cosine(self, queries: Edges, index: Edges) -> Cosine:
        return Cosine(queries, index, np.maximum(index.degrees, 1.0) ** -self.damping)

    @property
    def _item_cosine(self) -> Cosine:
        name = f"cosine {self.damping}"
        return self._once(name, lambda: self._cosine(self._train.flipped, self._train))

    def _similar(self, item: Array, n: int) -> Ranking:
        return self._item_cosine.nearest(item, n, same=True)

    def _fold(self, seen: Interactions, hidden: Array) -> Self:
        return replace(self, seen=seen)
