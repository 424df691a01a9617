"""Pairs that occur in more than one row: amounts add up, and otherwise the latest row wins."""

import numpy as np
from scipy import sparse

from gossamer.arrays import Array
from gossamer.data.tables.factorize import gather
from gossamer.threads import each, spans

_KEY_BITS = 63
_BLOCK = 1 << 17  # rows whose scratch arrays stay in the processor's cache
# What is left when fractions such as 0.1 + 0.2 - 0.3 cancel, as a share of their sizes.
_ROUNDING = 1e-12


def merge(
    user: Array,
    item: Array,
    value: Array,
    shape: tuple[int, int],
    add: bool,
    times: Array | None,
) -> tuple[sparse.csr_array, int]:
    """Return the matrix with one edge for each pair, and the number of rows that returns cancelled.

    With `add`, a pair's values add up, and a pair whose sum is not positive has no edge.
    """
    item_bits = shape[1].bit_length()
    pairs, rows = _sort_pairs(user, item, shape[0].bit_length(), item_bits)
    opens = np.ones(len(rows) + 1, bool)  # whether a sorted row is the first of its pair
    opens[1:-1] = pairs[1:] != pairs[:-1]
    firsts = slice(None) if opens.all() else opens[:-1]
    pairs, values = pairs[firsts], gather(value, rows)[firsts].astype(np.float64)
    repeated = np.flatnonzero(~(opens[:-1] & opens[1:]))
    starts, cancelled = np.flatnonzero(opens[repeated]), 0
    edges = repeated[starts] - (starts - np.arange(len(starts)))
    if len(edges) and add:
        parts = value[rows[repeated]].astype(np.float64)
        sums, sizes = np.add.reduceat(parts, starts), np.add.reduceat(np.abs(parts), starts)
        values[edges] = np.where(sums > _ROUNDING * sizes, sums, 0)
    elif len(edges):
        values[edges] = _latest_values(rows[repeated], starts, value, times)
    if add and (gone := values <= 0).any():
        cancelled = int(np.diff(np.flatnonzero(opens))[gone].sum())
        pairs, values = pairs[~gone], values[~gone]
    index = sparse.get_index_dtype(maxval=len(rows))
    row_starts = np.searchsorted(pairs, np.arange(shape[0] + 1) << item_bits).astype(index)
    pairs &= (1 << item_bits) - 1
    return sparse.csr_array((values, pairs.astype(index), row_starts), shape), cancelled


def _sort_pairs(user: Array, item: Array, user_bits: int, item_bits: int) -> tuple[Array, Array]:
    """Return each row's user and item as one number, sorted, and the rows in that order."""
    row_bits, blocks = len(user).bit_length(), spans(len(user), _BLOCK)
    if user_bits + item_bits + row_bits > _KEY_BITS:
        keys = np.left_shift(user, item_bits, dtype=np.int64) | item
        order = np.argsort(keys, kind="stable")
        return keys[order], order
    # Sorting numbers is several times quicker than argsort, so the row rides in the spare bits.
    keys, rows = np.empty(len(user), np.int64), np.empty(len(user), np.uint32)

    def pack(part: slice) -> None:
        pairs = np.left_shift(user[part], item_bits, dtype=np.int64) | item[part]
        keys[part] = pairs << row_bits | np.arange(part.start, part.stop)

    def unpack(part: slice) -> None:
        rows[part] = keys[part] & ((1 << row_bits) - 1)
        keys[part] = keys[part] >> row_bits

    each(pack, blocks)
    if (keys[1:] < keys[:-1]).any():  # exports often come sorted
        keys.sort()
    each(unpack, blocks)
    return keys, rows


def _latest_values(rows: Array, starts: Array, value: Array, times: Array | None) -> Array:
    """Return the winning value of each run of `rows`. A tie in time goes to the last row."""
    winners: Array = value[np.maximum.reduceat(rows, starts)]
    pair = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(rows)))
    disputed = np.logical_or.reduceat(value[rows] != winners[pair], starts)
    if times is None or not disputed.any():
        return winners
    rows, pair = rows[disputed[pair]], pair[disputed[pair]]
    ends = np.flatnonzero(np.diff(pair, append=-1))
    winners[disputed] = value[rows[np.lexsort((rows, times[rows], pair))[ends]]]
    return winners
