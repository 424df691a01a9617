"""Parquet and Feather files, and folders of Parquet files."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import TYPE_CHECKING

import pyarrow as pa

from gossamer.data.tables.frames import row_place, typed_table
from gossamer.data.tables.source import SAMPLE_ROWS, Rows, TableSource
from gossamer.errors import GossamerError
from gossamer.io.content import Content
from gossamer.memory import require_memory

if TYPE_CHECKING:
    from pyarrow import dataset, fs

_BYTES_PER_ROW = 30  # the least that reading takes at its peak
# Each of these keeps files that its log has since removed or replaced.
_TABLE_LOGS = {"_delta_log": "a Delta", ".hoodie": "a Hudi"}


def parquet() -> "dataset.FileFormat":
    """Return Arrow's reader of Parquet. As nanoseconds, Spark's 9999-12-31 would become 1816."""
    from pyarrow import dataset

    return dataset.ParquetFileFormat(coerce_int96_timestamp_unit="us")


def parquet_folder(root: PurePath, filesystem: "fs.FileSystem | None" = None) -> "dataset.Dataset":
    """Return a folder's Parquet files as a dataset. Arrow leaves out hidden ones."""
    from pyarrow import dataset, fs

    filesystem = filesystem or fs.LocalFileSystem()
    within = filesystem.get_file_info(fs.FileSelector(root.as_posix(), recursive=True))
    above = filesystem.get_file_info(
        [(up / log).as_posix() for up in root.parents for log in _TABLE_LOGS]
    )
    for name in (one.base_name for one in (*within, *above) if one.type != fs.FileType.NotFound):
        if form := _TABLE_LOGS.get(name) or (name.endswith(".metadata.json") and "an Iceberg"):
            raise GossamerError(
                f"this is {form} table, whose log says which of its files still count. Read it "
                f"with its own library, and pass the frame or save it as plain Parquet."
            )
    place = {"filesystem": filesystem, "format": parquet(), "partition_base_dir": root.as_posix()}
    listed = dataset.dataset(root.as_posix(), pa.schema([]), **place).files
    files = [name for name in sorted(listed) if _is_parquet(name, filesystem)]
    if not files:
        raise GossamerError("this is a folder with no Parquet files in it. Name a file.")
    parts = dataset.dataset(files, pa.schema([]), **place).get_fragments()
    # Left to itself, Arrow takes the first file's columns, and reads the folder user=007 as 7.
    stored = pa.unify_schemas(
        [part.physical_schema for part in parts], promote_options="permissive"
    )
    folders = (up for name in files for up in PurePath(name).parent.relative_to(root).parts)
    keys = dict.fromkeys(up.partition("=")[0] for up in folders if "=" in up)
    named = pa.schema([(key, pa.string()) for key in keys if key not in stored.names])
    partitioning = dataset.partitioning(named, flavor="hive")
    return dataset.dataset(files, pa.schema([*stored, *named]), partitioning=partitioning, **place)


def _is_parquet(name: str, filesystem: "fs.FileSystem") -> bool:
    """A file with Parquet's suffix counts even if it is damaged, so that it is not lost unseen."""
    with filesystem.open_input_file(name) as file:
        return name.endswith((".parquet", ".parq", ".pq")) or bool(file.read(4) == b"PAR1")


def columnar_table(form: str, source: "dataset.Dataset | Content") -> TableSource:
    """Look at an Arrow dataset, or at the bytes of a Parquet or a Feather file."""
    from pyarrow import dataset

    if not isinstance(source, dataset.Dataset):
        reader = parquet() if form == "Parquet" else dataset.IpcFileFormat()
        source = reader.make_fragment(pa.py_buffer(source))
    require_memory(source.count_rows() * _BYTES_PER_ROW, "its declared size")
    head = source.head(SAMPLE_ROWS)
    names = head.column_names

    def load(wanted: Sequence[int]) -> Rows:
        # As fields, because Arrow reads a leading dot in a name as a path into a record.
        fields = {str(at): dataset.field(names[at]) for at in wanted}
        return Rows(source.to_table(columns=fields).columns, row_place)

    named = names != [str(at) for at in range(len(names))]
    return replace(typed_table(form, names, named, list(map(_shown, head.columns))), load=load)


def _shown(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return dates as text, since Python's own end at the years 1 and 9999."""
    if pa.types.is_timestamp(column.type):
        return column.cast(pa.timestamp(column.type.unit)).cast(pa.string())
    return column.cast(pa.string()) if pa.types.is_date(column.type) else column
