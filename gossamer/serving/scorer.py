"""The small object through which a model answers. It knows codes, and no ids."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from gossamer.arrays import Array, fields_only
from gossamer.data import Interactions
from gossamer.errors import GossamerError
from gossamer.inference.graph import Edges
from gossamer.inference.ranking import Ranking, top_of_pairs
from gossamer.io.archive import Tree

Cached = TypeVar("Cached")


class ItemCache(dict[Any, Any]):
    """What follows from the items alone. Fold-ins share it, so that one new user costs little."""

    def once(self, key: Any, compute: Callable[[], Cached]) -> Cached:
        if key not in self:
            self[key] = compute()
        result: Cached = self[key]
        return result

    def latest(self, key: Any, setting: Any, compute: Callable[[], Cached]) -> Cached:
        """Do as `once`, for a large thing of which only the latest `setting` is worth keeping."""
        kept = self.get(key)
        if kept is None or kept[0] != setting:
            kept = self[key] = setting, compute()
        result: Cached = kept[1]
        return result

    def __reduce__(self) -> tuple[Any, ...]:
        return ItemCache, ()  # it can be many times the size of the model


class Ranker(Protocol):
    """Whatever can order items for users."""

    def score(self, user: Array, item: Array) -> Array: ...

    def top(self, user: Array, items: Array | None, seen: Edges, n: int) -> Ranking: ...


class Embedding(Protocol):
    """Each side's vectors, perhaps padded with zeros. The last serves an unknown id."""

    @property
    def users(self) -> Array: ...

    @property
    def items(self) -> Array: ...


class Interest(NamedTuple):
    """What a list of ratings or votes is ordered by: `looks` times `liking`.

    Attributes
    ----------
    looks : Ranker
        Its scores, which are positive, say how likely a user is to meet an item at all.
    liking : callable
        Turns the scorer's scores into the chance, from 0 to 1, of a good rating or an upvote.
    """

    looks: Ranker
    liking: Callable[[Array], Array]


def all_unless(items: Array | None, seen: Edges) -> Array:
    """Return the codes of some candidates, or without any those of all items."""
    return np.arange(seen.columns, dtype=np.int32) if items is None else items


@dataclass(frozen=True, eq=False)
class ByPairs:
    """Ranks by scoring every pair."""

    pair_scores: Callable[[Array, Array], Array]

    def score(self, user: Array, item: Array) -> Array:
        return self.pair_scores(user, item)

    def top(self, user: Array, items: Array | None, seen: Edges, n: int) -> Ranking:
        return top_of_pairs(self.score, user, all_unless(items, seen), seen, n)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Scorer(ABC):
    """A model's parameters. Pairs come as codes, with -1 for an unknown id.

    A model must give `predict`, `fold` and `saved`. The rest makes it quicker, or adds an ability.
    """

    cache: ItemCache = field(default_factory=ItemCache)

    __getstate__ = fields_only

    @abstractmethod
    def predict(self, user: Array, item: Array) -> dict[str, Array]:
        """Return `mean`, and any other columns of `Fit.predict`."""

    @abstractmethod
    def fold(self, seen: Interactions, hidden: Array) -> Self:
        """Return the scorer for the users of `seen`; `hidden` is a mask of the items."""

    @abstractmethod
    def saved(self) -> Tree:
        """Return the named arrays and numbers from which `Settings.restore` builds this again."""

    @property
    def repeats(self) -> bool:
        """Whether lists hold items that the user has seen, unless the caller says otherwise."""
        return False

    def facts(self) -> dict[str, Any]:
        """Return what the fit chose or learned, for its summary."""
        return {}

    def score(self, user: Array, item: Array) -> Array:
        """Return what lists are ordered by."""
        return self.predict(user, item)["mean"]

    @property
    def timed(self) -> bool:
        """Whether a pair's time bears on `predict_at`."""
        return False

    def predict_at(self, user: Array, item: Array, time: Array | None) -> dict[str, Array]:
        """Do as `predict`, at times in seconds since 1970. NaN and None are the log's end."""
        return self.predict(user, item)

    def chances(self, user: Array, item: Array, horizon: float) -> dict[str, Array]:
        """Return the columns of `predict` that speak of the next `horizon` seconds."""
        raise GossamerError(
            "A horizon needs a Blend of clicks or purchases, fitted to a log with times that "
            "helped to foresee its last periods. Such a fit's summary has a horizon."
        )

    def sd(self, user: Array, item: Array) -> Array | None:
        """Return the `sd` of `predict`, if lists are to show it."""
        return None

    def top(self, user: Array, items: Array | None, seen: Edges, n: int) -> Ranking:
        """Rank the sorted codes `items`, or all items, for each user, who is never unknown.

        `seen` has a row for each entry of `user`, with all that is to stay out of that list.
        """
        return ByPairs(self.score).top(user, items, seen, n)

    def interest(self) -> Interest | None:
        """Return what else lists weigh, if scores are values and the model knows who looks."""
        return None

    def similar(self, item: Array, n: int, shrinkage: float) -> Ranking | None:
        """Rank the other items for each item, if the model has a notion of that.

        Each item counts as if it had `shrinkage` more users, who met nothing else.
        """
        return None

    def embedding(self) -> Embedding | None:
        """Return vectors whose dot products are the scores, or else find items that score well."""
        return None

    def drawn(self, seed: int) -> Ranker | None:
        """Return what ranks by one draw from the posterior, if the model has one."""
        return None
