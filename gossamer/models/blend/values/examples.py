"""Held-out values, from which a ridge regression learns how far VBPCA's f was off."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gossamer import metrics
from gossamer.arrays import Array, joined_columns
from gossamer.models.blend.correction import CLEARLY, Correction, Examples
from gossamer.models.blend.ridge import Linear, Moments, Ridge
from gossamer.models.blend.values.scorer import Pairs
from gossamer.models.vbpca.prediction import LatentPrediction

_FOLDS = 5
_LEAST_SD = 1e-3  # a feature that varies less is not blown up to an sd of 1
_LEAST_NOISE = 1e-9
_RARE_SHARE = 0.02  # of the cases: too few to learn about lower degrees from
# Fisher scoring. On few and correlated cases a whole step overshoots, and the next one diverges.
_MOST_STEPS, _LONGEST_STEP, _SHORTEST_STEP = 3, 1.0, 0.05  # as root mean squares of the shifts
# The evidence takes cases for independent, so one burst of downvotes would unbind the weights.
_LEAST_DATED_PENALTY = 50.0
# The correlation of one vertex's errors in a period. Without it, one new film could set a trend.
_INTRACLASS = 0.05
_LATEST_SHARE = 0.125  # of the last period
_PRIOR_CASES = 20  # which say that a correction explains nothing


class Cases(NamedTuple):
    """One holdout's `pairs` with their `values`, their users' keys, and each source's features.

    `peers` counts the holdout's cases of each case's user, and those of its item.
    """

    pairs: Pairs
    values: Array
    user_keys: Array
    peers: Array
    features: dict[str, Array]


class ValueExamples(Examples[Ridge]):
    """The cases of some holdouts, which may be `dated`.

    The regression is a quasi-likelihood, which needs only the mean and the sd of `predict`, and so
    serves every likelihood. Its last expansion is kept by fold, so that a trial is one solve.
    """

    def __init__(self, parts: Sequence[Cases], *, dated: bool = False) -> None:
        period = np.repeat(np.arange(len(parts)), [len(part.values) for part in parts])
        keys = np.concatenate([part.user_keys for part in parts])
        super().__init__(keys, period if dated else None, _FOLDS)
        if dated:
            self.weights /= 1 + _INTRACLASS * np.concatenate([part.peers for part in parts])
            age = parts[-1].pairs.age
            self.latest[-len(age) :] = age <= np.quantile(age, _LATEST_SHARE)
        self._parts, self._ends = parts, np.cumsum(np.bincount(period))
        self._values = np.concatenate([part.values for part in parts])
        self._earlier = np.concatenate([part.pairs.prediction.shift for part in parts])
        self._sd = np.maximum(self._predicted(0)["sd"], 1e-12)
        self._quadratic = parts[0].pairs.prediction.likelihood.quadratic
        self.signals = list(parts[0].features)
        self._source = np.repeat(self.signals, [x.shape[1] for x in parts[0].features.values()])

        # The features of a fold lie together.
        self._order = np.argsort(self.fold, kind="stable")
        ends = np.cumsum([0, *np.bincount(self.fold)])
        self._blocks = list(map(slice, ends, ends[1:]))
        self._features = np.empty((len(self.fold), len(self._source)), np.float32)
        for part, rows in zip(parts, np.split(np.argsort(self._order), self._ends), strict=False):
            self._features[rows] = np.hstack(list(part.features.values()))
        self._standardise()

    def _standardise(self) -> None:
        features = self._features
        self._low, self._high = features.min(axis=0), features.max(axis=0)
        varies = self._high > self._low  # what does not vary serves as an intercept
        self._center = (features.mean(axis=0, dtype=float) * varies).astype(np.float32)
        features -= self._center
        sds = np.sqrt(np.einsum("ck,ck->k", features, features) / len(features))
        self._sds = np.maximum(sds, _LEAST_SD)
        features /= self._sds

    def _shifted(self, shifts: Array | float) -> list[LatentPrediction]:
        each_part = zip(self._parts, np.split(self._earlier + shifts, self._ends), strict=False)
        return [replace(part.pairs.prediction, shift=shift) for part, shift in each_part]

    def _predicted(self, shifts: Array | float) -> dict[str, Array]:
        return joined_columns([one.columns() for one in self._shifted(shifts)])

    def _regress(self, shifts: Array) -> None:
        """Expand the quasi-likelihood about some shifts."""
        now, shifted = self._predicted(shifts), self._shifted(shifts)
        slopes = np.concatenate([one.slopes() for one in shifted])
        weights = self.weights * (slopes / np.maximum(now["sd"], 1e-12)) ** 2
        # A vote's variance follows from its mean. Where the votes can be told apart almost without
        # fail, an estimate of it would fall to nothing, and let the weights grow without end.
        least_noise = _LEAST_NOISE if self._quadratic else 1.0
        if self._quadratic:
            weights = weights / (weights.sum() + 1e-300) * len(weights)
        errors = np.concatenate(
            [one.latent_errors(part.values) for one, part in zip(shifted, self._parts, strict=True)]
        )
        target = shifts + np.where(np.isnan(errors), (self._values - now["mean"]) / slopes, errors)
        given = self._features, target[self._order], weights[self._order]
        self._moments = [Moments.of(*(x[at] for x in given)) for at in self._blocks]
        penalty = sum(self._moments[1:], self._moments[0]).penalty(least_noise)
        self._penalty = max(penalty, _LEAST_DATED_PENALTY * self.dated)

    def _weights(self, signals: Sequence[str], folds: Iterable[int]) -> Array:
        """Return the weights, as learned from some folds."""
        first, *others = (self._moments[fold] for fold in folds)
        return sum(others, first).weights(np.isin(self._source, signals), self._penalty)

    def _linear(self, weights: Array, folds: Iterable[int]) -> Array:
        """Return the shifts of some folds' cases, and 0 for the others."""
        shifts = np.zeros(len(self._order))
        for rows in (self._blocks[fold] for fold in folds):
            shifts[self._order[rows]] = self._features[rows] @ weights
        return shifts

    def shifts(self, signals: Sequence[str], taught: Array, tested: int) -> Array:
        return np.asarray(
            self._linear(self._weights(signals, taught), [tested])[self.fold == tested]
        )

    def losses(self, shifts: Array) -> Array:
        """The log loss of votes, or else the squared error in the base's sds."""
        every = np.zeros(len(self._values))
        every[self.judged] = shifts
        if "probability" in (predicted := self._predicted(every)):
            return metrics.surprises(self._values, predicted["probability"])[self.judged]
        return np.asarray(((self._values - predicted["mean"]) / self._sd)[self.judged] ** 2)

    def learner(self, signals: Sequence[str]) -> Ridge:
        weights = self._weights(signals, range(len(self._blocks))) / self._sds
        arrays = self._low, self._high, self._center, weights
        parts = {name: Linear(*(x[self._source == name] for x in arrays)) for name in signals}
        degrees = np.concatenate([part.pairs.degrees for part in self._parts])
        return Ridge(parts, np.quantile(degrees, _RARE_SHARE, axis=0), 1.0)

    def keep(self, shifts: Array, errors: float = CLEARLY) -> float:
        """Add the share of some shifts that these cases support to the base, and return it."""
        share = self.share(shifts[self.judged], self.losses(0 * shifts[self.judged]), errors)
        self._earlier += share * shifts
        return share

    def keep_lasting(self) -> float:
        """Do as `keep` for the earlier corrections. They stay whole if no case had any."""
        earlier, self._earlier = self._earlier, 0 * self._earlier
        return self.keep(earlier, errors=0) if earlier.any() else 1.0

    def learned(self, optional: Sequence[str] = ()) -> Correction[Ridge] | None:
        """Return the correction that the cases support, without any source that adds nothing."""
        shifts, folds = np.zeros(len(self._values)), range(len(self._blocks))
        self._regress(shifts)
        for _ in range(0 if self._quadratic else _MOST_STEPS):
            step = self._linear(self._weights(self.signals, folds), folds) - shifts
            if (size := np.mean(step**2) ** 0.5) < _SHORTEST_STEP:
                break
            shifts += step / max(size / _LONGEST_STEP, 1)
            self._regress(shifts)

        signals, shifts = self.selected(dict.fromkeys(optional, 1.0))
        found = self.correction(signals, shifts, before := self.losses(0 * shifts))
        if found is None or not self._quadratic:
            return found
        left, whole = (
            float(losses.sum() + _PRIOR_CASES * before.mean())
            for losses in (self.losses(found.share * shifts), before)
        )
        return replace(found, learner=replace(found.learner, unexplained=min(left / whole, 1.0)))
