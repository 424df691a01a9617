"""Tables in memory: pandas, polars and Arrow frames, dicts of columns, and lists of rows."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import ArrayLike

from gossamer.data.ids import id_text
from gossamer.data.tables.source import SAMPLE_ROWS, Rows, TableSource
from gossamer.errors import GossamerError, NoRowsError

FrameLike: TypeAlias = pd.DataFrame | pd.Series | pa.Table | Iterable[Any]
"""A table in memory: a frame of pandas, polars or Arrow, a dict of columns, or a list of rows."""

_SAMPLE_CELLS = 30_000


def frame_table(frame: FrameLike, *, with_index: bool = False) -> TableSource:
    """Look at a pandas, polars or Arrow table, a dict of columns, or a sequence of rows.

    A pandas index becomes the first columns if it has names, or if `with_index` is set.
    """
    if hasattr(frame, "collect") and hasattr(frame, "collect_schema"):
        frame = frame.collect()
    if not isinstance(frame, pd.DataFrame | pd.Series) and hasattr(frame, "__arrow_c_stream__"):
        arrow = frame.to_arrow() if hasattr(frame, "to_arrow") else pa.table(frame)
        if isinstance(arrow, pa.Table):
            named = not all(name.startswith("column_") for name in arrow.column_names)
            return typed_table("frame", arrow.column_names, named, arrow.columns)
    frame = _as_pandas(frame)
    labels = list(frame.columns)
    columns = [column for _, column in frame.items()]
    named = labels != list(range(len(labels)))
    for level, name in reversed(list(enumerate(frame.index.names))):
        if with_index or (name is not None and name not in labels):
            labels.insert(0, "" if name is None else name)
            columns.insert(0, frame.index.get_level_values(level).to_series())
            named = True
    return typed_table("frame", [id_text(label) for label in labels], named, columns)


def as_frame(table: object) -> pd.DataFrame | None:
    """Return a dense matrix, or a pandas, polars or Arrow table, as a frame; else None."""
    if isinstance(table, np.ndarray):
        if table.ndim != 2 or table.dtype.kind not in "biufO":
            return None
        masked = np.ma.isMaskedArray(table)
        return pd.DataFrame(np.ma.filled(table.astype(float), np.nan) if masked else table)
    if hasattr(table, "to_pandas") and hasattr(table, "columns"):
        return pd.DataFrame(table.to_pandas())
    return table if isinstance(table, pd.DataFrame) else None


def _as_pandas(frame: FrameLike) -> pd.DataFrame:
    if isinstance(frame, pd.DataFrame):
        return frame
    if isinstance(frame, pd.Series):
        return frame.to_frame("value" if frame.name is None else frame.name)
    try:
        if isinstance(frame, np.ndarray):
            return pd.DataFrame(frame)
        if isinstance(frame, Mapping):
            return pd.DataFrame({name: _as_numpy(column) for name, column in frame.items()})
        if not isinstance(frame, str | bytes | Path) and not hasattr(frame, "tocoo"):
            return pd.DataFrame(list(frame), dtype=object)
    except (TypeError, ValueError) as error:
        raise GossamerError(f"this {type(frame).__name__} is not a table: {error}.") from None
    raise GossamerError("this is not a table. Use read for a file, and from_matrix for a matrix.")


def _as_numpy(column: pd.Series | ArrayLike) -> ArrayLike:
    if isinstance(column, list | tuple):  # as objects, or a missing id turns the rest into floats
        return np.fromiter(column, object, len(column))
    return np.asarray(column) if np.ndim(column) else column


def as_arrow(column: pd.Series | pa.Array | pa.ChunkedArray | Sequence[object]) -> pa.ChunkedArray:
    """Return a column as Arrow. Cells of mixed types become text, and pandas' NaN is missing."""
    if isinstance(column, pd.Series) and isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.start_time
    if not isinstance(column, pa.Array | pa.ChunkedArray):
        try:
            column = pa.array(column, from_pandas=True)
        except (pa.ArrowException, OverflowError, TypeError):
            missing = pd.isna(pd.Series(column, dtype=object))
            texts = [None if gap else id_text(c) for c, gap in zip(column, missing, strict=True)]
            column = pa.array(texts, pa.large_string())
    return column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column])


def has_own_index(frame: object) -> bool:
    """Whether a pandas table's index is more than the numbers of its rows."""
    if not isinstance(frame, pd.DataFrame):
        return isinstance(frame, pd.Series)
    return not (frame.index.names == [None] and frame.index.equals(pd.RangeIndex(len(frame))))


def typed_table(form: str, names: list[str], named: bool, columns: list[Any]) -> TableSource:
    """Look at columns that Arrow can convert."""
    if not columns or not len(columns[0]):
        raise NoRowsError("there are no rows.")
    size = max(1, min(SAMPLE_ROWS, _SAMPLE_CELLS // len(columns)))
    heads = [c.iloc[:size] if isinstance(c, pd.Series) else c[:size] for c in columns]
    cells = [as_arrow(head).to_pylist() for head in heads]
    sample = [["" if cell is None else id_text(cell) for cell in head] for head in cells]

    def load(wanted: Sequence[int]) -> Rows:
        return Rows([as_arrow(columns[at]) for at in wanted], row_place)

    return TableSource(form, names, named, sample, load)


def row_place(row: int) -> str:
    return f"row {row} (counting from 0)"
