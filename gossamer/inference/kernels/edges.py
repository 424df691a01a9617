"""The two passes over a tile of edges that both models' statistics are made of.

A kernel takes the dot product across each edge of a tile, turns the products into weights a vector
at a time, and adds the weighted neighbours, which are still in cache, to their rows. Tiles ignore
row ends, so vertices of degree 1 fill the lanes as well as any.
"""

from typing import Any

import numpy as np

from gossamer.arrays import Array
from gossamer.inference.kernels.compiling import inlined, kernel
from gossamer.inference.kernels.simd import LANES, load, prefetch, splat, store, total

TILE = 2 * LANES
_CACHED = 2**20  # float32s
_AHEAD = 8  # edges between asking for a neighbour's row and using it
_NUMBERS_AHEAD = 768  # narrow rows pass so quickly that more of them must cover the wait for memory


@inlined
def _offset(ends: Array, edge: int, width: int) -> int:
    """Return where an edge's neighbour starts. Past the last edge, it is the last's."""
    return ends[np.uintp(min(edge, len(ends) - 1))] * width  # type: ignore[no-any-return]


@inlined
def edge_dots(
    starts: Array, ends: Array, row: int, low: int, high: int, own: Array, other: Array, out: Array
) -> None:
    """Set out[e - low] = own[row of e] . other[ends[e]] for the edges from `low` to `high`."""
    width = own.shape[1]
    first, ahead = low, max(_AHEAD, _NUMBERS_AHEAD // width)
    # A row's first two vectors stay in registers. Where it has one, the second counts for nothing.
    step = min(LANES, width - LANES)
    while first < high:
        while starts[np.uintp(row + 1)] <= first:
            row += 1
        stop, mine = min(starts[np.uintp(row + 1)], high), row * width
        head, next_head = load(own, mine), load(own, mine + step) * (step // LANES)
        for edge in range(first, stop):
            theirs, coming = ends[np.uintp(edge)] * width, _offset(ends, edge + ahead, width)
            prefetch(other, coming)
            prefetch(other, coming + step)
            a = head * load(other, theirs) + next_head * load(other, theirs + step)
            k = 2 * LANES
            while k < width:
                prefetch(other, coming + k)
                a += load(own, mine + k) * load(other, theirs + k)
                k += LANES
            out[np.uintp(edge - low)] = total(a)
        first = stop


@inlined
def edge_sums(
    starts: Array, ends: Array, row: int, low: int, high: int, by: Array, other: Array, out: Array
) -> int:
    """Add by[e - low] * other[ends[e]] to out[row of e]. Return the last edge's row."""
    width, first = other.shape[1], low
    while first < high:
        while starts[np.uintp(row + 1)] <= first:
            row += 1
        stop, k = min(starts[np.uintp(row + 1)], high), 0
        while k < width:
            # Two vectors at once hide the latency of the additions; an odd last one is repeated.
            step = min(LANES, width - LANES - k)
            a, b = splat(0.0), splat(0.0)
            for edge in range(first, stop):
                weight, theirs = by[np.uintp(edge - low)], ends[np.uintp(edge)] * width + k
                a += weight * load(other, theirs)
                b += weight * load(other, theirs + step)
            mine = row * width + k
            a, b = a + load(out, mine), b + load(out, mine + step)
            store(out, mine, a)
            store(out, mine + step, b)
            k += 2 * LANES
        first = stop
    return row


@inlined
def fetch_tile(ends: Array, low: int, high: int, other: Array) -> None:
    """Start loading the neighbours' rows of some edges, unless all rows fit in the cache."""
    width = other.shape[1]
    for edge in range(low, high if other.size > _CACHED else low):
        for k in range(0, width, LANES):
            prefetch(other, ends[np.uintp(edge)] * width + k)


@inlined
def clear(out: Array, first: int, stop: int) -> None:
    """Zero some rows."""
    for offset in range(first * out.shape[1], stop * out.shape[1], LANES):
        store(out, offset, splat(0.0))


@inlined
def copy_tile(values: Array, low: int, high: int, out: Array) -> None:
    for edge in range(low, high):
        out[np.uintp(edge - low)] = values[np.uintp(edge)]


@inlined
def sum_tile(terms: Array, count: int) -> Any:
    """Add up a tile's first `count` terms."""
    terms[count:TILE] = 0.0
    return np.float64(total(load(terms, 0) + load(terms, LANES)))


@kernel
def pair_dots(own: Array, rows: Array, other: Array, columns: Array, out: Array) -> None:
    """Set out[p] = own[rows[p]] . other[columns[p]]."""
    width = own.shape[1]
    for pair in range(len(out)):
        dot = splat(0.0)
        for k in range(0, width, LANES):
            dot += load(own, rows[pair] * width + k) * load(other, columns[pair] * width + k)
        out[pair] = total(dot)


@kernel
def row_dots(
    starts: Array, ends: Array, first: int, stop: int, own: Array, other: Array, out: Array
) -> None:
    """Set out[e] = own[row of e] . other[ends[e]] for the edges of some rows."""
    edge_dots(starts, ends, first, starts[first], starts[stop], own, other, out[starts[first] :])


@kernel
def row_sums(
    starts: Array, ends: Array, first: int, stop: int, by: Array, other: Array, out: Array
) -> None:
    """Add by[e] * other[ends[e]] to out[row of e] for the edges of some rows."""
    row = first
    for low in range(starts[first], starts[stop], TILE):
        high = min(low + TILE, starts[stop])
        fetch_tile(ends, low, high, other)
        row = edge_sums(starts, ends, row, low, high, by[low:], other, out)
