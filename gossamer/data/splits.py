"""The evaluation protocols."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import ClassVar

import numpy as np

from gossamer.data import periods
from gossamer.data.events import as_seconds, in_words
from gossamer.data.ids import Ids
from gossamer.data.interactions import Interactions
from gossamer.data.sampling import (
    SPLIT_EDGES,
    SPLIT_ITEMS,
    SPLIT_USERS,
    edge_uniforms,
    id_uniforms,
    thin,
)
from gossamer.errors import TooLittleDataError, require_count, require_fraction

_NO_COINCIDENCE = 1e-6  # the chance below which draws that are all low did not just happen so


@dataclass(frozen=True, eq=False)
class Split:
    """Data to fit on, and edges to score.

    Attributes
    ----------
    train : Interactions
    heldout : Interactions
        The edges to score.
    lookup : Interactions or None
        What may be known of the test users, if they are not in `train`.
    candidates : Ids or None
        The items that are hidden during fold-in, and ranked afterwards. None ranks all items.
    cutoff : float or None
        In a split by time, when `train` ends, in seconds since 1970.
    """

    train: Interactions
    heldout: Interactions
    lookup: Interactions | None = None
    candidates: Ids | None = None
    cutoff: float | None = None

    def thinned(self, p: float, seed: int = 0) -> "Split":
        """Keep each training edge with probability `p`."""
        train, candidates = thin(self.train, p, seed), self.candidates
        if candidates is not None:
            candidates = Ids(candidates[train.items.codes(candidates) >= 0])
        return replace(self, train=train, candidates=candidates)

    def scorable(self) -> tuple[Interactions, dict[str, int]]:
        """Return the heldout edges that can be scored, and counts of what cannot.

        Under the per-user protocol, votes and ratings of unknown users or items are scored from
        the prior, as the paper does; their number is among the counts. By time, an item that is
        new after the cutoff counts as a miss, and a new user has no list to score.
        """
        heldout = self.heldout.without_passes()
        history = self.train if self.lookup is None else self.lookup
        known_items = self.train.items.codes(history.items) >= 0
        informed = history.select(known_items[history.item_codes]).users
        user_known = informed.codes(heldout.users) >= 0
        item_known = self.train.items.codes(heldout.items) >= 0
        user, item = user_known[heldout.user_codes], item_known[heldout.item_codes]
        counts = {"passes": len(self.heldout) - len(heldout)}
        if self.cutoff is not None:
            counts |= {
                "new_users": int((~user_known).sum()),
                "edges_of_new_users": int((~user).sum()),
                "new_items": int((~item_known).sum()),
                "edges_to_new_items": int((~item).sum()),
            }
            return heldout.select(user) if heldout.implicit else heldout, counts
        if self.lookup is None and not heldout.implicit:
            return heldout, counts | {"edges_scored_from_the_prior": int((~(user & item)).sum())}
        scored = heldout.select(user & item)
        counts |= {
            "unknown_items": int((~item_known).sum()),
            "edges_to_unknown_items": int((~item).sum()),
            "users_without_history": int((~user_known).sum()),
            "edges_of_users_without_history": int((item & ~user).sum()),
            "users_without_heldout_edges": len(informed) - scored.n_users,
        }
        return scored, counts


@dataclass(frozen=True)
class LookupHeldout:
    """Hold out whole users, and score them on items that their fold-in cannot see.

    Users go to train with probability `p`. Items go to lookup with probability `p`, and the test
    users' edges to the other items are held out. Every part is a p-sample, and so is distributed
    as a smaller graph of the same kind.
    """

    p: float = 0.8
    name: ClassVar[str] = "lookup-heldout"

    def __post_init__(self) -> None:
        require_fraction("p", self.p)

    def split(self, data: Interactions, seed: int = 0) -> Split:
        data = data.without_times()  # what is held out is no later than the rest
        draws = id_uniforms(data.users, seed, SPLIT_USERS)
        # The training part of a split with this seed has only the low draws. It can be split again.
        if (highest := draws.max(initial=0)) and highest**data.n_users < _NO_COINCIDENCE:
            draws /= highest
        trained = (draws < self.p)[data.user_codes]
        visible = (id_uniforms(data.items, seed, SPLIT_ITEMS) < self.p)[data.item_codes]
        train = data.select(trained)
        candidates = Ids(train.items[id_uniforms(train.items, seed, SPLIT_ITEMS) >= self.p])
        heldout, lookup = data.select(~trained & ~visible), data.select(~trained & visible)
        return Split(train, heldout, lookup, candidates)


@dataclass(frozen=True)
class PerUser:
    """Train on a share `p` of each user's edges and hold out at least one, as Klapuri et al. do.

    Passes stay in train, where they count as exposure.
    """

    p: float = 0.9
    name: ClassVar[str] = "per-user"

    def __post_init__(self) -> None:
        require_fraction("p", self.p)

    def split(self, data: Interactions, seed: int = 0) -> Split:
        data = data.without_times()
        eligible = data.valued
        user = data.user_codes
        draws = np.where(eligible, edge_uniforms(data, seed, SPLIT_EDGES), 1.0)
        order = np.argsort(2.0 * user + draws, kind="stable")
        quota = np.maximum(
            np.floor((1 - self.p) * np.bincount(user, eligible, data.n_users) + 0.500001), 1
        )
        last = order[np.minimum(data.matrix.indptr[:-1] + quota.astype(int), len(data)) - 1]
        held = eligible & (draws <= draws[last][user])
        return Split(data.select(~held), data.select(held))


@dataclass(frozen=True)
class ByTime:
    """Train on all that came before a cutoff, and score what happened in the `horizon` after it.

    The log's last `folds` periods each serve in turn. The default horizon is 14 days, or a tenth
    of a log that is shorter than 140.
    """

    horizon: str | timedelta | None = None
    folds: int = 3
    name: ClassVar[str] = "time"

    def __post_init__(self) -> None:
        require_count("folds", self.folds)
        as_seconds(self.horizon or "1d")

    def splits(self, data: Interactions) -> Iterator[Split]:
        """Yield the folds, the earliest first."""
        data = periods.with_ends(data)
        for back in range(self.folds, 0, -1):
            yield self._fold(data, back)

    def split(self, data: Interactions, seed: int = 0) -> Split:
        """Return the last fold. Nothing in it is random."""
        return self._fold(periods.with_ends(data), 1)

    def _fold(self, data: Interactions, back: int) -> Split:
        first, last = periods.span(data)
        asked = as_seconds(self.horizon) if self.horizon else None
        length, bounds = periods.last_cutoffs(data, asked, back)
        cutoff, end = map(float, bounds[:2])
        if cutoff < first or not length:
            raise TooLittleDataError(
                f"The log covers {in_words(last - first)}, which leaves nothing before its last "
                f"{back} period{'s' * (back > 1)} of {in_words(length)}. Shorten the horizon."
            )
        heldout = periods.between(data, cutoff, end)
        return Split(periods.between(data, -np.inf, cutoff), heldout, cutoff=cutoff)


PROTOCOLS: dict[str, type[LookupHeldout | PerUser | ByTime]] = {
    protocol.name: protocol for protocol in (LookupHeldout, PerUser, ByTime)
}
