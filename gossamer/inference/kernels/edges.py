"""The two passes over a tile of edges that both models' statistics are made of.

A kernel takes the dot product across each edge of a tile, turns the products into weights a vector
at a time, and adds the weighted neighbours, which are still in cache, to their rows. Tiles ignore
row ends, so vertices of degree 1 fill the lanes as well as any.
"""

from typing import Any

import numpy as np

from gossamer.arrays import Array
from gossamer.inference.kernels.compiling import inlined, kernel
from gossamer.inference.kernels.simd import (
    LANES,
    load,
    load_two,
    padded_zeros,
    prefetch,
    splat,
    store,
    total,
)
from gossamer.threads import each, spans

TILE = 2 * LANES
_CACHED = 2**20  # float32s
_AHEAD = 8  # edges between asking for a neighbour's row and using it
_BYTES_AHEAD = 6144  # narrow rows pass so quickly that more of them must cover the wait for memory
_ROWS_AHEAD = 2  # the same for a vertex's own rows, which the processor does not see coming


@inlined
def _offset(ends: Array, edge: int, width: int) -> int:
    """Return where an edge's neighbour starts. Past the last edge, it is the last's."""
    return ends[np.uintp(min(edge, len(ends) - 1))] * width  # type: ignore[no-any-return]


@inlined
def _fetch_row(rows: Array, row: int) -> None:
    for k in range(0, rows.shape[1], LANES):
        prefetch(rows, row * rows.shape[1] + k)


@inlined
def _two_and_fetch(other: Array, at: int, coming: int, step: int) -> Any:
    """Return `load_two`, and start loading the same of another row."""
    prefetch(other, coming)
    if other.itemsize == 4:  # rounded, the two share a cache line
        prefetch(other, coming + step)
    return load_two(other, at, step)


@inlined
def edge_dots(
    starts: Array, ends: Array, row: int, low: int, high: int, own: Array, other: Array, out: Array
) -> None:
    """Set out[e - low] = own[row of e] . other[ends[e]] for the edges from `low` to `high`."""
    width, stride, first = own.shape[1], other.shape[1], low
    ahead = max(_AHEAD, _BYTES_AHEAD // other.strides[0])
    # A row's first two vectors stay in registers. Where it has one, the second counts for nothing.
    step = min(LANES, width - LANES)
    while first < high:
        while starts[np.uintp(row + 1)] <= first:
            row += 1
        stop, mine = min(starts[np.uintp(row + 1)], high), row * width
        _fetch_row(own, row + _ROWS_AHEAD)
        head, next_head = load(own, mine), load(own, mine + step) * (step // LANES)
        for edge in range(first, stop):
            theirs, coming = ends[np.uintp(edge)] * stride, _offset(ends, edge + ahead, stride)
            x, y = _two_and_fetch(other, theirs, coming, step)
            a, k = head * x + next_head * y, 2 * LANES
            while k + LANES < width:
                x, y = _two_and_fetch(other, theirs + k, coming + k, LANES)
                a += load(own, mine + k) * x + load(own, mine + k + LANES) * y
                k += 2 * LANES
            if k < width:
                a += load(own, mine + k) * _two_and_fetch(other, theirs + k, coming + k, 0)[0]
            out[np.uintp(edge - low)] = total(a)
        first = stop


@inlined
def edge_sums(
    starts: Array, ends: Array, row: int, low: int, high: int, by: Array, other: Array, out: Array
) -> int:
    """Add by[e - low] * other[ends[e]] to out[row of e]. Return the last edge's row."""
    width, stride, first = out.shape[1], other.shape[1], low
    while first < high:
        while starts[np.uintp(row + 1)] <= first:
            row += 1
        stop, k = min(starts[np.uintp(row + 1)], high), 0
        _fetch_row(out, row + _ROWS_AHEAD)
        while k < width:
            # Two vectors at once hide the latency of the additions; an odd last one is repeated.
            step = min(LANES, width - LANES - k)
            a, b = splat(0.0), splat(0.0)
            for edge in range(first, stop):
                x, y = load_two(other, ends[np.uintp(edge)] * stride + k, step)
                a, b = a + by[np.uintp(edge - low)] * x, b + by[np.uintp(edge - low)] * y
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
    for edge in range(low, high if other.size > _CACHED else low):
        _fetch_row(other, ends[np.uintp(edge)])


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
def _round(bits: Array, out: Array) -> None:
    half, shift = np.uint32(2**15), np.uint32(16)
    for row in range(len(bits)):
        for k in range(0, out.shape[1], LANES):
            first, second = (
                bits[row, 2 * k :],
                bits[row, min(2 * k + LANES, bits.shape[1] - LANES) :],
            )
            for lane in range(LANES):
                low, high = (first[lane] + half) >> shift, (second[lane] + half) >> shift
                out[row, np.uintp(k + lane)] = low | high << shift


def rounded(rows: Array) -> Array:
    """Return padded rows as bfloat16, for the `other` of `edge_dots` and `edge_sums`.

    Each two vectors are interleaved, and an odd last one with itself.
    """
    bits, out = rows.view(np.uint32), padded_zeros(len(rows), rows.shape[1] // 2).view(np.uint32)
    each(lambda part: _round(bits[part], out[part]), spans(len(rows), 2**19 // rows.shape[1]))
    return out.view(np.uint16)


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
