"""Reading interactions, and pairs to predict."""

import os
from typing import Unpack

import numpy as np
import pandas as pd
import pyarrow as pa

from gossamer.arrays import Array
from gossamer.data import DataLike, Ids, Interactions
from gossamer.data.interactions import frame_data, or_no_rows
from gossamer.data.schema import Expected, Options, check_options, remembered
from gossamer.data.tables import times
from gossamer.data.tables.assembly import assemble
from gossamer.data.tables.columns import find_columns
from gossamer.data.tables.frames import as_frame
from gossamer.data.tables.layouts import joint_ids, table_edges
from gossamer.data.tables.matrices import is_matrix, matrix_edges
from gossamer.data.tables.measurements import table_cells, typed_frame
from gossamer.data.tables.recognition import holds_table, refuse_edge_array
from gossamer.data.tables.source import Place, TableSource, located
from gossamer.errors import GossamerError
from gossamer.io.formats import MatrixFile, is_path, opened, opened_table


def read(
    path: str | os.PathLike[str], known: Ids | None = None, **options: Unpack[Options]
) -> Interactions:
    """Read a file of interactions.

    The format, the dialect, the columns and the kind of data are worked out from the file. Where
    it is ambiguous, a `GossamerError` names the option that settles it.

    Parameters
    ----------
    path : str or path
        Delimited text, JSON, a workbook, Parquet, Feather, Matrix Market or SciPy ``.npz``; also
        compressed or zipped. "-" is standard input.
    known : Ids, optional
        Some of its ids, by which a first row of data is told from a header.
    **options
        `user`, `item`, `value`, `time`, `kind`, `layout`, `zero`, `codes`, `weights`, `missing`,
        `sep`, `header`, `encoding`, `decimal`, `time_format`, `sheet` and `schema`. The manual's
        page on input explains each.

    Returns
    -------
    Interactions
        Its `reading` records what was concluded, merged and set aside.
    """
    if not is_path(path):
        raise GossamerError(
            f"read takes the path of a file, not a {type(path).__name__}. For data in memory, use "
            "Interactions.from_frame or Interactions.from_matrix."
        )
    return or_no_rows(lambda: as_interactions(path, known, **options), options)


def as_interactions(
    source: DataLike,
    known: Ids | None = None,
    expected: Expected | None = None,
    **options: Unpack[Options],
) -> Interactions:
    """Return Interactions as they are, and read a path, a matrix or a frame."""
    if isinstance(source, Interactions):
        return source
    if is_path(source):
        return _file_data(os.fspath(source), known, expected, options)
    if not is_matrix(source):
        return frame_data(source, options, expected)
    if expected in (None, "events"):
        refuse_edge_array(source)
    schema = options.get("schema")
    if expected == "events" or as_frame(source) is None or (schema and not schema.codings):
        return Interactions.from_matrix(source, **options)
    return Interactions(*table_cells(source, options, expected, "matrix", None))


def _file_data(
    path: str, known: Ids | None, expected: Expected | None, options: Options
) -> Interactions:
    check_options(options)
    with opened(path, options, known) as source:
        if isinstance(source, MatrixFile):
            edges = matrix_edges(source.matrix, source.first_id)
            return Interactions(*assemble(edges, options, source.form, path))
        if holds_table(source, options, expected):
            frame = typed_frame(source, options)
            return Interactions(*table_cells(frame, options, expected, source.form, path))
        return Interactions(*assemble(table_edges(source, options), options, source, path))


def read_pairs(
    source: DataLike, known: Ids | None = None, **options: Unpack[Options]
) -> tuple[pd.Series, pd.Series]:
    """Return the users and the items of some pairs, in the order given and with their repeats.

    The `source` is a path, a frame, a dict of columns, a list of (user, item), or Interactions.
    The other arguments are those of `read`. Any column of values is ignored.
    """
    return read_timed_pairs(source, known, False, **options)[:2]


def read_timed_pairs(
    source: DataLike, known: Ids | None, timed: bool, **options: Unpack[Options]
) -> tuple[pd.Series, pd.Series, Array | None]:
    """Do as `read_pairs` and, if `timed`, give any times in seconds since 1970, or NaN."""
    check_options(options)
    if isinstance(source, Interactions):
        source, options = source.pairs(), {}
    if isinstance(source, list | tuple | pd.DataFrame) and not len(source):
        return pd.Series(name="user", dtype=object), pd.Series(name="item", dtype=object), None
    with opened_table(source, options, known) as table:
        users, items = pairs_in(table, options)
        return users, items, _times_in(table, options) if timed else None


def _times_in(table: TableSource, options: Options) -> Array | None:
    if not (positions := find_columns(table, options, ("user", "item", "time")).get("time")):
        return None
    rows = table.load(positions)
    with located(rows.place):
        forms = options.get("time_format"), remembered(options, "time_format")
        read = times.read_times(times.joined(rows.columns), *forms)
    if not (known := np.isfinite(read.numbers)).any():
        return None
    if not read.dated:
        raise GossamerError(f"the column of times cannot be used, as {times.UNDATED}.")
    return np.where(known, read.numbers, np.nan)


def pairs_in(table: TableSource, options: Options) -> tuple[pd.Series, pd.Series]:
    user, item = find_columns(table, options, ("user", "item")).values()
    rows = table.load([*user, *item])
    sides = rows.columns[: len(user)], rows.columns[len(user) :]
    users, items = (complete_ids(columns, rows.place, table) for columns in sides)
    return pd.Series(users, name="user"), pd.Series(items, name="item")


def complete_ids(columns: list[pa.ChunkedArray], place: Place, table: TableSource) -> Array:
    """Return the id in each row, and refuse a row without one."""
    ids, codes = joint_ids(columns, place, table)
    if (codes < 0).any():
        raise GossamerError(f"{place(int(codes.argmin()))}: an id is missing.")
    return ids.values[codes]
