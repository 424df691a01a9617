"""From a blend's odds, which assume that the user comes back, to the chance within any period."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Self

import numpy as np
import scipy

from gossamer.arrays import Array, joined_columns
from gossamer.models.blend.network import Network, TrainingSettings, train
from gossamer.models.blend.signals.recency import RecencyFeatures
from gossamer.stored import Stored

_TRAINING = TrainingSettings(8, 500)  # of the network that says who comes back
_MULTIPLES = np.geomspace(1e-3, 1e3, 241)  # the multiples of a hazard among which one is sought
_PRIOR_HITS = 5.0  # these many hits say that the hazard is constant, which steadies a small log


@dataclass(frozen=True, eq=False)
class HorizonModel(Stored):
    """Who comes back within a period, and how chances grow with the time allowed.

    Attributes
    ----------
    learned_at : float
        The end of the log from which the blend learned, in seconds since 1970.
    activity : Network
        The log odds that a user has any event in the next period, from `RecencyFeatures.users`.
    lengths, hazards : ndarray
        Over a length, in periods, a pair's cumulative hazard is this many times that of one period.
    asked : float or None
        The horizon that was set, which coarse dates can make shorter than a period.
    """

    learned_at: float
    activity: Network
    lengths: Annotated[Array, "measured"]
    hazards: Annotated[Array, "measured"]
    asked: float | None = None

    @classmethod
    def of(
        cls,
        now: float,
        returns: Sequence[tuple[RecencyFeatures, Array]],
        asked: float | None,
        seed: int,
    ) -> Self:
        """Learn who came back in some periods. The hazard is constant until it is `measured`."""
        signals = joined_columns([recency.users for recency, _ in returns])
        scales = np.array([max(row.mean(), 1e-3) / 10 for row in signals.values()], np.float32)
        active = np.concatenate([came for _, came in returns])
        fitted = train(signals, scales, active, _TRAINING, seed)
        return cls(now, fitted, np.ones(1), np.ones(1), asked)

    def measured(self, chances: Array, waits: Array, lengths: Array) -> Self:
        """Fit the hazards to pairs with these `chances` in one period, first met after `waits`."""
        expected = np.array([(1 - (1 - chances) ** multiple).sum() for multiple in _MULTIPLES])

        def multiple(length: float) -> float:
            hits = np.count_nonzero(waits <= length) + _PRIOR_HITS * length
            return float(np.interp(hits, expected + _PRIOR_HITS * _MULTIPLES, _MULTIPLES))

        found = replace(self, lengths=lengths, hazards=np.array(list(map(multiple, lengths))))
        return replace(found, hazards=found.hazards / found._multiple(1))

    def active(self, recency: RecencyFeatures, user: Array) -> Array:
        signals = {name: values[user] for name, values in recency.users.items()}
        return np.asarray(scipy.special.expit(self.activity(signals)))

    def within(self, chances: Array, length: float) -> Array:
        """Turn chances in one period into those in `length` periods."""
        return np.asarray(1 - (1 - chances) ** self._multiple(length))

    def _multiple(self, length: float) -> float:
        known = np.log(self.lengths), np.log(self.hazards)
        # Below the measured lengths the hazard is constant. Above them, it goes on as it ended.
        slope = np.diff(known[1])[-1] / np.diff(known[0])[-1] if len(self.lengths) > 1 else 1.0
        below, above = min(np.log(length) - known[0][0], 0), max(np.log(length) - known[0][-1], 0)
        return float(np.exp(np.interp(np.log(length), *known) + below + min(slope, 1) * above))
