"""How users and items move with time: what VBPCA missed in their edges near a moment."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from gossamer.arrays import Array
from gossamer.data import Interactions, periods
from gossamer.data.events import DAY
from gossamer.inference.recency import HALF_LIVES
from gossamer.models.vbpca.scorer import VBPCAScorer

_WINDOWS = DAY * np.array([1 / 24, 1, 14, 120])  # on either side of a time
_PRIOR_EDGES = 3  # of no error, in each window
_PRIOR_ARRIVALS = 30  # edges which say that a newcomer is as the prior has it
_USUAL_SHARE = 0.3  # of an item's popularity stays with it, whatever the fashion


@dataclass(frozen=True, eq=False)
class DriftFeatures:
    """One side's edges, by vertex and then by age. The last vertex is the unknown one.

    Attributes
    ----------
    keys : ndarray, shape (edges,)
        The vertex times `stride`, plus the seconds before the log's end.
    sums : ndarray, shape (edges + 1,)
        The running sum of the errors.
    degrees, oldest, tenure : ndarray, shape (vertices + 1,)
        The edges, the age of the first, and the mean log of the days since it at the others.
    """

    keys: Array
    stride: float
    sums: Array
    degrees: Array
    oldest: Array
    tenure: Array

    @classmethod
    def of(cls, vertex: Array, count: int, age: Array, errors: Array) -> Self:
        stride = 2 * (age.max(initial=0) + _WINDOWS[-1])
        order = np.argsort(keys := vertex * stride + age, kind="stable")
        degrees, oldest = np.bincount(vertex, minlength=count + 1), np.zeros(count + 1)
        np.maximum.at(oldest, vertex, age)
        tenure = np.bincount(vertex, np.log1p((oldest[vertex] - age) / DAY), count + 1)
        sums = np.append(0, np.cumsum(errors[order], dtype=float))
        return cls(keys[order], stride, sums, degrees, oldest, tenure / np.maximum(degrees, 1))

    def features(self, vertex: Array, age: Array) -> list[Array]:
        """Describe some vertices at `age` seconds before the log's end."""
        vertex, errors = vertex % len(self.degrees), []
        centre = vertex * self.stride + np.clip(age, 0, self.stride / 2 - _WINDOWS[-1])
        for window in _WINDOWS:
            first, stop = np.searchsorted(self.keys, [centre - window, centre + window])
            errors.append((self.sums[stop] - self.sums[first]) / (stop - first + _PRIOR_EDGES))
        older = np.log1p(np.maximum(self.oldest[vertex] - age, 0) / DAY) - self.tenure[vertex]
        known = self.degrees[vertex] > 0
        return [*errors, older * known, known, known / np.sqrt(1 + self.degrees[vertex])]


def arrival_gap(vbpca: VBPCAScorer, edges: Interactions, age: Array, side: int) -> float:
    """Return how far f lay above the prior's, up to 1, when one side's late arrivals began.

    A newcomer has not had the time to be active, and so is unlike the least active of the rest.
    """
    ends = np.array([edges.user_codes, edges.item_codes])
    arrival = np.zeros(ends[side].max() + 1)
    np.maximum.at(arrival, ends[side], age)
    arrival, period = arrival[ends[side]], periods.usual_horizon(age.max())
    first = (arrival < age.max() / 2) & (arrival - age <= period)
    if not first.any():
        return 0.0
    ends[side] = -1
    prior = vbpca.prediction(*ends[:, first])
    errors, slope = edges.values[first] - prior.columns()["mean"], prior.slopes().mean()
    return float(np.clip(errors.sum() / (len(errors) + _PRIOR_ARRIVALS) / slope, -1, 1))


def trend(item: Array, age: Array, count: int) -> Array:
    """Return how many times its usual share of the edges each item has of late.

    The half-life is the one that would have foreseen the items of the last period best.
    """
    horizon = periods.usual_horizon(age.max()) or 1.0
    last = age < horizon

    def shares(edges: Array, half_life: float) -> Array:
        weights = np.exp2((age[edges].min(initial=age.max()) - age[edges]) / half_life)
        faded = np.bincount(item[edges], weights, count)
        plain = np.bincount(item[edges], None, count) + 0.5
        recent, usual = faded / max(faded.sum(), 1e-30), plain / plain.sum()
        return np.asarray((1 - _USUAL_SHARE) * recent + _USUAL_SHARE * usual)

    half_lives = [np.inf, *horizon * HALF_LIVES]
    best = max(half_lives, key=lambda half_life: np.log(shares(~last, half_life)[item[last]]).sum())
    return np.asarray(shares(age >= 0, best) / shares(age >= 0, np.inf))
