"""Reading a column of times: whole, or with an error that names a row."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gossamer.arrays import Array
from gossamer.data.events import DAY, LATEST, YEAR
from gossamer.data.ids import is_text
from gossamer.data.schema import formatted_option
from gossamer.data.tables import cells, dates
from gossamer.data.tables.frames import as_arrow
from gossamer.data.tables.source import SAMPLE_ROWS, RowError

SERIAL = "excel"
"""The format of a spreadsheet's numbers of days."""
ORDER = "order"
"""The format of numbers that are no dates, whatever they look like."""
UNDATED = f"its numbers are no dates; see {formatted_option('time_format')}"

_NUMBER = r"[+-]?\d+([.,]\d*)?([eE][+-]?\d+)?"
_GROUPED = r"[1-9]\d{0,2}(\D\d{3}){2,}"  # 1,435,654,192
# In seconds since 1970, the years 1973 to 5138. Finer units are each a thousand times as large.
_LEAST_EPOCH, _MOST_EPOCH = 1e8, 1e11
_NEAR = 20 * YEAR
_SERIAL_1970, _USUAL_SERIALS = 25_569, (30_000, 55_000)  # 1982 to 2050
# Where Unix, spreadsheets and SQL Server begin to count, which they write for no time.
_ORIGINS = np.array(["1970", "1900", "1899-12-30", "1753"], "datetime64[s]").astype(float)
# From these, .NET and Windows count ten million ticks a second.
_TICK_ORIGINS = np.array(["0001", "1601"], "datetime64[s]").astype(float)
_EARLIEST = -900 * YEAR


class Times(NamedTuple):
    """A column as numbers in the order of time, with -inf for a blank.

    They are seconds since 1970 if `dated`. `form` is the format of most dates.
    """

    numbers: Array
    dated: bool
    form: str | None = None


def joined(columns: list[pa.ChunkedArray]) -> pa.ChunkedArray:
    """Return one column of times, or a column of dates with one of the times of day."""
    if len(columns) == 1:
        return columns[0]
    day, clock = columns
    if pa.types.is_duration(clock.type):
        clock = clock.cast(pa.duration("us"), safe=False).cast(pa.int64()).cast(pa.time64("us"))
    day, clock = (dates.trimmed(one.cast(pa.string())) for one in (day, clock))
    with suppress(pa.ArrowInvalid):
        clock = _clock(clock.cast(pa.float64()).to_numpy())
    day = pc.replace_substring_regex(day, r"[ T]0?0:00(:00(\.0+)?)?(Z|[+-]\d{4})?$", "")
    return pc.coalesce(pc.binary_join_element_wise(day, clock, " "), day)


def _clock(numbers: Array) -> pa.Array:
    """Write out times of day that are shares of a day, or digits such as 1830 or 183000."""
    known = np.nan_to_num(numbers)
    if (known % 1).any():
        hours, seconds = np.divmod((known * DAY).round(), 3600)
        known = 10_000 * hours + 100 * (seconds // 60) + seconds % 60
    elif known.max() < 2400:
        known *= 100
    digits = pa.array(known.astype(int), mask=np.isnan(numbers)).cast(pa.string())
    return pc.replace_substring_regex(pc.utf8_lpad(digits, 6, "0"), r"(..)(..)$", r":\1:\2")


def read_times(column: pa.ChunkedArray, form: str | None, usual: str | None) -> Times:
    """Read times by the given `form`, else by the `usual` one if that serves, else as they look."""
    if isinstance(column.type, pa.BaseExtensionType):  # such as pandas' periods
        column = as_arrow(column.to_pandas())
    if form == ORDER:
        labels, codes = cells.distinct(column)
        return Times(np.nan_to_num(cells.numbers(labels, None)[0], nan=-np.inf)[codes], False)
    if is_text(column) and form is None:
        for kind in (pa.int64(), pa.timestamp("us"), pa.timestamp("us", "UTC")):
            with suppress(pa.ArrowInvalid):  # the usual forms need none of the work below
                column[:SAMPLE_ROWS].cast(kind)
                column = column.cast(kind)
                break
    if pa.types.is_date(column.type) or pa.types.is_timestamp(column.type):
        micro = column.cast(pa.timestamp("us"), safe=False).cast(pa.int64())
        return Times(_blanked(micro.to_numpy() / 1e6), True, dates.ISO)
    if pa.types.is_duration(column.type):
        column = column.cast(pa.int64())
        return Times(np.nan_to_num(column.to_numpy().astype(float), nan=-np.inf), False)
    numeric = pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
    if numeric and form in (None, SERIAL) and not _digit_formats(column.to_numpy(), usual):
        return _counted(column.to_numpy(), form)
    labels, codes = cells.distinct(column)
    try:
        times = _read_cells(labels, form, usual)
    except RowError as error:
        raise RowError(str(error), np.argmax(codes == error.row)) from None
    return times._replace(numbers=times.numbers[codes])


def _read_cells(labels: pa.Array, form: str | None, usual: str | None) -> Times:
    if pa.types.is_floating(labels.type):
        labels = pa.array(labels.to_numpy(zero_copy_only=False), from_pandas=True)
        with suppress(pa.ArrowInvalid):  # a gap makes floats of a frame's whole numbers
            labels = labels.cast(pa.int64())
    text = dates.trimmed(labels.cast(pa.string()))
    grouped = cells.matches(text, _GROUPED)
    text = pc.if_else(grouped, pc.replace_substring_regex(text, r"\D", ""), text)
    numeric, filled = cells.matches(text, _NUMBER), np.asarray(text.is_valid())
    if form is None and not cells.matches(text, r"(?s).*\d.*").any():
        return Times(np.full(len(text), -np.inf), False)  # blanks, or words such as "lunch"
    forms = [form] if form else []
    if form == SERIAL or (form is None and 2 * numeric.sum() > filled.sum()):
        dates.require_read(labels, filled & ~numeric)
        numbers = pc.replace_substring(text, ",", ".").cast(pa.float64())
        numbers = numbers.to_numpy(zero_copy_only=False)
        if form or not (forms := _digit_formats(numbers, usual)):
            return _counted(numbers, form)
    if forms and numeric.any():
        text = dates.padded(pc.replace_substring_regex(text, r"^(\d+)\.0$", r"\1"), forms[0])
    seconds, form = dates.read_dates(text, forms, usual)
    return Times(_blanked(seconds), True, form)


def _sample(numbers: Array) -> Array:
    some = numbers[:: 1 + len(numbers) // SAMPLE_ROWS]
    some = some if (some > 0).any() else numbers
    return np.asarray(some[np.isfinite(some) & (some != 0)])


def _digit_formats(numbers: Array, usual: str | None) -> list[str]:
    """Return the formats in which most of some numbers are dates, such as 20240131."""
    some = np.unique(_sample(numbers))
    whole = len(some) and some[-1] < 1e18 and not (some % 1).any()
    return dates.digit_formats(some.astype(np.int64), usual) if whole else []


def _counted(numbers: Array, form: str | None) -> Times:
    """Read days as a spreadsheet counts them, a unit since 1970, or else only an order."""
    numbers, some = numbers.astype(float), _sample(numbers)
    low, typical, high = np.quantile(some, [0.1, 0.5, 0.9]) if len(some) else (0, 0, 0)
    for origin in _TICK_ORIGINS:
        if 20 * YEAR < origin + low / 1e7 <= origin + high / 1e7 < 80 * YEAR:
            return Times(_blanked(origin + numbers / 1e7), True)
    if form or _USUAL_SERIALS[0] <= low <= typical <= _USUAL_SERIALS[1]:
        return Times(_blanked(((numbers - _SERIAL_1970) * DAY).round(3)), True, SERIAL)
    if not _LEAST_EPOCH <= typical < 1e9 * _MOST_EPOCH:
        return Times(np.where(np.isnan(numbers), -np.inf, numbers), False)
    numbers[np.abs(numbers) <= 1] = np.nan  # programs write 0 or -1 for no time
    return Times(_blanked(_from_any_unit(numbers, float(typical))), True)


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


def _blanked(seconds: Array) -> Array:
    """Put -inf for the dates that stand for none: years such as 1 and 9999, and a lone origin."""
    seconds = np.where((seconds > _EARLIEST) & (seconds <= LATEST), seconds, -np.inf)
    early = seconds[seconds < YEAR]
    for origin in _ORIGINS[np.isin(_ORIGINS, early)]:
        if (early[np.abs(early - origin) < YEAR] == origin).all():
            seconds[seconds == origin] = -np.inf
    return seconds
