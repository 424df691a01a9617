"""What tables about users and items tell a blend, above all of those that have no edge."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Annotated, Self

import numpy as np
import pandas as pd

from gossamer.arrays import Array
from gossamer.data import Interactions
from gossamer.inference.graph import Edges
from gossamer.inference.holdouts import item_parts
from gossamer.inference.ranking import Ranking, dots, top_of_pairs
from gossamer.models.blend.network import Network, Signals
from gossamer.models.blend.signals.description import PRIOR_EDGES, Description, with_unknown
from gossamer.models.blend.signals.new_items import Profiles
from gossamer.models.blend.signals.sparse_products import identity, profile_dots, unit_rows
from gossamer.models.likelihoods.events import weighted_history
from gossamer.serving.covariates import Tables
from gossamer.serving.scorer import ItemCache, all_unless
from gossamer.stored import OTHER_USERS, UNSAVED, Stored
from gossamer.threads import spans

_LEAST_LIFT = 0.05  # a regression can go below zero, and no covariate rules a pair out
_MOST_COMMON = 5000  # a lift seldom brings a rarer item into a newcomer's list
_PAIRS_AT_ONCE = 2**15
_RECENT = 0.1  # the last share of a log's visits, which says how many go to new items


@dataclass(frozen=True, eq=False)
class Content(Stored):
    """All that a blend knows beside the edges. Without any tables, it knows what is usual.

    Attributes
    ----------
    audiences : Edges or None
        For each item, the sum of its training users' features.
    network : Network or None
        The log odds of new items, unless there was too little to learn them from.
    """

    train: Annotated[Interactions, OTHER_USERS]
    seen: Interactions
    users: Annotated[Description | None, {"vertices": "users"}] = None
    items: Annotated[Description | None, {"vertices": "items"}] = None
    audiences: Annotated[Edges | None, {"rows": "items"}] = None
    network: Network | None = None
    cache: Annotated[ItemCache, UNSAVED] = field(default_factory=ItemCache)

    def check(self) -> None:
        if (self.users and len(self.users.idf)) != (self.audiences and self.audiences.columns):
            raise ValueError("the audiences are not of the users' features")

    @classmethod
    def learn(
        cls, data: Interactions, tables: Tables, seed: int, earlier: "Content | None" = None
    ) -> Self:
        """Describe the users and the items. The signals of an `earlier` one stay on offer."""

        def described(at: int, side: str, before: Description | None) -> Description | None:
            if (table := tables[at]) is None:
                return None
            edges, ids = Edges.of(data.binary().matrix), (data.users, data.items)[at]
            made = Description.learn(table, side, ids, edges if at else edges.flipped, seed)
            return replace(made, helpful=True) if before and before.helpful else made

        then = earlier or cls(data, data)
        users, items = described(0, "user", then.users), described(1, "item", then.items)
        content = cls(data, data, users, items).part(data)
        if items is None or not items.helpful:
            return content
        network = content._profiles.calibrated(item_parts(data.items, seed), seed)
        return replace(content, network=network)

    def part(self, train: Interactions) -> Self:
        """Describe a part of the edges, with the same weights of the columns."""
        users = self.users and self.users.taken(self.seen.users.codes(train.users))
        items = self.items and self.items.taken(self.seen.items.codes(train.items))
        audiences = Edges.of(train.binary().matrix.T.tocsr() @ users.matrix) if users else None
        return type(self)(train, train, users, items, audiences, self.network)

    def fold(
        self, seen: Interactions, table: pd.DataFrame | None = None, earlier: Array | None = None
    ) -> Self:
        """Serve the users of `seen`, described by a `table` or by their `earlier` codes or ids."""
        if (users := self.users) is not None:
            rows = self.seen.users.codes(seen.users) if earlier is None else earlier
            users = users.taken(rows, table, seen.users)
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
            f"{side} {name}": used
            for side, one in sides.items()
            for name, used in (one.in_use() if one else {}).items()
        }

    @cached_property
    def _profiles(self) -> Profiles:
        assert self.items is not None
        train = self.cache.once("train", lambda: self.train.binary().matrix)
        history = weighted_history(self.seen, self.train, self.cache)
        return Profiles(self.items, train, history, self.cache.once("profiles", ItemCache))

    def _user_lift(self, user: Array, item: Array) -> Array:
        """Return how many times likelier than usual each pair is, by the user's covariates."""
        users, audiences = self.users, self.audiences
        assert users is not None
        assert audiences is not None

        def of_items() -> tuple[Array, Array, Array]:
            sums, degrees = audiences.matrix(), np.append(self.train.item_degrees, 0)
            return with_unknown(sums @ users.axes), sums.sum(axis=0) / degrees.sum(), degrees

        latent, usual, degrees = self.cache.once("audiences", of_items)
        sums = profile_dots(identity(self.seen.n_users), users.features, audiences, user, item)
        sums = sums - dots(users.latent, user, latent, item)
        expected = degrees[item] * users.whitened(usual, user)
        return np.asarray(1 + (sums - expected) / (degrees[item] + PRIOR_EDGES))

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

    def signals(self, user: Array, item: Array) -> Signals:
        """Return the lift of each side whose covariates foretell any edges."""
        signals = {}
        if self.users and self.users.helpful:
            signals["user"] = self._user_lift(user, item)
        if self.items and self.items.helpful:
            signals["item"] = self._profiles.lift(user, item)
        return signals

    def odds(self, user: Array, item: Array, shares: Array, events: float | None = None) -> Array:
        """Return the odds of pairs in which the user or the item has no edge.

        They are the user's activity times the item's share. Where there is no edge to tell either,
        it is the usual one, times the lift that the covariates give. The `network` does better for
        a described item and a user with a history.

        Parameters
        ----------
        shares : ndarray, shape (items + 1,)
            The blend's odds of each known item, for a usual user.
        events : float, optional
            How many events a usual user has in the time that the odds speak of, if not for ever.
        """
        ever, degrees = self.item_shares, self.user_degrees[user]
        usual_degree = self.cache.once("degree", ever.sum)
        # The median of the present shares would be that of an item long forgotten.
        usual_share = self.cache.once("share", lambda: np.median(ever[ever > 0]))
        pace = 1.0 if events is None else events / usual_degree
        if events is not None and self.items and self.train.dated:
            pace = events * self.cache.once("pace", self._pace_of_new_items)
        # A long history means many items for ever, but hardly more in one period or basket.
        ever_activity = np.where(degrees > 0, degrees / usual_degree, 1.0)
        paces = np.ones(len(user)) if events is None else pace / ever_activity
        lifts = {side: one.clip(_LEAST_LIFT) for side, one in self.signals(user, item).items()}
        activity = np.where(degrees > 0, ever_activity, lifts.get("user", 1.0))
        new_share = paces * usual_share * lifts.get("item", 1.0)
        odds = activity * np.where(ever[item] > 0, shares[item], new_share)
        if self.network and self.items:
            at = np.flatnonzero((degrees > 0) & (item >= 0) & (ever[item] == 0))
            at = at[self.items.features.degrees[item[at]] > 0]
            for part in spans(len(at), _PAIRS_AT_ONCE):
                signals = self._profiles.signals(user[at[part]], item[at[part]])
                odds[at[part]] = np.exp(self.network(signals))
            if events is not None:  # the pace is a share of the chance, and not of the odds
                odds[at] *= paces[at] / (1 + odds[at])
        return np.asarray(odds)

    def _pace_of_new_items(self) -> float:
        """Return a new item's share of a log's next visits, over an item's mean share for ever.

        New items take as many as they lately did. If there are more of them now, as with dead
        stock, each gets fewer.
        """
        visits, ever = self.train.visits, self.item_shares
        item = self.train.item_codes[visits.edge]
        recent = visits.time >= np.quantile(visits.time, 1 - _RECENT)
        debuts = item[recent][~np.isin(item[recent], item[~recent])]
        count = max(len(np.unique(debuts)), np.count_nonzero(ever[:-1] == 0), 1)
        return float((len(debuts) + 1) / recent.sum() / count / ever[ever > 0].mean())

    def shortlists(self, user: Array, items: Array | None, seen: Edges, n: int) -> list[Array]:
        """Return what covariates add to a shortlist of `n`: new items, and a newcomer's items."""
        if not any(self.sides):
            return []
        lists, shares, offered = [], self.item_shares, all_unless(items, seen)
        if self.items and len(new := offered[shares[offered] == 0]):
            lists.append(top_of_pairs(self._profiles.affinity, user, new, seen, n).codes)
        rows = np.flatnonzero(self.user_degrees[user] == 0)
        if self.users and self.users.helpful and len(rows):

            def odds(user: Array, item: Array) -> Array:
                return np.asarray(shares[item] * self._user_lift(user, item))

            theirs = Edges.of_rows(seen.matrix(), rows)
            common = np.sort(offered[np.argsort(-shares[offered], kind="stable")[:_MOST_COMMON]])
            lists.append(Ranking.empty(len(user), n).codes)
            lists[-1][rows] = top_of_pairs(odds, user[rows], common, theirs, n).codes
        return lists

    def similar(self, item: Array, by_edges: Ranking) -> Ranking:
        """Complete the neighbours `by_edges`: a new item's are by the cosine of their features."""
        if (items := self.items) is None or not (new := self.item_shares[item] == 0).any():
            return by_edges
        units = self.cache.once("units", lambda: Edges.of(unit_rows(items.matrix)))
        own = identity(units.rows)
        itself, n = Edges.of_rows(own.matrix(), item[new]), by_edges.codes.shape[1]
        cosines = partial(profile_dots, own, units, units)
        codes, scores = top_of_pairs(cosines, item[new], own.ends, itself, n)
        by_edges.codes[new], by_edges.scores[new] = np.where(scores > 0, codes, -1), scores
        return by_edges
