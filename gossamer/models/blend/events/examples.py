"""Held-out lists, from which a network learns how to put the lead's shortlist in order."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gossamer import metrics
from gossamer.arrays import Array, joined_columns
from gossamer.inference.validation import LIST_LENGTH, Validation
from gossamer.models.blend.correction import Examples
from gossamer.models.blend.events.members import Members, distinct
from gossamer.models.blend.network import Network, Signals, TrainingSettings, train
from gossamer.threads import each, spans

# A few items from anywhere teach the network to score the pairs that no shortlist holds.
_SHORTLIST, _NEXT_SHORTLIST, _RANDOM_ITEMS = 64, 100, 8
# Choosing between sets of signals takes less training than the final network.
_FINAL, _TRIAL, _PLAIN = (
    TrainingSettings(48, 1000),
    TrainingSettings(32, 400),
    TrainingSettings(0, 400),
)
_NEXT_FINAL = TrainingSettings(32, 2000, networks=4)
# A few periods show the same items to all users, and a larger network learns those by heart.
_TIMED_TRIAL = TrainingSettings(12, 300, whitened=False)
_TIMED_FINAL = _TIMED_TRIAL._replace(networks=4)
_LEAST_SLOPE = 0.01  # of the log odds on a lone member's score, which must never reverse its order
_USERS_AT_ONCE, _FOLDS = 256, 2


class Shortlists(NamedTuple):
    """One holdout's lists. All but `signals` has a row for each list.

    `signals` has an entry for each place that is `filled`. `relevant` counts the user's heldout
    items, and `members` holds the NDCG of each member's own list. A learner is `taught` all the
    hits and a `share` of the misses, and of a list without a hit no other place is filled.
    """

    signals: Signals
    members: dict[str, Array]
    filled: Array
    hits: Array
    relevant: Array
    user_keys: Array
    taught: Array
    share: float

    @classmethod
    def of(
        cls, members: Members, check: Validation, seed: int, sources: list[str], share: float = 1.0
    ) -> "Shortlists":
        """Ask some `sources` of `members`, who know the lookup edges, about the hidden items."""
        (user, items, seen), rng = check.question(), np.random.default_rng(seed)
        depth = {members.lead: _NEXT_SHORTLIST if members.lead == "order" else _SHORTLIST}
        lists = {
            name: one.top(user, items, seen, depth.get(name, LIST_LENGTH)).codes
            for name, one in members.rankers.items()
            if name in sources
        }
        extra = rng.choice(items, (len(user), _RANDOM_ITEMS))
        others = [lists["filter"]] if members.lead == "order" and "filter" in lists else []
        codes = distinct(np.hstack([lists[members.lead], *others, extra]))
        hits, relevant = check.hits(codes), check.heldout.user_degrees
        taught = hits | (rng.random(codes.shape) < share)
        codes[~(taught | hits.any(axis=1, keepdims=True))] = -1

        def measure(part: slice) -> Signals:
            rows, places = np.nonzero(codes[part] >= 0)
            found = members.measured(user[part][rows], codes[part][rows, places], sources)
            return {name: values.astype(np.float32) for name, values in found.items()}

        scores = {
            name: metrics.ndcg(check.hits(listed[:, :LIST_LENGTH]), relevant)
            for name, listed in lists.items()
        }
        signals = joined_columns(each(measure, spans(len(user), _USERS_AT_ONCE)))
        return cls(signals, scores, codes >= 0, hits, relevant, check.user_keys, taught, share)


class ListExamples(Examples[Network]):
    """A case is a list, its shifts have a column for each place, and its loss is minus its NDCG."""

    shares = (1.0,)  # the chances of a part of the network would not be calibrated

    def __init__(self, parts: Sequence[Shortlists], lead: str, seed: int) -> None:
        self._filled, self._hits, self._relevant, keys, self._taught = (
            np.concatenate([part[at] for part in parts]) for at in range(2, 7)
        )
        self._share = parts[0].share
        self._timed, self.lead, self._seed = lead == "time", lead, seed
        period = np.repeat(np.arange(len(parts)), [len(part.filled) for part in parts])
        super().__init__(keys, period if self._timed else None, _FOLDS)
        self._values = joined_columns([part.signals for part in parts])
        self.signals = list(self._values)
        own = joined_columns([part.members for part in parts])
        self.base = self.alone(lead)
        self._offsets = self._table(self.base(self._values))
        self.members = {name: -scores[self.judged] for name, scores in own.items()}

    @cached_property
    def _scales(self) -> dict[str, float]:
        """Each signal's typical size: it counts as it is below that, and by its logarithm above."""
        sizes = {name: np.abs(values) for name, values in self._values.items()}
        # Most places may hold next to nothing, as when k-NN reaches few items.
        return {name: max(np.median(x), x.mean() / 100, 1e-12) for name, x in sizes.items()}

    def _at(self, signals: Sequence[str], places: Array) -> Signals:
        chosen = places[self._filled]
        return {name: self._values[name][chosen] for name in signals}

    def _trained(
        self, signals: Sequence[str], places: Array, settings: TrainingSettings
    ) -> Network:
        places = places & self._filled & self._taught
        scales = np.array([self._scales[name] for name in signals], np.float32)
        given = self._at(signals, places), scales, self._hits[places]
        network = train(*given, settings, self._seed)
        return replace(network, bias=network.bias + np.log(self._share))

    def _table(self, values: Array) -> Array:
        table = np.full(self._filled.shape, -np.inf)
        table[self._filled] = values
        return table

    def alone(self, member: str) -> Network:
        """Keep one member's order, and learn only the chance that goes with its scores."""
        signals, listed = (f"{member}.score", "degrees.user"), np.zeros_like(self._filled)
        np.put_along_axis(listed, _best(self._table(self._values[signals[0]])), True, axis=1)
        fitted = self._trained(signals, listed | (self._share < 1), _PLAIN)
        rising = np.maximum(fitted.linear, [_LEAST_SLOPE, -np.inf])
        # In float64, scores far below the scale stay apart.
        return replace(fitted, linear=rising, scales=fitted.scales.astype(float))

    def shifts(self, signals: Sequence[str], taught: Array, tested: int) -> Array:
        places, settings = (
            np.isin(self.fold, taught)[:, None],
            _TIMED_TRIAL if self._timed else _TRIAL,
        )
        network = self._trained(signals, places, settings).less(self.base)
        places, shifts = self._filled & (self.fold == tested)[:, None], np.zeros(self._filled.shape)
        shifts[places] = network(self._at(signals, places))
        return np.asarray(shifts[self.fold == tested])

    def losses(self, shifts: Array) -> Array:
        best = _best(self._offsets[self.judged] + shifts)
        hits = np.take_along_axis(self._hits[self.judged], best, 1)
        return -metrics.ndcg(hits, self._relevant[self.judged])

    def learner(self, signals: Sequence[str]) -> Network:
        settings = {"time": _TIMED_FINAL, "order": _NEXT_FINAL}.get(self.lead, _FINAL)
        return self._trained(signals, self._filled, settings).less(self.base)


def _best(scores: Array) -> Array:
    """Return the columns of each list's best places."""
    return np.argsort(-scores, axis=1, kind="stable")[:, :LIST_LENGTH]
