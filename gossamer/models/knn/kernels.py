"""Exact cosine neighbours, one row of similarities at a time.

A graph is (starts, ends, values). `queries` has a row for each vertex whose neighbours are wanted,
and `index` leads from that row's ends on to the candidates. Candidates are compared by
dot * |dot| / |candidate|^2, which orders them as the cosine does. With whole or half values it is
one rounding of an exact ratio, so cosines that are equal tie exactly.
"""

import math

import numpy as np

from gossamer.arrays import Array, Graph
from gossamer.inference.kernels.compiling import inlined, kernel
from gossamer.inference.kernels.simd import prefetch
from gossamer.models.knn.selection import BUCKETS, select

_AHEAD, _FOUR = np.uintp(24), np.uintp(4)
_ROUNDING = 1e-5  # far more than a product and a quotient can disagree by in float32
_STRETCH = 8  # how much longer each stretch of a voter's edges is, and the first than the list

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
    if work >= len(touched):
        _add_row(queries, index, row, sums)
        return -1
    count = np.uintp(0)
    for edge in range(queries[0][row], queries[0][row + 1]):
        through, value = queries[1][edge], queries[2][edge]
        low, high = np.uintp(starts[through]), np.uintp(starts[through + 1])
        for far in range(low, high):
            candidate = np.uintp(ends[far])
            prefetch(sums, ends[min(far + _AHEAD, high - np.uintp(1))])
            touched[count] = candidate
            count += np.uintp(sums[candidate] == 0)
            sums[candidate] += value * values[far]
    return int(np.intp(count))


@inlined
def _add_row(queries: Graph, index: Graph, row: int, sums: Array) -> None:
    """Add the row's dot product with each candidate to `sums`."""
    starts, ends, values = index
    for edge in range(queries[0][row], queries[0][row + 1]):
        through, value = queries[1][edge], queries[2][edge]
        low, high = np.uintp(starts[through]), np.uintp(starts[through + 1])
        # A row's ends differ, so four sums can be read before any of them is written.
        while low + _FOUR <= high:
            at, by = ends[low:], values[low:]
            a, b, c, d = np.uintp(at[0]), np.uintp(at[1]), np.uintp(at[2]), np.uintp(at[3])
            first = sums[a] + value * by[0], sums[b] + value * by[1]
            second = sums[c] + value * by[2], sums[d] + value * by[3]
            (sums[a], sums[b]), (sums[c], sums[d]) = first, second
            low += _FOUR
        for far in range(low, high):
            sums[np.uintp(ends[far])] += value * values[far]


@inlined
def _voted_dots(candidates: Array, sums: Array, dots: Array) -> None:
    """Set `dots` to the common candidates' `sums`, and to zero for the rare ones."""
    for at in range(len(candidates)):
        candidate = np.uintp(candidates[at])
        dots[at] = sums[candidate] if candidate < len(sums) else 0.0


@inlined
def _add_rare(
    rare: Graph, owners: Array, voter: int, query: Array, dots: Array, shared: Array
) -> None:
    """Add the query's product with each of the voter's rare candidates to `dots`."""
    starts, ends, values = rare
    for low in range(starts[voter], starts[voter + 1], len(shared)):
        count = np.uintp(0)  # of the edges that the query has too: few, and found without a branch
        for far in range(np.uintp(low), np.uintp(min(low + len(shared), starts[voter + 1]))):
            shared[count] = far - np.uintp(low)
            count += np.uintp(query[np.uintp(ends[far])] != 0)
        for at in range(count):
            edge = np.uintp(low + shared[at])
            dots[np.uintp(owners[edge])] += query[np.uintp(ends[edge])] * values[edge]


@inlined
def _contenders(dots: Array, lengths: Array, low: int, high: int, bar: float, out: Array) -> int:
    """List the places from `low` to `high` whose key may reach the bar, and return how many."""
    root = np.float32(math.copysign(math.sqrt(abs(bar)), bar))
    root -= np.float32(_ROUNDING) * abs(root)
    count = np.uintp(0)
    for at in range(np.uintp(low), np.uintp(high)):
        out[count] = at
        count += np.uintp(dots[at] > root * lengths[at])
    return int(np.intp(count))


@kernel
def voted_neighbours(
    queries: Graph,
    common: Graph,
    rare: Graph,
    owners: Array,
    squares: Array,
    voted: Graph,
    lengths: Array,
    rows: Array,
    voters: Array,
    selves: Array,
    signed: bool,
    best: Array,
    best_edges: Array,
    sums: Array,
    query: Array,
    scratch: Scratch,
) -> None:
    """For each pair (rows[p], voters[p]), rank the voter's edges in `voted` by their cosine.

    Pairs come sorted by row. The candidate selves[p] is the row itself, and no neighbour. The
    values of `voted` are the numbers by which its edges are reported, and `lengths` has the root of
    each edge's candidate's square. Candidates with a cosine of zero are left out, unless they may
    displace negative ones, of which only `signed` values give any.

    The first len(sums) candidates are common, and all their products with a row are added up
    through the index `common`. The others are many, and a voter has few of them. So `rare` lists
    for each voter the edges of their rare candidates, and `owners` those candidates' places in the
    voter's row. They are multiplied for each pair, with the row spread out in `query`.
    """
    dots, places, keys, edges, work = scratch
    starts, ends, numbers = voted
    k = best.shape[1]
    for pair in range(len(rows)):
        row = rows[pair]
        if pair == 0 or row != rows[pair - 1]:
            for place in range(len(sums)):
                sums[place] = 0.0
            _add_row(queries, common, row, sums)
            for edge in range(queries[0][row], queries[0][row + 1]):
                query[queries[1][edge]] = queries[2][edge]
        voter, coming = voters[pair], voters[min(pair + 4, len(rows) - 1)]
        prefetch(ends, starts[coming])
        prefetch(numbers, starts[coming])
        prefetch(lengths, starts[coming])
        prefetch(rare[1], rare[0][coming])
        first, degree = starts[voter], starts[voter + 1] - starts[voter]
        _voted_dots(ends[first : first + degree], sums, dots)
        _add_rare(rare, owners, voter, query, dots, places)
        least = -np.inf if signed else 0.0
        bar, found, low, length = least, 0, 0, _STRETCH * k
        while low < degree:  # each stretch of edges raises the bar for the next, longer one
            high = min(low + length, degree)
            for at in range(_contenders(dots, lengths[first:], low, high, bar, places)):
                own, dot = np.uintp(first + places[at]), np.float64(dots[np.uintp(places[at])])
                keys[found] = dot * abs(dot) / squares[np.uintp(ends[own])]
                edges[found] = numbers[own]
                found += ends[own] != selves[pair]
            select(keys, edges, found, best[pair], best_edges[pair], work)
            low, length, found = high, length * _STRETCH, min(found, k)
            bar = max(best[pair, k - 1], least)
            for place in range(found):
                keys[place], edges[place] = best[pair, place], best_edges[pair, place]
        if pair + 1 == len(rows) or row != rows[pair + 1]:
            for edge in range(queries[0][row], queries[0][row + 1]):
                query[queries[1][edge]] = 0.0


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
    sums, first = scratch[0], 0
    for stop in range(1, len(rows) + 1):
        if stop == len(rows) or rows[stop] != rows[first]:
            for pair in range(first, stop):
                sums[wanted[pair]] = 0.0  # the others may hold anything
            _add_row(queries, index, rows[first], sums)
            for pair in range(first, stop):
                out[pair] = sums[wanted[pair]]
            first = stop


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
    wanted: Array,
) -> None:
    """Fill a row of `out` for each pair, from the history's items that have its item in `table`.

    The columns are the sums of: the table's values, the cubes of the cosines, those times the
    history item's `scales`, ones, and `discounts` by the item's place in the row. The last is the
    largest cosine. A user's pairs are together, and none comes twice. `places` holds -1 throughout,
    and `wanted` has room for a row of the table.
    """
    first = 0
    while first < len(users):
        user, stop = users[first], first
        while stop < len(users) and users[stop] == user:
            places[items[stop]] = stop
            stop += 1
        for edge in range(history[0][user], history[0][user + 1]):
            own, weight = history[1][edge], history[2][edge]
            low, count = np.uintp(table[0][own]), np.uintp(0)
            for far in range(low, np.uintp(table[0][own + 1])):  # the wanted ones, without a branch
                wanted[count] = far - low
                count += np.uintp(places[np.uintp(table[1][far])] >= 0)
            for found in range(count):
                hit = low + np.uintp(wanted[found])
                at, cosine = np.uintp(places[np.uintp(table[1][hit])]), cosines[hit]
                cube = weight * cosine * cosine * cosine
                out[at, 0] += weight * table[2][hit]
                out[at, 1] += cube
                out[at, 2] += cube * scales[own]
                out[at, 3] += weight
                out[at, 4] += weight * discounts[hit - low]
                out[at, 5] = max(out[at, 5], cosine)
        for pair in range(first, stop):
            places[items[pair]] = -1
        first = stop
