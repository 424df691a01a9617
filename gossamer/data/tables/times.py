"""Putting the cells of a time column in order."""

import re
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from gossamer.arrays import Array
from gossamer.data.ids import is_text
from gossamer.data.schema import spelled
from gossamer.data.tables import cells
from gossamer.data.tables.table import SAMPLE_ROWS, RowError, shown


def day_month_format(column: pa.ChunkedArray) -> str | None:
    """Return the format of dates such as 01/02/2020, if some of them show which comes first."""
    if not is_text(column) or not re.match(r"\s*\d\d?[/.-]\d\d?[/.-]", column[0].as_py() or ""):
        return None
    spread = column.take(np.linspace(0, len(column) - 1, SAMPLE_ROWS).astype(int))
    text = _time_text(spread.combine_chunks()).dropna()
    forms = [form for form in _date_formats(text) if _dates(text, form).notna().all()]
    return forms[0] if len({form.index("%d") == 0 for form in forms if "%d" in form}) == 1 else None


def time_readings(
    column: pa.ChunkedArray, rows: Array, form: str | None, usual: str | None
) -> list[Array]:
    """Return numbers that order the times of some rows; a missing time is the earliest.

    There are two readings if all the dates can be read with either the day or the month first,
    and neither the given `form` nor the `usual` one settles it.
    """
    labels, codes = cells.distinct(column.take(rows))
    if not is_text(labels):
        ranks = np.asarray(pc.rank(labels, tiebreaker="dense"), np.int64)
        return [np.where(labels.is_null(nan_is_null=True), 0, ranks)[codes]]
    text = _time_text(labels)
    if form is None and text.dropna().str.fullmatch(r"[+-]?\d+([.,]\d*)?([eE][+-]?\d+)?").all():
        numbers = pd.to_numeric(text.str.replace(",", "."), dtype_backend="numpy_nullable")
        return [numbers.rank(method="dense").fillna(0).to_numpy(float)[codes]]
    if form is None and usual and _dates(text.dropna(), usual).notna().all():
        form = usual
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
