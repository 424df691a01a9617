"""The models and the covariates from which a blend takes its signals."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from gossamer.arrays import Array, fields_only
from gossamer.data import Interactions
from gossamer.inference.graph import Edges
from gossamer.io.archive import Record, Tree
from gossamer.models.blend.covariates import CovariateFeatures
from gossamer.models.blend.nmf_member import NMFMember
from gossamer.models.blend.timeline import Timeline
from gossamer.models.graph_filter.scorer import FilterScorer
from gossamer.models.knn.implicit import ImplicitScorer
from gossamer.models.likelihoods.events import weighted_history
from gossamer.serving.scorer import ItemCache, Ranker, all_unless
from gossamer.serving.vectors import Vectors

_LEAST_LIFT = 0.05  # a regression can go below zero, and no covariate rules a pair out


def distinct(codes: Array) -> Array:
    """Sort each row of item codes, with -1 in place of a repeat."""
    codes = np.sort(codes, axis=1)
    codes[:, 1:][codes[:, 1:] == codes[:, :-1]] = -1
    return codes


@dataclass(frozen=True, eq=False)
class Members:
    """All that is fitted to the edges. A blend from saved format 1 has no `filter`."""

    nmf: NMFMember
    knn: ImplicitScorer
    filter: FilterScorer | None
    users: CovariateFeatures | None = None
    items: CovariateFeatures | None = None
    audiences: Array | None = None  # the items' profiles, by the covariates of their users
    time: Timeline | None = None
    cache: ItemCache = field(default_factory=ItemCache)

    __getstate__ = fields_only

    @property
    def train(self) -> Interactions:
        return self.knn.train

    @property
    def seen(self) -> Interactions:
        return self.knn.seen

    @property
    def rankers(self) -> dict[str, Ranker]:
        members: dict[str, Any] = {"knn": self.knn, "filter": self.filter, "nmf": self.nmf}
        members["time"] = self.time
        return {name: member for name, member in members.items() if member is not None}

    @property
    def chosen(self) -> tuple[dict[str, Any], dict[str, Any]]:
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
            filter=self.filter and self.filter.fold(seen, hidden),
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

    def saved(self) -> Tree:
        parts: dict[str, Any] = {"nmf": self.nmf.scorer, "knn": self.knn, "filter": self.filter}
        parts |= {"users": self.users, "items": self.items, "time": self.time}
        saved = {name: part and part.saved() for name, part in parts.items()}
        return saved | {"audiences": self.audiences}

    @classmethod
    def restore(cls, settings: Any, seen: Interactions, record: Record) -> Self:
        knn = settings.knn.restore(seen, record.part("knn")).scorer
        codes = NMFMember.of(None, seen, knn.train)  # type: ignore[arg-type]
        users = record["users"] and CovariateFeatures.restore_for(
            record.part("users"), seen.n_users
        )
        audiences = None
        if users is not None:
            audiences = record.array("audiences", seen.n_items + 1, users.vectors().shape[1])
        return cls(
            replace(codes, fitted=settings.nmf.restore(codes.edges, record.part("nmf")).scorer),
            knn,
            record["filter"] and settings.filter.restore(seen, record.part("filter")).scorer,
            users,
            record["items"] and CovariateFeatures.restore_for(record.part("items"), seen.n_items),
            audiences,
            record["time"] and Timeline.restore(record.part("time"), seen, knn.train),
        )
