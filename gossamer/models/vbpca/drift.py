"""How users' and items' biases move with time.

A pair's f at a time gains a weighted sum of each end's covariates: what the model missed in that
vertex's edges near the time, its age, and how much is known of it. There are two sets of weights,
for times within the log and for times after it, as those who come later are other people.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Self

import numpy as np

from gossamer.arrays import Array, fields_only
from gossamer.data import Interactions, periods
from gossamer.data.events import DAY, LATEST
from gossamer.data.sampling import edge_uniforms
from gossamer.inference.recency import trend
from gossamer.inference.validation import inner_seed
from gossamer.io.archive import Record
from gossamer.io.stored import Stored

if TYPE_CHECKING:
    from gossamer.models.vbpca.scorer import VBPCAScorer

_WINDOWS = DAY * np.array([1 / 24, 1, 14, 120])  # on either side of a time
_PRIOR_EDGES = 3  # of no error, in each window
_PRIOR_ARRIVALS = 30  # edges which say that a newcomer is as the model's prior has it
COVARIATES = len(_WINDOWS) + 5
_LATER_SHARE, _HIDDEN_SHARE = 0.12, 0.05  # of the edges, from which each set of weights is learned
_LEAST_EDGES = 200  # to learn a set from
_NEWTON_STEPS, _RIDGE = 6, 0.002
# On few and correlated edges, a whole Newton step overshoots, and the next one diverges.
_LONGEST_STEP, _LARGEST_GAIN = 0.5, 1.0  # in f
_STREAM = 10


@dataclass(frozen=True, eq=False)
class DriftSide(Stored):
    """One side's edges, by vertex and then by age. The last vertex is the unknown one.

    Attributes
    ----------
    age : ndarray, shape (edges,)
        Seconds before the log's end.
    slope, curvature : ndarray, shape (edges,)
        Of the log likelihood in f. `usual` is the curvature of a typical edge.
    bias : ndarray, shape (vertices + 1,)
    newcomer : float
        What f gains at a vertex that arrives after the log's end.
    """

    starts: Annotated[Array, int, "bounds"]
    age: Annotated[Array, "edges"]
    slope: Annotated[Array, "edges"]
    curvature: Annotated[Array, "edges"]
    bias: Annotated[Array, "vertices"]
    usual: float = 1.0
    newcomer: float = 0.0

    __getstate__ = fields_only

    @classmethod
    def of(cls, vertex: Array, means: Array, age: Array, terms: tuple[Array, Array]) -> Self:
        order = np.lexsort((age, vertex))
        starts = np.append(0, np.cumsum(np.bincount(vertex, minlength=len(means) + 1)))
        age, slope, curvature = (column[order].astype(np.float32) for column in (age, *terms))
        return cls(starts, age, slope, curvature, np.append(means[:, -1], 0))

    @cached_property
    def _index(self) -> tuple[Array, float, Array, Array, Array]:
        """Sorted keys of vertex and age, their stride, running sums, and each vertex's ages."""
        starts, age = self.starts, self.age.astype(float)
        degrees, stride = np.diff(starts), 2 * (age.max(initial=0) + _WINDOWS[-1])
        vertex = np.repeat(np.arange(len(degrees)), degrees)
        oldest = np.where(degrees > 0, np.append(age, 0)[starts[1:] - 1], 0)
        tenure = np.bincount(vertex, np.log1p((oldest[vertex] - age) / DAY), len(degrees))
        sums = np.cumsum(np.pad([self.slope, self.curvature], ((0, 0), (1, 0))), 1, float)
        return vertex * stride + age, stride, sums, oldest, tenure / np.maximum(degrees, 1)

    def covariates(self, vertex: Array, age: Array) -> Array:
        """Return shape (COVARIATES, pairs), at `age` seconds before the log's end."""
        keys, stride, sums, oldest, tenure = self._index
        vertex = vertex % len(oldest)
        degrees, rows = np.diff(self.starts)[vertex], []
        centre = vertex * stride + np.clip(age, 0, stride / 2 - _WINDOWS[-1])
        for window in _WINDOWS:
            first, stop = np.searchsorted(keys, [centre - window, centre + window])
            slope, curvature = sums[:, stop] - sums[:, first]
            rows.append(slope / (curvature + _PRIOR_EDGES * self.usual))
        older = np.log1p(np.maximum(oldest[vertex] - age, 0) / DAY) - tenure[vertex]
        known, bias = degrees > 0, self.bias[vertex]
        little = known / np.sqrt(1 + degrees)
        return np.array([*rows, older * known, known, little, bias, bias * little])

    def gains(self, weights: Array, vertex: Array, age: Array) -> Array:
        """Return what f gains, given the weights for times within the log and for later ones."""
        within, later = weights.dot(self.covariates(vertex, age))
        later[np.diff(self.starts)[vertex] == 0] = self.newcomer
        return np.asarray(np.where(age > 0, within, later).clip(-_LARGEST_GAIN, _LARGEST_GAIN))


@dataclass(frozen=True, eq=False)
class Drift(Stored):
    """`weights` has shape (2, 2, COVARIATES): users or items, and within the log or later.

    `trend` is how many times likelier than usual each item is now to be looked at.
    """

    now: float
    users: DriftSide
    items: DriftSide
    weights: Annotated[Array, 2, 2, COVARIATES]
    trend: Annotated[Array, "trends"]

    @classmethod
    def of(cls, fitted: "VBPCAScorer", data: Interactions, weights: Array) -> Self:
        now = periods.span(data)[1]
        pairs, values, age = _valued(data, now)
        terms = fitted.observation.value_terms(values, *fitted.guide_moments(*pairs))
        sides = []
        for at, means in enumerate((fitted.posterior.users.mean, fitted.posterior.items.mean)):
            side = replace(DriftSide.of(pairs[at], means, age, terms), usual=float(terms[1].mean()))
            newcomer = _newcomer(fitted, at, pairs, values, age, side.usual)
            sides.append(replace(side, newcomer=newcomer))
        return cls(now, sides[0], sides[1], weights, trend(pairs[1], age, data.n_items + 1))

    def fold(self, fitted: "VBPCAScorer", seen: Interactions) -> Self:
        """Return the drift of the users of `seen`."""
        pairs, values, age = _valued(seen, self.now)
        terms = fitted.observation.value_terms(values, *fitted.guide_moments(*pairs))
        users = DriftSide.of(pairs[0], fitted.posterior.users.mean, age, terms)
        users = replace(users, usual=self.users.usual, newcomer=self.users.newcomer)
        return replace(self, users=users)

    def shift(self, user: Array, item: Array, time: Array | None) -> Array:
        """Return what f gains at some times. NaN, `LATEST` and no time at all are now."""
        shift = self.present[0][user] + self.present[1][item]
        if time is not None and (dated := time < LATEST).any():
            age = self.now - time[dated]
            shift[dated] = self.users.gains(self.weights[0], user[dated], age)
            shift[dated] += self.items.gains(self.weights[1], item[dated], age)
        return np.asarray(shift)

    @cached_property
    def present(self) -> list[Array]:
        """What the users' and the items' biases have gained by now; last, an unknown one's."""
        return [
            side.gains(weights, np.arange(len(side.bias)), np.zeros(len(side.bias)))
            for side, weights in zip((self.users, self.items), self.weights, strict=True)
        ]

    @classmethod
    def restore_for(cls, record: Record, seen: Interactions) -> Self:
        def side(part: Record, count: int) -> DriftSide:
            edges = part["starts"][-1]
            return DriftSide.restore(part, vertices=count + 1, bounds=count + 2, edges=edges)

        users, items = (
            side(record.part("users"), seen.n_users),
            side(record.part("items"), seen.n_items),
        )
        return cls.restore(record, users=users, items=items, trends=seen.n_items + 1)


def _valued(data: Interactions, now: float) -> tuple[Array, Array, Array]:
    """Return the two ends, the value and the age of each edge that is no pass."""
    valued = data.valued
    pairs = np.array([data.user_codes[valued], data.item_codes[valued]])
    return pairs, data.values[valued], np.maximum(now - data.edge_times[valued], 0)


def _newcomer(
    fitted: "VBPCAScorer", side: int, pairs: Array, values: Array, age: Array, usual: float
) -> float:
    """Return how far f was from the prior's in the first period of those who came lately.

    A newcomer has not had the time to be active, and so is unlike the least active of the rest.
    """
    arrival = np.zeros(pairs[side].max() + 1)
    np.maximum.at(arrival, pairs[side], age)
    arrival = arrival[pairs[side]]
    early = (arrival < age.max() / 2) & (arrival - age <= periods.usual_horizon(age.max()))
    if not early.any():
        return 0.0
    unknown, gain, prior = pairs[:, early], 0.0, _PRIOR_ARRIVALS * usual
    unknown[side] = -1
    mean, variance = fitted.guide_moments(*unknown)
    for _ in range(_NEWTON_STEPS):
        slope, curvature = fitted.observation.value_terms(values[early], mean + gain, variance)
        step = (slope.sum(dtype=float) - prior * gain) / (curvature.sum(dtype=float) + prior)
        gain += np.clip(step, -_LONGEST_STEP, _LONGEST_STEP)
    return float(gain)


def learned_weights(
    data: Interactions, fit: Callable[[Interactions], tuple[Interactions, "VBPCAScorer"]], seed: int
) -> Array:
    """Fit to all but the latest edges and a few others, and regress on what that fit misses."""
    data = data.without_passes()
    time = data.edge_times
    later = time > np.quantile(time, 1 - _LATER_SHARE)
    hidden = ~later & (edge_uniforms(data, inner_seed(seed), _STREAM) < _HIDDEN_SHARE)
    if later.sum() < _LEAST_EDGES:
        return np.zeros((2, 2, COVARIATES))
    train, fitted = fit(data.select(~later & ~hidden))
    weights = np.zeros((2, 2, COVARIATES))
    drift = Drift.of(fitted, train, weights.copy())
    users, items = train.users.codes(data.users), train.items.codes(data.items)
    for at, held in enumerate((hidden, later)):
        user, item = users[data.user_codes[held]], items[data.item_codes[held]]
        if len(user) >= _LEAST_EDGES:
            age = drift.now - time[held]
            design = np.vstack(
                [drift.users.covariates(user, age), drift.items.covariates(item, age)]
            )
            mean, variance = fitted.guide_moments(user, item)
            mean = mean + drift.shift(user, item, time[held])
            found = _regression(fitted, design, data.values[held], mean, variance, user)
            weights[:, at] = found.reshape(2, COVARIATES)
    return weights


def _regression(
    fitted: "VBPCAScorer", design: Array, values: Array, mean: Array, variance: Array, user: Array
) -> Array:
    """Return the likeliest weights, shrunk as far as noise could have given their gain."""
    weights, sizes = np.zeros(len(design)), np.maximum((design**2).mean(axis=1), 1e-6)
    for _ in range(_NEWTON_STEPS):
        slope, curvature = fitted.observation.value_terms(values, mean + weights @ design, variance)
        ridge = _RIDGE * sizes * curvature.sum(dtype=float)
        information = (design * curvature) @ design.T + np.diag(ridge)
        step = np.linalg.solve(information, design @ slope - ridge * weights)
        weights += step / max(np.abs(step @ design).max() / _LONGEST_STEP, 1)
    # One user's errors are alike, so what noise can gain is measured over users.
    pulls = np.array([np.bincount(user + 1, row * slope) for row in design])
    noise = np.trace(np.linalg.solve(information, pulls @ pulls.T))
    return weights * max(1 - noise / max(weights @ information @ weights, 1e-12), 0)
