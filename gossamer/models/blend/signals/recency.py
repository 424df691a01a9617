"""What the times of a log say of each user, and of their own items."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gossamer.arrays import Array
from gossamer.data import Interactions
from gossamer.data.events import DAY
from gossamer.inference.graph import Edges
from gossamer.inference.recency import HALF_LIVES, Recency
from gossamer.stored import Stored

SHORT, MEDIUM, LONG = 1, 3, 4  # the half-lives that serve where there is room for only a few
_PRIOR_DAYS = 0.5  # on which the user met nothing, when an item's share of their days is taken


@dataclass(frozen=True, eq=False)
class RecencyFeatures(Stored):
    """The users of `seen` as of `now`. Times are counted in periods of `horizon` seconds."""

    seen: Interactions
    now: float
    horizon: float

    @cached_property
    def visits(self) -> Recency:
        return Recency.of(self.seen, self.now, self.horizon * HALF_LIVES)

    @cached_property
    def days(self) -> tuple[Array, Array]:
        """Each day on which a user was active, in order: the user, and the days before `now`."""
        visits = self.seen.visits
        back = (np.maximum(self.now - visits.time, 0) // DAY).astype(np.int64)
        keys = np.unique(self.seen.user_codes[visits.edge].astype(np.int64) << 32 | back)
        return keys >> 32, keys & (2**32 - 1)

    def _active_days(self, half_life: int) -> Array:
        user, back = self.days
        weights = np.exp2(-(back + 0.5) * DAY / self.visits.half_lives[half_life])
        return np.bincount(user, weights, self.seen.n_users)

    def by_user(self, terms: Array) -> Array:
        return np.bincount(self.seen.user_codes, terms, self.seen.n_users)

    @cached_property
    def users(self) -> dict[str, Array]:
        """How much each user has done, how lately, and how much of it again."""
        seen, (user, back) = self.seen, self.days
        idle, tenure = np.full(seen.n_users, np.inf), np.zeros(seen.n_users)
        np.minimum.at(idle, seen.user_codes, self.visits.age)
        np.maximum.at(tenure, user, back * DAY)
        visits = np.bincount(seen.user_codes[seen.visits.edge], minlength=seen.n_users)
        traits = {
            "idle": np.where(np.isfinite(idle), idle, 0) / self.horizon,
            "tenure": tenure / self.horizon,
            "items": seen.user_degrees,
            "repeats": (visits - seen.user_degrees) / (visits + 1),
        }
        for at in (SHORT, MEDIUM, LONG):
            traits[f"visits {at}"] = self.by_user(self.visits.counts[at])
            traits[f"days {at}"] = self._active_days(at)
        return traits

    @cached_property
    def own(self) -> dict[str, Array]:
        """For each edge: its faded visits, and how they stand to the user's days."""
        owner, (user, back), recency = self.seen.user_codes, self.days, self.visits
        last = owner.astype(np.int64) << 32 | (recency.age // DAY).astype(np.int64)
        missed = np.searchsorted(user << 32 | back, last) - np.searchsorted(user, owner)
        traits = {f"visits {at}": recency.counts[at] for at in range(SHORT + 1, len(HALF_LIVES))}
        for at in (MEDIUM, LONG):
            days = self._active_days(at)[owner] + _PRIOR_DAYS
            traits[f"days {at}"] = recency.counts[at] / days
        return traits | {
            "lately": self.horizon / (self.horizon + recency.age),
            "last days": 1 / (1 + missed),
            "share": self.histories[1].values,
        }

    @cached_property
    def histories(self) -> list[Edges]:
        """Each user's items as shares of their visits, of late and over the longer run."""
        # A little of the longest memory keeps the order of a history whose visits are all old.
        counts = self.visits.counts.astype(float)
        faded = (counts[at] + 1e-6 * counts[-1] + 1e-30 for at in (SHORT, LONG))
        shares = (one / self.by_user(one)[self.seen.user_codes] for one in faded)
        return [Edges.of(self.seen.matrix, one) for one in shares]
