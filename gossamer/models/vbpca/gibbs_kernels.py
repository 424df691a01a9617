"""VBPCA's two steps with draws in place of expectations."""

import math
from typing import Any

import numpy as np

from gossamer.arrays import Array, Graph
from gossamer.inference.kernels.compiling import inlined, kernel
from gossamer.inference.kernels.elementary import maximum
from gossamer.inference.kernels.simd import LANES, load, prefetch, splat, sqrt, store, total
from gossamer.inference.kernels.variates import Stream, normal
from gossamer.models.vbpca.kernels import packed_at

_AHEAD = 16  # edges between asking for a neighbour's row and using it
_HELD = 9  # rows of a sum of outer products that stay in registers during a pass over the edges


@inlined
def _plus_outer(sums: Any, z: Array, a: int, vector: Any) -> Any:
    """Return `_HELD` vectors, plus the outer product of z[a:] and a vector."""
    return (
        sums[0] + z[np.uintp(a)] * vector,
        sums[1] + z[np.uintp(a + 1)] * vector,
        sums[2] + z[np.uintp(a + 2)] * vector,
        sums[3] + z[np.uintp(a + 3)] * vector,
        sums[4] + z[np.uintp(a + 4)] * vector,
        sums[5] + z[np.uintp(a + 5)] * vector,
        sums[6] + z[np.uintp(a + 6)] * vector,
        sums[7] + z[np.uintp(a + 7)] * vector,
        sums[8] + z[np.uintp(a + 8)] * vector,
    )


@inlined
def _statistics(
    edges: range, ends: Array, terms: tuple[Array, ...], size: int, other: Array, sums: Array
) -> None:
    """Write a square's lower triangle, sum w p z z' over the neighbours z, and then sum w h z.

    `terms` are each edge's p and h, and each neighbour's w.
    """
    precisions, linear, weights = terms
    width, last = other.shape[1], np.uintp(len(ends) - 1)
    for k in range(0, width, LANES):
        top = k
        while top < size:
            a, pull, zero = min(top, width - _HELD), splat(0.0), splat(0.0)
            held = zero, zero, zero, zero, zero, zero, zero, zero, zero
            for number in edges:
                edge = np.uintp(number)
                prefetch(other, ends[min(edge + np.uintp(_AHEAD), last)] * width + a + _HELD - 1)
                end = np.uintp(ends[edge])
                weighted = weights[end] * load(other[end], k)
                pull += linear[edge] * weighted
                held = _plus_outer(held, other[end], a, precisions[edge] * weighted)
            for row in range(_HELD):
                store(sums, (a + row) * width + k, held[row])
            store(sums, width * width + k, pull)
            top += _HELD


@inlined
def _to_lanes(rows: Array, column: int, out: Array, at: int) -> None:
    """Write one column of 16 rows as a vector."""
    for lane in range(LANES):
        out[np.uintp(at + lane)] = rows[lane, np.uintp(column)]


@inlined
def _factorise(matrix: Array, size: int, diagonal: Array, factor: Array) -> None:
    """Write the Cholesky factors of 16 packed matrices plus a diagonal, with inverted pivots."""
    for a in range(size):
        for b in range(a + 1):
            entry, mine, theirs = load(matrix, packed_at(a, b)), packed_at(a, 0), packed_at(b, 0)
            for k in range(0, b * LANES, LANES):
                entry -= load(factor, mine + k) * load(factor, theirs + k)
            if b < a:
                store(factor, packed_at(a, b), entry * load(factor, packed_at(b, b)))
            else:  # only rounding could make the entry negative
                pivot = maximum(entry, 0.0) + load(diagonal, a * LANES)
                store(factor, packed_at(a, a), 1.0 / sqrt(pivot))


@inlined
def _draw(factor: Array, size: int, relaxation: float, stream: Stream, vector: Array) -> None:
    """Replace a linear term by (1 - relaxation) times its Gaussian's mean, plus noise."""
    for a in range(size):
        entry = load(vector, a * LANES)
        for b in range(a):
            entry -= load(factor, packed_at(a, b)) * load(vector, b * LANES)
        store(vector, a * LANES, entry * load(factor, packed_at(a, a)))
    for a in range(size - 1, -1, -1):
        entry = (1 - relaxation) * load(vector, a * LANES)
        entry += math.sqrt(1 - relaxation**2) * normal(stream)
        for b in range(a + 1, size):
            entry -= load(factor, packed_at(b, a)) * load(vector, b * LANES)
        store(vector, a * LANES, entry * load(factor, packed_at(a, a)))


@inlined
def _add_stretch(matrix: Array, pulls: Array, vector: Array, size: int, stretch: Array) -> None:
    """Add what 16 vertices' edges say of a factor c_a on each coordinate a of the whole side."""
    for a in range(size):
        value = load(vector, a * LANES)
        stretch[size, a] += total(value * load(pulls, a * LANES))
        for b in range(a + 1):
            stretch[a, b] += total(value * load(vector, b * LANES) * load(matrix, packed_at(a, b)))


@kernel
def draw_vertices(
    graph: Graph,
    first: int,
    stop: int,
    offset: float,
    terms: tuple[Array, ...],
    layout: tuple[Array, int],
    prior: tuple[Array, Array, Array],
    relaxation: float,
    own: Array,
    other: Array,
    stream: Stream,
    scratch: tuple[Array, Array],
    totals: Array,
) -> None:
    """Draw some rows of `own` from their Gaussian conditionals, 16 at a time.

    `terms` are each edge's precision p and linear term h, and the weights of the neighbours and of
    the rows, which multiply both. `layout` has the columns of a row's factors and bias, and that
    of its constant 1. `prior` has these rows' means, the coordinates' precisions, and what
    multiplies the factors' at each row. The means are replaced by the draws times that.

    If each row's coordinates were then multiplied by a vector c, the edges' log likelihood would be
    g . c - c' G c / 2. The lower triangle of G, below it g, and below that the draws' weighted
    squares, are added to `totals`.
    """
    starts, ends, _ = graph
    slots, one = layout
    means, precisions, tightness = prior
    sums, lanes = scratch
    matrix, factor, pulls, vector, diagonal = lanes[0], lanes[1], lanes[2], lanes[3], lanes[4]
    size, width, by_row = len(slots), own.shape[1], lanes[5]
    for low in range(first, stop, LANES):
        used = min(LANES, stop - low)
        for lane in range(LANES):
            row = low + min(lane, used - 1)
            edges = range(starts[row], starts[row + 1] if lane < used else starts[row])
            _statistics(edges, ends, terms[:3], size + 1, other, sums[lane])
            by_row[lane], by_row[LANES + lane] = terms[3][row], tightness[row]
            for a in range(size):
                vector[a * LANES + lane] = means[row - first, a]
        for a in range(size):
            for b in range(a + 1):
                _to_lanes(sums, slots[a] * width + slots[b], matrix, packed_at(a, b))
            _to_lanes(sums, width * width + slots[a], pulls, a * LANES)
            _to_lanes(sums, max(slots[a], one) * width + min(slots[a], one), diagonal, a * LANES)
        weight, tight = load(by_row, 0), load(by_row, LANES)
        for at in range(0, packed_at(size, 0), LANES):
            store(matrix, at, weight * load(matrix, at))
        for a in range(size):
            # The neighbours' biases meet this row's constant, and like the offset, are no part of
            # its own fit.
            at, precision = a * LANES, precisions[a] * (tight if a < size - 1 else splat(1.0))
            pull = weight * (load(pulls, at) - load(diagonal, at))
            pull -= offset * load(matrix, packed_at(size - 1, a))
            store(pulls, at, pull)
            store(diagonal, at, precision)
            store(vector, at, pull + precision * load(vector, at))
        _factorise(matrix, size, diagonal, factor)
        _draw(factor, size, relaxation, stream, vector)
        for lane in range(used):
            row = low + lane
            for a in range(size):
                value = vector[a * LANES + lane] + np.float32(relaxation) * own[row, slots[a]]
                vector[a * LANES + lane] = own[row, slots[a]] = value
                means[row - first, a] = value * tightness[row] if a < size - 1 else value
                totals[size + 1, a] += value * means[row - first, a]
        _add_stretch(matrix, pulls, vector, size, totals)
