"""Which kind of data some values are, and what they mean as that kind."""

import numpy as np

from gossamer.arrays import Array
from gossamer.data import names
from gossamer.data.interactions import Kind
from gossamer.data.options import Zero, spelled
from gossamer.data.table import RowError

# A few strays among values that plainly are votes or counts are faults, not a rating scale.
_STRAY_SHARE = 0.05


def infer_kind(levels: Array, rows: Array, name: str = "", *, worded: bool = False) -> Kind:
    """Infer the kind of data from a tally of its values.

    Parameters
    ----------
    levels : ndarray, shape (n,)
        The distinct values in rising order.
    rows : ndarray, shape (n,)
        How many rows hold each.
    name : str
        The name of the value column.
    worded : bool
        Whether the values were words such as yes and no.
    """
    signs = np.isin(levels, (-1, 0, 1))
    if names.is_among(name, names.EVENT_NAMES) and signs.all():
        return "binary"
    if worded:
        return "votes"
    if names.is_among(name, names.COUNT_NAMES):
        return "counts"
    called_votes = names.is_among(name, names.VOTE_NAMES)
    called_ratings = names.is_among(name, names.RATING_NAMES)
    if signs.all():
        if called_votes or len(levels) > 1 or levels[0] < 0:
            return "votes"
        return "ratings" if called_ratings or levels[0] == 0 else "binary"
    if called_ratings:
        return "ratings"
    strays = rows[~signs].sum()
    few = strays <= max(1, _STRAY_SHARE * rows.sum())
    if few and (called_votes or strays < rows[levels == -1].sum()) and (~signs).sum() <= 2:
        return "votes"
    return "counts" if _look_like_counts(levels, rows) else "ratings"


def _look_like_counts(levels: Array, rows: Array) -> bool:
    """Counts are whole, and thin out towards the top. Rating scales are short, and do not."""
    if (levels % 1).any() or rows[levels < 0].sum() > _STRAY_SHARE * rows.sum():
        return False
    levels, rows = levels[levels > 0], rows[levels > 0]
    if not len(levels):
        return False
    if levels[-1] > 10:
        median = levels[np.searchsorted(np.cumsum(rows), rows.sum() / 2)]
        return bool(levels[-1] > 100 or median <= levels[-1] / 4)
    if levels[0] != 1 or len(levels) == 1:
        return False
    return bool(rows[0] >= 1.5 * rows[1:].max() and rows[-1] <= rows[1])


def meaning_of_zero(levels: Array) -> Zero:
    """A 0 is a downvote where the votes are 1 and 0, and otherwise a pass."""
    return "down" if np.array_equal(levels, (0, 1)) else "pass"


def as_kind(values: Array, kind: Kind, zero: Zero | None = None) -> Array:
    """Return values as they are stored for `kind`; NaN stays. Raise `RowError` for a wrong one."""
    other = f"If these are not {kind}, say what they are with {spelled('kind')}"
    if kind == "votes":
        _refuse(values, ~np.isin(values, (-1, 0, 1)), f"is not a vote (+1, -1 or 0). {other}.")
        return np.where(values == 0, -1.0, values) if zero == "down" else values
    if kind == "counts":
        advice = f"{other}: binary keeps only who met what."
        _refuse(values, values < 0, f"is negative, and counts cannot be. {advice}")
        _refuse(values, values % 1 != 0, f"is not a whole number, as counts are. {advice}")
        _refuse(values, values > 2.0**53, f"is too large for a count. {advice}")
    if kind == "binary":
        return np.where(np.isnan(values), np.nan, 1.0)
    _refuse(values, np.abs(values) > 1e100, "is too large to compute with.")
    return values


def no_event(values: Array, kind: Kind, name: str = "", *, worded: bool = False) -> Array:
    """Return which values say that nothing happened: a count of 0, or "clicked: no"."""
    if kind == "counts":
        return np.asarray(values == 0)
    # A rating of 0 or a downvote still shows that the user met the item.
    if kind != "binary" or names.is_among(name, names.VOTE_NAMES | names.RATING_NAMES):
        return np.zeros(len(values), bool)
    if worded:
        return np.asarray(values < 0)
    flags = np.isin(values[~np.isnan(values)], (0, 1)).all()
    return np.asarray((values == 0) & (flags or names.is_among(name, names.COUNT_NAMES)))


def _refuse(values: Array, wrong: Array, fault: str) -> None:
    wrong = wrong & ~np.isnan(values)
    if wrong.any():
        raise RowError(f"the value {values[wrong.argmax()]:g} {fault}", int(wrong.argmax()))
