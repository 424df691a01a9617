"""Reading interactions, pairs to predict, and attributes of users or items."""

import os
from typing import Any, Unpack

import numpy as np
import pandas as pd
import pyarrow as pa

from gossamer.data import cells, names
from gossamer.data.assembly import assemble
from gossamer.data.columns import best_named, find_columns, position
from gossamer.data.frames import frame_table
from gossamer.data.interactions import Interactions
from gossamer.data.layouts import encode_ids, matrix_edges, table_edges
from gossamer.data.matrices import Matrix, as_matrix
from gossamer.data.options import Options, check_options
from gossamer.data.sources import blaming, is_path, opened
from gossamer.data.strings import is_text
from gossamer.data.table import RowError, Rows, Table, shown
from gossamer.errors import GossamerError


def read(path: str | os.PathLike[str], **options: Unpack[Options]) -> Interactions:
    """Read a file of interactions.

    The format, the dialect, the columns and the kind of data are worked out from the file. Where
    it is ambiguous, the error names the option that settles it.

    Parameters
    ----------
    path : str or path
        Delimited text or JSON Lines (also compressed), Parquet, Matrix Market or SciPy ``.npz``.
    user, item, value, time : str or int, optional
        Columns, by name or by position from 0. False for `value` or `time` means "use none".
    kind : {"votes", "ratings", "counts", "binary"}, optional
    layout : {"edges", "wide", "lists"}, optional
        One pair to a row (the default), users in rows and items in columns, or a user and all
        their items on each line.
    zero : {"pass", "down"}, optional
        What a vote of 0 means. By default it is a downvote if the votes are 1 and 0, else a pass.
    sep : str, optional
        The separator. A space stands for any run of spaces and tabs.
    header : bool, optional
        Whether the first row names the columns.
    encoding : str, optional
        Needed for other encodings than UTF-8, UTF-16 and Windows-1252.
    decimal : {".", ","}, optional
    time_format : str, optional
        The `strptime` format of the time column.

    Returns
    -------
    Interactions
        Its `reading` records what was concluded, merged and set aside.

    Raises
    ------
    GossamerError
        If the file cannot be read in exactly one way. The message gives the line.
    """
    check_options(options)
    if not is_path(path):
        raise GossamerError(
            f"read takes the path of a file, not a {type(path).__name__}. For data in memory, use "
            "Interactions.from_frame or Interactions.from_matrix."
        )
    with opened(path, options) as source:
        if isinstance(source, Matrix):
            edges = matrix_edges(source)
        else:
            edges = table_edges(source, options, from_file=True)
        return assemble(edges, options, os.fspath(path), source.form)


def read_frame(frame: Any, options: Options) -> Interactions:
    """Do the work of `Interactions.from_frame`."""
    check_options(options)
    with blaming("the table"):
        wide = options.get("layout") == "wide" and options.get("user") is None
        table = frame_table(frame, with_index=wide and _users_are_the_index(frame))
        return assemble(table_edges(table, options, from_file=False), options, None, table.form)


def _users_are_the_index(frame: Any) -> bool:
    """The users of a wide pandas frame are its index, unless its first column is plainly theirs."""
    if not isinstance(frame, pd.DataFrame) or frame.empty:
        return False
    if names.plain(str(frame.columns[0])) == "id" or names.rank(str(frame.columns[0]), "user"):
        return False
    return _has_own_index(frame) or bool(pd.api.types.is_numeric_dtype(frame.iloc[:, 0]))


def read_matrix(matrix: Any, options: Options) -> Interactions:
    """Do the work of `Interactions.from_matrix`."""
    check_options(options)
    with blaming("the matrix"):
        return assemble(matrix_edges(as_matrix(matrix)), options, None, "matrix")


def read_pairs(source: Any, **options: Unpack[Options]) -> tuple[pd.Series, pd.Series]:
    """Read (user, item) pairs in the order given, with their repeats.

    Parameters
    ----------
    source : path, frame, dict of columns, list of (user, item), or Interactions
    **options
        As for `read`. Any column of values is ignored.

    Returns
    -------
    users, items : pandas.Series, shape (n_pairs,)
    """
    check_options(options)
    if isinstance(source, Interactions):
        source = source.to_frame()
    if isinstance(source, list | tuple | pd.DataFrame) and not len(source):
        return pd.Series(name="user", dtype=object), pd.Series(name="item", dtype=object)
    with opened(source, options) as table:
        table = _require_table(table)
        rows = table.load(list(find_columns(table, options, ("user", "item")).values()))
        users, items = (_complete_ids(table, rows, at, is_path(source)) for at in (0, 1))
    return pd.Series(users, name="user"), pd.Series(items, name="item")


def read_attributes(source: Any, **options: Unpack[Options]) -> pd.DataFrame:
    """Read a table about users or about items, such as titles or covariates.

    Parameters
    ----------
    source : path or frame
        One row for each id. The ids are in the column with a usual id name, else in a pandas
        frame's own index, else in the first column.
    **options
        As for `read`; `user` or `item` names the id column.

    Returns
    -------
    pandas.DataFrame
        Indexed by id. Numeric columns are float64 and the others text, with NaN for a blank.
    """
    check_options(options)
    indexed = isinstance(source, pd.DataFrame | pd.Series) and _has_own_index(source)
    with opened(source, options) as table:
        table = frame_table(source, with_index=True) if indexed else _require_table(table)
        key = _id_column(table, options, indexed)
        others = [
            at
            for at, name in enumerate(table.names)
            if at != key and not (table.named and names.is_row_number(name))
        ]
        rows = table.load([key, *others])
        index = pd.Index(_complete_ids(table, rows, 0, is_path(source)), name=table.names[key])
        columns = [_attribute(column, table, options) for column in rows.columns[1:]]
        frame = pd.DataFrame(dict(enumerate(columns)), index=range(len(index)))
        frame = frame.set_axis(index).set_axis([table.names[at] for at in others], axis=1)
        if index.has_duplicates:
            copies = frame.reset_index(allow_duplicates=True).duplicated().to_numpy()
            if (clash := index.duplicated() & ~copies).any():
                row = int(clash.argmax())
                raise GossamerError(
                    f"{rows.place(row)}: the id {shown(index[row])} has a second, different row."
                )
            frame = frame[~copies]
    return frame


def _has_own_index(frame: pd.DataFrame | pd.Series) -> bool:
    default = frame.index.names == [None] and frame.index.equals(pd.RangeIndex(len(frame)))
    return isinstance(frame, pd.Series) or not default


def _require_table(source: Table | Matrix) -> Table:
    if isinstance(source, Matrix):
        raise GossamerError("a table is needed here, not a matrix.")
    return source


def _id_column(table: Table, options: Options, indexed: bool) -> int:
    for given in (options.get("item"), options.get("user")):
        if given is not None:
            return position(table, given)
    usual = [at for role in ("item", "user") for at in best_named(table, role, set())]
    usual += [at for at, name in enumerate(table.names) if names.plain(name) == "id"]
    # Titles, authors and places name items in a log of events, but here they describe them.
    if keys := [at for at in usual if names.is_key(table.names[at])]:
        return min(keys)
    numbered = not indexed and names.is_row_number(table.names[0]) and 1 in usual
    return int(numbered and table.sample[0][:2] in (["0", "1"], ["1", "2"]))


def _complete_ids(table: Table, rows: Rows, at: int, from_file: bool) -> Any:
    delimited = table.sep is not None
    ids, codes = encode_ids(rows.columns[at], rows.place, delimited=delimited, from_file=from_file)
    if (codes < 0).any():
        raise GossamerError(f"{rows.place(int(codes.argmin()))}: an id is missing.")
    return ids[codes]


def _attribute(column: pa.ChunkedArray, table: Table, options: Options) -> Any:
    """Return a column as numbers if it holds nothing else, and otherwise as text."""
    if pa.types.is_nested(column.type):
        lists = column.to_pylist()
        joined = ["|".join(map(str, cell)) if cell else None for cell in lists]
        return pa.array(joined, pa.string()).to_pandas().array
    # A category or a typed text column is text by its owner's choice, even if it is all digits.
    declared = table.sep is None and (is_text(column) or pa.types.is_dictionary(column.type))
    labels, codes = cells.distinct(column)
    if pa.types.is_floating(labels.type) or pa.types.is_boolean(labels.type):
        return labels.cast(pa.float64()).to_numpy(zero_copy_only=False)[codes]
    text = labels.cast(pa.large_string())
    if not declared and not cells.matches(text, r"\s*0\d+\s*").any():
        try:
            blanked = text.take(np.ma.array(range(len(text)), mask=cells.matches(text, "(?i)nan")))
            numbers, worded = cells.numbers(blanked, options.get("decimal"))
            if not worded:
                return numbers[codes]
        except RowError:
            pass
    words = (cells.tidy(text) if table.sep else text).to_pandas()
    return words.mask(words == "").array.take(codes)
