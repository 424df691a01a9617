"""The sparse NMF's two steps: statistics over edges, and the vertex update."""

import math
from typing import Any

import numpy as np

from gossamer.arrays import Array, Graph
from gossamer.inference.kernels.compiling import inlined, kernel
from gossamer.inference.kernels.edges import TILE, clear, copy_tile, edge_dots, edge_sums, sum_tile
from gossamer.inference.kernels.elementary import (
    digamma_and_lgamma,
    exp,
    log,
    maximum,
    one_minus_exp,
)
from gossamer.inference.kernels.simd import LANES, any_less, load, prefetch, splat, store, total

# The product of two factors stays a normal float32, however small the affinity shape is.
FLOOR = 1e-17
# With sigma near 1, exp(E log x) of a vertex with one event would sink its factors below the floor.
_LEAST_DIGAMMA = -12.0


@kernel
def statistics(
    graph: Graph,
    first: int,
    stop: int,
    binary: bool,
    own: Array,
    other: Array,
    sums: Array,
    scratch: Array,
) -> float:
    """Set sums[i] = sum_j w_ij other[j] for the rows from `first` to `stop`.

    With rate = own[i] . other[j], w is y / rate for counts and 1 / (1 - e^-rate) for binary data.
    Returns these edges' terms of the bound, without the constant -log y!.
    """
    starts, ends, values = graph
    weights, terms = scratch[0], scratch[1]
    clear(sums, first, stop)
    bound, row = 0.0, first
    for low in range(starts[first], starts[stop], TILE):
        high = min(low + TILE, starts[stop])
        edge_dots(starts, ends, row, low, high, own, other, weights)
        if not binary:
            copy_tile(values, low, high, terms)
        for lane in range(0, TILE, LANES):
            rate = maximum(load(weights, lane), 1e-24)
            if binary:
                chance = one_minus_exp(rate)
                weight, term = 1.0 / chance, rate + log(chance)
            else:
                weight, term = load(terms, lane) / rate, load(terms, lane) * log(rate)
            store(weights, lane, weight)
            store(terms, lane, term)
        bound += sum_tile(terms, high - low)
        row = edge_sums(starts, ends, row, low, high, weights, other, sums)
    return bound


@inlined
def _allocate(counts: Array, factors: Array, at: int, mass: Array) -> float:
    """Turn a vertex's sums into its expected events in each component. Return their total."""
    width, events = counts.shape[1], splat(0.0)
    for k in range(0, width, LANES):
        n = load(factors, at + k) * load(counts, at + k)
        store(counts, at + k, n)
        events += n
    if total(events) >= 0.5:
        return np.float64(total(events))
    # Without an edge the posterior is improper: stand in one event of unknown component.
    masses = splat(0.0)
    for k in range(0, width, LANES):
        masses += load(mass, k)
    for k in range(0, width, LANES):
        store(counts, at + k, load(mass, k) / total(masses))
    return 1.0


@inlined
def _best_popularity(
    x: float, counts: Array, at: int, mass: Array, real: Array, prior: Array
) -> float:
    """Solve the updates of popularity and affinities jointly, by Newton's method from `x`.

    Alternating them creeps along the ridge where only their product is known. Their common fixed
    point is the root of tau x + K a + sigma - b sum_k (a + n_k) / (b + x M_k).
    """
    sigma, tau, shape, rate, rank = prior[0], prior[1], prior[2], prior[3], prior[4]
    for _ in range(40):
        affinity, slope = splat(0.0), splat(0.0)
        for k in range(0, counts.shape[1], LANES):
            inverse = 1.0 / (rate + x * load(mass, k))
            mean = (shape * load(real, k) + load(counts, at + k)) * inverse
            affinity += mean
            slope += mean * inverse * load(mass, k)
        gap = tau * x + rank * shape + sigma - rate * total(affinity)
        step = gap / (tau + rate * total(slope))
        x = max(x - step, 0.25 * x)
        if abs(step) < 0.01 * x:  # the error that is left is about the square of this
            break
    return x


@inlined
def _popularity_terms(events: Any, x: Any, prior: Array) -> tuple[Any, Any]:
    """Return exp(E log x) and the popularity's terms of the bound, for a vertex in each lane.

    A tiny exp(E log x) is scaled up, which divides events no differently. The edges' terms gain
    the logarithm of that scale for each event, and these lose it.
    """
    sigma, tau = prior[0], prior[1]
    alpha = events - sigma
    (digamma, lgamma), log_beta = digamma_and_lgamma(alpha), log(alpha / x)
    log_x = digamma - log_beta
    entropy = alpha - log_beta + lgamma + (1.0 - alpha) * digamma
    lift = maximum(_LEAST_DIGAMMA - digamma, 0.0)
    return exp(log_x + lift), entropy - (1.0 + sigma) * log_x - tau * x - events * lift


@kernel
def update(
    first: int,
    stop: int,
    prior: Array,
    mass: Array,
    real: Array,
    exact: bool,
    counts: Array,
    factors: Array,
    popularity: Array,
    scratch: Array,
    totals: Array,
) -> float:
    """Update the vertices from `first` to `stop`, from the sums `statistics` left in `counts`.

    `prior` is (sigma, tau, shape, rate, rank), `mass` the other side's M, and `real` is 1 in the
    columns that are not padding. Afterwards `counts` holds n_ik, `popularity` E[x] and `factors`
    exp(E log x theta) if `exact`, else E[x] E[theta]. Adds E[x] E[theta] to `totals`, and returns
    the vertices' terms of the bound, less log(size), if `exact`.
    """
    shape, rate = prior[2], prior[3]
    width, bound = counts.shape[1], 0.0
    digamma_shape, lgamma_shape = digamma_and_lgamma(splat(shape))
    geometric_shape = exp(digamma_shape)
    means, events, xs, geometric_xs = scratch[0], scratch[1], scratch[2], scratch[3]
    for low in range(first, stop, LANES):
        count = min(LANES, stop - low)
        for lane in range(count):
            events[lane] = _allocate(counts, factors, (low + lane) * width, mass)
        for lane in range(count):
            row = low + lane
            popularity[row] = _best_popularity(
                popularity[row], counts, row * width, mass, real, prior
            )
            xs[lane] = popularity[row]
        if exact:
            geometric_x, terms = _popularity_terms(load(events, 0), load(xs, 0), prior)
            store(geometric_xs, 0, geometric_x)
            store(events, 0, terms)
            for lane in range(count):
                bound += events[lane]
        # The sum of log(rate / r) is taken as the logarithm of a product, while that is in range.
        gain, product = splat(0.0), splat(1.0)
        for lane in range(count):
            at, x = (low + lane) * width, xs[lane]
            for k in range(0, width, LANES):
                prefetch(counts, at + k + LANES * width)  # the next 16 vertices
                prefetch(factors, at + k + LANES * width)
                n, exposure = load(counts, at + k), x * load(mass, k)
                inverse = 1.0 / (rate + exposure)
                affinity = (shape + n) * inverse
                factor = x * affinity
                store(means, k, load(means, k) + factor)
                if exact:
                    geometric = geometric_shape
                    gain += affinity * exposure
                    product *= rate * inverse
                    if any_less(product, 1e-18):
                        gain, product = gain + shape * log(product), splat(1.0)
                    if any_less(shape, shape + n):  # most components have no events
                        digamma, lgamma = digamma_and_lgamma(shape + n)
                        geometric = exp(digamma)
                        gain += lgamma - lgamma_shape - n * digamma
                    factor = geometric * (geometric_xs[lane] * inverse)
                store(factors, at + k, maximum(factor, FLOOR) * load(real, k))
        bound += total(gain + shape * log(product))
        for k in range(len(totals)):  # short float32 sums, long float64 ones
            totals[k] += means[k]
        clear(scratch, 0, 1)
    return bound - (stop - first) * math.lgamma(1.0 - prior[0]) if exact else 0.0


@kernel
def rate_moments(
    users: tuple[Array, Array],
    rows: Array,
    items: tuple[Array, Array],
    columns: Array,
    rank: int,
    starts: int,
    out: Array,
) -> None:
    """Set out[p] to the mean and variance of a pair's rate, over an even mixture of the starts.

    Each side is (means, variances over squared means), with the starts side by side and the users'
    means divided by their number.
    """
    width = users[0].shape[1]
    for pair in range(len(rows)):
        row, column = rows[pair], columns[pair]
        mean, square = 0.0, 0.0
        for first in range(0, starts * rank, rank):
            rates, variances, k = splat(0.0), splat(0.0), first
            while k + LANES <= first + rank:
                mine, theirs = row * width + k, column * width + k
                term = load(users[0], mine) * load(items[0], theirs)
                u, v = load(users[1], mine), load(items[1], theirs)
                rates += term
                variances += term * term * (u + v + u * v)
                k += LANES
            rate, variance = np.float64(total(rates)), np.float64(total(variances))
            for rest in range(k, first + rank):
                term1 = users[0][row, rest] * items[0][column, rest]
                u1, v1 = users[1][row, rest], items[1][column, rest]
                rate += term1
                variance += term1 * term1 * (u1 + v1 + u1 * v1)
            mean += rate
            square += starts * (rate * rate + variance)
        out[pair, 0], out[pair, 1] = mean, max(square - mean * mean, 0.0)
