"""The evaluation protocols."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property
from typing import Any, ClassVar, get_args

import numpy as np

from gossamer.arrays import Array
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
    """Data to fit on, and edges to score. For `compare`, each part may be a frame or a file.

    Attributes
    ----------
    train : Interactions
    heldout : Interactions
        The edges to score.
    lookup : Interactions or None
        What may be known of the test users, beside what `train` has.
    candidates : Ids or None
        The items that are hidden during fold-in, and ranked afterwards. None ranks all items.
    cutoff : float or None
        In a split by time, when `train` ends, in seconds since 1970.
    item_covariates : frame or path, optional
        For the models that take them. They can then list items that `train` lacks.
    """

    train: Interactions
    heldout: Interactions
    lookup: Interactions | None = None
    candidates: Ids | None = None
    cutoff: float | None = None
    item_covariates: Any = None

    def thinned(self, p: float, seed: int = 0) -> "Split":
        """Keep each training edge with probability `p`."""
        train, candidates = thin(self.train, p, seed), self.candidates
        if candidates is not None:
            candidates = Ids(candidates[train.items.codes(candidates) >= 0])
        return replace(self, train=train, candidates=candidates)

    def scorable(self) -> tuple[Interactions, dict[str, int]]:
        """Return the heldout edges of the main scores, and counts of what those leave out.

        Without a lookup, votes and ratings of unknown users or items are scored from the prior, as
        the paper does; their number is among the counts.
        """
        heldout, informed = self.heldout.without_passes(), self._informed
        user_known = informed.codes(heldout.users) >= 0
        item_known = self.train.items.codes(heldout.items) >= 0
        user, item = user_known[heldout.user_codes], item_known[heldout.item_codes]
        counts = {"passes": len(self.heldout) - len(heldout)}
        counted = self._counted(heldout)
        scored = heldout if self._from_prior else heldout.select(user & counted[heldout.item_codes])
        if self.cutoff is not None:
            return scored, counts | {
                "new_users": int((~user_known).sum()),
                "edges_of_new_users": int((~user).sum()),
                "new_items": int((~item_known).sum()),
                "edges_to_new_items": int((~item).sum()),
            }
        if self._from_prior:
            return scored, counts | {"edges_scored_from_the_prior": int((~(user & item)).sum())}
        item = counted[heldout.item_codes]
        return scored, counts | {
            "unknown_items": int((~counted).sum()),
            "edges_to_unknown_items": int((~item).sum()),
            "users_without_history": int((~user_known).sum()),
            "edges_of_users_without_history": int((item & ~user).sum()),
            "users_without_heldout_edges": len(informed) - scored.n_users,
        }

    def of_new_users(self) -> Interactions:
        """Return the heldout edges of the users without a history, who are a group of their own."""
        heldout = self.heldout.without_passes()
        new = self._informed.codes(heldout.users) < 0
        return heldout.select(new[heldout.user_codes] & self._counted(heldout)[heldout.item_codes])

    @property
    def _from_prior(self) -> bool:
        return self.lookup is None and not self.heldout.implicit

    @cached_property
    def _informed(self) -> Ids:
        """The users who have a history: in lookup, or in train if they are also held out."""
        users = self.train.users[self.train.user_degrees > 0]
        if (lookup := self.lookup) is None:
            return Ids(users)
        known_items = self.train.items.codes(lookup.items) >= 0
        returning = users[self.heldout.users.codes(users) >= 0]
        told = lookup.select(known_items[lookup.item_codes]).users
        return told.joined(returning)[0] if len(returning) else told

    def _counted(self, heldout: Interactions) -> Array:
        """Return which items are scored. In what comes next, one that no model knows is a miss."""
        known = self.train.items.codes(heldout.items) >= 0
        if self.candidates is not None:
            known |= self.candidates.codes(heldout.items) >= 0
        later = self.heldout.events is not None and self.candidates is None
        return np.asarray(known | later | self._from_prior)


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


@dataclass(frozen=True)
class LeaveLastOut:
    """Hold out each user's last event, or their last basket where rows share a time.

    A user who has only one stays in train.
    """

    name: ClassVar[str] = "leave-last-out"

    def split(self, data: Interactions, seed: int = 0) -> Split:
        return Split(*periods.last_events(data))


AnyProtocol = LookupHeldout | PerUser | ByTime | LeaveLastOut
PROTOCOLS: dict[str, type[AnyProtocol]] = {one.name: one for one in get_args(AnyProtocol)}
