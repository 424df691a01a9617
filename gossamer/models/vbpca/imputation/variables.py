"""A table's columns as the variables of a sequence of regressions.

Each has Gaussian latent values, which a regression on the earlier variables predicts, and
features, by which it predicts the later ones.
"""

from abc import ABC, abstractmethod

import numpy as np

from gossamer.arrays import Array
from gossamer.models.likelihoods.base import ValueSummary
from gossamer.models.likelihoods.censored import FAR, truncated_normal, upper_tails
from gossamer.models.likelihoods.columns import from_latent, to_latent
from gossamer.models.likelihoods.table import Table

_MINOR = 0.3  # the scale of a feature that only bends a straight relation
_EM_STEPS = 8
_TAIL_REACH = 3  # mean excesses; one in twenty values beyond the furthest known one goes further
_ANY = ValueSummary("ratings", 1, 0.0, 1.0, np.zeros(0))


class Variable(ABC):
    """`values` has a number for each row, with the present draws in the `gaps`."""

    noise: float | None = None
    """The variance of the noise, if the values cannot tell it."""

    def __init__(self, values: Array, gaps: Array) -> None:
        self.values = values.astype(float)
        self.gaps, self.known = np.flatnonzero(gaps), np.flatnonzero(~gaps)

    @abstractmethod
    def features(self, values: Array) -> Array:
        """Return the shape (values, features), at a scale of about 1."""

    @abstractmethod
    def first_latents(self) -> Array:
        """Return latent values that give `values`, shape (rows, width)."""

    @abstractmethod
    def decoded(self, latent: Array) -> Array:
        """Return the values that some latent ones give, and NaN for one that cannot be."""

    @abstractmethod
    def redraw(self, latent: Array, mean: Array, sd: float, rng: np.random.Generator) -> None:
        """Draw in place the latent values of the known cells that do not give theirs away."""


class Label(Variable):
    """The label whose latent value is the highest: a multinomial probit.

    Values count from 0. The value `count` stands for any rare label, and fills no gap.
    """

    noise = 0.25

    def __init__(self, values: Array, gaps: Array, count: int) -> None:
        super().__init__(values, gaps)
        self.count, self._labels = count, np.arange(max(count, values.max() + 1))

    def features(self, values: Array) -> Array:
        return np.asarray(values[:, None] == self._labels, float)

    def first_latents(self) -> Array:
        return self.features(self.values) - 1 / len(self._labels)

    def decoded(self, latent: Array) -> Array:
        labels = latent.argmax(axis=1)
        return np.where(labels < self.count, labels, np.nan)

    def redraw(self, latent: Array, mean: Array, sd: float, rng: np.random.Generator) -> None:
        rows, label = self.known, self.values[self.known].astype(int)
        uniforms, own = rng.random((len(rows), latent.shape[1])), (np.arange(len(rows)), label)
        others = truncated_normal(mean[rows], sd, -FAR, latent[rows, label][:, None], uniforms)
        others[own] = -FAR
        highest = others.max(axis=1)
        others[own] = truncated_normal(mean[rows, label], sd, highest, FAR, uniforms[own])
        latent[rows] = others


class Number(Variable):
    """A measurement, or an ordered level.

    Its `scales` are the column as it is, and on its curve if it has one. Later variables may depend
    on it through both. Its own noise is Gaussian on the one that is in use.
    """

    def __init__(self, values: Array, gaps: Array) -> None:
        super().__init__(values, gaps)
        known = self.values[self.known]
        self._center, self._sd = known.mean(), known.std()
        self._reached = known.min(), known.max()
        line, curve = (Table.of([known], _ANY, curved=curved) for curved in (False, True))
        self.curved = not np.array_equal(line.columns.curve, curve.columns.curve)
        self.scales = [line, curve][: 1 + self.curved]
        self.levels = np.unique(known) if line.columns.ordered[0] else np.zeros(0)
        self.noise = 0.5 if len(self.levels) == 2 else None
        self._support = np.array([-np.inf, np.inf])
        self.use(line)
        self.values[self.gaps] = self._for(self.gaps).decoded(self.first_latents()[self.gaps, 0])

    def use(self, scale: Table) -> None:
        self._scale = scale
        self._censored = self._ranges(self.known)
        # An end is a limit at which values pile up only if the column has reached it.
        self._beyond = np.setdiff1d(scale.columns.levels[0, [0, -1]], self._reached)

    def limit_tails(self, typical: Array) -> None:
        """Keep later draws on a curve near the known values and the gaps' `typical` ones.

        The curve is fitted to the bulk, and can stretch a tail far more than its cells do. So each
        tail is judged by the mean excess of its own few values, as in Hill's estimator.
        """
        if self._scale is not self.scales[0]:
            curve = self._scale.columns.curve[0]
            latent = to_latent(curve, np.unique(typical))[0]
            few = int(np.sqrt(len(latent)))
            excess = latent[:few].mean() - latent[few], latent[-few:].mean() - latent[-few - 1]
            self._support = from_latent(curve, latent[[0, -1]] + _TAIL_REACH * np.array(excess))

    def _for(self, values: Array, scale: Table | None = None) -> Table:
        return (scale or self._scale).at(np.zeros(len(values), int))

    def _ranges(self, rows: Array) -> tuple[Array, Array, Array]:
        """Return those of some rows whose value stands for a range, and the ranges' ends."""
        ranges, ends = self._for(rows).placed(self.values[rows])[0], self._scale.ends
        censored = ranges >= 0
        return rows[censored], ends[ranges[censored]], ends[ranges[censored] + 1]

    def features(self, values: Array) -> Array:
        parts = [(values - self._center) / self._sd]
        if self.curved:
            parts.append(self._for(values, self.scales[1]).placed(values)[1])
        return np.column_stack(parts + [_MINOR * (values == one) for one in self.levels[1:-1]])

    def first_latents(self) -> Array:
        return self._for(self.values).typical_latents(self.values)[:, None]

    def decoded(self, latent: Array) -> Array:
        values = self._for(latent).decoded(latent[:, 0])
        outside = (values < self._support[0]) | (values > self._support[1])
        return np.where(outside | (values[:, None] == self._beyond).any(axis=1), np.nan, values)

    def redraw(self, latent: Array, mean: Array, sd: float, rng: np.random.Generator) -> None:
        rows, low, high = self._censored
        if len(rows):
            latent[rows, 0] = truncated_normal(mean[rows, 0], sd, low, high, rng.random(len(rows)))

    def evidence(self, design: Array, scale: Table, judged: Array) -> float:
        """Take up a scale. Return the `judged` rows' log likelihood at their best regression."""
        self.use(scale)
        design, latent = design[judged], self.first_latents()[judged, 0]
        censored, *ends = self._ranges(judged)
        rows = np.searchsorted(judged, censored)
        gram, spread = design.T @ design + np.eye(design.shape[1]), np.zeros(len(latent))
        for _ in range(_EM_STEPS if len(rows) else 1):
            mean = design @ np.linalg.solve(gram, latent @ design)
            sd = np.sqrt(np.mean((latent - mean) ** 2 + spread) + 1e-6)
            low, high = ((end - mean[rows]) / sd for end in ends)
            _, tail, share = upper_tails(low, high)
            chances = tail + np.log(share)
            at_low, at_high = np.exp(-np.square([low, high]) / 2 - chances) / np.sqrt(2 * np.pi)
            latent[rows] = mean[rows] + sd * (at_low - at_high)
            spread[rows] = sd**2 * (1 + low * at_low - high * at_high - (at_low - at_high) ** 2)
        terms = self._for(latent).placed(self.values[judged])[2]
        terms -= (((latent - mean) / sd) ** 2 + np.log(2 * np.pi)) / 2 + np.log(sd)
        terms[rows] = chances
        return float(terms.sum())
