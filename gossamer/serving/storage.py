"""What every saved model holds: its name, its settings, its edges, and its scorer's arrays."""

from dataclasses import asdict
from typing import get_args

import numpy as np
from scipy import sparse

from gossamer.data import Ids, Interactions, Kind, Schema
from gossamer.data.events import Events
from gossamer.io.archive import Record, Tree


def saved_edges(data: Interactions, *, events: bool = False) -> Tree:
    """Return data without its `reading`, which would give away the path of its file."""
    return {
        "users": data.users.values,
        "items": data.items.values,
        "starts": data.matrix.indptr,
        "ends": data.matrix.indices,
        "values": None if data.kind == "binary" else data.values,
        "kind": data.kind,
        "schema": asdict(data.schema),
        "rows": data.original and data.original.rows,
        "events": _saved_events(data.events) if events and data.events else None,
    }


def _saved_events(log: Events) -> Tree:
    """Keep only the ids in use: the others belong to rows that a split or a filter left out."""
    (users, user), (items, item) = (np.unique(x, return_inverse=True) for x in (log.user, log.item))
    codes = {"user": user.astype(np.int32), "item": item.astype(np.int32)}
    ids = {"users": log.users[users], "items": log.items[items]}
    return ids | codes | {"time": log.time, "value": log.value}


def _restored_events(record: Record) -> Events:
    time = record.array("time", None)
    users, items = (Ids(record.array(side, None, kinds="iO")) for side in ("users", "items"))
    user, item = (record.array(side, len(time), kinds="i") for side in ("user", "item"))
    return Events(users, items, user, item, time, record.array("value", len(time), kinds="iufb"))


def restored_edges(record: Record) -> Interactions:
    users, items = (Ids(record.array(side, None, kinds="iO")) for side in ("users", "items"))
    starts, ends = (
        record.array("starts", len(users) + 1, kinds="i"),
        record.array("ends", None, kinds="i"),
    )
    if record["kind"] not in get_args(Kind):
        raise ValueError(f"there is no kind of data called {record['kind']!r}")
    values = np.ones(len(ends)) if record["kind"] == "binary" else record.array("values", len(ends))
    matrix = sparse.csr_array((values, ends, starts), (len(users), len(items)))
    matrix.check_format(full_check=True)  # kernels trust these indices
    plain = record["schema"]
    schema = Schema(**plain | {name: tuple(plain.get(name, ())) for name in ("header", "missing")})
    from dataclasses import replace

    from gossamer.data.codings import ColumnCoding
    from gossamer.data.tables.assembly import Original

    codings = (
        ColumnCoding(c["name"], tuple(c["labels"]), c["split"]) for c in plain.get("codings", ())
    )
    schema = replace(schema, codings=tuple(codings))
    original = None if (rows := record._tree.get("rows")) is None else Original(rows)
    events = record["events"] and _restored_events(record.part("events"))
    return Interactions(users, items, matrix, record["kind"], None, schema, events, original)


def restored_training_edges(record: Record, seen: Interactions) -> Interactions:
    """Return the edges that a scorer saved as "train", which are `seen` unless it is a fold-in."""
    train = restored_edges(record.part("train")) if record["train"] else seen
    if train.n_items != seen.n_items:
        raise ValueError("the training edges are over other items")
    return train
