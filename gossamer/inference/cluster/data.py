"""Interactions that stay on a Dask cluster, in shards of users. The local rules read them."""

from dataclasses import replace
from functools import cached_property
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from gossamer.arrays import Array
from gossamer.data import Ids, Interactions, Options, Schema, TableLike
from gossamer.data.ids import as_column
from gossamer.data.sampling import digest, id_keys
from gossamer.data.schema import check_options
from gossamer.data.tables import cells
from gossamer.data.tables.assembly import export_options, with_source
from gossamer.data.tables.columns import find_columns, named
from gossamer.data.tables.exports import known_export
from gossamer.data.tables.frames import as_arrow, frame_table, row_place
from gossamer.data.tables.layouts import edge_columns, layout_of
from gossamer.data.tables.meaning import interpret
from gossamer.data.tables.source import SAMPLE_ROWS, error_context
from gossamer.errors import GossamerError, NoRowsError
from gossamer.inference.cluster.workers import Client
from gossamer.io.atomic import local_path
from gossamer.io.columnar import parquet, parquet_folder
from gossamer.io.formats import file_faults, is_path

if TYPE_CHECKING:
    import dask.dataframe as dd
    from pyarrow import dataset

_ROW, _KEY = "gossamer row", "gossamer key"
_MOST_LEVELS = 10_000  # the commonest values of a shard, which is plenty to tell the kind


class ShardedInteractions(Interactions):
    """Ids and sizes here, and the edges in `parts`, until something asks for `matrix`.

    Attributes
    ----------
    parts : list of dask.delayed
        Each computes the Interactions of some users, over all the items.
    order : ndarray, shape (n_users,)
        Each user's row among the parts' users laid end to end.
    """

    parts: list[Any]
    order: Array
    _digests: list[tuple[int, int]]

    stored_name = "Interactions"

    def __init__(self, users: Ids, items: Ids, schema: Schema, **rest: object) -> None:
        vars(self).update(users=users, items=items, kind=schema.kind, schema=schema, **rest)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self)  # its fields would gather the edges

    def __len__(self) -> int:
        return sum(edges for edges, _ in self._digests)

    def verify(self, digests: list[tuple[int, int]]) -> None:
        """Refuse parts that were computed again and came out differently."""
        if digests != self._digests:
            raise GossamerError("The data that this model was fitted to has changed since.")

    @cached_property
    def matrix(self) -> sparse.csr_array:
        import dask

        with error_context("the edges that this model was fitted to"), file_faults():
            parts = dask.compute(*self.parts)
        self.verify([fingerprint(part) for part in parts])
        return sparse.vstack([part.matrix for part in parts], "csr")[self.order]


def fingerprint(part: Interactions) -> tuple[int, int]:
    return len(part), digest(part)


def _as_dask(source: TableLike, shards: int) -> "dd.DataFrame":
    import dask.dataframe as dd
    from fsspec import url_to_fs
    from pyarrow import dataset, fs

    if isinstance(source, dd.DataFrame):
        return source if source.index.name in (None, *source.columns) else source.reset_index()
    if isinstance(source, pd.DataFrame):
        own = [name for name in source.index.names if name not in (None, *source.columns)]
        return dd.from_pandas(source.reset_index(own), npartitions=shards, sort=False)
    if not is_path(source):
        raise GossamerError("a cluster fits a Dask frame, or a folder of Parquet files.")
    remote, root = url_to_fs(source) if "://" in str(source) else (None, str(local_path(source)))
    system = fs.PyFileSystem(fs.FSSpecHandler(remote)) if remote else fs.LocalFileSystem()
    if system.get_file_info(root).is_file:
        with system.open_input_file(root) as file:
            if file.read(4) != b"PAR1":
                raise GossamerError("a cluster reads a Parquet file, or a folder of them.")
        files = dataset.dataset(root, format=parquet(), filesystem=system)
    else:
        files = parquet_folder(PurePosixPath(root), system)
    groups = [group for part in files.get_fragments() for group in part.split_by_row_group()]
    if not groups:
        raise NoRowsError("there are no rows.")
    meta = _as_pandas(files.schema.empty_table())
    return dd.from_map(_row_group, groups, schema=files.schema, meta=meta, enforce_metadata=False)


def _row_group(
    group: "dataset.Fragment", schema: pa.Schema, columns: list[str] | None = None
) -> pd.DataFrame:
    return _as_pandas(group.to_table(schema, columns))


def _as_pandas(table: pa.Table) -> pd.DataFrame:
    """Keep Arrow's types, under which large ids stay exact and NaN is no blank, as in `read`."""
    return table.to_pandas(types_mapper=pd.ArrowDtype, ignore_metadata=True)


def _keyed(
    rows: pd.DataFrame, user: str, partition_info: dict[str, int] | None = None
) -> pd.DataFrame:
    """Add each row's place in the whole table, and a key that all spellings of its user share."""
    keys = np.zeros(len(rows), np.uint64)
    if len(rows):
        table = frame_table(rows[[user]])
        users, codes = cells.encode_ids(as_arrow(rows[user]), row_place, table)
        keys = np.append(id_keys(users), np.uint64(0))[codes]
    first = (partition_info or {"number": 0})["number"] << 36
    return rows.assign(**{_ROW: first + np.arange(len(rows)), _KEY: keys})


def _levels(rows: pd.DataFrame, ids: list[str], value: str) -> pd.Series:
    return rows.dropna(subset=ids)[value].value_counts().head(_MOST_LEVELS)


def _assembled(rows: pd.DataFrame, options: Options) -> Interactions | None:
    rows = rows.iloc[np.argsort(rows[_ROW].to_numpy(), kind="stable")].drop(columns=[_ROW, _KEY])
    return Interactions.from_frame(rows.reset_index(drop=True), **options) or None


def _described(part: Interactions | None) -> tuple[Ids, Ids, tuple[int, int]] | None:
    if part is None:
        return None
    return part.users, part.items, fingerprint(part)


def _over(part: Interactions, items: Ids, integer_users: bool) -> Interactions:
    """Return a part with the codes of all items. Ids have one order, so its rows stay sorted."""
    arrays = part.values, items.codes(part.items)[part.item_codes], part.matrix.indptr
    users = Ids(part.users.values.astype(np.int64)) if integer_users else part.users
    matrix = sparse.csr_array(arrays, (part.n_users, len(items)))
    return Interactions(users, items, matrix, part.kind, schema=part.schema)


def shard(
    source: TableLike, client: Client, shards: int, options: Options
) -> tuple[ShardedInteractions, list[Any]]:
    """Group a table's rows by user on the cluster. Return the data, and a future for each part."""
    import dask

    check_options(options)
    name = str(source) if is_path(source) else "the table"
    with error_context(name), file_faults(), client.as_current():
        frame = _as_dask(source, shards)
        heads = (part.head(SAMPLE_ROWS) for part in frame.partitions)
        table = frame_table(next((head for head in heads if len(head)), frame._meta))
        if (layout := layout_of(table.names, options)) == "wide":
            raise GossamerError("a cluster needs a row for each pair. Fit a wide table locally.")
        if layout == "lists":
            found = find_columns(table, options, ("user", "item"))
        else:
            found = edge_columns(table, options)
        columns = {role: tuple(table.names[at] for at in found[role]) for role in found}
        export, everything = known_export(table.names), range(len(table.names))
        marks = [
            at for one in (*export.marks, *export.flags) for at in named(table, one, everything)
        ]
        needed = sorted({*marks, *(at for positions in found.values() for at in positions)})
        frame = frame.rename(columns=str)[[table.names[at] for at in needed]]
        keyed = frame.map_partitions(_keyed, columns["user"][0], meta=_keyed(frame._meta, ""))
        # A shuffle by tasks can be redone in part after a loss, and also without a cluster.
        tables = keyed.shuffle(_KEY, npartitions=shards, shuffle_method="tasks").to_delayed()
        loaded = client.compute(tables)
        # No shard may judge the values by itself, so their meaning is settled here for all.
        used: dict[str, Any] = {
            role: one[0] if len(one) == 1 else one for role, one in columns.items()
        }
        schema = Schema(options.get("kind") or "binary")
        if "value" in used:
            ids = [*columns["user"], *columns["item"]]
            counts = pd.concat(
                client.gather(client.map(_levels, loaded, ids=ids, value=used["value"]))
            )
            counts = counts.groupby(level=0, observed=True).sum()
            labels, rows = pa.array(counts.index.tolist()), counts.to_numpy(int)
            _, schema = interpret(labels, rows, used["value"], export_options(table, used, options))
        schema = replace(with_source(schema, table, used, options), layout=layout)
        settled: Any = {role: used.get(role, False) for role in ("value", "time")}
        settled = {**options, **settled, "layout": layout, "schema": replace(schema, named=True)}
        settled |= {side: used[side] for side in ("user", "item") if isinstance(used[side], str)}
        futures = client.map(_assembled, loaded, options=settled)
        del loaded
        described = client.gather(client.map(_described, futures))
        filled = [number for number, facts in enumerate(described) if facts]
        if not filled:
            raise NoRowsError("there are no rows.")
    user_parts, item_parts, digests = zip(*(described[number] for number in filled), strict=True)
    (users, codes), (items, _) = (
        Ids.encode(pd.concat(map(as_column, parts)), parse_integers=is_path(source))
        for parts in (user_parts, item_parts)
    )
    shared = dask.delayed(items, traverse=False), users.values.dtype == np.int64
    parts = [
        dask.delayed(_over)(dask.delayed(_assembled)(tables[n], settled), *shared) for n in filled
    ]
    rest = {"parts": parts, "order": np.argsort(codes)}
    data = ShardedInteractions(users, items, schema, _digests=list(digests), **rest)
    return data, [client.submit(_over, futures[n], items, shared[1]) for n in filled]
