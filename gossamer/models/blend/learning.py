"""Learning a blend's combination from users whom its members have not seen."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gossamer import metrics
from gossamer.arrays import Array, joined_columns
from gossamer.inference.validation import LIST_LENGTH, Validation
from gossamer.models.blend import network
from gossamer.models.blend.combination import Combination
from gossamer.models.blend.members import Members, distinct
from gossamer.models.blend.network import Effort
from gossamer.models.blend.signals import SOURCES, Signals, measured, source_of, stacked
from gossamer.threads import each, spans

_LEAD = "knn"  # its lists are the cheapest, and a few times their length hold what the blend lists
# A few items from anywhere teach the network to score the pairs that no shortlist holds.
_SHORTLIST, _RANDOM_ITEMS = 64, 8
# Choosing between sets of signals takes less effort than the final network.
_FINAL, _TRIAL, _PLAIN = Effort(48, 3000), Effort(32, 1000), Effort(0, 1000)
# A few periods show the same items to all users, and a larger network learns those by heart.
_TIMED_FINAL, _TIMED_TRIAL = Effort(12, 300, 4, whitened=False), Effort(12, 300, whitened=False)
# The NMF makes a fold-in several times as slow, so its gain must be clearer than the others'.
_ERRORS_TO_STAY = {"nmf": 2.0}
_LEAST_HITS = 30  # with fewer, nothing can be learned
_LEAST_SLOPE = 0.01  # of the log odds on a lone member's score, which must never reverse its order
_USERS_AT_ONCE = 256


@dataclass(frozen=True, eq=False)
class Examples:
    """Lists to put in order. All but `signals` has a row for each list.

    `signals` has an entry for each place that is `filled`. `relevant` counts the user's heldout
    items, and `members` holds the NDCG of each member's own list.
    """

    signals: Signals
    members: dict[str, Array]
    filled: Array
    hits: Array
    relevant: Array
    user_keys: Array

    @classmethod
    def of(cls, members: Members, check: Validation, seed: int) -> "Examples":
        """Ask `members`, who have folded in the lookup edges, about the hidden items."""
        user, items, seen = check.question()
        lead = "time" if members.time else _LEAD
        lists = {
            name: member.top(user, items, seen, _SHORTLIST if name == lead else LIST_LENGTH).codes
            for name, member in members.rankers.items()
        }
        extra = np.random.default_rng(seed).choice(items, (len(user), _RANDOM_ITEMS))
        codes = distinct(np.hstack([lists[lead], extra]))

        def measure(part: slice) -> Signals:
            rows, places = np.nonzero(codes[part] >= 0)
            found = measured(members, user[part][rows], codes[part][rows, places], list(SOURCES))
            return {name: values.astype(np.float32) for name, values in found.items()}

        relevant = check.heldout.user_degrees
        scores = {
            name: metrics.ndcg(check.hits(listed[:, :LIST_LENGTH]), relevant)
            for name, listed in lists.items()
        }
        signals = joined_columns(each(measure, spans(len(user), _USERS_AT_ONCE)))
        return cls(signals, scores, codes >= 0, check.hits(codes), relevant, check.user_keys)

    @classmethod
    def joined(cls, parts: Sequence["Examples"]) -> "Examples":
        arrays = (
            np.concatenate([getattr(part, name) for part in parts])
            for name in ("filled", "hits", "relevant", "user_keys")
        )
        signals = joined_columns([part.signals for part in parts])
        return cls(signals, joined_columns([part.members for part in parts]), *arrays)

    @cached_property
    def _users(self) -> Array:
        return np.unique(self.user_keys, return_inverse=True)[1]

    @cached_property
    def _scales(self) -> dict[str, float]:
        """Each signal's typical size: it counts as it is below that, and by its logarithm above."""
        sizes = {name: np.abs(values) for name, values in self.signals.items()}
        # Most places may hold next to nothing, as when k-NN reaches few items.
        return {name: max(np.median(x), x.mean() / 100, 1e-12) for name, x in sizes.items()}

    def trained(
        self, names: Sequence[str], places: Array, effort: Effort, seed: int
    ) -> network.Network:
        """Train on some of the places, given as a mask of the shape of `filled`."""
        signals = stacked(self.signals, names)[:, places[self.filled]]
        scales = np.array([self._scales[name] for name in names], np.float32)
        return network.train(signals, scales, self.hits[places & self.filled], effort, seed)

    def best_places(self, scores: Array) -> Array:
        """Return the columns of each list's best places, given a score for each filled one."""
        table = np.full(self.filled.shape, -np.inf)
        table[self.filled] = scores
        return np.argsort(-table, axis=1, kind="stable")[:, :LIST_LENGTH]

    def cross_validated(self, names: Sequence[str], seed: int) -> Array:
        """Return each list's NDCG, under a network that was trained on the other half of users."""
        halves = np.broadcast_to(self._users[:, None] % 2, self.filled.shape)
        signals, scores = stacked(self.signals, names), np.zeros(self.filled.sum())
        effort = _TIMED_TRIAL if "time" in self.members else _TRIAL

        def score(half: int) -> None:
            tested = halves[self.filled] == half
            scores[tested] = self.trained(names, halves != half, effort, seed).log_odds(
                signals[:, tested]
            )

        each(score, range(2))
        return metrics.ndcg(
            np.take_along_axis(self.hits, self.best_places(scores), 1), self.relevant
        )

    def combination(self, names: Sequence[str], lead: str, seed: int) -> Combination:
        effort = _TIMED_FINAL if "time" in self.members else _FINAL
        return Combination(tuple(names), self.trained(names, self.filled, effort, seed), lead)

    def ahead(self, scores: Array, others: Array, errors: float = 1) -> bool:
        """Return whether one NDCG is above another by so many standard `errors`, over users."""
        gains = np.bincount(self._users, scores - others)
        return bool(gains.mean() > errors * gains.std() / np.sqrt(len(gains)))


def pooled(parts: Iterable[Examples]) -> Examples | None:
    """Return all the examples as one, or None if they are too few to learn from."""
    parts = list(parts)
    enough = sum(part.hits.any(axis=1).sum() for part in parts) >= _LEAST_HITS
    return Examples.joined(parts) if enough else None


def learned(examples: Examples, seed: int) -> Combination:
    """Return the cheapest combination that held-out users cannot tell from the best.

    The lead's signals always stay: its shortlist has to be found anyway.
    """
    names, scores = cheapest(examples, [s for s in SOURCES if s not in ("degrees", _LEAD)], seed)
    own = examples.members  # the quickest to serve come first
    best = max(own, key=lambda name: own[name].mean())
    if not examples.ahead(scores, own[best]):
        errors = _ERRORS_TO_STAY.get(best, 1)
        as_good = (name for name in own if not examples.ahead(own[best], own[name], errors))
        return _alone(examples, next(as_good), seed)
    return examples.combination(names, _LEAD, seed)


def cheapest(examples: Examples, optional: Sequence[str], seed: int) -> tuple[list[str], Array]:
    """Drop each `optional` source that adds nothing. Return the signals left, and their NDCGs."""
    names = list(examples.signals)
    full = scores = examples.cross_validated(names, seed)
    for source in optional:
        fewer = [name for name in names if source_of(name) != source]
        if fewer == names:
            continue
        trial = examples.cross_validated(fewer, seed)
        if not examples.ahead(full, trial, _ERRORS_TO_STAY.get(source, 1)):
            names, scores = fewer, trial
    return names, scores


def _alone(examples: Examples, member: str, seed: int) -> Combination:
    """Keep one member's order, and learn only the chance that goes with a score that it lists."""
    names, listed = (f"{member}.score", "degrees.user"), np.zeros_like(examples.filled)
    np.put_along_axis(listed, examples.best_places(examples.signals[names[0]]), True, axis=1)
    fitted = examples.trained(names, listed, _PLAIN, seed)
    rising = np.maximum(fitted.linear, [_LEAST_SLOPE, -np.inf])
    # In float64, scores far below the scale stay apart.
    fitted = replace(fitted, linear=rising, scales=fitted.scales.astype(float))
    return Combination(names, fitted, member)
