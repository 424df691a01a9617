"""Scoring a pair by the dot product of two vectors."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from gossamer.arrays import Array
from gossamer.data import Interactions
from gossamer.inference.graph import Edges
from gossamer.inference.kernels.simd import padded_zeros
from gossamer.inference.ranking import Catalogue, Ranking, dots, nearest
from gossamer.serving.scorer import Embedding, ItemCache, all_unless


def side_by_side(parts: list[Array]) -> Array:
    """Return matrices with the same rows as one, in the layout that kernels read."""
    width = sum(part.shape[1] for part in parts)
    result = padded_zeros(len(parts[0]), width)
    np.concatenate(parts, axis=1, out=result[:, :width], casting="same_kind")
    return result


@dataclass(frozen=True, eq=False)
class Vectors:
    """Both sides, from `side_by_side`. Each has a last row that serves an unknown id."""

    users: Array
    items: Array
    cache: ItemCache = field(default_factory=ItemCache)

    def score(self, user: Array, item: Array) -> Array:
        return dots(self.users, user, self.items, item)

    def top(self, user: Array, items: Array | None, seen: Edges, n: int) -> Ranking:
        def arrange() -> Catalogue:
            return Catalogue(self.items, all_unless(items, seen))

        catalogue = self.cache.once("catalogue", arrange) if items is None else arrange()
        return catalogue.top(self.users, user, seen, n)


def by_cosine(
    directions: Callable[[], Array],
    degrees: Callable[[], Array],
    cache: ItemCache,
    item: Array,
    n: int,
    shrinkage: float,
) -> Ranking:
    """Rank the other items for each item, by the cosines of their `directions`.

    A direction that rests on few users is mostly the prior's, or one person's taste. So each is
    shortened as the cosine of two items' sets of users is by `shrinkage` more users for each.
    """

    def arranged() -> tuple[Array, Catalogue]:
        vectors, users = directions(), np.maximum(degrees(), 1)
        squares = np.einsum("ik,ik->i", vectors, vectors, dtype=float) * (1 + shrinkage / users)
        units = vectors / np.maximum(np.sqrt(squares), 1e-30).astype(np.float32)[:, None]
        return units, Catalogue(units, np.arange(len(units), dtype=np.int32))

    return nearest(*cache.latest("directions", shrinkage, arranged), item, n)


class LabelledVectors(NamedTuple):
    """What an index of vectors needs. Search it by inner product, and not by cosine.

    Attributes
    ----------
    users, items : pandas.DataFrame
        A row of float32 for each id.
    newcomer : ndarray
        The vector of an unknown user.
    looks : LabelledVectors or None
        For ratings and votes, the vectors that say how likely a user is to meet an item at all.
    """

    users: pd.DataFrame
    items: pd.DataFrame
    newcomer: Array
    looks: "LabelledVectors | None" = None

    @classmethod
    def of(cls, vectors: Embedding, seen: Interactions) -> "LabelledVectors":
        used = np.flatnonzero(vectors.items.any(axis=0))
        users, items = (
            pd.DataFrame(side[:-1, used], pd.Index(ids.values, name=name))
            for side, ids, name in (
                (vectors.users, seen.users, "user"),
                (vectors.items, seen.items, "item"),
            )
        )
        return cls(users, items, vectors.users[-1, used])
