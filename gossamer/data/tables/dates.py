"""Finding the formats in which dates are written. pandas does the parsing."""

import re
import warnings
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from gossamer.arrays import Array
from gossamer.data.events import YEAR
from gossamer.data.schema import formatted_option
from gossamer.data.tables import cells
from gossamer.data.tables.source import SAMPLE_ROWS, RowError, shown

ISO = "ISO8601"

_ORDERS = "mdy", "dmy", "ymd"
_UNGUESSED = "%m/%d/%y", "%d/%m/%y", "%y/%m/%d", "%d/%b/%y", "%y/%b/%d", "%m/%d/%Y", "%d/%m/%Y"
_MOST_FORMATS = 8  # in one column
_DIGITS = {
    6: ["%Y%m", "%y%m%d", "%d%m%y", "%m%d%y"],
    8: ["%Y%m%d", "%d%m%Y", "%m%d%Y"],
    10: ["%Y%m%d%H", "%y%m%d%H%M", "%d%m%y%H%M", "%m%d%y%H%M"],
    12: ["%Y%m%d%H%M", "%d%m%Y%H%M", "%m%d%Y%H%M", "%y%m%d%H%M%S", "%d%m%y%H%M%S"],
    14: ["%Y%m%d%H%M%S", "%d%m%Y%H%M%S", "%m%d%Y%H%M%S"],
    17: ["%Y%m%d%H%M%S%f"],
}
_CHANCE_DATES = 10  # fewer times since 1970 can spell dates with a short year by chance
_NEARLY_ALL = 0.9
_UNSET = r"(0000|0001|9999)(\D.*|\d{4,})|\d\d?\D\d\d?\D(0000|0001|9999)(\D.*)?|00\D00\D.*|0+"
# A weekday, the ending of "1st", and a zone's long name add nothing. A year goes before the time.
_REWRITES = {
    r"(?i)\b(mon|tues?|wed(nes)?|thu(rs?)?|fri|sat(ur)?|sun)(day)?\b[.,]? *": "",
    r"(\d)(st|nd|rd|th)\b": r"\1",
    r" ?[(\[][\pL /_]+[)\]]$": "",
    r"^(\pL+) +(\d+) (\d+:.*) (\d{4})$": r"\1 \2 \4 \3",
    r"^(\d+)/(\pL+)/(\d{4}):": r"\1 \2 \3 ",  # a web server's log
    r" \pL+/[\pL_/]+$": "",
    r"(\d) ?am\b": r"\1 AM",
    r"(\d) ?pm\b": r"\1 PM",
    r"(:\d\d),(\d)": r"\1.\2",
    r"(?:GMT|UTC)([+-]\d\d:?\d\d)": r"\1",
}
_ZONE = r"(?P<clock>:\d\d(?:\.\d+)?(?: ?[AP]M)?) (?P<zone>[A-Z]{3,5})\b"
# Hours from UTC. Any other name counts as 0, as does a time without a zone.
_ZONES = {"EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}
_ZONES |= {"BST": 1, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "MSK": 3, "JST": 9}
_ZONES |= {"KST": 9, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13}


class _Reading(NamedTuple):
    seconds: Array
    form: str


def trimmed(text: pa.Array) -> pa.Array:
    """Return text without space around it, and with null for a blank."""
    text = pc.utf8_trim_whitespace(text)
    blank = pc.is_in(pc.utf8_lower(text), pa.array([*cells.BLANKS, "nat", "nan"]))
    return pc.if_else(blank, None, text)


def digit_formats(numbers: Array, usual: str | None) -> list[str]:
    """Return the formats in which most of some distinct whole numbers are dates."""
    some = list(map(str, numbers[:: 1 + len(numbers) // (2 * _CHANCE_DATES)]))
    width = len(some[len(some) // 2])

    def is_date(digits: str, form: str) -> bool:
        with suppress(ValueError):
            date = datetime.strptime(digits, form)  # which would take one digit for a month
            return 1900 <= date.year <= 2100 and date.strftime(form).startswith(digits)
        return False

    def serves(form: str, full: int) -> bool:
        share = np.mean([is_date(digits.zfill(full), form) for digits in some])
        if "%y" in form and form != usual and full >= 8:  # as times since 1970 can do by chance
            return bool(share >= _NEARLY_ALL and len(some) >= _CHANCE_DATES)
        return bool(share > 0.5)

    widths = width, width + 1  # a leading zero may be lost
    return [form for full in widths for form in _DIGITS.get(full, []) if serves(form, full)]


def padded(text: pa.Array, form: str) -> pa.Array:
    """Put back the leading zero that digits lose in a column of numbers."""
    width = next((width for width, forms in _DIGITS.items() if form in forms), 0)
    return pc.utf8_lpad(text, width, "0")


def read_dates(text: pa.Array, forms: list[str], usual: str | None) -> tuple[Array, str]:
    """Return seconds since 1970 and their main format: one of `forms`, or any if there are none."""
    given, hours = text, np.zeros(len(text))
    text = cells.blanked(text, cells.matches(text, _UNSET))
    if not forms and cells.matches(text, r".*(\pL\pL|,).*").any():
        for pattern, kept in _REWRITES.items():
            text = pc.replace_substring_regex(text, pattern, kept)
        zones = pc.struct_field(pc.extract_regex(text, _ZONE), "zone").to_pandas()
        hours = zones.map(_ZONES).fillna(0).to_numpy(float)
        text = pc.utf8_trim(pc.replace_substring_regex(text, _ZONE, r"\1"), " ,")
    plain, filled = text.to_pandas(), np.asarray(text.is_valid())
    readings = [_Reading(_seconds(plain, form), form) for form in forms] or _readings(plain, usual)
    gaps = [filled & np.isnan(one.seconds) for one in readings]
    require_read(given, min(gaps, key=np.count_nonzero))
    whole = [one for one, gap in zip(readings, gaps, strict=True) if not gap.any()]
    first, *others = [one for one in whole if usual and _order(one.form) == _order(usual)] or whole
    for other in others:
        if (differ := filled & (other.seconds != first.seconds)).any() and _rivals(first, other):
            raise RowError(
                f"the date {shown(given[differ.argmax()])} may be {first.form} or {other.form}, "
                f"and no other row settles it. Give {formatted_option('time_format')}.",
                differ.argmax(),
            )
    return first.seconds - 3600 * hours, first.form


def require_read(text: pa.Array, unread: Array) -> None:
    if unread.any():
        raise RowError(
            f"the time {shown(text[unread.argmax()])} cannot be read as a date like the others. "
            f"Correct it, give {formatted_option('time_format')}, or do without times by "
            f"{formatted_option('time', False)}.",
            unread.argmax(),
        )


def _rivals(first: _Reading, other: _Reading) -> bool:
    """A short year comes first too seldom to count, if the days then become far more years."""
    own, theirs = (np.nanmax(one.seconds) - np.nanmin(one.seconds) for one in (first, other))
    return not (other.form.startswith("%y") and own < theirs > min(25 * YEAR, 100 * own))


def _readings(text: pd.Series, usual: str | None) -> list[_Reading]:
    """Read as many dates as each order of day, month and year allows, in one format or several."""
    parsed: dict[str, Array] = {}
    readings = []
    for order in _ORDERS:
        seconds = np.full(len(text), np.nan)
        used: list[str] = []
        while len(used) < _MOST_FORMATS and len(left := text[np.isnan(seconds)].dropna()):
            some = left.iloc[:: 1 + len(left) // SAMPLE_ROWS]
            forms = [usual or ISO, *_guesses(some)]
            forms = [one for one in forms if _order(one) in (None, order) and one not in used]
            counts = [np.isfinite(_seconds(some, one)).sum() for one in forms]
            if not any(counts):
                break
            used.append(form := forms[np.argmax(counts)])
            if form not in parsed:
                parsed[form] = _seconds(text, form)
            seconds = np.where(np.isnan(seconds), parsed[form], seconds)
        readings.append(_Reading(seconds, next(filter(_order, used), used[0] if used else ISO)))
    return readings


def _order(form: str | None) -> str | None:
    """Return the order of a format's fields, or None if its dates show that by themselves."""
    numeric = form.replace("%b", "%m") if form and "%y" in form else form or ""
    fields = "".join(re.findall("%([dmyY])", numeric))
    return None if len(fields) < 3 or fields == "Ymd" else fields.lower()


def _guesses(text: pd.Series) -> list[str]:
    """Return the formats that a few dates suggest."""
    few = text.iloc[:: 1 + len(text) // 8]
    with warnings.catch_warnings(action="ignore"):  # pandas remarks on each day-first guess
        guesses = {guess_datetime_format(date, dayfirst=at) for date in few for at in (False, True)}
    forms = sorted(form for form in guesses if form and "%Y" in form)
    forms += [form.replace("%H", "%I") + " %p" for form in forms if "%p" not in form]
    # pandas guesses no format with a short year, and not every one with AM or PM.
    marks = {found[1] for date in few if (found := re.match(r"\d\d?([-/. ])\w+\1\d\d", date))}
    clocks = [" %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p"]
    return [ISO, *forms, "%B %Y", "%b %Y", "%m/%Y"] + [
        date.replace("/", mark) + clock
        for date in _UNGUESSED
        for mark in sorted(marks)
        for clock in ["", *clocks * any(":" in date for date in few)]
    ]


def _seconds(text: pd.Series, form: str) -> Array:
    try:
        parsed = pd.to_datetime(text, format=form, errors="coerce", utc=True)
    except ValueError as error:
        raise RowError(f"the time format {shown(form)} cannot be used: {error}") from None
    moments = parsed.dt.tz_localize(None).dt.as_unit("us").to_numpy()
    return np.asarray((moments - np.datetime64(0, "us")) / np.timedelta64(1, "s"))
