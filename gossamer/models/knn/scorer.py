"""What the k-NN scorers for values and for implicit data share."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, Self

import numpy as np

from gossamer.arrays import Array
from gossamer.data import Interactions
from gossamer.inference.graph import Edges
from gossamer.inference.ranking import Ranking
from gossamer.models.knn.similarity import Cosine
from gossamer.serving.scorer import Scorer
from gossamer.stored import OTHER_USERS


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class NeighbourScorer(Scorer):
    """Similarities come from `train` alone, and the users are those of `seen`."""

    train: Annotated[Interactions, OTHER_USERS]
    seen: Interactions
    by_item: bool
    k: Any
    alpha: float
    damping: float

    @abstractmethod
    def reasons(self, user: Array, item: Array) -> tuple[Array, Array, Array, Array]:
        """Return the columns of `NeighbourFit.explain`, with the neighbours as codes."""

    def facts(self) -> dict[str, Any]:
        return {"k": self.k, "alpha": self.alpha, "damping": self.damping}

    @staticmethod
    def _edges(data: Interactions) -> Edges:
        return Edges.of(
            (data.binary() if data.implicit else data.without_passes(keep_ids=True)).matrix
        )

    @property
    def _train(self) -> Edges:
        return self.cache.once("train", lambda: self._edges(self.train))

    def _history_edges(self) -> Edges:
        return self._train if self.seen is self.train else self._edges(self.seen)

    def _cosine(self, queries: Edges, index: Edges) -> Cosine:
        return Cosine(queries, index, np.maximum(index.degrees, 1.0) ** -self.damping)

    @property
    def _item_cosine(self) -> Cosine:
        name = f"cosine {self.damping}"
        return self.cache.once(name, lambda: self._cosine(self._train.flipped, self._train))

    def similar(self, item: Array, n: int, shrinkage: float) -> Ranking:
        shrunk = partial(replace, self._item_cosine, shrinkage=shrinkage)
        cosine = self.cache.latest("shrunk cosine", (self.damping, shrinkage), shrunk)
        return cosine.nearest(item, n, same=True)

    def fold(self, seen: Interactions, hidden: Array) -> Self:
        return replace(self, seen=seen)
