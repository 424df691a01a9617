"""Sources that are matrices: SciPy and NumPy arrays, Matrix Market and .npz files."""

import io
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from gossamer.arrays import Array
from gossamer.data.table import require_memory
from gossamer.data.text import Text
from gossamer.errors import GossamerError

# Every row and column costs memory in a fit, even an empty one.
_MOST_EMPTY = 10_000_000


@dataclass(frozen=True)
class Matrix:
    """The stored entries of a matrix, repeats included, and the labels of its two sides."""

    form: str
    users: Any
    items: Any
    row: Array
    column: Array
    value: Array


def as_matrix(matrix: Any, form: str = "matrix", first: int = 0) -> Matrix:
    """Take a sparse matrix, or a dense one with NaN for missing. Ids count from `first`."""
    labels = (matrix.index, matrix.columns) if isinstance(matrix, pd.DataFrame) else None
    if not sparse.issparse(matrix):
        matrix = _dense(matrix)
    if matrix.ndim != 2:
        raise GossamerError(f"users x items needs two dimensions, and it has {matrix.ndim}.")
    if matrix.dtype.kind not in "biuf":
        raise GossamerError(f"its values are {matrix.dtype}, not real numbers.")
    if sparse.issparse(matrix):
        _check_size(matrix.shape, matrix.nnz)
        entries = matrix.tocoo()
        row, column, value = entries.row, entries.col, entries.data
    else:
        row, column = np.nonzero(~np.isnan(matrix))
        value = matrix[row, column]
    users, items = labels or (np.arange(first, first + size) for size in matrix.shape)
    return Matrix(form, users, items, row, column, value.astype(np.float64, copy=False))


def _dense(matrix: Any) -> Array:
    try:
        if isinstance(matrix, pd.DataFrame):
            return np.asarray(matrix.astype(np.float64))
        if np.iscomplexobj(matrix):
            return np.asarray(matrix)
        return np.asarray(np.ma.filled(np.ma.asarray(matrix, dtype=np.float64), np.nan))
    except (TypeError, ValueError) as error:
        raise GossamerError(f"it must hold numbers, with NaN for missing ({error}).") from None


def _check_size(shape: tuple[int, ...], entries: int) -> None:
    if max(shape) > min(entries + _MOST_EMPTY, np.iinfo(np.int32).max):
        raise GossamerError(
            f"its declared size of {shape[0]:,} x {shape[1]:,} is absurd for {entries:,} entries. "
            "If the positions are scattered ids, give a table of user, item and value instead."
        )


def read_matrix_market(text: Text) -> Matrix:
    """Read Matrix Market. The ids are the numbers in the file, which count from 1."""
    from scipy.io import mminfo, mmread

    # SciPy's parser needs the last line to be ended.
    content = b"".join(block.encode() for block in iter(text.block, "")).strip() + b"\n"
    try:
        n_rows, n_columns, entries, *_ = mminfo(io.BytesIO(content))
        if not 0 <= entries <= len(content):
            raise GossamerError(f"it declares {entries:,} entries, but is far too short for them.")
        _check_size((n_rows, n_columns), entries)
        return as_matrix(mmread(io.BytesIO(content)), "Matrix Market", first=1)
    except GossamerError:
        raise
    except (ValueError, OverflowError) as error:
        raise GossamerError(f"it is not valid Matrix Market: {error}") from None


def read_npz(path: Path) -> Matrix:
    """Read what `scipy.sparse.save_npz` wrote. No pickle is loaded."""
    try:
        with zipfile.ZipFile(path) as archive:
            require_memory(sum(member.file_size for member in archive.infolist()))
        matrix = sparse.load_npz(path)
        if hasattr(matrix, "check_format"):  # SciPy's kernels trust the indices
            matrix.check_format(full_check=True)
    except GossamerError:
        raise
    except (ValueError, KeyError, TypeError, OverflowError, zipfile.BadZipFile) as error:
        raise GossamerError(f"it is not a sparse matrix saved by SciPy ({error}).") from None
    return as_matrix(matrix, "SciPy .npz")
