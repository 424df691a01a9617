"""What every saved model holds: its name, its settings, its edges, and its scorer's arrays."""

from dataclasses import asdict
from typing import get_args

import numpy as np
from scipy import sparse

from gossamer.data import Ids, Interactions, Kind, Schema
from gossamer.io.archive import Record, Tree


def saved_edges(data: Interactions) -> Tree:
    """Return data without its `reading`, which would give away the path of its file."""
    return {
        "users": data.users.values,
        "items": data.items.values,
        "starts": data.matrix.indptr,
        "ends": data.matrix.indices,
        "values": None if data.kind == "binary" else data.values,
        "kind": data.kind,
        "schema": asdict(data.schema),
    }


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
    return Interactions(users, items, matrix, record["kind"], schema=schema)


def restored_training_edges(record: Record, seen: Interactions) -> Interactions:
    """Return the edges that a scorer saved as "train", which are `seen` unless it is a fold-in."""
    train = restored_edges(record.part("train")) if record["train"] else seen
    if train.n_items != seen.n_items:
        raise ValueError("the training edges are over other items")
    return train
