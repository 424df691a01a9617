"""What the users who are most like someone have been taking lately."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np

from gossamer.arrays import Array
from gossamer.data import Interactions
from gossamer.inference.graph import Edges
from gossamer.models.knn.similarity import Product
from gossamer.stored import Stored

_NEIGHBOURS = 300


@dataclass(frozen=True, eq=False)
class UserNeighbours(Stored):
    """The users of `train`, and each edge's `visits` at rising half-lives, shape (k, edges)."""

    train: Interactions
    visits: Annotated[Array, None, None]

    def check(self) -> None:
        if self.visits.shape[1] != len(self.train):
            raise ValueError("the visits are those of other edges")

    @cached_property
    def _graphs(self) -> list[Edges]:
        """The edges at each half-life. Those of a busy user count less."""
        graphs = [Edges.of(self.train.matrix, np.minimum(row, 1)) for row in self.visits]
        owner = self.train.user_codes
        return [one.with_values(one.values * _damping(one)[owner]) for one in graphs]

    @cached_property
    def _rarity(self) -> Array:
        return _damping(self._graphs[-1].flipped)

    def signals(self, history: Edges, user: Array, item: Array) -> dict[str, Array]:
        """Average over the users who lately had the items of each user's `history`."""
        users, row = np.unique(user, return_inverse=True)
        own, index = Edges.of(history.matrix()[users]), self._graphs[-1].flipped
        alike = Product(own.with_values(own.values * self._rarity[own.ends]), index)
        nobody, count = Edges.of_rows(self.train.matrix, np.full(len(users), -1)), index.columns
        nearest = alike.top(np.arange(len(users)), np.ones(count), nobody, min(_NEIGHBOURS, count))
        peers = Edges.listed(nearest.codes, nearest.scores, count)
        totals = np.maximum(peers.row_totals(peers.values), 1e-30)[row]
        return {"peers": totals} | {
            f"peers {at}": Product(peers, graph).entries(row, item) / totals
            for at, graph in enumerate(self._graphs)
        }


def _damping(edges: Edges) -> Array:
    return np.asarray((edges.row_totals(edges.values) + 1) ** -0.5)
