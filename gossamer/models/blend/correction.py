"""What a blend adds to its base score, and the one rule for how much of that to keep."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Generic, TypeVar

import numpy as np

from gossamer.arrays import Array
from gossamer.stored import Stored
from gossamer.threads import each

Learner = TypeVar("Learner", bound=Stored)

CLEARLY = 2.0
"""The standard errors that a gain must pass where the usual one is not enough."""

_RARE = 5e-4  # too small a share of the cases to show that their shifts are right


def source_of(signal: str) -> str:
    """Return "knn" for "knn.score"."""
    return signal.partition(".")[0]


def sources_of(signals: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(map(source_of, signals)))


@dataclass(frozen=True, eq=False)
class Correction(Stored, Generic[Learner]):
    """A `share` of what a `learner` makes of some `signals`, held to some `bounds`."""

    signals: tuple[str, ...]
    learner: Learner
    share: float
    bounds: Annotated[Array, 2]

    def kept(self, shifts: Array) -> Array:
        return np.asarray(self.share * np.clip(shifts, *self.bounds))


class Examples(ABC, Generic[Learner]):
    """Cases that the base never saw, on which a correction is learned and judged.

    Attributes
    ----------
    signals : list of str
    user, fold : ndarray, shape (cases,)
        Each case's user and fold, from 0. A fold is some of the users or, if `dated`, a period.
    weights, latest : ndarray, shape (cases,)
        How much each case counts, and whether it is among the very last of a log.
    """

    signals: list[str]
    user: Array
    fold: Array
    weights: Array
    latest: Array
    dated: bool
    shares: tuple[float, ...] = 0.25, 0.5, 0.75, 1.0

    def __init__(self, user_keys: Array, period: Array | None, folds: int) -> None:
        self.user = np.unique(user_keys, return_inverse=True)[1]
        self.weights, self.latest = np.ones(len(user_keys)), np.zeros(len(user_keys), bool)
        self.dated = period is not None and bool(np.ptp(period))
        parts = period if period is not None and self.dated else self.user % folds
        self.fold = np.unique(parts, return_inverse=True)[1]

    @abstractmethod
    def shifts(self, signals: Sequence[str], taught: Array, tested: int) -> Array:
        """Return the shifts of one fold's cases, by a learner of the `taught` folds."""

    @abstractmethod
    def losses(self, shifts: Array) -> Array:
        """Return the loss of each case that is `judged`, given their shifts."""

    @abstractmethod
    def learner(self, signals: Sequence[str]) -> Learner:
        """Return the learner of all cases."""

    @cached_property
    def judged(self) -> Array:
        """The cases, by fold, that a learner can be judged on: all but a log's first period."""
        order = np.argsort(self.fold, kind="stable")
        return np.asarray(order[self.fold[order] >= self.dated])

    def unseen_shifts(self, signals: Sequence[str]) -> Array:
        """Return the `judged` cases' shifts, as learned from other users or earlier periods."""
        folds = np.arange(self.fold.max() + 1)

        def of_fold(fold: int) -> Array:
            return self.shifts(signals, folds[folds < fold if self.dated else folds != fold], fold)

        return np.concatenate(each(of_fold, range(self.dated, len(folds))))

    def sure_gain(
        self, losses: Array, others: Array, errors: float, *, lasting: bool = False
    ) -> float:
        """Return by how much `losses` are below `others`, less so many standard `errors`.

        One user's cases are alike, so the users are the units. For a `lasting` gain so are a
        log's periods, if they differ by more. They are too few to choose between two models.
        """
        gains, variance = (others - losses) * self.weights[self.judged], 0.0
        for units in (self.user, self.fold) if lasting and self.dated else (self.user,):
            totals = np.bincount(units[self.judged], gains)[np.bincount(units[self.judged]) > 0]
            variance = max(variance, totals.var() * len(totals) ** 2 / max(len(totals) - 1, 1))
        return float(gains.sum() - errors * np.sqrt(variance))

    def selected(self, optional: dict[str, float]) -> tuple[list[str], Array]:
        """Drop each source of signals that gains less than its number of standard errors.

        This is backward selection. Returns the signals left, and their `unseen_shifts`.
        """
        signals = self.signals
        shifts = self.unseen_shifts(signals)
        full = self.losses(shifts)
        for source, errors in optional.items():
            fewer = [name for name in signals if source_of(name) != source]
            if 0 < len(fewer) < len(signals):
                trial = self.unseen_shifts(fewer)
                if self.sure_gain(full, self.losses(trial), errors) <= 0:
                    signals, shifts = fewer, trial
        return signals, shifts

    def share(self, shifts: Array, without: Array, errors: float = 1.0) -> float:
        """Return the best share of some shifts, or 0 if none surely beats `without`."""
        trials = {share: self.losses(share * shifts) for share in self.shares}
        trials = {share: one for share, one in trials.items() if not self.outdated(one, without)}
        if all(self.sure_gain(one, without, errors, lasting=True) <= 0 for one in trials.values()):
            return 0.0
        return min(trials, key=lambda share: trials[share] @ self.weights[self.judged])

    def outdated(self, losses: Array, others: Array) -> bool:
        """Whether `losses` are clearly above `others` at the end of a log, whatever came before."""
        gains = ((others - losses) * self.weights[self.judged])[self.latest[self.judged]]
        totals = np.bincount(self.user[self.judged][self.latest[self.judged]], gains)
        return bool(gains.sum() < -CLEARLY * np.linalg.norm(totals))

    def correction(
        self, signals: Sequence[str], shifts: Array, without: Array, errors: float = 1.0
    ) -> Correction[Learner] | None:
        """Return the correction whose `unseen_shifts` these are, if a share is supported."""
        if not (share := self.share(shifts, without, errors)):
            return None
        low, high = np.quantile(shifts, [_RARE, 1 - _RARE])
        bounds = np.array([min(low, 0), max(high, 0)], float)
        return Correction(tuple(signals), self.learner(signals), share, bounds)
