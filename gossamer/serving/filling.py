"""Handing a user's own table back with its gaps filled: in its order, labels and types."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from gossamer.arrays import Array
from gossamer.data import Ids, Interactions
from gossamer.data.codings import ColumnCoding, positions_by_name
from gossamer.data.tables.frames import as_frame
from gossamer.serving.lookup import some_of


def codings_of(data: Interactions) -> tuple[ColumnCoding, ...]:
    """Return a table's columns. Of other data each item is one, in a wide source's order."""
    if data.schema.codings:
        return data.schema.codings
    header = data.schema.header if data.schema.layout == "wide" else ()
    order = pd.unique(np.append(data.items.codes(list(header)), np.arange(data.n_items)))
    return tuple(ColumnCoding(str(item)) for item in data.items[order[order >= 0]])


def source_order(data: Interactions) -> tuple[Array, Array]:
    """Return the codes of a table's rows, and of its columns' items."""
    rows = data.users.codes(data.original.rows) if data.original else np.arange(data.n_users)
    return rows, data.items.codes([item for coding in codings_of(data) for item in coding.items])


def filled_table(data: Interactions, numbers: Array) -> Any:
    """Return the table with its gaps filled from `numbers`, which are in `source_order`.

    A column whose numbers are NaN keeps its gaps. Without the table itself, the columns that were
    modelled are made from the numbers alone.
    """
    table, codings = data.original and data.original.table, codings_of(data)
    names = [coding.name for coding in codings]
    if (frame := as_frame(table)) is None:
        header = Ids(np.array(names, object)).values.astype(data.items.values.dtype)
        frame = pd.DataFrame(np.nan, data.users[source_order(data)[0]], header)
    elif isinstance(table, np.ndarray) and frame.shape[1] == len(codings):
        frame = frame.set_axis(names, axis=1)
    places, columns, first = positions_by_name(frame), [column for _, column in frame.items()], 0
    for coding in codings:
        some, first = numbers[:, first : first + len(coding.items)], first + len(coding.items)
        if coding.name in places and not np.isnan(some).any():
            columns[places[coding.name]] = coding.filled(columns[places[coding.name]], some)
    result = pd.concat(columns, axis=1).set_axis(frame.columns, axis=1)
    if isinstance(table, np.ndarray):
        return result.to_numpy()
    if table is None or isinstance(table, pd.DataFrame):
        return result
    return getattr(type(table), "from_pandas", type(table))(result)


def warn_of_gaps(filled: object) -> None:
    frame: pd.DataFrame = as_frame(filled)
    if (left := frame.isna().any()).any():
        warnings.warn(
            f"Some columns keep their gaps ({some_of(frame.columns[left])}). They are empty, "
            "or hold dates or text that seldom repeats.",
            stacklevel=3,
        )
