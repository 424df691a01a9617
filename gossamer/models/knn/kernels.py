"""Exact cosine neighbours, one row of similarities at a time.

A graph is (starts, ends, values). `queries` has a row for each vertex whose neighbours are wanted,
and `index` leads from that row's ends on to the candidates. Candidates are compared by
dot * |dot| / |candidate|^2, which orders them as the cosine does. With whole or half values it is
one rounding of an exact ratio, so cosines that are equal tie exactly.
"""

import numpy as np

from gossamer.arrays import Array
from gossamer.inference.kernels.compiling import inlined, kernel
from gossamer.inference.kernels.simd import prefetch
from gossamer.models.knn.selection import BUCKETS, select

_AHEAD = np.uintp(24)

Graph = tuple[Array, Array, Array]
Scratch = tuple[Array, Array, Array, Array, tuple[Array, Array, Array]]


def scratch_for(candidates: int) -> Scratch:
    """Return one thread's working memory."""
    touched, codes, buckets, order = np.empty((4, candidates + 1), np.int32)
    work = buckets, order, np.empty(BUCKETS, np.int32)
    return np.zeros(candidates, np.float32), touched, np.empty(candidates + 1), codes, work


@inlined
def _accumulate(queries: Graph, index: Graph, row: int, sums: Array, touched: Array) -> int:
    """Add the row's dot product with each candidate to `sums`, which must be zero.

    Lists every candidate with a sum in `touched`, maybe more than once, and returns how many.
    A row that could overfill the list is dense anyway: it returns -1, and lists nothing.
    """
    starts, ends, values = index
    work = 0
    for edge in range(queries[0][row], queries[0][row + 1]):
        work += starts[queries[1][edge] + 1] - starts[queries[1][edge]]
    count, dense = np.uintp(0), work >= len(touched)
    for edge in range(queries[0][row], queries[0][row + 1]):
        through, value = queries[1][edge], queries[2][edge]
        low, high = np.uintp(starts[through]), np.uintp(starts[through + 1])
        if dense:
            for far in range(low, high):
                sums[np.uintp(ends[far])] += value * values[far]
        else:
            for far in range(low, high):
                candidate = np.uintp(ends[far])
                prefetch(sums, ends[min(far + _AHEAD, high - np.uintp(1))])
                touched[count] = candidate
                count += np.uintp(sums[candidate] == 0)
                sums[candidate] += value * values[far]
    return -1 if dense else int(np.intp(count))


@inlined
def _reset(sums: Array, touched: Array, count: int) -> None:
    if count < 0:
        sums[:] = 0.0
    for at in range(count):
        sums[np.uintp(touched[at])] = 0.0


@kernel
def voted_neighbours(
    queries: Graph,
    index: Graph,
    squares: Array,
    voted: Graph,
    rows: Array,
    voters: Array,
    same: bool,
    best: Array,
    best_edges: Array,
    scratch: Scratch,
) -> None:
    """For each pair (rows[p], voters[p]), rank the voter's edges in `voted` by their cosine.

    Pairs come sorted by row. If rows and candidates are the `same` vertices, a row is not its own
    neighbour.
    """
    sums, touched, keys, edges, work = scratch
    count = 0
    for pair in range(len(rows)):
        row = rows[pair]
        if pair == 0 or row != rows[pair - 1]:
            _reset(sums, touched, count)
            count = _accumulate(queries, index, row, sums, touched)
        found, itself = np.uintp(0), row if same else -1
        for edge in range(voted[0][voters[pair]], voted[0][voters[pair] + 1]):
            candidate = voted[1][np.uintp(edge)]
            dot = np.float64(sums[np.uintp(candidate)])
            square = squares[np.uintp(candidate * (dot != 0))]  # no cache miss for the many zeros
            keys[found], edges[found] = dot * abs(dot) / square, edge
            found += np.uintp(candidate != itself)
        select(keys, edges, np.intp(found), best[pair], best_edges[pair], work)
    _reset(sums, touched, count)


@kernel
def best_sums(
    queries: Graph,
    index: Graph,
    squares: Array,
    rows: Array,
    excluded: Graph,
    best: Array,
    best_codes: Array,
    scratch: Scratch,
) -> None:
    """For each of `rows`, rank the candidates with a positive sum, but its row of `excluded`."""
    sums, touched, keys, codes, work = scratch
    for at in range(len(rows)):
        row, found = rows[at], np.uintp(0)
        count = _accumulate(queries, index, row, sums, touched)
        for edge in range(excluded[0][at], excluded[0][at + 1]):
            sums[excluded[1][edge]] = 0.0
        for position in range(len(sums) if count < 0 else count):
            candidate = np.uintp(position if count < 0 else touched[position])
            dot, sums[candidate] = np.float64(sums[candidate]), 0.0
            key = dot * abs(dot) / squares[candidate]
            keys[found], codes[found] = key, candidate
            found += np.uintp(key > 0)
        select(keys, codes, np.intp(found), best[at], best_codes[at], work)


@kernel
def pair_sums(
    queries: Graph, index: Graph, rows: Array, wanted: Array, out: Array, scratch: Scratch
) -> None:
    """Set out[p] to the dot product of rows[p], which are sorted, with the candidate wanted[p]."""
    sums, touched, count = scratch[0], scratch[1], 0
    for pair in range(len(rows)):
        if pair == 0 or rows[pair] != rows[pair - 1]:
            _reset(sums, touched, count)
            count = _accumulate(queries, index, rows[pair], sums, touched)
        out[pair] = sums[wanted[pair]]
    _reset(sums, touched, count)


@kernel
def neighbour_sums(
    history: Graph,
    table: Graph,
    cosines: Array,
    scales: Array,
    discounts: Array,
    users: Array,
    items: Array,
    out: Array,
    places: Array,
) -> None:
    """Fill a row of `out` for each pair, from the history's items that have its item in `table`.

    The columns are the sums of: the table's values, the cubes of the cosines, those times the
    history item's `scales`, ones, and `discounts` by the item's place in the row. The last is the
    largest cosine. A user's pairs are together, and none comes twice. `places` holds -1 throughout.
    """
    first = 0
    while first < len(users):
        user, stop = users[first], first
        while stop < len(users) and users[stop] == user:
            places[items[stop]] = stop
            stop += 1
        for edge in range(history[0][user], history[0][user + 1]):
            own, weight = history[1][edge], history[2][edge]
            low = np.uintp(table[0][own])
            for far in range(low, np.uintp(table[0][own + 1])):
                pair = places[np.uintp(table[1][far])]
                if pair >= 0:
                    at, cosine = np.uintp(pair), cosines[far]
                    cube = weight * cosine * cosine * cosine
                    out[at, 0] += weight * table[2][far]
                    out[at, 1] += cube
                    out[at, 2] += cube * scales[own]
                    out[at, 3] += weight
                    out[at, 4] += weight * discounts[far - low]
                    out[at, 5] = max(out[at, 5], cosine)
        for pair in range(first, stop):
            places[items[pair]] = -1
        first = stop
