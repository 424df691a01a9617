"""A table, in which each column has its own unit, shape and noise."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from scipy.special import digamma, gammaln, log_ndtr, log_softmax, ndtr, ndtri, ndtri_exp, stdtrit

from gossamer.arrays import Array
from gossamer.data.codings import MOST_LEVELS, rounded
from gossamer.inference.graph import Edges
from gossamer.models.likelihoods.base import InverseGamma, ValueSummary
from gossamer.models.likelihoods.censored import Censored, level_chances, level_summary
from gossamer.models.likelihoods.columns import Columns, from_latent, to_latent
from gossamer.models.likelihoods.gaussian import (
    INTERVAL,
    LEAST_NOISE,
    Gaussian,
    mean_weights,
    student_noise,
)
from gossamer.models.likelihoods.quadrature import gauss_hermite

# Components that start under much noise are dropped before they have found their signal.
_FIRST_NOISE, _FIRST_SHAPE = 0.03, 2.0
_NODES, _NODE_WEIGHTS = gauss_hermite(24)
_SURE = 8.0  # sds from a cut point
_NOTHING: Any = None


@dataclass(frozen=True, eq=False)
class Table(Censored):
    """Factor analysis of the columns' latent values, which `Columns` explains.

    The columns' levels of noise have the law that the users' have under `Gaussian`. Arrays have a
    last row for an unknown column. Methods that take pairs need `at` first.

    Attributes
    ----------
    columns : Columns
    counts : ndarray, shape (columns + 1,)
        The cells that say anything: a constant column has none.
    log_slopes : float
        The sum of the last result of `placed` over the training cells.
    column_noise : Gaussian
        Its noise and its shape are the prior's.
    column_weights : ndarray, shape (columns + 1, 2)
        The gamma shape and rate of each column's weight.
    item : ndarray
        The column of each pair.
    categories : ndarray, shape (columns + 1,), or None
        The yes/no columns that are the labels of one category share a number. Others have -1.
    """

    columns: Annotated[Columns, "columns"] = _NOTHING
    counts: Annotated[Array, int, "columns"] = _NOTHING
    log_slopes: float = 0.0
    column_noise: Gaussian = _NOTHING
    column_weights: Annotated[Array, "columns", 2] = _NOTHING
    item: Annotated[Array, int, "items+1"] = _NOTHING
    categories: Annotated[Array | None, int, "columns"] = None

    kinds: ClassVar = "ratings", "counts", "weights", "votes"
    unit: ClassVar = "standard scores"
    shared_scale: ClassVar = False

    @classmethod
    def start(cls, values: ValueSummary, user_noise: bool) -> Self:
        return cls.of([], values, curved=False)

    @classmethod
    def of(cls, cells: list[Array], values: ValueSummary, *, curved: bool) -> Self:
        """Start from each column's filled `cells`. Unless `curved`, they are only standardised."""
        columns, size = Columns.of(cells, (values.mean, values.sd or 1.0), curved), len(cells) + 1
        varies = columns.levels[:, 0] < columns.levels[:, -1]
        sizes = [*map(len, cells), 0]
        table = cls(
            columns=columns,
            counts=sizes * varies,
            column_noise=Gaussian(noise=_FIRST_NOISE, noise_shape=_FIRST_SHAPE),
            column_weights=np.full((size, 2), _FIRST_SHAPE),
            item=np.arange(size),
        )
        every = table.at(np.repeat(table.item, sizes))
        ranges, _, log_slopes = every.placed(np.concatenate([*cells, []]))
        return replace(table, log_slopes=float(log_slopes[ranges < 0].sum()))

    def with_noises(self, noises: Array) -> Self:
        """Return the table whose columns start with these variances of noise."""
        typical = float(1 / np.mean(1 / noises[:-1]))
        weights = _FIRST_SHAPE * np.column_stack([np.ones(len(noises)), noises / typical])
        noise = replace(self.column_noise, noise=typical)
        return replace(self, column_noise=noise, column_weights=weights)

    def at(self, items: Array) -> Self:
        return replace(self, item=self.item[items])

    @property
    def empty(self) -> Array:
        """Whether each pair's column had no cell to learn from."""
        return np.asarray((self.counts == 0) & ~self.columns.ordered)[self.item]

    @property
    def ends(self) -> Array:
        return self.columns.cuts.ravel()

    def placed(self, values: Array) -> tuple[Array, Array, Array]:
        """In an ordered column, a value that it never had counts as the nearest that it did."""
        columns, item = self.columns, self.item
        ordered, levels = columns.ordered[item], columns.levels
        level = (values > levels[item, 0]).astype(int) + (values >= levels[item, -1])
        if ordered.any():
            marks = np.where(np.diff(levels) > 0, (levels[:, 1:] + levels[:, :-1]) / 2, np.inf)
            level = np.where(ordered, sum(values > mark[item] for mark in marks.T), level)
        ranges = np.where(ordered | (level != 1), item * (MOST_LEVELS + 1) + level, -1)
        return ranges, *to_latent(columns.curve[item], values)

    def typical_latents(self, values: Array) -> Array:
        """Return each value's latent one, or the median of its range."""
        ranges, latent, _ = self.placed(values)
        shares = ndtr(self.ends)
        medians = ndtri(np.clip((shares[1:] + shares[:-1]) / 2, 1e-4, 1 - 1e-4))
        return np.where(ranges < 0, latent, medians[ranges])

    def _measured(self, latent: Array) -> Array:
        """Return the measurements that some latent values give, before any rounding."""
        columns, item = self.columns, self.item
        within = np.clip(latent, columns.cuts[item, 1], columns.cuts[item, 2])
        values = from_latent(columns.curve[item], within)
        values = np.where(latent < within, columns.levels[item, 0], values)
        return np.where(latent > within, columns.levels[item, -1], values)

    def decoded(self, latent: Array) -> Array:
        columns, item, values = self.columns, self.item, self._measured(latent)
        if columns.grains is not None:
            values = rounded(values, columns.grains[item])
        if not (ordered := columns.ordered[item]).any():
            return np.asarray(values)
        level = sum(latent > cut[item] for cut in columns.cuts.T[1:-1])
        return np.asarray(np.where(ordered, columns.levels[item, level], values))

    def item_precisions(self) -> Array:
        precisions = self.column_noise.precisions(self.column_weights[self.item])
        return np.asarray(np.minimum(precisions, 1 / LEAST_NOISE))

    def latent_variances(self) -> Array:
        return np.asarray(1 / self.item_precisions(), float)

    def parameters(self) -> dict[str, float]:
        return {}

    def restarted(self) -> Self:
        return self

    def measure(self, misfit: Array, degrees: Array, weights: Array) -> tuple[Array, Array]:
        return np.array([-misfit.sum() / 2, misfit.sum()]), weights

    def item_terms(self) -> float:
        (shape, rate), prior = self.column_weights.T, self.column_noise.noise_shape
        log_weights = digamma(shape) - np.log(rate)
        cells = self.counts / 2 * (log_weights - np.log(2 * np.pi * self.column_noise.noise))
        divergence = (shape - prior) * digamma(shape) - gammaln(shape) + gammaln(prior)
        divergence += prior * np.log(rate / prior) + shape * (prior / rate - 1)
        return self.log_slopes + float((cells - divergence).sum())

    def learned(self, sums: Array, n_users: int, n_edges: int) -> Self:
        return self

    def learned_items(self, errors: Array) -> Self:
        if not (used := self.counts > 0).any():
            return self
        errors = np.maximum(np.append(errors, 0), LEAST_NOISE * self.counts)
        sums, _ = self.column_noise.measure(errors[used], self.counts[used], np.empty(0))
        noise = self.column_noise.learned(sums, int(used.sum()), int(self.counts.sum()))
        _, weights = noise.measure(errors, self.counts, np.empty(0))
        return replace(self, column_noise=noise, column_weights=weights)

    def draw_noise(
        self, errors: Array, degrees: Array, law: InverseGamma, rng: np.random.Generator
    ) -> Self:
        return self

    def draw_item_noise(
        self, edges: Edges, errors: Array, law: InverseGamma, rng: np.random.Generator
    ) -> Self:
        totals = np.bincount(self.item[edges.ends], errors, len(self.counts))
        noise = self.column_noise.draw_noise(totals, self.counts, law, rng)
        weights = noise.draw_weights(totals, self.counts, rng)
        weights = np.column_stack([weights, np.ones(len(weights))])
        return replace(self, column_noise=noise, column_weights=weights)

    def _spreads(self, variance: Array, weights: Array) -> tuple[Array, Array]:
        """Return the latent values' sds, and how many of those each column's intervals reach."""
        noise, critical = student_noise(self.column_noise.noise, self.column_weights)
        # A column's centre and scale come from its own cells, which matters when those are few.
        freedom = np.maximum(self.counts - 1, 1)
        critical = critical * stdtrit(freedom, (1 + INTERVAL) / 2) / ndtri((1 + INTERVAL) / 2)
        sd = np.sqrt(variance + noise[self.item] / mean_weights(weights))
        return sd * np.sqrt(1 + 2 / freedom)[self.item], critical

    def among_labels(self, mean: Array, variance: Array, weights: Array, count: int) -> Array:
        """Return the f at which the chances of each `count` pairs, a row's labels, add up to 1."""
        cut, sd = self.columns.cuts[self.item, 1], self._spreads(variance, weights)[0]
        logs = log_softmax(log_ndtr((mean - cut) / sd).reshape(-1, count), axis=1)
        return np.asarray(cut + sd * np.clip(ndtri_exp(logs.ravel()), -_SURE, _SURE))

    def predict(self, mean: Array, variance: Array, weights: Array) -> dict[str, Array]:
        sd, critical = self._spreads(variance, weights)
        ordered = self.columns.ordered[self.item]
        some = self.item[ordered]
        chances = level_chances(self.columns.cuts[some], mean[ordered], sd[ordered])
        levelled = level_summary(self.columns.levels[some], chances)
        measured = self.at(~ordered)._summary(mean[~ordered], sd[~ordered], critical)
        result = {name: np.empty(len(mean)) for name in levelled}
        for name, column in result.items():
            column[ordered], column[~ordered] = levelled[name], measured[name]
        return result

    def _summary(self, mean: Array, sd: Array, critical: Array) -> dict[str, Array]:
        """Return the columns of `predict` for measurements, by Gauss-Hermite quadrature."""
        median, (first, second, trimmed) = self._measured(mean), np.zeros((3, len(mean)))
        # A curve's far tail is a guess that no cell supports, and must not carry the mean away.
        most = np.inf if self.columns.ranges is None else self.columns.ranges[self.item]
        for node, weight in zip(_NODES, _NODE_WEIGHTS, strict=True):
            gap = self._measured(mean + node * sd) - median
            first, second = first + weight * gap, second + weight * gap**2
            trimmed = trimmed + weight * np.clip(gap, -most, most)
        low, high = (self.decoded(mean + side * critical[self.item] * sd) for side in (-1, 1))
        expected = np.clip(median + trimmed, *self.columns.levels[self.item, :2].T)
        ends = {"low": np.minimum(low, expected), "high": np.maximum(high, expected)}
        return {"mean": expected, "sd": np.sqrt(np.maximum(second - first**2, 0)), **ends}
