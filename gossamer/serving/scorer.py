"""The small object through which a model answers. It knows codes, and no ids."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Annotated, Any, NamedTuple, Protocol, Self, TypeVar

import numpy as np
import pandas as pd

from gossamer.arrays import Array
from gossamer.data import Interactions
from gossamer.errors import GossamerError
from gossamer.inference.graph import Edges
from gossamer.inference.ranking import Ranking, top_of_pairs
from gossamer.stored import UNSAVED, Stored

Cached = TypeVar("Cached")

_NEEDS_LIKELIHOOD = (
    "This needs values, and would answer by the stock likelihood. For a Pyro model of your own, "
    "use predict, or draw from fit.model() with pyro.infer.Predictive."
)


class ItemCache(dict[Any, Any]):
    """What follows from the items alone. Fold-ins share it, so that one new user costs little."""

    def once(self, key: Hashable, compute: Callable[[], Cached]) -> Cached:
        if key not in self:
            self[key] = compute()
        result: Cached = self[key]
        return result

    def latest(self, key: Hashable, setting: object, compute: Callable[[], Cached]) -> Cached:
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


class Propensity(NamedTuple):
    """What a list of ratings or votes is ordered by: `exposure` times `positive_chance`.

    Attributes
    ----------
    exposure : Ranker
        Its scores, which are positive, say how likely a user is to meet an item at all.
    positive_chance : callable
        Turns the scorer's scores into the chance, from 0 to 1, of a good rating or an upvote.
    """

    exposure: Ranker
    positive_chance: Callable[[Array], Array]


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


@dataclass(frozen=True, eq=False)
class Prediction:
    """What a scorer says of some pairs. Each method of a fit that takes pairs asks this object."""

    scorer: "Scorer"
    user: Array
    item: Array

    def columns(self) -> dict[str, Array]:
        return self.scorer.predict(self.user, self.item)

    def score(self) -> Array:
        return self.scorer.score(self.user, self.item)

    def drawn_scores(self) -> Iterator[Array]:
        return self.scorer.drawn_scores(self.user, self.item)

    def fills(self) -> Array:
        """Return the values for a table's gaps, and NaN where a gap is to stay."""
        return self.columns()["mean"]

    def level_chances(self) -> dict[float, Array]:
        """Return the chance of each rating."""
        raise GossamerError(_NEEDS_LIKELIHOOD)

    def drawn_values(self, count: int, labels: Array, seed: int) -> Iterator[Array]:
        """Yield joint draws of the values. Of a cell's `labels`, the drawn one is highest."""
        raise GossamerError(_NEEDS_LIKELIHOOD)

    def within(self, horizon: float | None) -> dict[str, Array]:
        """Return the columns of `predict` that speak of the next `horizon` seconds."""
        raise GossamerError(
            "A horizon needs a Blend of clicks or purchases, fitted to a log with times that "
            "helped to foresee its last periods. To have one, fit Blend(horizon=) with a period."
        )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Scorer(Stored, ABC):
    """A model's parameters. Pairs come as codes, with -1 for an unknown id.

    A model must give `predict` and `fold`. The rest makes it quicker, or adds an ability.
    """

    cache: Annotated[ItemCache, UNSAVED] = field(default_factory=ItemCache)

    @abstractmethod
    def predict(self, user: Array, item: Array) -> dict[str, Array]:
        """Return `mean`, and any other columns of `Fit.predict`."""

    @abstractmethod
    def fold(self, seen: Interactions, hidden: Array) -> Self:
        """Return the scorer for the users of `seen`; `hidden` is a mask of the items."""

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
        """Whether a pair's time bears on its `prediction`."""
        return False

    def prediction(self, user: Array, item: Array, time: Array | None = None) -> Prediction:
        """Return all that can be asked of some pairs. A time is in seconds since 1970, or NaN."""
        return Prediction(self, user, item)

    def drawn_scores(self, user: Array, item: Array) -> Iterator[Array]:
        """Yield the pairs' scores in each draw from the posterior."""
        raise GossamerError(
            "Intervals need a posterior: VBPCA's, SparseNMF's or a Blend of values'."
        )

    @property
    def covariates(self) -> tuple[bool, bool]:
        """Whether the users, and whether the items, were fitted with covariates."""
        return False, False

    def fold_described(
        self, seen: Interactions, hidden: Array, table: pd.DataFrame | None, earlier: Array
    ) -> Self:
        """Do as `fold`, with users' covariates from a `table`, or by their `earlier` codes."""
        return self.fold(seen, hidden)

    def sd(self, user: Array, item: Array) -> Array | None:
        """Return the `sd` of `predict`, if lists are to show it."""
        return None

    def top(self, user: Array, items: Array | None, seen: Edges, n: int) -> Ranking:
        """Rank the sorted codes `items`, or all items, for each user, who is never unknown.

        `seen` has a row for each entry of `user`, with all that is to stay out of that list.
        """
        return ByPairs(self.score).top(user, items, seen, n)

    def propensity(self) -> Propensity | None:
        """Return what else lists weigh, if scores are values and the model knows who meets what."""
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
