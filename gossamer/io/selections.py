"""Candidates and exclusions: some items for everyone, or pairs of a user and an item."""

import os
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from gossamer.data import DataLike, IdsLike, Interactions
from gossamer.data.ids import as_column
from gossamer.data.schema import Options
from gossamer.data.tables import names
from gossamer.data.tables.columns import counts_rows, named
from gossamer.data.tables.frames import has_own_index
from gossamer.data.tables.source import TableSource
from gossamer.errors import GossamerError, NoRowsError
from gossamer.io.attributes import Side, ids_in
from gossamer.io.formats import opened_table
from gossamer.io.reader import pairs_in, read_pairs

# Its names, such as "author" and "source", stand for users in a log, but here they describe items.
_LOOSE_TIER = 2


class Selection(NamedTuple):
    """Some items, each with its user unless they are meant for all."""

    users: pd.Series | None
    items: pd.Series


def read_selection(source: DataLike | IdsLike, data: Interactions, side: Side) -> Selection:
    """Read ids as `read_ids` does, or pairs as `read_pairs` does, by the schema of some data.

    If lists are for the `side` "item", a pair is an `item` and a `similar_item`.
    """
    source = list(source) if isinstance(source, Iterator | set | frozenset) else source
    if isinstance(source, Interactions) or _is_rows(source):
        return Selection(*read_pairs(source, data.items, schema=data.schema))
    if not isinstance(source, os.PathLike | Mapping) and len(getattr(source, "shape", ())) != 2:
        return Selection(None, as_column(source))
    options: Options = {"schema": data.schema}
    try:
        with opened_table(source, options, data.items, with_index=has_own_index(source)) as table:
            if side == "item" and {"item", "similar_item"} <= set(table.names):
                return Selection(*pairs_in(table, {"user": "item", "item": "similar_item"}))
            if _holds_pairs(table, data):
                if side == "item" and table.named:
                    raise GossamerError(
                        "pairs of items need the columns `item` and `similar_item`."
                    )
                return Selection(*pairs_in(table, options))
            if isinstance(source, Mapping) and not any(map(names.is_heading, table.names)):
                raise GossamerError("a dict holds the columns `user` and `item`, and not lists.")
            return Selection(None, ids_in(table, "item", data.items, options))
    except NoRowsError:
        return Selection(None, as_column([]))


def _is_rows(source: object) -> bool:
    return isinstance(source, list | tuple) and bool(source) and isinstance(source[0], list | tuple)


def _holds_pairs(table: TableSource, data: Interactions) -> bool:
    """Tell pairs from a table about items, whose other columns hold titles and the like."""
    if len(table.names) < 2:
        return False
    if table.named:
        column = data.schema.columns.get("user") if data.schema.named else None
        parts = [column] if isinstance(column, str) else column or []
        if parts and all(named(table, part, range(len(table.names))) for part in parts):
            return True
        ranks = [names.rank(name, "user") for name in table.names]
        return any(rank is not None and rank[0] < _LOOSE_TIER for rank in ranks)
    first, second = table.sample[:2]
    numbered = table.from_file and len(first) > 2 and counts_rows(first)
    return bool(np.mean(data.items.codes(second) >= 0) >= 0.5 and not numbered)
