"""Which kind of data some numbers are. Where they allow two readings, an error names the option.

Each function takes the distinct values in rising order (`levels`), and how many `rows` hold each.
"""

import re

import numpy as np

from gossamer.arrays import Array
from gossamer.data.ids import id_text
from gossamer.data.schema import Kind, Schema, formatted_option
from gossamer.data.tables import names
from gossamer.data.tables.source import RowError
from gossamer.errors import GossamerError

# A few outliers among values that plainly are votes or counts are faults, not a rating scale.
_OUTLIER_SHARE = 0.05
_MOST_CODES = 3
_LEAST_CELLS = 50  # fewer may all be rated, and mostly with 0, by chance
# What surveys and databases write for "don't know", "refused" and "not rated".
_NO_ANSWER = re.compile(r"9*[789]|7+|8+|255")
# The values of a rating scale or a measurement seldom have a top hundredth this far out.
_LONG_TAIL = 8
ENOUGH_ROWS = 50
"""A kind that was given, or a single value, is questioned only on the evidence of so many."""
_WILD_SHARE, _WILD_RATIO, _LONGEST_SCALE = 0.01, 100, 21


def infer_kind(levels: Array, rows: Array, name: str, *, worded: bool, tabular: bool) -> Kind:
    """Infer the kind from the column's `name`, and whether its values were words such as yes.

    In a `tabular` source, which is a wide table or a dense matrix, fractions are measurements.
    """
    signs = np.isin(levels, (-1, 0, 1))
    if names.is_among(name, names.EVENT_NAMES) and signs.all():
        return "binary"
    if worded:
        return "votes"
    if names.is_among(name, names.COUNT_NAMES):
        return "counts"
    if names.is_among(name, names.WEIGHT_NAMES):
        return "weights"
    called_votes = names.is_among(name, names.VOTE_NAMES)
    called_ratings = names.is_among(name, names.RATING_NAMES)
    if signs.all():
        if called_votes or len(levels) > 1 or levels[0] < 0:
            return "votes"
        return "ratings" if called_ratings or levels[0] == 0 else "binary"
    outliers = rows[~signs].sum()
    few = outliers <= max(1, _OUTLIER_SHARE * rows.sum()) and (~signs).sum() <= 2
    if few and not called_ratings and (called_votes or outliers < rows[levels == -1].sum()):
        return "votes"
    if called_ratings:
        return "ratings"
    if (levels % 1).any() and not tabular and _has_long_tail(levels, rows):
        raise GossamerError(
            f"the values run from {levels[0]:g} to {levels[-1]:g}, and most are small. If they say "
            f"how strong each event was, as hours played do, give "
            f"{formatted_option('kind', 'weights')}. If they are scores to predict, give "
            f"{formatted_option('kind', 'ratings')}."
        )
    return "counts" if look_like_counts(levels, rows) else "ratings"


def _quantile(levels: Array, rows: Array, share: float) -> float:
    return float(levels[np.searchsorted(np.cumsum(rows), share * rows.sum())])


def _has_long_tail(levels: Array, rows: Array) -> bool:
    positive = levels > 0
    if rows[levels < 0].sum() > _OUTLIER_SHARE * rows.sum() or not positive.any():
        return False
    median, top = (_quantile(levels[positive], rows[positive], share) for share in (0.5, 0.99))
    return top > _LONG_TAIL * median


def look_like_counts(levels: Array, rows: Array) -> bool:
    """Counts are whole, and thin out towards the top. Rating scales are short, and do not."""
    if (levels % 1).any() or rows[levels < 0].sum() > _OUTLIER_SHARE * rows.sum():
        return False
    levels, rows = levels[levels > 0], rows[levels > 0]
    if len(levels) and levels[-1] > 10:
        return bool(levels[-1] > 100 or _quantile(levels, rows, 0.5) <= levels[-1] / 4)
    if len(levels) < 2 or levels[0] != 1:
        return False
    return bool(rows[0] >= 1.5 * rows[1:].max() and rows[-1] <= rows[1])


def refuse_codes(levels: Array, rows: Array) -> None:
    """Stop at two or three small numbers, such as 1 for agree and 2 for disagree."""
    small = np.isin(levels, range(10)).all() and levels[0] <= 1 < levels[-1]
    scattered = levels[-1] > _MOST_CODES and rows.max() == 1  # the first rows of a longer scale
    if small and 2 <= len(levels) <= _MOST_CODES and not scattered:
        example = dict(zip(map(int, levels), ("up", "down", "pass"), strict=False))
        raise GossamerError(
            f"the only values are {', '.join(map(str, example))}. If they are codes for votes, say "
            f"what each means, such as {formatted_option('codes', example)}. Otherwise give "
            f"{formatted_option('kind', 'ratings')} or {formatted_option('kind', 'counts')}."
        )


def refuse_outliers(levels: Array, rows: Array, schema: Schema, *, scale: bool = False) -> None:
    """Stop at values that stand far from the rest. The error's row is the level of one of them.

    They are codes such as 99 among ratings, or on what may be a `scale`, and wild values such as
    a barcode among counts.
    """
    apart = np.zeros(len(levels), bool)
    if not schema.vouched and (scale or (schema.kind == "ratings" and rows.sum() >= ENOUGH_ROWS)):
        apart = (_above_the_scale(levels, rows) | _below_the_scale(levels)) & (levels % 1 == 0)
        apart &= (rows[apart] > 1).any()
    if not apart.any() and (schema.missing or not schema.vouched) and rows.sum() >= ENOUGH_ROWS:
        if schema.kind == "ratings":
            short = np.arange(len(levels) - 1) < _LONGEST_SCALE
            apart = _wild_ends(levels, rows, np.where(short, 3, 100))
        elif schema.kind in ("counts", "weights"):
            apart = _beyond(levels[1:] > _WILD_RATIO * np.maximum(levels[:-1], 10), rows)
            apart |= -levels > _WILD_RATIO * max(levels[~apart][-1], 10)
    if apart.any():
        odd, rest = [id_text(level) for level in levels[apart].tolist()], levels[~apart]
        count, listed = rows[apart].sum(), odd[:_MOST_CODES]
        given = [*schema.missing, *listed]
        raise RowError(
            f"{count:,} row{'s hold' if count > 1 else ' holds'} {' or '.join(listed)}"
            f"{' and the like' * (odd != listed)}, and the rest run from {rest[0]:g} to "
            f"{rest[-1]:g}. If that is a mistake or stands for no value, correct it or give "
            f"{formatted_option('missing', list(map(_as_number, given)))}. If it is a value, give "
            f"{formatted_option('missing', [])}.",
            np.flatnonzero(apart)[rows[apart].argmax()],
        )


def _as_number(code: str) -> int | str:
    return int(code) if code.lstrip("-").isdecimal() else code


def _beyond(gaps: Array, rows: Array) -> Array:
    """Mark the levels above the first of some gaps that only a few rows are above."""
    few = np.cumsum(rows[::-1])[::-1] <= max(1, _OUTLIER_SHARE * rows.sum())
    return np.logical_or.accumulate(np.append(False, gaps) & few)


def _wild_ends(levels: Array, rows: Array, spans: Array | int) -> Array:
    """Mark the few levels at either end that lie so many `spans` of the rest beyond it."""

    def highest(levels: Array, rows: Array) -> Array:
        span = levels[:-1] - _quantile(levels, rows, _WILD_SHARE)
        return _beyond((np.diff(levels) > spans * span) & (span > 0), rows)

    return np.asarray(highest(levels, rows) | highest(-levels[::-1], rows[::-1])[::-1])


def refuse_filled_gaps(levels: Array, rows: Array, cells: int) -> None:
    """Stop at a table without gaps in which most `cells` are 0, as after pandas' `fillna(0)`."""
    if len(levels) > 1 and levels[0] == 0 and _LEAST_CELLS <= cells == rows.sum() < 2 * rows[0]:
        raise GossamerError(
            f"{rows[0] / cells:.0%} of the cells are 0, and none is empty. If 0 stands for no "
            f"rating, give {formatted_option('missing', [0])} to `read` or "
            "`Interactions.from_matrix`. If it stands for no event, give "
            f"{formatted_option('kind', 'weights')}. If it is a value, give "
            f"{formatted_option('missing', [])}."
        )


def _above_the_scale(levels: Array, rows: Array) -> Array:
    for count in range(min(_MOST_CODES, len(levels) - 2), 0, -1):
        first, top = levels[-count], levels[-count - 1]
        spans_away = (first - top) / (top - max(levels[0], 0) or 1)
        usual = all(_NO_ANSWER.fullmatch(f"{level:g}") for level in levels[-count:])
        far = count == 1 and first > 10 and spans_away >= 3
        if (usual and spans_away >= 1 and first > top + 1) or (
            far and not look_like_counts(levels[:-1], rows[:-1])
        ):
            return np.asarray(levels >= first)
    return np.zeros(len(levels), bool)


def _below_the_scale(levels: Array) -> Array:
    negative = levels < 0
    count = int(negative.sum())
    if not 0 < count <= min(_MOST_CODES, (len(levels) - 1) // 3):
        return np.zeros(len(levels), bool)
    leads_up = (np.diff(levels[: count + 2]) == 1).all()  # as in -1, 0, 1, 2
    return np.asarray(negative & ~leads_up)
