"""Scoring a pair by the dot product of two vectors."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from gossamer.arrays import Array
from gossamer.inference.graph import Edges
from gossamer.inference.kernels.simd import padded_zeros
from gossamer.inference.ranking import Catalogue, Ranking, dots, nearest
from gossamer.serving.scorer import ItemCache, all_unless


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


def by_cosine(directions: Callable[[], Array], cache: ItemCache, item: Array, n: int) -> Ranking:
    """Rank the other items for each item, by the cosines of their `directions`."""

    def arrange() -> tuple[Array, Catalogue]:
        vectors = directions()
        lengths = np.sqrt(np.einsum("ik,ik->i", vectors, vectors, dtype=float))
        units = vectors / np.maximum(lengths, 1e-30).astype(np.float32)[:, None]
        return units, Catalogue(units, np.arange(len(units), dtype=np.int32))

    return nearest(*cache.once("directions", arrange), item, n)
