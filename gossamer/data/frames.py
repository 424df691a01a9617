"""Sources whose cells have types: frames in memory, Parquet and JSON Lines."""

import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from gossamer.data.ids import id_text
from gossamer.data.table import SAMPLE_ROWS, Rows, Table, require_memory
from gossamer.data.text import Text, split_lines
from gossamer.errors import GossamerError, NoRowsError

_BYTES_PER_ROW = 30  # the least that reading takes at its peak


def frame_table(frame: Any, *, with_index: bool = False) -> Table:
    """Look at a pandas, polars or Arrow table, a dict of columns, or a sequence of rows.

    A pandas index becomes the first columns if it has names, or if `with_index` is set.
    """
    if hasattr(frame, "collect") and hasattr(frame, "collect_schema"):
        frame = frame.collect()
    if not isinstance(frame, pd.DataFrame | pd.Series) and hasattr(frame, "__arrow_c_stream__"):
        arrow = frame.to_arrow() if hasattr(frame, "to_arrow") else pa.table(frame)
        if isinstance(arrow, pa.Table):
            named = not all(name.startswith("column_") for name in arrow.column_names)
            return _table("frame", arrow.column_names, named, arrow.columns)
    frame = _as_pandas(frame)
    labels = list(frame.columns)
    columns = [column for _, column in frame.items()]
    named = labels != list(range(len(labels)))
    for level, name in reversed(list(enumerate(frame.index.names))):
        if with_index or (name is not None and name not in labels):
            labels.insert(0, "" if name is None else name)
            columns.insert(0, frame.index.get_level_values(level).to_series())
            named = True
    return _table("frame", [id_text(label) for label in labels], named, columns)


def _as_pandas(frame: Any) -> pd.DataFrame:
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


def _as_numpy(column: Any) -> Any:
    if isinstance(column, list | tuple):  # as objects, or a missing id turns the rest into floats
        return np.fromiter(column, object, len(column))
    return np.asarray(column) if np.ndim(column) else column


def as_arrow(column: Any) -> pa.ChunkedArray:
    """Return a column as Arrow. Cells of mixed types become text, and pandas' NaN is missing."""
    if not isinstance(column, pa.Array | pa.ChunkedArray):
        try:
            column = pa.array(column, from_pandas=True)
        except (pa.ArrowException, OverflowError, TypeError):
            missing = pd.isna(pd.Series(column, dtype=object))
            texts = [None if gap else id_text(c) for c, gap in zip(column, missing, strict=True)]
            column = pa.array(texts, pa.large_string())
    return column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column])


def _sample(cells: Sequence[Any]) -> list[str]:
    return ["" if cell is None else id_text(cell) for cell in cells]


def _table(form: str, names: list[str], named: bool, columns: list[Any]) -> Table:
    if not columns or not len(columns[0]):
        raise NoRowsError("there are no rows.")
    # A wide frame has too many cells to look at 300 of each column.
    size = max(1, min(SAMPLE_ROWS, 30_000 // len(columns)))
    heads = [c.iloc[:size] if isinstance(c, pd.Series) else c[:size] for c in columns]

    def load(wanted: Sequence[int], repeating: int = 0) -> Rows:
        return Rows([as_arrow(columns[at]) for at in wanted], _row)

    return Table(form, names, named, [_sample(as_arrow(h).to_pylist()) for h in heads], load)


def _row(row: int) -> str:
    return f"row {row} (counting from 0)"


def parquet_table(path: Path) -> Table:
    """Look at a Parquet file, or a folder of them."""
    from pyarrow import dataset, fs

    parts = sorted(path.rglob("*.parquet")) if path.is_dir() else [path]
    if not parts:
        raise GossamerError("this is a folder with no Parquet files in it. Name a file.")
    files = dataset.dataset(
        [str(part.absolute()) for part in parts],
        format="parquet",
        filesystem=fs.LocalFileSystem(),
        partitioning="hive" if path.is_dir() else None,
        partition_base_dir=str(path.absolute()),
    )
    require_memory(files.count_rows() * _BYTES_PER_ROW)
    names = files.schema.names
    named = names != [str(at) for at in range(len(names))]
    start = _table("Parquet", names, named, files.head(SAMPLE_ROWS).columns)

    def load(wanted: Sequence[int], repeating: int = 0) -> Rows:
        # As fields, because Arrow reads a leading dot in a name as a path into a record.
        fields = {str(at): dataset.field(names[at]) for at in wanted}
        return Rows(files.to_table(columns=fields).columns, _row)

    return Table("Parquet", names, named, start.sample, load)


def json_table(text: Text) -> Table:
    """Look at JSON Lines, or one JSON array of records."""
    if text.head.lstrip().startswith("["):
        whole = _parse_json("".join(iter(text.block, "")), 1)
        records = [(at, _record(record, f"record {at}")) for at, record in enumerate(whole, 1)]
        form, unit, rest = "JSON", "record", iter(records)
        start = records[:SAMPLE_ROWS]
    else:
        form, unit, rest = "JSON Lines", "line", _json_lines(iter(text.block, ""))
        start = list(islice(_json_lines(iter([text.head])), SAMPLE_ROWS))
    if not start:
        raise NoRowsError("there are no rows.")
    names = list(dict.fromkeys(name for _, record in start for name in record))

    def load(wanted: Sequence[int], repeating: int = 0) -> Rows:
        numbers: list[int] = []
        columns: dict[str, list[Any]] = {names[at]: [] for at in wanted}
        for number, record in rest:
            numbers.append(number)
            for name, column in columns.items():
                column.append(record.get(name))
        loaded = [as_arrow(column) for column in columns.values()]
        return Rows(loaded, lambda row: f"{unit} {numbers[row]}")

    sample = [_sample([record.get(name) for _, record in start]) for name in names]
    return Table(form, names, True, sample, load)


# NaN stays as text, to be refused as it is in any other file.
_DECODER = json.JSONDecoder(parse_constant=str)


def _json_lines(blocks: Iterator[str]) -> Iterator[tuple[int, dict[str, Any]]]:
    lines = (line for block in blocks for line in split_lines(block))
    for number, line in enumerate(lines, 1):
        if not line.isspace():
            yield number, _record(_parse_json(line.rstrip(), number), f"line {number}")


def _parse_json(text: str, line: int) -> Any:
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        place = f"line {line + error.lineno - 1}"
        raise GossamerError(f"{place} is not a whole JSON record: {error.msg}.") from None
    except (ValueError, RecursionError):
        raise GossamerError(f"line {line} holds an absurdly long or deep JSON value.") from None


def _record(record: Any, place: str) -> dict[str, Any]:
    if not isinstance(record, dict):
        raise GossamerError(f'{place} is not a JSON object such as {{"user": 1, "item": 2}}.')
    return record
