"""Cells of a table that lie so far from the rest of their column that they would spoil a fit."""

import warnings

import numpy as np
from scipy import sparse

from gossamer.arrays import Array
from gossamer.data.ids import Ids, id_text
from gossamer.data.schema import Schema, formatted_option
from gossamer.data.tables.source import shown
from gossamer.errors import GossamerError

_CODES = -99999, -9999, -999, -99, -9, 99, 999, 9999, 99999
_LEAST_CELLS, _LEAST_LEVELS = 6, 4
# The gap before a wild cell, in distances from the median to the last cell before it. A short
# column needs more, as its tail has gaps by chance.
_WILD, _WILD_BY_CHANCE, _IMPOSSIBLE = 3, 30, 400
_ROUNDING = 0.005  # of a total


def without_wild_cells(
    users: Ids, items: Ids, matrix: sparse.csr_array, schema: Schema, *, later: bool = False
) -> sparse.csr_array:
    """Leave out wild cells and rows of totals, and refuse a cell that cannot be a measurement.

    In `later` rows, the ends of each column in the schema's own table count among its values.
    """
    if not schema.own_scales or (schema.vouched and not schema.missing):
        return matrix
    cells, fitted = matrix.tocoo(), {one.name: one.ends for one in schema.codings if later}
    wild, total, measured = np.zeros((3, matrix.nnz), bool)
    starts = np.cumsum(np.bincount(cells.col))[:-1]
    for item, at in enumerate(np.split(np.argsort(cells.col, kind="stable"), starts)):
        values, ends = cells.data[at].astype(float), fitted.get(id_text(items[item]), ())
        gaps = np.maximum(_gaps(values), _gaps(-values))
        gaps[(min(ends, default=np.inf) <= values) & (values <= max(ends, default=0))] = 0
        if (refused := _codes(values, ends) | (gaps > _IMPOSSIBLE)).any():
            first, rest = at[refused.argmax()], np.append(values[~refused], ends)
            raise GossamerError(
                f"row {shown(users[cells.row[first]])}, column {shown(items[item])} holds "
                f"{id_text(cells.data[first].item())}, and the rest run from {rest.min():g} to "
                f"{rest.max():g}. Correct it or leave it blank. If it is true, read the table "
                f"with {formatted_option('missing', [])}."
            )
        if len(values) >= _LEAST_CELLS and len(np.unique(values)) >= _LEAST_LEVELS:
            wild[at], measured[at] = gaps > _WILD + (_WILD_BY_CHANCE / len(values)) ** 2, True
            total[at] = _totals(values, len(users) - len(values))
    sums, most = (np.bincount(cells.row, mask, len(users)) for mask in (total, measured))
    wild |= ((sums > 1) & (2 * sums > most))[cells.row]
    if not wild.any():
        return matrix
    first = wild.argmax()
    warnings.warn(
        f"Row {shown(users[cells.row[first]])}, column {shown(items[cells.col[first]])} holds "
        f"{cells.data[first]:g}, which looks like a mistake or a total. Such cells ({wild.sum()}) "
        "stay in your table, but the model leaves them out. If they are true, read the table with "
        f"{formatted_option('missing', [])}.",
        stacklevel=6,
    )
    kept = cells.data[~wild], (cells.row[~wild], cells.col[~wild])
    return sparse.csr_array(kept, matrix.shape)


def _gaps(values: Array) -> Array:
    """Return the widest gap below each of the few highest values, in the unit of `_WILD`."""
    gaps, count = np.zeros(len(values)), len(values)
    if count >= _LEAST_CELLS:
        top = np.argsort(values)[-1 - max(min(count // 10, 3), count // 100, 1) :]
        tails = values[top[:-1]] - (median := np.median(values))
        if values.min() >= 0 < median:  # a skewed column's tail spreads out as its logarithm rises
            tails *= np.maximum(values[top[:-1]] / median / _WILD, 1)
        widths = np.diff(values[top]) / np.where(tails > 0, tails, np.inf)
        gaps[top[1:]] = np.maximum.accumulate(widths)
    return gaps


def _codes(values: Array, ends: tuple[float, ...]) -> Array:
    """Mark codes for no value: the rest's range beyond it if they repeat, or else thrice that."""
    coded = np.isin(values, _CODES)
    rest = np.append(values[~coded], ends)
    if not coded.any() or not (ends or len(rest) >= _LEAST_CELLS) or not np.ptp(rest):
        return np.zeros(len(values), bool)
    span = max(np.ptp(rest), rest.max() / 10)  # after the years 92 to 95, 99 is no code
    beyond = coded * np.maximum(values - rest.max(), rest.min() - values) / span
    return np.asarray(beyond > (1 if (beyond > 1).sum() > 1 else _WILD))


def _totals(values: Array, gaps: int) -> Array:
    """Mark the largest value if it is the sum of the others, with or without those in `gaps`."""
    largest = np.arange(len(values)) == np.abs(values).argmax()
    rest, value = values[~largest], values[largest][0]
    excess, rounding = value - rest.sum(), _ROUNDING * abs(value)
    doubt = 3 * rest.std() * np.sqrt(gaps * (1 + gaps / len(rest)))
    fits = abs(excess) <= rounding or abs(excess - gaps * rest.mean()) <= rounding + doubt
    return np.asarray(largest & fits & (abs(value) > 2 * np.abs(rest).max()))
