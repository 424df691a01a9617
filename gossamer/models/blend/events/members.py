"""The members of a blend of events, and their signals. To add one, name a function in `SOURCES`.

A function gets known pairs, none twice and each user's together, and returns named numbers for
each. They should mean the same in a sample of the users, because that is where they are learned.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any, NamedTuple, Self

import numpy as np

from gossamer.arrays import Array
from gossamer.data import Interactions
from gossamer.inference.graph import Edges
from gossamer.models.blend.network import Signals
from gossamer.models.blend.signals.covariates import CovariateFeatures
from gossamer.models.blend.signals.nmf import NMFMember
from gossamer.models.blend.signals.time import TimeFeatures
from gossamer.models.graph_filter.scorer import FilterScorer
from gossamer.models.graph_filter.settings import GraphFilter
from gossamer.models.knn.implicit import ImplicitScorer
from gossamer.models.knn.settings import ItemKNN
from gossamer.models.likelihoods.events import weighted_history
from gossamer.models.nmf.scorer import NMFScorer
from gossamer.models.nmf.settings import SparseNMF
from gossamer.serving.scorer import ItemCache, Ranker, all_unless
from gossamer.serving.vectors import Vectors
from gossamer.stored import UNSAVED, Stored

Chosen = tuple[dict[str, Any], dict[str, Any]]

_LEAST_LIFT = 0.05  # a regression can go below zero, and no covariate rules a pair out


def distinct(codes: Array) -> Array:
    """Sort each row of item codes, with -1 in place of a repeat."""
    codes = np.sort(codes, axis=1)
    codes[:, 1:][codes[:, 1:] == codes[:, :-1]] = -1
    return codes


@dataclass(frozen=True, eq=False)
class Members(Stored):
    """All that is fitted to the edges. `audiences` are the items' profiles by user covariates."""

    nmf: NMFMember
    knn: ImplicitScorer
    filter: FilterScorer
    users: Annotated[CovariateFeatures | None, {"vertices": "users"}] = None
    items: Annotated[CovariateFeatures | None, {"vertices": "items"}] = None
    audiences: Annotated[Array | None, "items+1", None] = None
    time: TimeFeatures | None = None
    cache: Annotated[ItemCache, UNSAVED] = field(default_factory=ItemCache)

    @property
    def train(self) -> Interactions:
        return self.knn.train

    @property
    def seen(self) -> Interactions:
        return self.knn.seen

    @property
    def rankers(self) -> dict[str, Ranker]:
        """The quickest to serve come first."""
        members: dict[str, Ranker] = {"knn": self.knn, "filter": self.filter, "nmf": self.nmf}
        return members | ({"time": self.time} if self.time else {})

    @property
    def lead(self) -> str:
        """Whose lists are the cheapest that, at a few times the length, hold what a blend lists."""
        return "time" if self.time else "knn"

    def measured(self, user: Array, item: Array, sources: Sequence[str]) -> Signals:
        """Return all the signals of some sources, under names such as "knn.score"."""
        return {
            f"{source}.{name}": values
            for source in sources
            for name, values in SOURCES[source](self, user, item).items()
        }

    @property
    def chosen(self) -> Chosen:
        """The settings that validation chose for k-NN and for the filter."""
        return (
            {name: getattr(self.knn, name) for name in ("k", "alpha", "damping", "popularity")},
            {name: getattr(self.filter, name) for name in ("ridge", "popularity")},
        )

    def users_of(self, part: Interactions) -> CovariateFeatures | None:
        return self.users and self.users.taken(self.seen.users.codes(part.users))

    def described(self, users: CovariateFeatures | None, items: CovariateFeatures | None) -> Self:
        """Add the covariates of the training users and of the items."""
        audiences = None if users is None else users.profiles(self.train.binary().matrix.T)
        return replace(self, users=users, items=items, audiences=audiences)

    def fold(self, seen: Interactions, hidden: Array, users: CovariateFeatures | None) -> Self:
        """Return the members for the users of `seen`, whom `users` describes."""
        return replace(
            self,
            nmf=self.nmf.fold(seen, hidden),
            knn=self.knn.fold(seen, hidden),
            filter=self.filter.fold(seen, hidden),
            users=users,
            time=self.time and self.time.fold(seen),
        )

    @cached_property
    def user_degrees(self) -> Array:
        """With a last entry for an unknown user, as in `item_shares`."""
        return np.append(self.seen.user_degrees, 0)

    @property
    def item_shares(self) -> Array:
        """Each item's share of the training users, which means the same in a sample of them."""

        def shares() -> Array:
            degrees = np.append(self.train.item_degrees, 0)
            return np.asarray(degrees / np.count_nonzero(self.train.user_degrees))

        return self.cache.once("shares", shares)

    @cached_property
    def user_lifts(self) -> Vectors | None:
        """How many times likelier than usual each pair is, by the user's covariates."""
        if self.users is None or self.audiences is None:
            return None
        return Vectors(self.users.vectors(), self.audiences)

    @cached_property
    def item_lifts(self) -> Vectors | None:
        """The same, by the item's covariates."""
        if self.items is None:
            return None
        history = weighted_history(self.seen, self.train, self.cache).matrix()
        return Vectors(self.items.profiles(history), self.cache.once("items", self.items.vectors))

    def cold_odds(self, user: Array, item: Array) -> Array:
        """Return the odds of pairs in which the user or the item has no edge.

        They are the user's activity times the item's share. Where there is no edge to tell either,
        it is the usual one, times the lift that the covariates give.
        """

        def lift(lifts: Vectors | None) -> Array | float:
            return 1.0 if lifts is None else np.maximum(lifts.score(user, item), _LEAST_LIFT)

        ever = self.item_shares
        shares = ever if self.time is None else self.time.item_shares
        degrees = self.user_degrees[user]
        usual_degree = self.cache.once("degree", ever.sum)
        # The median of the present shares would be that of an item long forgotten.
        usual_share = self.cache.once("share", lambda: np.median(ever[ever > 0]))
        if self.time is not None:
            usual_share *= self.time.visits_per_user / usual_degree
        activity = np.where(degrees > 0, degrees / usual_degree, lift(self.user_lifts))
        share = np.where(ever[item] > 0, shares[item], usual_share * lift(self.item_lifts))
        return np.asarray(activity * share)

    def cold_lists(self, user: Array, items: Array | None, seen: Edges, n: int) -> list[Array]:
        """Return shortlists of what only covariates can find: new items, and a newcomer's items."""
        lists, shares = [], self.item_shares
        if self.item_lifts is not None:
            offered = all_unless(items, seen)
            if len(new := offered[shares[offered] == 0]):
                lists.append(self.item_lifts.top(user, new, seen, n).codes)
        if (lifts := self.user_lifts) is not None and not self.user_degrees[user].all():
            weighted = self.cache.once("audiences", lambda: lifts.items * shares[:, None])
            vectors = Vectors(lifts.users, weighted, self.cache.once("catalogue", ItemCache))
            codes = vectors.top(user, items, seen, n).codes
            lists.append(np.where(self.user_degrees[user, None] > 0, -1, codes))
        return lists


def _degrees(members: Members, user: Array, item: Array) -> Signals:
    return {"user": members.user_degrees[user], "item": members.item_shares[item]}


def _covariates(members: Members, user: Array, item: Array) -> Signals:
    lifts = {"user": members.user_lifts, "item": members.item_lifts}
    return {side: lift.score(user, item) for side, lift in lifts.items() if lift}


SOURCES: dict[str, Callable[[Members, Array, Array], Signals]] = {
    "degrees": _degrees,
    "nmf": lambda members, *pairs: {"score": members.nmf.score(*pairs)},
    "filter": lambda members, *pairs: members.filter.signals(*pairs),
    "knn": lambda members, *pairs: members.knn.signals(*pairs),
    "covariates": _covariates,
    "time": lambda members, *pairs: members.time.signals(*pairs) if members.time else {},
}


class MemberSettings(NamedTuple):
    nmf: SparseNMF
    knn: ItemKNN
    filter: GraphFilter

    def validated(self, data: Interactions, seed: int) -> Chosen:
        return self.knn.validated(data, seed), self.filter.validated(data, seed)

    def members(self, nmf: NMFScorer, train: Interactions, chosen: Chosen, seed: int) -> Members:
        knn = self.knn.scorer(train, train, chosen[0])
        assert isinstance(knn, ImplicitScorer)
        graph_filter = self.filter.scorer(train, chosen[1], seed)
        return Members(NMFMember.of(nmf, train, train), knn, graph_filter)
