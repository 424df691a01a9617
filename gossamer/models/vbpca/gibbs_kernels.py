"""VBPCA's two steps with draws in place of expectations."""

import math

import numpy as np

from gossamer.arrays import Array
from gossamer.inference.kernels.compiling import inlined, kernel
from gossamer.inference.kernels.elementary import maximum
from gossamer.inference.kernels.simd import LANES, load, splat, sqrt, store, total
from gossamer.inference.kernels.variates import Stream, normal
from gossamer.models.vbpca.kernels import packed_at


@inlined
def _statistics(
    edges: range, ends: Array, terms: tuple[Array, Array], offset: float, other: Array, sums: Array
) -> None:
    """Set sums to sum p z z' over the neighbours z, with sum (h - p offset) z as a last row."""
    precisions, linear = terms
    size, width = len(sums) - 1, other.shape[1]
    for at in range(0, sums.size, LANES):
        store(sums, at, splat(0.0))
    for edge in edges:
        neighbour, precision = other[np.uintp(ends[np.uintp(edge)])], precisions[np.uintp(edge)]
        pull = linear[np.uintp(edge)] - precision * np.float32(offset)
        for k in range(0, width, LANES):
            z = load(neighbour, k)
            weighted = precision * z
            for a in range(k, size):  # the lower triangle is enough
                at = a * width + k
                store(sums, at, load(sums, at) + neighbour[np.uintp(a)] * weighted)
            store(sums, size * width + k, load(sums, size * width + k) + pull * z)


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
    graph: tuple[Array, Array, Array],
    first: int,
    stop: int,
    offset: float,
    terms: tuple[Array, Array],
    layout: tuple[Array, int],
    prior: tuple[Array, Array],
    relaxation: float,
    own: Array,
    other: Array,
    stream: Stream,
    scratch: tuple[Array, Array],
    stretch: Array,
) -> None:
    """Draw some rows of `own` from their Gaussian conditionals, 16 at a time.

    `terms` are each edge's precision p and linear term h. `layout` has the columns of a row's
    factors and bias, and that of its constant 1. `prior` has these rows' means and precisions.

    If each row's coordinates were then multiplied by a vector c, the edges' log likelihood would be
    g . c - c' G c / 2. The lower triangle of G, and below it g, are added to `stretch`.
    """
    starts, ends, _ = graph
    slots, one = layout
    prior_means, prior_precisions = prior
    sums, lanes = scratch
    matrix, factor, pulls, vector, diagonal = lanes[0], lanes[1], lanes[2], lanes[3], lanes[4]
    size = len(slots)
    for low in range(first, stop, LANES):
        used = min(LANES, stop - low)
        for lane in range(LANES):
            row = low + min(lane, used - 1)
            edges = range(starts[row], starts[row + 1] if lane < used else starts[row])
            _statistics(edges, ends, terms, offset, other, sums)
            for a in range(size):
                slot, at = slots[a], packed_at(a, 0) + lane
                for b in range(a):
                    matrix[np.uintp(at + b * LANES)] = sums[slot, np.uintp(b)]
                matrix[at + a * LANES] = sums[slot, slot]
                # The neighbours' biases meet this row's constant, and are no part of its own fit.
                pull = sums[size + 1, slot] - sums[max(slot, one), min(slot, one)]
                precision = prior_precisions[row - first, a]
                pulls[a * LANES + lane], diagonal[a * LANES + lane] = pull, precision
                vector[a * LANES + lane] = pull + precision * prior_means[row - first, a]
        _factorise(matrix, size, diagonal, factor)
        _draw(factor, size, relaxation, stream, vector)
        for lane in range(used):
            for a in range(size):
                vector[a * LANES + lane] += np.float32(relaxation) * own[low + lane, slots[a]]
                own[low + lane, slots[a]] = vector[a * LANES + lane]
        _add_stretch(matrix, pulls, vector, size, stretch)
