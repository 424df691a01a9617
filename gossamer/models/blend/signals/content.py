"""What a table about users or about items says of who meets what, by ridge regression."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Annotated, Self

import numpy as np
import pandas as pd
from scipy import sparse

from gossamer.arrays import Array
from gossamer.data import Ids, Interactions
from gossamer.inference.graph import Edges
from gossamer.inference.kernels.simd import padded
from gossamer.inference.ranking import Ranking
from gossamer.models.blend.network import Signals
from gossamer.models.likelihoods.events import weighted_history
from gossamer.serving.covariates import Covariates, Tables
from gossamer.serving.scorer import ItemCache, all_unless
from gossamer.serving.vectors import Vectors, by_cosine
from gossamer.stored import OTHER_USERS, UNSAVED, Stored

# Both shrink what rests on little: a feature that few vertices have, and a profile of few edges.
_RIDGE_VERTICES, _PRIOR_EDGES = 5.0, 5.0
_LEAST_LIFT = 0.05  # a regression can go below zero, and no covariate rules a pair out
_COLD_SHARE = 6  # a shortlist is this many times as long as one that only covariates can find


@dataclass(frozen=True, eq=False)
class CovariateFeatures(Stored):
    """One side's covariates, as `features` that are uncorrelated and have a variance of 1.

    A vertex of the other side has a profile: the mean features of its neighbours. Regressing its
    edges on the features predicts ``1 + profile @ features`` times the usual rate of edges.
    """

    covariates: Covariates
    center: Annotated[Array, "width"]
    whitening: Annotated[Array, "width", "width"]
    features: Annotated[Array, "vertices", "width"]
    usual_profile: Annotated[Array, "width"]

    @classmethod
    def learn(cls, table: pd.DataFrame, side: str, ids: Ids, degrees: Array) -> "CovariateFeatures":
        """Describe `ids`. Only those with edges, by their `degrees`, set the scales."""
        active = Ids(ids[degrees > 0])
        covariates = Covariates.learn(table, active, side)
        columns = np.hstack(covariates.features(table, active)).astype(float)
        center = columns.mean(axis=0)
        variances, axes = np.linalg.eigh((columns - center).T @ (columns - center))
        whitening = axes * np.sqrt(len(columns) / (np.maximum(variances, 0) + _RIDGE_VERTICES))
        features = cls(covariates, center, whitening, center, center).encoded(table, ids)
        return cls(covariates, center, whitening, features, degrees @ features / degrees.sum())

    def encoded(self, table: pd.DataFrame | None, ids: Ids) -> Array:
        """Return the features of `ids`: zeros, as of an average vertex, where nothing is known."""
        columns = np.hstack(self.covariates.features(table, ids))
        features = (columns - self.center) @ self.whitening * columns.any(axis=1, keepdims=True)
        return np.asarray(features, np.float32)

    def taken(self, rows: Array) -> Self:
        """Describe some of the vertices. A row of -1 is one of which nothing is known."""
        return replace(self, features=self.features[rows] * (rows >= 0)[:, None])

    def vectors(self) -> Array:
        """Return a row (1, features) for each vertex, and a last for an unknown one."""
        return _with_constant(np.pad(self.features, ((0, 1), (0, 0))))

    def profiles(self, edges: sparse.sparray) -> Array:
        """Return a row (1, profile) for each row of the other side's `edges`, and for none."""
        sums = np.pad(edges @ self.features, ((0, 1), (0, 0))) + _PRIOR_EDGES * self.usual_profile
        return _with_constant(sums / (np.append(edges.sum(axis=1), 0) + _PRIOR_EDGES)[:, None])


@dataclass(frozen=True, eq=False)
class Content(Stored):
    """All that a blend knows beside the edges. Without any tables, it knows what is usual.

    `audiences` are the items' profiles by user covariates.
    """

    train: Annotated[Interactions, OTHER_USERS]
    seen: Interactions
    users: Annotated[CovariateFeatures | None, {"vertices": "users"}] = None
    items: Annotated[CovariateFeatures | None, {"vertices": "items"}] = None
    audiences: Annotated[Array | None, "items+1", None] = None
    cache: Annotated[ItemCache, UNSAVED] = field(default_factory=ItemCache)

    @classmethod
    def learn(
        cls, data: Interactions, tables: Tables, seed: int, earlier: "Content | None" = None
    ) -> Self:
        """Describe the users and the items. What an `earlier` one chose by holdouts is kept."""
        sides = ("user", data.users, data.user_degrees), ("item", data.items, data.item_degrees)
        users, items = (
            None if table is None else CovariateFeatures.learn(table, *side)
            for table, side in zip(tables, sides, strict=True)
        )
        return cls(data, data, users, items).part(data)

    def part(self, train: Interactions) -> Self:
        """Return what would have been learned from a part of the edges."""
        users = self.users and self.users.taken(self.seen.users.codes(train.users))
        items = self.items and self.items.taken(self.seen.items.codes(train.items))
        audiences = None if users is None else users.profiles(train.binary().matrix.T)
        return type(self)(train, train, users, items, audiences)

    def fold(
        self, seen: Interactions, table: pd.DataFrame | None = None, earlier: Array | None = None
    ) -> Self:
        """Serve the users of `seen`, described by a `table` or by their `earlier` codes or ids."""
        if (users := self.users) is not None:
            users = users.taken(self.seen.users.codes(seen.users) if earlier is None else earlier)
            if table is not None:
                users = replace(users, features=users.features + users.encoded(table, seen.users))
        return replace(self, seen=seen, users=users)

    def knowing(self, whole: "Content") -> Self:
        """Be ready to `fold` in any user of the `whole`, of which this is a `part`."""
        return replace(self, seen=whole.seen, users=whole.users)

    @property
    def sides(self) -> tuple[bool, bool]:
        """Whether the users, and whether the items, have covariates."""
        return self.users is not None, self.items is not None

    def facts(self) -> dict[str, bool]:
        """Return whether each column is in use, under names such as "item genre"."""
        sides = {"user": self.users, "item": self.items}
        return {
            f"{side} {column.name}": True
            for side, one in sides.items()
            for column in (one.covariates.columns if one else ())
        }

    @cached_property
    def _user_lifts(self) -> Vectors | None:
        """How many times likelier than usual each pair is, by the user's covariates."""
        if self.users is None or self.audiences is None:
            return None
        return Vectors(self.users.vectors(), self.audiences)

    @cached_property
    def _item_lifts(self) -> Vectors | None:
        """The same, by the item's covariates."""
        if self.items is None:
            return None
        history = weighted_history(self.seen, self.train, self.cache).matrix()
        return Vectors(self.items.profiles(history), self.cache.once("items", self.items.vectors))

    @cached_property
    def _degrees(self) -> Array:
        return np.append(self.seen.user_degrees, 0)

    @property
    def _shares(self) -> Array:
        def shares() -> Array:
            degrees = np.append(self.train.item_degrees, 0)
            return np.asarray(degrees / np.count_nonzero(self.train.user_degrees))

        return self.cache.once("shares", shares)

    def signals(self, user: Array, item: Array) -> Signals:
        lifts = {"user": self._user_lifts, "item": self._item_lifts}
        return {side: lift.score(user, item) for side, lift in lifts.items() if lift}

    def odds(self, user: Array, item: Array, shares: Array, events: float | None = None) -> Array:
        """Return the odds of pairs in which the user or the item has no edge.

        They are the user's activity times the item's share. Where there is no edge to tell either,
        it is the usual one, times the lift that the covariates give.

        Parameters
        ----------
        shares : ndarray, shape (items + 1,)
            The blend's odds of each known item, for a usual user.
        events : float, optional
            How many events a usual user has in the time that the odds speak of, if not for ever.
        """

        def lift(lifts: Vectors | None) -> Array | float:
            return 1.0 if lifts is None else np.maximum(lifts.score(user, item), _LEAST_LIFT)

        ever, degrees = self._shares, self._degrees[user]
        usual_degree = self.cache.once("degree", ever.sum)
        # The median of the present shares would be that of an item long forgotten.
        usual_share = self.cache.once("share", lambda: np.median(ever[ever > 0]))
        if events is not None:
            usual_share *= events / usual_degree
        activity = np.where(degrees > 0, degrees / usual_degree, lift(self._user_lifts))
        share = np.where(ever[item] > 0, shares[item], usual_share * lift(self._item_lifts))
        return np.asarray(activity * share)

    def shortlists(self, user: Array, items: Array | None, seen: Edges, n: int) -> list[Array]:
        """Return what covariates add to a shortlist of `n`: new items, and a newcomer's items."""
        lists, shares, n = [], self._shares, n // _COLD_SHARE + 1
        if self._item_lifts is not None:
            offered = all_unless(items, seen)
            if len(new := offered[shares[offered] == 0]):
                lists.append(self._item_lifts.top(user, new, seen, n).codes)
        if (lifts := self._user_lifts) is not None and not self._degrees[user].all():
            weighted = self.cache.once("audiences", lambda: lifts.items * shares[:, None])
            vectors = Vectors(lifts.users, weighted, self.cache.once("catalogue", ItemCache))
            codes = vectors.top(user, items, seen, n).codes
            lists.append(np.where(self._degrees[user, None] > 0, -1, codes))
        return lists

    def similar(self, item: Array, by_edges: Ranking) -> Ranking:
        """Complete the items' neighbours `by_edges`: a new item has none."""
        if self.items is None or not (new := self._shares[item] == 0).any():
            return by_edges
        vectors, degrees = partial(padded, self.items.features), partial(np.ones, self.seen.n_items)
        found = by_cosine(vectors, degrees, self.cache, item[new], by_edges.codes.shape[1], 0.0)
        by_edges.codes[new], by_edges.scores[new] = found
        return by_edges


def _with_constant(rows: Array) -> Array:
    return padded(np.column_stack([np.ones(len(rows)), rows]))
