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
from gossamer.threads import each

_FOLDS = 5
_LEAST_SD = 1e-3  # a feature that varies less is not blown up to an sd of 1
_LEAST_NOISE = 1e-9
_RARE_SHARE = 0.02  # of the cases: too few to learn about lower degrees from
# Fisher scoring. On few and correlated cases a whole step overshoots, and the next one diverges.
_MOST_STEPS, _LONGEST_STEP, _SHORTEST_STEP = 3, 1.0, 0.05  # as root mean squares of the shifts
# One column's few cases leave the evidence level, so there the prior must expect some gain.
_MOST_PENALTY, _MOST_COLUMN_PENALTY = 1e7, 500.0
# The evidence takes cases for independent, so one burst of downvotes would unbind the weights.
_LEAST_DATED_PENALTY = 50.0
# The correlation of one vertex's errors in a period. Without it, one new film could set a trend.
_INTRACLASS = 0.05
_LATEST_SHARE = 0.125  # of the last period
_PRIOR_CASES = 20  # which say that a correction explains nothing of a column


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
    """The cases of some holdouts, which may be `dated`. With `columns`, each has its own weights.

    The regression is a quasi-likelihood, which needs only the mean and the sd of `predict`, and so
    serves every likelihood. Its last expansion is kept by fold, so that a trial is one solve.
    """

    def __init__(self, parts: Sequence[Cases], *, dated: bool = False, columns: int = 0) -> None:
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
        self._group = np.concatenate([part.pairs.prediction.item for part in parts]) * bool(columns)
        self._sd = np.maximum(self._predicted(0)["sd"], 1e-12)
        self._quadratic = parts[0].pairs.prediction.likelihood.quadratic
        self.signals = list(parts[0].features)
        self._source = np.repeat(self.signals, [x.shape[1] for x in parts[0].features.values()])

        # The features of a group and a fold lie together.
        folds = self.fold.max() + 1
        self._order = np.argsort(block := self._group * folds + self.fold, kind="stable")
        ends = np.searchsorted(block[self._order], np.arange(max(columns, 1) * folds + 1))
        self._blocks = np.reshape(list(map(slice, ends, ends[1:])), (-1, folds))
        self._features = np.empty((len(block), len(self._source)), np.float32)
        for part, rows in zip(parts, np.split(np.argsort(self._order), self._ends), strict=False):
            self._features[rows] = np.hstack(list(part.features.values()))
        self._standardise(scale=not columns)

    def _standardise(self, *, scale: bool) -> None:
        features = self._features
        self._low, self._high = features.min(axis=0), features.max(axis=0)
        varies = self._high > self._low  # what does not vary serves as an intercept
        self._center = np.zeros((len(self._blocks), len(varies)), np.float32)
        for center, blocks in zip(self._center, self._blocks, strict=True):
            if len(own := features[blocks[0].start : blocks[-1].stop]):
                center[:] = own.mean(axis=0, dtype=float) * varies
                own -= center
        sds = np.sqrt(np.einsum("ck,ck->k", features, features) / len(features))
        self._sds = np.maximum(sds, _LEAST_SD) if scale else np.ones_like(sds)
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
            totals = np.bincount(self._group, weights) + 1e-300  # a constant column has no weight
            weights = weights / totals[self._group] * np.bincount(self._group)[self._group]
        errors = np.concatenate(
            [one.latent_errors(part.values) for one, part in zip(shifted, self._parts, strict=True)]
        )
        target = shifts + np.where(np.isnan(errors), (self._values - now["mean"]) / slopes, errors)
        given = self._features, target[self._order], weights[self._order]
        self._moments = each(
            lambda blocks: [Moments.of(*(x[at] for x in given)) for at in blocks],
            list(self._blocks),
        )
        most = _MOST_COLUMN_PENALTY if len(self._blocks) > 1 else _MOST_PENALTY
        found = each(
            lambda parts: sum(parts[1:], parts[0]).penalty(most, least_noise), self._moments
        )
        self._penalties = np.maximum(found, _LEAST_DATED_PENALTY * self.dated)

    def _weights(self, signals: Sequence[str], folds: Iterable[int]) -> list[Array]:
        """Return each group's weights, as learned from some folds."""
        used = np.isin(self._source, signals)
        chosen = ([parts[fold] for fold in folds] for parts in self._moments)
        return [
            sum(parts[1:], parts[0]).weights(used, penalty)
            for parts, penalty in zip(chosen, self._penalties, strict=True)
        ]

    def _linear(self, weights: list[Array], folds: Sequence[int]) -> Array:
        """Return the shifts of some folds' cases, and 0 for the others."""
        shifts = np.zeros(len(self._order))
        for blocks, own in zip(self._blocks[:, list(folds)], weights, strict=True):
            for rows in blocks:
                shifts[self._order[rows]] = self._features[rows] @ own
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
        weights = np.array(self._weights(signals, range(self._blocks.shape[1]))) / self._sds
        arrays = self._low, self._high, self._center, weights
        parts = {name: Linear(*(x[..., self._source == name] for x in arrays)) for name in signals}
        degrees = np.concatenate([part.pairs.degrees for part in self._parts])
        return Ridge(parts, np.quantile(degrees, _RARE_SHARE, axis=0), np.ones(len(weights)))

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
        shifts, folds = np.zeros(len(self._values)), range(self._blocks.shape[1])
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
            np.bincount(self._group[self.judged], losses, len(self._blocks))
            + _PRIOR_CASES * before.mean()
            for losses in (self.losses(found.share * shifts), before)
        )
        return replace(
            found, learner=replace(found.learner, unexplained=np.minimum(left / whole, 1))
        )
