"""Handing a user's own table back with its gaps filled: in its order, labels and types."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from gossamer.arrays import Array
from gossamer.data import Interactions
from gossamer.data.codings import ColumnCoding, columns_by_name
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


def dense_cells(data: Interactions) -> Array:
    """Return the whole matrix, with NaN in its gaps."""
    cells = np.full(data.matrix.shape, np.nan)
    cells[data.user_codes, data.item_codes] = data.values
    return cells


def persons_of(data: Interactions) -> Array:
    """Return the id of each user's person in a panel, and None for a row that has none."""
    persons = np.full(data.n_users, None)
    if data.original and data.original.persons is not None:
        rows = data.users.codes(data.original.rows)
        persons[rows[rows >= 0]] = data.original.persons[rows >= 0]
    return persons


def filled_table(data: Interactions, numbers: Array) -> Any:
    """Return the table with its gaps filled from `numbers`, which are in `source_order`.

    A column whose numbers are NaN keeps its gaps. Without the table itself, the columns that were
    modelled are made from the numbers alone.
    """
    table, codings = data.original and data.original.table, codings_of(data)
    names = [coding.name for coding in codings]
    if (frame := as_frame(table)) is None:
        header = np.array(names, object).astype(data.items.values.dtype)
        frame = pd.DataFrame(np.nan, data.users[source_order(data)[0]], header)
    elif isinstance(table, np.ndarray) and frame.shape[1] == len(codings):
        frame = frame.set_axis(names, axis=1)
    columns, ends = columns_by_name(frame), np.cumsum([len(coding.items) for coding in codings])
    for coding, some in zip(codings, np.hsplit(numbers, ends[:-1]), strict=True):
        if coding.name in columns and not np.isnan(some).any():
            columns[coding.name] = coding.filled(columns[coding.name], some)
    result = pd.concat(columns.values(), axis=1).set_axis(frame.columns, axis=1)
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
