"""Fits that score a pair by the dot product of two vectors."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from gossamer.arrays import Array
from gossamer.data import Interactions
from gossamer.errors import require_count
from gossamer.estimators.base import Fit
from gossamer.inference.graph import Edges
from gossamer.inference.kernels.simd import padded_zeros
from gossamer.inference.ranking import Catalogue, Ranking, dots, nearest


def side_by_side(parts: list[Array]) -> Array:
    """Return matrices with the same rows as one, in the layout that kernels read."""
    width = sum(part.shape[1] for part in parts)
    result = padded_zeros(len(parts[0]), width)
    np.concatenate(parts, axis=1, out=result[:, :width], casting="same_kind")
    return result


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class VectorFit(Fit):
    """Vectors have one row more than there are ids: the last serves an unknown id."""

    @abstractmethod
    def _vectors(self, users: bool, rng: np.random.Generator | None) -> Array:
        """Return one side's posterior means, or a draw, from `side_by_side`."""

    def _directions(self) -> Array:
        """Return the vectors whose cosines say how alike two items are."""
        return self._item_vectors

    @cached_property
    def _user_vectors(self) -> Array:
        return self._vectors(True, None)

    @property
    def _item_vectors(self) -> Array:
        return self._once("item vectors", lambda: self._vectors(False, None))

    def _score(self, user: Array, item: Array) -> Array:
        return dots(self._user_vectors, user, self._item_vectors, item)

    def _top(self, user: Array, item: Array | None, seen: Edges, n: int) -> Ranking:
        def arrange() -> Catalogue:
            return Catalogue(self._item_vectors, self._all_unless(item))

        catalogue = self._once("catalogue", arrange) if item is None else arrange()
        return catalogue.top(self._user_vectors, user, seen, n)

    def _similar(self, item: Array, n: int) -> Ranking:
        def arrange() -> tuple[Array, Catalogue]:
            vectors = self._directions()
            lengths = np.sqrt(np.einsum("ik,ik->i", vectors, vectors, dtype=float))
            units = vectors / np.maximum(lengths, 1e-30).astype(np.float32)[:, None]
            return units, Catalogue(units, self._all_unless(None))

        return nearest(*self._once("directions", arrange), item, n)

    def _drawn(self, seed: int) -> Fit:
        require_count("seed", seed, least=0)
        rng = np.random.default_rng(seed)
        users, items = self._vectors(True, rng), self._vectors(False, rng)
        return _Draw(settings=self.settings, seen=self.seen, sides=(items, users))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _Draw(VectorFit):
    """One posterior draw, which lives as long as a call of `recommend`."""

    sides: tuple[Array, Array]

    def _vectors(self, users: bool, rng: np.random.Generator | None) -> Array:
        return self.sides[users]

    def _predict(self, user: Array, item: Array) -> dict[str, Array]:
        return {"mean": self._score(user, item)}

    def _fold(self, seen: Interactions, hidden: Array) -> Self:
        raise NotImplementedError("A draw is never handed out.")
