"""Which items a list may hold. Whatever is left out of a list is left out here."""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from gossamer.arrays import Array, rows_among
from gossamer.data import DataLike, Ids, IdsLike, Interactions
from gossamer.inference.graph import Edges
from gossamer.inference.ranking import Ranking, top_among
from gossamer.io.attributes import Side
from gossamer.io.selections import Selection, read_selection
from gossamer.serving.lookup import Asked, known_codes, matching_codes, mismatch
from gossamer.serving.scorer import Ranker, all_unless

# Up to this many pairs, ids that are excluded for all join each user's own. That is quicker than
# ranking among the other items, for which nothing is prepared.
_MOST_REPEATED = 1 << 20


def met_by(seen: Interactions, item: Array, repeats: bool) -> Edges:
    """Return the users who are left out of the audience of each item."""
    counted = (item >= 0) & (not repeats)
    by_item = seen.matrix[:, item[counted]].T.tocsr()
    return Edges.of_rows(by_item, rows_among(counted))


@dataclass(frozen=True, eq=False)
class Choices:
    """What some users' lists may hold.

    Attributes
    ----------
    left_out : Edges
        A row for each user.
    items : ndarray or None
        The sorted codes that all of them choose from, unless that is every item.
    offered : Edges or None
        Each user's own candidates, if they have any.
    """

    left_out: Edges
    items: Array | None = None
    offered: Edges | None = None

    def of_users(self, rows: Array) -> "Choices":
        offered = self.offered and Edges.of_rows(self.offered.matrix(), rows)
        return Choices(Edges.of_rows(self.left_out.matrix(), rows), self.items, offered)

    def of_user(self, row: int) -> Array:
        """Return the sorted codes of all that one user's list may hold."""

        def own(edges: Edges) -> Array:
            return edges.ends[edges.starts[row] : edges.starts[row + 1]]

        items = all_unless(self.items, self.left_out) if self.offered is None else own(self.offered)
        return np.setdiff1d(items, own(self.left_out))

    def allow(self, codes: Array) -> Array:
        """Return which of some codes, with a row for each list, that list may hold."""
        offsets = np.arange(len(codes)) * self.left_out.columns

        def among(edges: Edges) -> Array:
            return np.isin(offsets[:, None] + codes, np.repeat(offsets, edges.degrees) + edges.ends)

        allowed = codes >= 0 if self.items is None else np.isin(codes, self.items)
        allowed &= True if self.offered is None else among(self.offered)
        return np.asarray(allowed & ~among(self.left_out))

    def best(self, ranker: Ranker, user: Array, n: int) -> Ranking:
        """Return the top `n` of each of the users, whose codes are `user`."""
        if self.offered is not None:
            n = min(n, int(self.offered.degrees.max(initial=0)))
            return top_among(ranker.score, user, self.offered, self.left_out, n)
        n = min(n, self.left_out.columns if self.items is None else len(self.items))
        if not n or not len(user):
            return Ranking.empty(len(user), 0)
        return ranker.top(user, self.items, self.left_out, n)


def choose(
    seen: Interactions,
    users: IdsLike | None,
    candidates: IdsLike | DataLike | None,
    exclude: IdsLike | DataLike | None,
    repeats: bool,
    side: Side = "user",
) -> tuple[Asked, Choices]:
    """Return who gets a list and what it may hold, given the arguments of `Fit.recommend`.

    For lists of similar items, items take the `side` of the users.
    """
    offer = None if candidates is None else read_selection(candidates, seen, side)
    if users is None and offer is not None:
        users = offer.users
    if side == "user":
        asked = Asked.among(seen.users, users, side)
    else:
        item = known_codes(seen.items, users, side, "")
        asked = Asked(seen.items[item], item)
    left_out = Edges.of_rows(seen.matrix, np.full(len(asked.codes), -1) if repeats else asked.codes)
    items, offered = None, None
    if offer is not None:
        codes = matching_codes(seen.items, offer.items, "candidates")
        if offer.users is None:
            items = np.unique(codes[codes >= 0])
        else:
            offered = Edges.of(_pairs(asked, offer.users, codes, seen.n_items))
    if exclude is not None:
        barred = read_selection(exclude, seen, side)
        codes = _excluded_codes(seen, barred)
        if barred.users is not None:
            more = _pairs(asked, barred.users, codes, seen.n_items)
        elif offered is None and len(codes) * len(asked.codes) > _MOST_REPEATED:
            every = np.arange(seen.n_items, dtype=np.int32) if items is None else items
            return asked, Choices(left_out, np.setdiff1d(every, codes))
        else:
            more = _for_everyone(np.unique(codes[codes >= 0]), left_out, offered)
        left_out = Edges.of(left_out.with_values(np.ones(len(left_out.ends))).matrix() + more)
    return asked, Choices(left_out, items, offered)


def _excluded_codes(seen: Interactions, barred: Selection) -> Array:
    """Unknown ids are in no list anyway, but if none is known the wrong ones were likely given."""
    codes = seen.items.codes(barred.items)
    if len(codes) and codes.max() < 0:
        warnings.warn(mismatch(seen.items, barred.items, "items to exclude"), stacklevel=4)
    return codes


def _pairs(asked: Asked, users: pd.Series, item: Array, n_items: int) -> sparse.csr_array:
    """Return a row of known items for each user who was asked for."""
    ids, codes = Ids.encode(asked.labels)
    row = np.append(np.argsort(codes), -1)[ids.codes(users)]
    kept = (row >= 0) & (item >= 0)
    return sparse.csr_array((np.ones(kept.sum()), (row[kept], item[kept])), (len(codes), n_items))


def _for_everyone(items: Array, left_out: Edges, offered: Edges | None) -> sparse.csr_array:
    """Return the same items in each row, or only where they are `offered`."""
    if offered is not None:
        return offered.with_values(np.isin(offered.ends, items)).matrix()
    starts, ends = np.arange(left_out.rows + 1) * len(items), np.tile(items, left_out.rows)
    return Edges(starts, ends, np.ones(len(ends), np.float32), left_out.columns).matrix()
