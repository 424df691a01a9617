"""Interactions that stay on a Dask cluster, in shards of users. The local rules read them."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from gossamer.arrays import Array
from gossamer.data.assembly import interpret
from gossamer.data.columns import find_columns
from gossamer.data.frames import frame_table
from gossamer.data.ids import Ids, as_column
from gossamer.data.interactions import Interactions, Kind
from gossamer.data.layouts import encode_ids
from gossamer.data.options import Options, Zero, check_options
from gossamer.data.sampling import digest, id_keys
from gossamer.data.sources import blaming, is_path
from gossamer.errors import GossamerError, NoRowsError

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
    zero: Zero | None
    _digests: list[tuple[int, int]]

    def __init__(self, users: Ids, items: Ids, kind: Kind, **rest: Any) -> None:
        vars(self).update(users=users, items=items, kind=kind, **rest)

    def __len__(self) -> int:
        return sum(edges for edges, _ in self._digests)

    def verify(self, digests: list[tuple[int, int]]) -> None:
        """Refuse parts that were computed again and came out differently."""
        if digests != self._digests:
            raise GossamerError("The data that this model was fitted to has changed since.")

    @cached_property
    def matrix(self) -> sparse.csr_array:
        import dask

        with blaming("the edges that this model was fitted to"):
            parts = dask.compute(*self.parts)
        self.verify([fingerprint(part) for part in parts])
        return sparse.vstack([part.matrix for part in parts], "csr")[self.order]


def fingerprint(part: Interactions) -> tuple[int, int]:
    return len(part), digest(part)


def _as_dask(source: Any, shards: int) -> Any:
    import dask.dataframe as dd

    if isinstance(source, dd.DataFrame):
        return source
    if isinstance(source, pd.DataFrame):
        return dd.from_pandas(source, npartitions=shards, sort=False)
    if not is_path(source):
        raise GossamerError("a cluster fits a Dask frame, or a folder of Parquet files.")
    path = Path(source).expanduser()
    if "://" not in str(source) and not (path.suffix == ".parquet" and path.is_file()):
        path.stat()
        if not any(path.rglob("*.parq*")):
            raise GossamerError("a cluster reads a Parquet file, or a folder of them.")
    return dd.read_parquet(source if "://" in str(source) else str(path.resolve()))


def _keyed(rows: pd.DataFrame, user: str, partition_info: Any = None) -> pd.DataFrame:
    """Add each row's place in the whole table, and a key that all spellings of its user share."""
    keys = np.zeros(len(rows), np.uint64)
    if len(rows):
        column = frame_table(rows[[user]]).load([0]).columns[0]
        users, codes = encode_ids(column, "row {}".format, delimited=False, from_file=False)
        keys = np.append(id_keys(users), np.uint64(0))[codes]
    first = (partition_info or {"number": 0})["number"] << 36
    return rows.assign(**{_ROW: first + np.arange(len(rows)), _KEY: keys})


def _levels(rows: pd.DataFrame, columns: dict[str, str]) -> pd.Series:
    values = rows.dropna(subset=[columns["user"], columns["item"]])[columns["value"]]
    return values.value_counts().head(_MOST_LEVELS)


def _assembled(rows: pd.DataFrame, options: Options) -> Interactions | None:
    rows = rows.iloc[np.argsort(rows[_ROW].to_numpy(), kind="stable")].drop(columns=[_ROW, _KEY])
    try:
        return Interactions.from_frame(rows.reset_index(drop=True), **options)
    except NoRowsError:
        return None


def _described(part: Interactions | None) -> tuple[Ids, Ids, tuple[int, int]] | None:
    return None if part is None else (part.users, part.items, fingerprint(part))


def _over(part: Interactions, items: Ids, integer_users: bool) -> Interactions:
    """Return a part with the codes of all items. Ids have one order, so its rows stay sorted."""
    arrays = part.values, items.codes(part.items)[part.item_codes], part.matrix.indptr
    users = Ids(part.users.values.astype(np.int64)) if integer_users else part.users
    return Interactions(
        users, items, sparse.csr_array(arrays, (part.n_users, len(items))), part.kind
    )


def shard(
    source: Any, client: Any, shards: int, options: Options
) -> tuple[ShardedInteractions, list[Any]]:
    """Group a table's rows by user on the cluster. Return the data, and a future for each part."""
    import dask

    check_options(options)
    with blaming(str(source) if is_path(source) else "the table"), client.as_current():
        frame = _as_dask(source, shards)
        heads = (part.head(200) for part in frame.partitions)
        table = frame_table(next((head for head in heads if len(head)), frame._meta))
        columns = {role: table.names[at] for role, at in find_columns(table, options).items()}
        frame = frame.rename(columns=str)[list(columns.values())]
        keyed = frame.map_partitions(_keyed, columns["user"], meta=_keyed(frame._meta, ""))
        # A shuffle by tasks can be redone in part after a loss, and also without a cluster.
        tables = keyed.shuffle(_KEY, npartitions=shards, shuffle_method="tasks").to_delayed()
        loaded = client.compute(tables)
        settled: Any = {**options, "value": False, "time": False, **columns}
        settled["kind"] = settled.get("kind") or (None if "value" in columns else "binary")
        if "value" in columns:
            counts = pd.concat(client.gather(client.map(_levels, loaded, columns=columns)))
            counts = counts.groupby(level=0, observed=True).sum()
            labels = pa.array(np.asarray(counts.index))
            *_, kind, zero = interpret(labels, counts.to_numpy(), columns["value"], options)
            settled |= {"kind": kind, "zero": zero or ("pass" if kind == "votes" else None)}
            if kind == "binary" and options.get("kind") and options.get("value") is None:
                settled["value"] = None  # the local rule decides whether values matter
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
    rest = {"parts": parts, "order": np.argsort(codes), "zero": settled.get("zero")}
    data = ShardedInteractions(users, items, settled["kind"], _digests=list(digests), **rest)
    return data, [client.submit(_over, futures[n], items, shared[1]) for n in filled]
