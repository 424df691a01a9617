"""VBPCA's vertex update. The edge step is each likelihood's own."""

import math
from typing import Any

import numpy as np

from gossamer.arrays import Array
from gossamer.inference.kernels.compiling import inlined, kernel
from gossamer.inference.kernels.elementary import log, maximum, minimum
from gossamer.inference.kernels.simd import LANES, load, splat, sqrt, store

ROOT2 = math.sqrt(2)
_LEAST_PRECISION = 1e-3  # below that of any prior


@inlined
def packed_at(a: int, b: int) -> int:
    """Return the offset of entry (a, b), b <= a, in a packed triangle of vectors."""
    return (a * (a + 1) // 2 + b) * LANES


@inlined
def _gather(row: Array, positions: Array, lane: Array) -> None:
    for entry in range(len(positions)):
        lane[np.uintp(entry * LANES)] = row[positions[entry]]


@inlined
def _scatter(lane: Array, positions: Array, row: Array) -> None:
    for entry in range(len(positions)):
        row[positions[entry]] = lane[np.uintp(entry * LANES)]


@inlined
def _invert(matrix: Array, size: int, least: float, column: Array) -> Any:
    """Replace 16 packed positive definite matrices by minus their inverses; return log det.

    This is the sweep operator. Pivots are known to be at least `least`, which guards rounding.
    """
    log_det = splat(0.0)
    for k in range(size):
        pivot = maximum(load(matrix, packed_at(k, k)), least)
        log_det += log(pivot)
        inverse = 1.0 / pivot
        for a in range(size):
            store(column, a * LANES, load(matrix, packed_at(max(a, k), min(a, k))))
        for a in range(size):
            ratio, at = load(column, a * LANES) * inverse, packed_at(a, 0)
            for b in range(0, (a + 1) * LANES, LANES):
                store(matrix, at + b, load(matrix, at + b) - ratio * load(column, b))
        for a in range(size):
            store(matrix, packed_at(max(a, k), min(a, k)), load(column, a * LANES) * inverse)
        store(matrix, packed_at(k, k), 0.0 - inverse)
    return log_det


@inlined
def _subtract_product(matrix: Array, size: int, vector: Array, out: Array) -> None:
    """Subtract matrix @ vector from `out`, in each lane."""
    for a in range(size):
        product = splat(0.0)
        for b in range(size):
            product += load(matrix, packed_at(max(a, b), min(a, b))) * load(vector, b * LANES)
        store(out, a * LANES, load(out, a * LANES) - product)


@inlined
def _hold_back(
    matrix: Array, before: Array, mean: Array, size: int, share: float, column: Array
) -> None:
    """Set `matrix` to `share` of itself, plus the rest of the precision of `before`'s moments."""
    for a in range(size):
        for b in range(a + 1):
            # The diagonal is raised by the rounding of a second moment.
            second = load(before, packed_at(a, b)) * (1 + 1e-6 if a == b else 1 / ROOT2)
            store(before, packed_at(a, b), second - load(mean, a * LANES) * load(mean, b * LANES))
    _invert(before, size, 1e-14, column)
    for at in range(0, packed_at(size, 0), LANES):
        store(matrix, at, share * load(matrix, at) - (1 - share) * load(before, at))


@kernel
def update(
    layout: tuple[Array, Array, Array],
    sums: tuple[Array, Array],
    weights: Array,
    prior_means: Array,
    prior_precisions: Array,
    share: float,
    max_step: float,
    moments: tuple[Array, Array],
    scratch: Array,
) -> float:
    """Update some vertices, 16 at a time, from their sums times `weights`.

    The best precision is the prior's plus the quadratic sum. The natural parameters move `share` of
    the way to their best, and the mean no further than changes f by `max_step`, in root mean square
    over its edges. `layout` says where coordinate a is among first moments, where its product with
    the constant 1 is among second moments, and where the products (a, b) are. Returns the sum of
    the covariances' log determinants.
    """
    slots, crosses, products = layout
    linear, quadratic = sums
    means, seconds = moments
    matrix, before, gradient, mean = scratch[0], scratch[1], scratch[2], scratch[3]
    step, lanes = scratch[4], scratch[5]
    size, log_det = len(slots), 0.0
    for first in range(0, len(means), LANES):
        used = min(LANES, len(means) - first)
        for lane in range(LANES):
            row = first + min(lane, used - 1)
            lanes[lane] = weights[row]
            _gather(quadratic[row], products, matrix[lane:])
            _gather(means[row], slots, mean[lane:])
            if share < 1:
                _gather(seconds[row], products, before[lane:])
            for a in range(size):
                pull = linear[row, slots[a]] - quadratic[row, crosses[a]] * np.float32(1 / ROOT2)
                pull = weights[row] * pull + prior_precisions[a] * prior_means[row, a]
                gradient[a * LANES + lane] = pull
        weight = load(lanes, 0)
        curvature = load(matrix, packed_at(size - 1, size - 1)) * weight  # the sum of the edges' p
        for a in range(size):
            for b in range(a):
                store(matrix, packed_at(a, b), load(matrix, packed_at(a, b)) * weight * (1 / ROOT2))
            store(
                matrix,
                packed_at(a, a),
                load(matrix, packed_at(a, a)) * weight + prior_precisions[a],
            )
        _subtract_product(matrix, size, mean, gradient)
        if share < 1:
            _hold_back(matrix, before, mean, size, share, step)
        store(lanes, 0, _invert(matrix, size, _LEAST_PRECISION, step))
        step[: size * LANES] = 0.0
        _subtract_product(matrix, size, gradient, step)
        change = splat(0.0)
        for a in range(size):
            move = load(step, a * LANES)
            change += move * (load(gradient, a * LANES) - share * prior_precisions[a] * move)
        length = minimum(max_step * sqrt((curvature + 1e-9) / maximum(change, 1e-12)), share)
        for a in range(size):
            store(mean, a * LANES, load(mean, a * LANES) + length * load(step, a * LANES))
            for b in range(a + 1):
                second = load(mean, a * LANES) * load(mean, b * LANES) - load(
                    matrix, packed_at(a, b)
                )
                store(matrix, packed_at(a, b), second * (1.0 if a == b else ROOT2))
        for lane in range(used):
            row = first + lane
            log_det -= lanes[lane]
            _scatter(matrix[lane:], products, seconds[row])
            _scatter(mean[lane:], slots, means[row])
            for a in range(size):
                seconds[row, crosses[a]] = mean[a * LANES + lane] * np.float32(ROOT2)
    return log_det
