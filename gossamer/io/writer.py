"""Writing a table so that its text stays text, and reads back unchanged."""

import gzip
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gossamer.data import Interactions
from gossamer.data.tables import cells
from gossamer.data.tables.frames import as_arrow
from gossamer.errors import GossamerError
from gossamer.io.atomic import FilePath, writing

_SEPARATORS = {".csv": ",", ".tsv": "\t", ".tab": "\t", ".txt": "\t", "": ","}
_VALUE_NAMES = {"votes": "vote", "ratings": "rating", "counts": "count", "weights": "strength"}
_BATCH_ROWS = 1 << 18
_NUMERAL = r"[+-]?[\d.,]*\d([eE][+-]?\d+)?"


def write_table(
    table: pd.DataFrame | Interactions,
    path: FilePath | None = None,
    *,
    numerals: bool = False,
    header: bool = True,
) -> None:
    """Write a table, atomically, in the format that the suffix names.

    In CSV and TSV, an apostrophe goes before text that a spreadsheet would run as a formula.
    `read` takes it off again.

    Parameters
    ----------
    table : pandas.DataFrame or Interactions
        A frame's index is written if it has a name. Interactions are written so that their kind
        reads back too.
    path : str or path, optional
        Ends in .csv, .tsv or .jsonl, each with or without .gz, or in .parquet. Without a path, CSV
        goes to standard output.
    numerals : bool
        Whether text such as -1.50 is a number as someone spelled it, and needs no apostrophe.
    header : bool
        Whether CSV and TSV begin with the columns' names.
    """
    if path is None:
        _print(_delimited(_as_table(table), ",", numerals, header))
        return
    with writing(path) as file:
        write_into(file, table, path, numerals, header)


def table_format(path: FilePath) -> str:
    """Return the suffix that names a table's format, and refuse one that cannot be written."""
    name = Path(path).name.lower()
    suffix = Path(name.removesuffix(".gz")).suffix
    if suffix not in (*_SEPARATORS, ".jsonl", ".ndjson") and not name.endswith((".parquet", ".pq")):
        raise GossamerError(
            f"Cannot write {path}: the name must end in .csv, .tsv or .jsonl (each with or without "
            ".gz), or in .parquet."
        )
    return suffix


def write_into(
    file: BinaryIO,
    table: pd.DataFrame | Interactions,
    path: FilePath,
    numerals: bool = False,
    header: bool = True,
) -> None:
    """Write a table to an open file, in the format that `path` names."""
    suffix, arrow = table_format(path), _as_table(table)
    sep = _SEPARATORS.get(suffix)
    blocks = _delimited(arrow, sep, numerals, header) if sep else _json_lines(arrow)
    if suffix in (".parquet", ".pq"):
        from pyarrow import parquet

        parquet.write_table(arrow, file)
    elif str(path).lower().endswith(".gz"):
        # No name or time in the gzip header, so that equal tables give equal files.
        with gzip.GzipFile("", "wb", compresslevel=3, fileobj=file, mtime=0) as packed:
            packed.writelines(blocks)
    else:
        file.writelines(blocks)
    file.flush()


def _as_table(table: pd.DataFrame | Interactions) -> pa.Table:
    frame = plain_frame(table, table.to_frame()) if isinstance(table, Interactions) else table
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index()
    return pa.table(
        [as_arrow(column) for _, column in frame.items()], list(map(str, frame.columns))
    )


def _print(blocks: Iterator[bytes]) -> None:
    """Write UTF-8 whatever the locale, so that redirected output equals a written file."""
    if not hasattr(sys.stdout, "buffer"):  # a notebook
        sys.stdout.writelines(block.decode() for block in blocks)
        return
    sys.stdout.flush()
    sys.stdout.buffer.writelines(blocks)
    sys.stdout.buffer.flush()


def plain_frame(data: Interactions, frame: pd.DataFrame) -> pd.DataFrame:
    """Return a frame of some data's edges or events, with its values as they read back."""
    values = frame.pop("value").to_numpy()
    if data.kind == "binary":
        return frame if values.min(initial=1) > 0 else frame.assign(quantity=values)
    # Numbers could be taken for the owner's codes, and a 0 for a downvote. Words cannot.
    ambiguous = data.schema.codes or data.schema.zero == "down" or values.min(initial=1) == 0
    if data.kind == "votes" and ambiguous:
        values = np.array(["down", "pass", "up"])[values.astype(int) + 1]
    elif data.kind in ("votes", "counts"):
        values = values.astype(np.int64)
    # Ratings of only 0 and 1, or -1 and 1, are taken for votes; no heading can prevent that.
    returns = data.kind == "counts" and values.min(initial=1) < 0
    return frame.assign(**{"quantity" if returns else _VALUE_NAMES[data.kind]: values})


def _delimited(table: pa.Table, sep: str, numerals: bool, header: bool) -> Iterator[bytes]:
    names = [[pa.array([name]) for name in table.column_names]] if header else []
    batches = (batch.columns for batch in table.to_batches(_BATCH_ROWS) if len(batch))
    for columns in (*names, *batches):
        text = [_cell_text(column, numerals) for column in columns]
        text[-1] = pc.binary_join_element_wise(text[-1], "", "\n")
        lines = pc.binary_join_element_wise(*text, sep)
        joined = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "")
        yield joined[0].as_buffer().to_pybytes()


def _cell_text(column: pa.Array, numerals: bool) -> pa.Array:
    kind = column.type
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
        return column.cast(pa.string()).fill_null("")
    if pa.types.is_nested(kind):
        raise GossamerError("A cell holds a list or a record: write Parquet or JSON Lines instead.")
    labels, codes = cells.distinct(pa.chunked_array([column]))
    text = cells.guard(plain := labels.cast(pa.string()).fill_null(""))
    if numerals:
        text = pc.if_else(cells.matches(plain, _NUMERAL), plain, text)
    # Quotes also go around the separators of other locales, where a cell would else be split.
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(text, r'[",;|\t\r\n]|::'), quoted, text).take(codes)


def _json_lines(table: pa.Table) -> Iterator[bytes]:
    encode = json.JSONEncoder(default=str, ensure_ascii=False).encode
    for batch in table.to_batches(_BATCH_ROWS):
        yield "".join(encode(record) + "\n" for record in batch.to_pylist()).encode()
