"""Finding the column of a panel that says which person, or other unit, each row is about."""

import numpy as np
import pandas as pd

from gossamer.arrays import Array
from gossamer.data.codings import MOST_LABELS, columns_by_name
from gossamer.data.ids import id_text
from gossamer.data.tables import cells, names

_LEAST_PERSONS, _LEAST_ROWS = 6, 1.5  # the rows are each person's, on average
_NOT_PERSONS = names.DESCRIBING_NAMES | names.OCCASION_NAMES


def person_column(frame: pd.DataFrame) -> str | None:
    """Return the name of the column or the level of the index that holds ids, if there is one."""
    evidence = {name: _evidence(name, column) for name, column in _columns(frame).items()}
    return max(filter(evidence.get, evidence), key=evidence.__getitem__, default=None)


def persons(frame: pd.DataFrame, name: str | None) -> Array | None:
    """Return each row's id as text, and None for a gap."""
    if name is None:
        return None
    column = _columns(frame).get(name, pd.Series(np.nan, frame.index))
    return np.where(column.notna(), [id_text(cell) for cell in column], np.array(None))


def _columns(frame: pd.DataFrame) -> dict[str, pd.Series]:
    levels = (frame.index.get_level_values(at) for at in range(frame.index.nlevels))
    indexed = {id_text(level.name): level.to_series() for level in levels if level.name}
    return indexed | columns_by_name(frame)


def _evidence(name: str, column: pd.Series) -> tuple[int, ...]:
    """Return how plainly the heading names ids, and how many there are. Without ids it is empty."""
    heading, numeric = names.id_heading(name), column.dtype.kind in "iuf"
    complete, column = not column.hasnans, column.dropna()
    if column.dtype.kind in "bmM" or (numeric and (not heading or (column % 1).any())):
        return ()
    codes, labels = pd.factorize(column.astype(str))
    if not _LEAST_PERSONS <= len(labels) <= len(column) / _LEAST_ROWS:
        return ()
    if heading < 2 and not numeric:
        some = labels[:MOST_LABELS]
        measured = any(map(cells.is_number, some)) or any(map(cells.is_time, some))
        dated = "time" in names.roles_of(name) or names.is_among(name, _NOT_PERSONS)
        return () if len(labels) <= MOST_LABELS or dated or measured else (heading, len(labels))
    # "school" may count years of it. Ids come in runs of rows, or each as often as the others.
    regular = (np.diff(codes) >= 0).all() or np.ptp(np.bincount(codes)) == 0
    return (heading, len(labels)) if heading > 1 or (regular and complete) else ()
