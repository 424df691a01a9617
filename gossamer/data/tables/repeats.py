"""Pairs that occur in more than one row: amounts add up, and otherwise the latest row wins."""

import numpy as np
from scipy import sparse

from gossamer.arrays import Array
from gossamer.data.tables.factorize import gather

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
    order = _sorted_rows(user, item, shape)
    rows, items, row_starts = order.data, order.indices, order.indptr
    opens = np.ones(len(rows) + 1, bool)  # whether a sorted row is the first of its pair
    opens[1:-1], opens[row_starts] = items[1:] != items[:-1], True
    values = gather(value, rows).astype(np.float64, copy=False)
    repeated = np.flatnonzero(~(opens[:-1] & opens[1:]))
    starts = np.flatnonzero(opens[repeated])
    lengths = np.diff(starts, append=len(repeated))
    if add:
        parts = values[repeated]
        sums, sizes = np.add.reduceat(parts, starts), np.add.reduceat(np.abs(parts), starts)
        merged = np.where(sums > _ROUNDING * sizes, sums, 0)
    else:
        merged = value[_latest(rows[repeated], starts, lengths, times)]
    values[repeated] = np.repeat(merged, lengths)
    cancelled = (values <= 0) & add
    if len(dropped := np.flatnonzero(cancelled | ~opens[:-1])):
        values, items = np.delete(values, dropped), np.delete(items, dropped)
        row_starts -= np.searchsorted(dropped, row_starts)
    return sparse.csr_array((values, items, row_starts), shape), int(np.count_nonzero(cancelled))


def _sorted_rows(user: Array, item: Array, shape: tuple[int, int]) -> sparse.csc_array:
    """Return the rows' numbers by user, then item, then number, with a column for each user.

    SciPy changes a matrix's format by a stable counting sort, and keeps repeated entries apart.
    """
    numbers = np.arange(len(user) + 1, dtype=sparse.get_index_dtype(maxval=len(user)))
    by_item = sparse.csr_array((user, item, numbers), (len(user), shape[1])).tocsc()
    return sparse.csr_array((by_item.indices, by_item.data, by_item.indptr), shape[::-1]).tocsc()


def _latest(rows: Array, starts: Array, lengths: Array, times: Array | None) -> Array:
    """Return the winner of each run of `rows`. A tie in time goes to the last row."""
    if times is not None:
        last = np.maximum.reduceat(times[rows], starts)
        rows = np.where(times[rows] == np.repeat(last, lengths), rows, -1)
    return np.maximum.reduceat(rows, starts)
