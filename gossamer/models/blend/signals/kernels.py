"""Sums over a pair's neighbours, under 16 weightings at once.

A graph is (starts, ends, values, residuals). Item-wise, rows and candidates are items, and voters
are users; user-wise, the other way round. There are four similarities of a row and a candidate:

0. the cosine of who met them, in which busy voters count less;
1. the cosine of their values;
2. the cosine of their residuals;
3. their agreement, which is like 1 but over the voters that they share.

Lane 4 s + p of a vector is similarity s to the power 2^p, with its sign. A high power heeds only
the very nearest, so no neighbours need to be ranked.
"""

import numpy as np

from gossamer.arrays import Array
from gossamer.inference.kernels.compiling import inlined, kernel
from gossamer.inference.kernels.simd import LANES, load, splat, store, where_less

Graph = tuple[Array, Array, Array, Array]

SIMILARITIES, POWERS = 4, 4
AGREEMENT_SHRINKAGE = 10.0  # shared voters, who neither agree nor disagree
LEAST_SIMILARITY = 1e-4  # the eighth power of less would leave the range of float32

LANE_TABLE = np.vstack(
    [np.repeat(np.eye(SIMILARITIES), POWERS, axis=1), np.tile(np.arange(POWERS), SIMILARITIES)]
).astype(np.float32)
"""A row that marks each similarity's lanes, and then a row of each lane's p."""


@inlined
def _add_products(rows: Graph, index: Graph, damping: Array, row: int, products: Array) -> int:
    """Add up the row's products with each candidate, and return the number of terms."""
    starts, ends, values, residuals = index
    terms = 0
    for edge in range(rows[0][row], rows[0][row + 1]):
        voter, value, residual = rows[1][edge], rows[2][edge], rows[3][edge]
        weight, terms = damping[voter], terms + starts[voter + 1] - starts[voter]
        for far in range(np.uintp(starts[voter]), np.uintp(starts[voter + 1])):
            candidate, other, other_residual = np.uintp(ends[far]), values[far], residuals[far]
            products[candidate, 0] += weight
            products[candidate, 1] += value * other
            products[candidate, 2] += residual * other_residual
            products[candidate, 3] += value * value + other * other
    return terms


@inlined
def _clear(rows: Graph, index: Graph, row: int, terms: int, products: Array) -> None:
    if 8 * terms > len(products):
        for candidate in range(len(products)):
            for similarity in range(SIMILARITIES):
                products[candidate, similarity] = 0.0
        return
    for edge in range(rows[0][row], rows[0][row + 1]):
        for far in range(index[0][rows[1][edge]], index[0][rows[1][edge] + 1]):
            for similarity in range(SIMILARITIES):
                products[np.uintp(index[1][far]), similarity] = 0.0


@kernel
def neighbour_sums(
    rows: Graph,
    index: Graph,
    voted: Graph,
    damping: Array,
    scales: tuple[Array, Array],
    pairs: tuple[Array, Array, Array, Array],
    lanes: Array,
    products: Array,
    out: Array,
) -> None:
    """Set out[pair], of shape (3, 16), to the sums of |weight|, weight residual and weight value.

    `index` leads from the voters of `rows` to the candidates. `scales` has one over the norms of
    the rows and of the candidates. A pair has a row, by which pairs are sorted; the candidate that
    is that row itself; and a first and a last edge of `voted`, which lead to its neighbours.
    `lanes` is `LANE_TABLE`, and `products` is zero before and after.
    """
    (pair_rows, itself, firsts, stops), terms = pairs, 0
    powers, shrinkage = load(lanes, SIMILARITIES * LANES), np.float32(2 * AGREEMENT_SHRINKAGE)
    for pair in range(len(pair_rows)):
        row = pair_rows[pair]
        if pair == 0 or row != pair_rows[pair - 1]:
            terms = _add_products(rows, index, damping, row, products)
        by_met = load(lanes, 0) * scales[0][row, 0]
        by_values = load(lanes, LANES) * scales[0][row, 1]
        by_residuals = load(lanes, 2 * LANES) * scales[0][row, 2]
        by_agreement = load(lanes, 3 * LANES) * 2
        sizes, residuals, values = splat(0), splat(0), splat(0)
        for edge in range(np.uintp(firsts[pair]), np.uintp(stops[pair])):
            near = np.uintp(voted[1][edge])
            if products[near, 0] == 0 or voted[1][edge] == itself[pair]:
                continue
            weight = by_met * (products[near, 0] * scales[1][near, 0])
            weight += by_values * (products[near, 1] * scales[1][near, 1])
            weight += by_residuals * (products[near, 2] * scales[1][near, 2])
            weight += by_agreement * (products[near, 1] / (products[near, 3] + shrinkage))
            sign = where_less(weight, 0, -1, 1)
            size = where_less(weight * sign, LEAST_SIMILARITY, 0, weight * sign)
            for power in range(1, POWERS):
                size = where_less(powers, power, size, size * size)
            sizes += size
            residuals += size * sign * voted[3][edge]
            values += size * sign * voted[2][edge]
        store(out, 3 * pair * LANES, sizes)
        store(out, (3 * pair + 1) * LANES, residuals)
        store(out, (3 * pair + 2) * LANES, values)
        if pair + 1 == len(pair_rows) or row != pair_rows[pair + 1]:
            _clear(rows, index, row, terms, products)
