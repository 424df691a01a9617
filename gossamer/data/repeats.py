"""Pairs that occur in more than one row: counts add up, and otherwise the latest row wins."""

import warnings
from collections.abc import Callable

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
from gossamer.data.table import RowError, shown


def merge(
    user: Array,
    item: Array,
    value: Array,
    shape: tuple[int, int],
    kind: Kind,
    times: Callable[[Array], list[Array]] | None = None,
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
    matrix = sparse.csr_array((value, (user, item)), shape=shape)
    if kind == "binary":
        matrix.data[:] = 1
    if matrix.nnz == len(value) or kind in ("counts", "binary"):
        return matrix
    rows, edge = _repeated_rows(user, item, shape)
    matrix.data[edge] = value[rows]
    disputed = np.zeros(matrix.nnz, bool)
    disputed[edge[matrix.data[edge] != value[rows]]] = True
    rows, edge = rows[disputed[edge]], edge[disputed[edge]]
    if not len(rows):
        return matrix
    winners = [rows[latest(edge, time)] for time in (times(rows) if times else [rows])]
    if (differ := value[winners[0]] != value[winners[-1]]).any():
        raise RowError(
            "this pair repeats, and which row is the latest depends on whether the dates put the "
            f"day or the month first. Give a format such as %d/%m/%Y with {spelled('time_format')}.",
            winners[0][differ.argmax()],
        )
    matrix.data[disputed] = value[winners[0]]
    return matrix


def _repeated_rows(user: Array, item: Array, shape: tuple[int, int]) -> tuple[Array, Array]:
    """Return the rows of repeated pairs in rising order, and the position of each one's edge."""
    # Built by hand because SciPy's conversions would add up the repeats: one entry to a row,
    # transposed, is a counting sort by user.
    n_rows = len(user)
    starts = np.arange(n_rows + 1, dtype=sparse.get_index_dtype(maxval=n_rows))
    by_user = sparse.csr_array((item, user, starts), shape=(n_rows, shape[0])).tocsc()
    pairs = sparse.csr_array((by_user.indices, by_user.data, by_user.indptr), shape=shape)
    pairs.sort_indices()
    opens = np.ones(n_rows + 1, bool)
    opens[1:-1] = pairs.indices[1:] != pairs.indices[:-1]
    opens[pairs.indptr] = True
    shared = np.flatnonzero(~(opens[:-1] & opens[1:]))
    edge = shared - np.cumsum(~opens[shared])
    order = np.argsort(pairs.data[shared])
    return pairs.data[shared][order], edge[order]


def latest(pair: Array, time: Array) -> Array:
    """Return the position of each pair's latest row, by rising pair. A tie goes to the last row."""
    order = np.lexsort((time, pair))
    return order[np.append(pair[order][1:] != pair[order][:-1], True)]


def time_readings(column: pa.ChunkedArray, rows: Array, form: str | None = None) -> list[Array]:
    """Return numbers that order the times of some rows; a missing time is the earliest.

    There are two readings if all the dates can be read with either the day or the month first.
    """
    labels, codes = cells.distinct(column.take(rows))
    if not cells.is_text(labels):
        labels = pc.if_else(labels.is_null(nan_is_null=True), None, labels)
        return [np.asarray(pc.rank(labels, tiebreaker="dense").cast(pa.int64()))[codes]
                * np.asarray(labels.is_valid())[codes]]  # fmt: skip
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
