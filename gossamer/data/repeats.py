"""Pairs that occur in more than one row: counts add up, and otherwise the latest row wins."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format
from scipy import sparse

from gossamer.arrays import Array
from gossamer.data import cells
from gossamer.data.interactions import Kind
from gossamer.data.options import spelled
from gossamer.data.parts import in_parts, thread_pool
from gossamer.data.strings import is_text
from gossamer.data.table import RowError, shown

Times = Callable[[Array], list[Array]]

_KEY_BITS = 63


def merge(
    user: Array,
    item: Array,
    value: Array,
    shape: tuple[int, int],
    kind: Kind,
    times: Times | None = None,
) -> sparse.csr_array:
    """Return the matrix of coded rows, with one edge for each pair.

    Parameters
    ----------
    user, item, value : ndarray, shape (n_rows,)
    shape : (n_users, n_items)
    kind : str
    times : callable, optional
        Gives the possible readings of some rows' times, as `time_readings` does. It is asked only
        about the rows whose order matters, which are usually few.
    """
    n_rows, item_bits = len(user), shape[1].bit_length()
    keys, row_bits, rows_at = _sort_pairs(user, item, shape)
    opens = np.ones(n_rows + 1, bool)  # whether a sorted row is the first of its pair

    def find_opens(part: slice) -> None:
        pairs = keys[part.start : part.stop + 1] >> row_bits
        opens[part.start + 1 : part.stop + 1] = pairs[1:] != pairs[:-1]

    in_parts(find_opens, n_rows - 1)
    dropped = np.flatnonzero(~opens)

    def edge_at(position: Any) -> Any:
        return position - np.searchsorted(dropped, position)

    index = sparse.get_index_dtype(maxval=n_rows)
    columns, values = np.empty(edge_at(n_rows), index), np.empty(edge_at(n_rows))

    def fill(part: slice) -> None:
        edges, firsts = slice(edge_at(part.start), edge_at(part.stop)), opens[part]
        columns[edges] = (keys[part][firsts] >> row_bits) & ((1 << item_bits) - 1)
        values[edges] = 1 if kind == "binary" else value.take(rows_at(part)[firsts])

    in_parts(fill, n_rows)
    if len(dropped) and kind != "binary":
        shared = np.flatnonzero(~(opens[:-1] & opens[1:]))
        rows, starts = rows_at(shared), np.flatnonzero(opens[shared])
        values[edge_at(shared[starts])] = (
            np.add.reduceat(value[rows], starts, dtype=np.float64)
            if kind == "counts"
            else _latest_values(rows, starts, value, times)
        )
    row_starts = np.searchsorted(keys, np.arange(shape[0] + 1) << (item_bits + row_bits))
    return sparse.csr_array((values, columns, edge_at(row_starts).astype(index)), shape=shape)


def _sort_pairs(
    user: Array, item: Array, shape: tuple[int, int]
) -> tuple[Array, int, Callable[[Array | slice], Array]]:
    """Sort the rows by user and then item.

    Returns
    -------
    keys : int64, shape (n_rows,)
        From the high bits down: the user, the item, and `row_bits` more.
    row_bits : int
    rows_at : callable
        The rows that some of the keys came from.
    """
    user_bits, item_bits, row_bits = (size.bit_length() for size in (*shape, len(user)))
    if user_bits + item_bits + row_bits > _KEY_BITS:
        keys = np.left_shift(user, item_bits, dtype=np.int64) | item
        rows = np.argsort(keys)
        return keys[rows], 0, lambda at: rows[at]
    # Sorting numbers is several times quicker than argsort, so the row rides in the spare bits.
    keys = np.empty(len(user), np.int64)

    def pack(part: slice) -> None:
        pairs = np.left_shift(user[part], item_bits, dtype=np.int64) | item[part]
        np.bitwise_or(pairs << row_bits, np.arange(part.start, part.stop), out=keys[part])

    in_parts(pack, len(keys))
    middle = len(keys) // 2
    keys.partition(middle)
    with thread_pool() as pool:
        list(pool.map(np.ndarray.sort, (keys[:middle], keys[middle:])))
    return keys, row_bits, lambda at: keys[at] & ((1 << row_bits) - 1)


def _latest_values(rows: Array, starts: Array, value: Array, times: Times | None) -> Array:
    """Return the winning value of each run of `rows`. A tie in time goes to the last row."""
    winners: Array = value[np.maximum.reduceat(rows, starts)]
    pair = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(rows)))
    disputed = np.logical_or.reduceat(value[rows] != winners[pair], starts)
    if times is None or not disputed.any():
        return winners
    rows, pair = rows[disputed[pair]], pair[disputed[pair]]
    ends = np.flatnonzero(np.diff(pair, append=-1))
    latest = [rows[np.lexsort((rows, time, pair))[ends]] for time in times(rows)]
    if (differ := (value[latest] != value[latest[0]]).any(axis=0)).any():
        raise RowError(
            "this pair repeats, and which row is the latest depends on whether dates put the day "
            f"or the month first. Give a format such as %d/%m/%Y with {spelled('time_format')}.",
            latest[0][differ.argmax()],
        )
    winners[disputed] = value[latest[0]]
    return winners


def time_readings(column: pa.ChunkedArray, rows: Array, form: str | None = None) -> list[Array]:
    """Return numbers that order the times of some rows; a missing time is the earliest.

    There are two readings if all the dates can be read with either the day or the month first.
    """
    labels, codes = cells.distinct(column.take(rows))
    if not is_text(labels):
        ranks = np.asarray(pc.rank(labels, tiebreaker="dense"), np.int64)
        return [np.where(labels.is_null(nan_is_null=True), 0, ranks)[codes]]
    text = _time_text(labels)
    if form is None and text.dropna().str.fullmatch(r"[+-]?\d+([.,]\d*)?([eE][+-]?\d+)?").all():
        numbers = pd.to_numeric(text.str.replace(",", "."), dtype_backend="numpy_nullable")
        return [numbers.rank(method="dense").fillna(0).to_numpy(float)[codes]]
    forms = [form] if form else _date_formats(text.dropna())
    readings = {form: _dates(text, form) for form in forms}
    unread = {form: dates.isna() & text.notna() for form, dates in readings.items()}
    forms = [form for form in forms if not unread[form].any()]
    if not forms:
        first = int(min(unread.values(), key=lambda failed: failed.sum()).argmax())
        raise RowError(
            f"the time {shown(text[first])} is needed to order a repeated pair, and is not a date "
            f"like the others. Correct it, or give the format with {spelled('time_format')}.",
            rows[np.argmax(codes == first)],
        )
    if "ISO8601" in forms:
        forms = ["ISO8601"]
    elif len(forms) > 1:  # a 13th day anywhere in the column settles it
        everything = _time_text(cells.distinct(column)[0]).dropna()
        read = {form: _dates(everything, form).count() for form in forms}
        forms = [form for form in forms if read[form] == max(read.values())]
    return [readings[form].rank(method="dense").fillna(0).to_numpy()[codes] for form in forms]


def _time_text(labels: pa.Array) -> pd.Series:
    text = pc.utf8_trim_whitespace(labels).to_pandas()
    # A zone's name, as in "Tue Jun 30 15:49:52 WIB 2015", stands for no one offset.
    text = text.str.replace(r"(:\d\d) [A-Z]{3,4}( \d{4})$", r"\1\2", regex=True)
    grouped = text.str.fullmatch(r"[1-9]\d{0,2}(\D\d{3}){2,}", na=False)  # 1,435,654,192
    text = text.mask(grouped, text.str.replace(r"\D", "", regex=True))
    return text.mask(text.str.lower().isin([*cells.BLANKS, "nat"]))


def _date_formats(text: pd.Series) -> list[str]:
    """Return the formats that the first few dates suggest."""
    with warnings.catch_warnings(action="ignore"):  # pandas remarks on each day-first guess
        guesses = [
            guess_datetime_format(date, dayfirst=dayfirst)
            for date in text[:20]
            for dayfirst in (False, True)
        ]
    # pandas guesses no format with a two-digit year, and nobody writes year, day, month.
    short = [
        date.replace("/", mark) + clock
        for date in ("%m/%d/%y", "%d/%m/%y", "%d/%b/%y")
        for mark in set("/.-") & set(text.iloc[0])
        for clock in ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
    ]
    usual = [form for form in guesses if form and not (form[:2] == "%Y" and "%d" in form[2:5])]
    twelve_hour = [form.replace("%H", "%I") + " %p" for form in usual if "%p" not in form]
    return list(dict.fromkeys(["ISO8601", *usual, *twelve_hour, *short]))


def _dates(text: pd.Series, form: str) -> pd.Series:
    try:
        return pd.to_datetime(text, format=form, errors="coerce", utc=True)
    except ValueError as error:
        raise RowError(f"the time format {shown(form)} cannot be used: {error}") from None
