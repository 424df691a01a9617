"""VBPCA's two steps: statistics over edges, and the vertex update."""

import math
from typing import Any

import numpy as np

from gossamer.arrays import Array
from gossamer.inference.kernels.edges import (
    TILE,
    clear,
    copy_tile,
    edge_dots,
    edge_sums,
    fetch_tile,
    sum_tile,
)
from gossamer.inference.kernels.elementary import exp, log, maximum, minimum
from gossamer.inference.kernels.simd import LANES, inlined, kernel, load, splat, sqrt, store

_NODES, _WEIGHTS = (array.astype(np.float32) for array in np.polynomial.hermite_e.hermegauss(9))
_WEIGHTS /= _WEIGHTS.sum()
ROOT2 = math.sqrt(2)


@inlined
def _logistic(vote: Any, mean: Any, variance: Any, scored: bool) -> tuple[Any, Any, Any]:
    """Return the expected slope, curvature and (if `scored`) value of log sigmoid(vote * f)."""
    deviation = sqrt(maximum(variance, 0.0))
    slope, curvature, value = splat(0.0), splat(0.0), splat(0.0)
    for point in range(len(_NODES)):
        margin = maximum(minimum(vote * mean + deviation * _NODES[point], 30.0), -30.0)
        odds = 1.0 + exp(0.0 - margin)
        right = 1.0 / odds
        wrong = _WEIGHTS[point] * (1.0 - right)
        slope += wrong
        curvature += wrong * right
        if scored:
            value -= _WEIGHTS[point] * log(odds)
    return vote * slope, curvature, value


@kernel
def logistic_terms(votes: Array, means: Array, variances: Array, out: Array) -> None:
    """Fill out[0], out[1] and out[2] with each edge's slope, curvature and log likelihood."""
    length = out.shape[1]
    for at in range(0, length, LANES):
        terms = _logistic(load(votes, at), load(means, at), load(variances, at), True)
        for row in range(3):
            store(out, row * length + at, terms[row])


@kernel
def logistic_statistics(
    graph: tuple[Array, Array, Array],
    first: int,
    stop: int,
    offset: float,
    scored: bool,
    own: tuple[Array, Array],
    other: tuple[Array, Array],
    sums: tuple[Array, Array],
    scratch: Array,
) -> float:
    """Set sums = (sum h E[z], sum p E[z z']) over the neighbours z of some rows.

    p is an edge's expected curvature, and h its expected slope plus p E[f - offset]. `own` and
    `other` are first and second moments. Returns the expected log likelihood if `scored`.
    """
    starts, ends, votes = graph
    linear, quadratic, terms = scratch[0], scratch[1], scratch[2]
    clear(sums[0], first, stop)
    clear(sums[1], first, stop)
    bound, row = 0.0, first
    for low in range(starts[first], starts[stop], TILE):
        high = min(low + TILE, starts[stop])
        edge_dots(starts, ends, row, low, high, own[0], other[0], linear)
        edge_dots(starts, ends, row, low, high, own[1], other[1], quadratic)
        copy_tile(votes, low, high, terms)
        for lane in range(0, TILE, LANES):
            mean = load(linear, lane)
            variance = load(quadratic, lane) - mean * mean
            slope, curvature, value = _logistic(load(terms, lane), mean + offset, variance, scored)
            store(linear, lane, slope + curvature * mean)
            store(quadratic, lane, curvature)
            store(terms, lane, value)
        bound += sum_tile(terms, high - low)
        edge_sums(starts, ends, row, low, high, linear, other[0], sums[0])
        row = edge_sums(starts, ends, row, low, high, quadratic, other[1], sums[1])
    return bound


@kernel
def gaussian_statistics(
    graph: tuple[Array, Array, Array],
    first: int,
    stop: int,
    offset: float,
    precisions: Array,
    other: tuple[Array, Array],
    sums: tuple[Array, Array],
    scratch: Array,
) -> None:
    """As `logistic_statistics`, with p the neighbour's precision and h = p (value - offset)."""
    starts, ends, values = graph
    linear, quadratic = scratch[0], scratch[1]
    clear(sums[0], first, stop)
    clear(sums[1], first, stop)
    row = first
    for low in range(starts[first], starts[stop], TILE):
        high = min(low + TILE, starts[stop])
        fetch_tile(ends, low, high, other[1])
        for edge in range(low, high):
            quadratic[edge - low] = precision = precisions[ends[edge]]
            linear[edge - low] = precision * (values[edge] - offset)
        edge_sums(starts, ends, row, low, high, linear, other[0], sums[0])
        row = edge_sums(starts, ends, row, low, high, quadratic, other[1], sums[1])


@inlined
def _at(a: int, b: int) -> int:
    """Return the offset of entry (a, b), b <= a, in a packed triangle of vectors."""
    return (a * (a + 1) // 2 + b) * LANES


@inlined
def _invert(matrix: Array, least: Array, column: Array) -> Any:
    """Replace 16 packed positive definite matrices by minus their inverses; return log det.

    This is the sweep operator. Pivot k is known to be at least least[k], which guards rounding.
    """
    size, log_det = len(least), splat(0.0)
    for k in range(size):
        pivot = maximum(load(matrix, _at(k, k)), least[k])
        log_det += log(pivot)
        inverse = 1.0 / pivot
        for a in range(size):
            store(column, a * LANES, load(matrix, _at(max(a, k), min(a, k))))
        for a in range(size):
            ratio, at = load(column, a * LANES) * inverse, _at(a, 0)
            for b in range(0, (a + 1) * LANES, LANES):
                store(matrix, at + b, load(matrix, at + b) - ratio * load(column, b))
        for a in range(size):
            store(matrix, _at(max(a, k), min(a, k)), load(column, a * LANES) * inverse)
        store(matrix, _at(k, k), 0.0 - inverse)
    return log_det


@inlined
def _subtract_product(matrix: Array, size: int, vector: Array, scale: float, out: Array) -> None:
    """Subtract scale * matrix @ vector from `out`, in each lane."""
    for a in range(size):
        product = splat(0.0)
        for b in range(size):
            product += load(matrix, _at(max(a, b), min(a, b))) * load(vector, b * LANES)
        store(out, a * LANES, load(out, a * LANES) - scale * product)


@kernel
def update(
    layout: tuple[Array, Array, Array],
    sums: tuple[Array, Array],
    weights: Array,
    prior_means: Array,
    prior_precisions: Array,
    step: float,
    moments: tuple[Array, Array],
    scratch: Array,
) -> float:
    """Update some vertices, 16 at a time, from their sums times `weights`.

    The precision is the prior's plus the quadratic sum, and the mean moves `step` of the way to
    its optimum. `layout` says where coordinate a is among first moments, where its product with
    the constant 1 is among second moments, and where the products (a, b) are. Returns the sum of
    the covariances' log determinants.
    """
    slots, crosses, products = layout
    linear, quadratic = sums
    means, seconds = moments
    matrix, gradient, mean, column, lanes = (
        scratch[0],
        scratch[1],
        scratch[2],
        scratch[3],
        scratch[4],
    )
    size, log_det = len(slots), 0.0
    for first in range(0, len(means), LANES):
        used = min(LANES, len(means) - first)
        for lane in range(LANES):
            row = first + min(lane, used - 1)
            lanes[lane] = weights[row]
            for entry in range(len(products)):
                matrix[entry * LANES + lane] = quadratic[row, products[entry]]
            for a in range(size):
                pull = linear[row, slots[a]] - quadratic[row, crosses[a]] * np.float32(1 / ROOT2)
                gradient[a * LANES + lane] = weights[row] * pull + (
                    prior_precisions[a] * prior_means[row, a]
                )
                mean[a * LANES + lane] = means[row, slots[a]]
        weight = load(lanes, 0)
        for a in range(size):
            for b in range(a):
                store(matrix, _at(a, b), load(matrix, _at(a, b)) * weight * (1 / ROOT2))
            store(matrix, _at(a, a), load(matrix, _at(a, a)) * weight + prior_precisions[a])
        _subtract_product(matrix, size, mean, 1.0, gradient)
        store(lanes, 0, _invert(matrix, prior_precisions, column))
        _subtract_product(matrix, size, gradient, step, mean)
        for a in range(size):
            for b in range(a + 1):
                second = load(mean, a * LANES) * load(mean, b * LANES) - load(matrix, _at(a, b))
                store(matrix, _at(a, b), second * (1.0 if a == b else ROOT2))
        for lane in range(used):
            row = first + lane
            log_det -= lanes[lane]
            for entry in range(len(products)):
                seconds[row, products[entry]] = matrix[entry * LANES + lane]
            for a in range(size):
                means[row, slots[a]] = mean[a * LANES + lane]
                seconds[row, crosses[a]] = mean[a * LANES + lane] * np.float32(ROOT2)
    return log_det
