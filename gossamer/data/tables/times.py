"""Reading the cells of a time column."""

import warnings
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from gossamer.arrays import Array
from gossamer.data.events import DAY, LATEST
from gossamer.data.ids import is_text
from gossamer.data.schema import formatted_option
from gossamer.data.tables import cells
from gossamer.data.tables.source import SAMPLE_ROWS, RowError, shown

_NUMBER = r"[+-]?\d+([.,]\d*)?([eE][+-]?\d+)?"
_COMPACT = "%Y%m%d"
# In seconds since 1970, the years 1973 to 5138. Finer units are each a thousand times as large.
_LEAST_EPOCH, _MOST_EPOCH = 1e8, 1e11
_NEAR = 20 * 365 * DAY


class Times(NamedTuple):
    """Each way to read a column, as numbers in the order of time, with NaN for a blank.

    There are two `readings` if all dates can have either the day or the month first. `form` is
    that of the one reading of dates, and `unread` marks the rows that are not like the others.
    """

    readings: list[Array]
    form: str | None = None
    unread: Array | None = None


def joined(columns: list[pa.ChunkedArray]) -> pa.ChunkedArray:
    """Return one column of times, or a column of dates with one of the times of day."""
    return columns[0] if len(columns) == 1 else pc.binary_join_element_wise(*columns, " ")


def read_times(column: pa.ChunkedArray, form: str | None, usual: str | None) -> Times:
    """Read times by the given `form`, else by the `usual` one if that serves, else as they look."""
    if is_text(column) and form is None:
        for kind in (pa.int64(), pa.timestamp("us")):
            with suppress(pa.ArrowInvalid):  # the usual forms need none of the work below
                column[:SAMPLE_ROWS].cast(kind)
                column = column.cast(kind)
                break
    if pa.types.is_date(column.type) or pa.types.is_timestamp(column.type):
        micro = column.cast(pa.timestamp("us"), safe=False).cast(pa.int64())
        return Times([micro.to_numpy() / 1e6], "ISO8601")
    if form is None and (pa.types.is_integer(column.type) or pa.types.is_floating(column.type)):
        if not _are_compact_dates(column):
            return Times([column.to_numpy()])
        form = _COMPACT
    labels, codes = cells.distinct(column)
    text = _time_text(labels.cast(pa.string()))
    if form is None and text.dropna().str.fullmatch(_NUMBER).all():
        return Times([pd.to_numeric(text.str.replace(",", ".")).to_numpy()[codes]])
    if form is None and usual and _dates(text.dropna(), usual).notna().all():
        form = usual
    some = text.dropna().iloc[:: 1 + len(text) // SAMPLE_ROWS]
    forms = [form] if form else _best({one: _dates(some, one) for one in _date_formats(some)})
    dates = {one: _dates(text, one) for one in forms}
    forms = _best(dates)  # a 13th day anywhere in the column settles it
    seconds = [
        (dates[one] - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy() for one in forms
    ]
    agreed = all(np.array_equal(seconds[0], other, equal_nan=True) for other in seconds)
    readings = [one[codes] for one in (seconds[:1] if agreed else seconds)]
    unread = (np.isnan(seconds[0]) & text.notna().to_numpy())[codes]
    return Times(readings, forms[0], unread if unread.any() else None)


def _are_compact_dates(column: pa.ChunkedArray) -> bool:
    """Whether all numbers are dates such as 20240131, which a count of rows or seconds is not."""
    ends = pc.min_max(column).as_py().values()
    if not all(end and 19000101 <= end <= 21001231 for end in ends):
        return False
    text = pc.unique(column).drop_null().cast(pa.string()).to_pandas()
    return bool(_dates(text, _COMPACT).notna().all())


def _best(dates: dict[str, pd.Series]) -> list[str]:
    """Return the formats that read the most dates."""
    most = max(one.count() for one in dates.values())
    forms = [form for form, one in dates.items() if one.count() == most]
    return ["ISO8601"] if "ISO8601" in forms else forms


def orders(times: Times, column: pa.ChunkedArray, rows: Array) -> list[Array]:
    """Return the readings of some rows whose order matters. A blank is the earliest."""
    if times.unread is not None and (wrong := rows[times.unread[rows]]).size:
        raise RowError(
            f"the time {shown(column[wrong.min()])} is needed to order a repeated pair, and is not "
            f"a date like the others. Correct it, or give {formatted_option('time_format')}.",
            wrong.min(),
        )
    return [np.nan_to_num(reading[rows], nan=-np.inf) for reading in times.readings]


def in_seconds(times: Times, rows: Array | slice) -> Array | str:
    """Return some rows' seconds since 1970, with NaN for no time; or else why there are none."""
    if len(times.readings) > 1 or (times.unread is not None and times.unread[rows].any()):
        fault = "put the day or the month first" if times.unread is None else "differ in form"
        return f"its dates may {fault}; see {formatted_option('time_format')}"
    seconds = times.readings[0][rows].astype(float)
    if times.form is None and not np.isnan(seconds).all():
        seconds[seconds == 0] = np.nan  # what programs write for no time
        known = seconds[~np.isnan(seconds)]
        typical = np.median(known[:: 1 + len(known) // SAMPLE_ROWS]) if len(known) else 0
        if not _LEAST_EPOCH <= typical < 1e9 * _MOST_EPOCH:
            return f"its numbers are no times since 1970; see {formatted_option('time_format')}"
        seconds = _from_any_unit(seconds, float(typical))
    seconds[seconds > LATEST] = np.nan  # such as 9999-12-31, which stands for no date too
    return np.asarray(seconds)


def _from_any_unit(numbers: Array, typical: float) -> Array:
    """Return times since 1970 in seconds. Exports that were joined may differ in their unit."""

    def unit(size: Array | float) -> Array:
        return np.asarray(1000.0 ** np.floor(np.log10(size / _LEAST_EPOCH) / 3))

    seconds = np.asarray(numbers / unit(typical))
    odd = np.flatnonzero(
        ((seconds < _LEAST_EPOCH) | (seconds > LATEST)) & (numbers >= _LEAST_EPOCH)
    )
    own = numbers[odd] / unit(numbers[odd])
    # Only a reading within some years of the others is likelier than a date that is just odd.
    near = np.abs(own - typical / unit(typical)) < _NEAR
    seconds[odd[near]] = own[near]
    return seconds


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
