"""Matrices, sparse or dense, as coded rows."""

from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from gossamer.arrays import Array
from gossamer.data.ids import Ids
from gossamer.data.tables.source import RawEdges, shown
from gossamer.errors import GossamerError

MatrixLike: TypeAlias = sparse.sparray | sparse.spmatrix | pd.DataFrame | Array

# Every row and column costs memory in a fit, even an empty one.
_MOST_EMPTY = 10_000_000


def is_matrix(source: object) -> bool:
    return isinstance(source, np.ndarray) or sparse.issparse(source)


def matrix_edges(matrix: MatrixLike, first_id: int = 0) -> RawEdges:
    """Code a sparse matrix's stored entries, or all but the NaNs of a dense one."""
    labels = (matrix.index, matrix.columns) if isinstance(matrix, pd.DataFrame) else None
    dense = not sparse.issparse(matrix)
    matrix = _dense(matrix) if dense else matrix
    if matrix.ndim != 2:
        raise GossamerError(f"users x items needs two dimensions, and it has {matrix.ndim}.")
    if matrix.dtype.kind not in "biuf":
        raise GossamerError(f"its values are {matrix.dtype}, not real numbers.")
    if isinstance(matrix, np.ndarray):
        row, column = np.nonzero(~np.isnan(matrix))
        value = matrix[row, column]
    else:
        check_size(matrix.shape, matrix.nnz)
        entries = matrix.tocoo()
        row, column, value = entries.row, entries.col, entries.data
    rows, columns = labels or (np.arange(first_id, first_id + size) for size in matrix.shape)
    (users, user), (items, item) = _side(rows, "row"), _side(columns, "column")

    def place(edge: int) -> str:
        return f"row {users[user[row[edge]]]}, column {items[item[column[edge]]]}"

    values = pa.chunked_array([value.astype(np.float64, copy=False)])
    edges = RawEdges(users, user[row], items, item[column], values, place, matrix=True)
    if dense:
        edges.layout, edges.header = "wide", tuple(map(str, items[item]))
    return edges


def _dense(matrix: MatrixLike) -> Array:
    try:
        if isinstance(matrix, pd.DataFrame):
            return np.asarray(matrix.astype(np.float64))
        if np.iscomplexobj(matrix):
            return np.asarray(matrix)
        return np.asarray(np.ma.filled(np.ma.asarray(matrix, dtype=np.float64), np.nan))
    except (TypeError, ValueError) as error:
        raise GossamerError(f"it must hold numbers, with NaN for missing ({error}).") from None


def check_size(shape: tuple[int, ...], entries: int) -> None:
    if max(shape) > min(entries + _MOST_EMPTY, np.iinfo(np.int32).max):
        raise GossamerError(
            f"its declared size of {shape[0]:,} x {shape[1]:,} is absurd for {entries:,} entries. "
            "If the positions are scattered ids, give a table of user, item and value instead."
        )


def _side(labels: pd.Index | Array, side: str) -> tuple[Ids, Array]:
    ids, codes = Ids.encode(list(labels) if getattr(labels, "nlevels", 1) > 1 else labels)
    if len(ids) < len(codes):
        twice = ids[np.bincount(codes).argmax()]
        raise GossamerError(f"more than one {side} has the label {shown(twice)}.")
    return ids, codes
