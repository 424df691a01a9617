"""Tables with a row for each user and a column for each item."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gossamer.data.ids import is_text
from gossamer.data.schema import Options, formatted_option
from gossamer.data.tables import cells, names
from gossamer.data.tables.columns import named, position, schema_columns
from gossamer.data.tables.exports import known_export
from gossamer.data.tables.source import RawEdges, TableSource, shown
from gossamer.errors import GossamerError

_LONGEST_SCALE = 11


def wide_edges(table: TableSource, options: Options) -> RawEdges:
    """Read the filled cells. Without a column of ids, the users are the rows' numbers from 0."""
    key = _user_column(table, options)
    skipped = set(map(names.plain, known_export(table.names).not_items))
    others = [
        at
        for at, name in enumerate(table.names)
        if at not in key and not names.is_row_number(name) and names.plain(name) not in skipped
    ]
    others += [at for at in range(1, len(table.names)) if _headless(table, at) and at not in key]
    if not others:
        raise GossamerError("a wide table needs a column for each item.")
    rows = table.load([*others, *key])
    ids = rows.columns.pop() if key else pa.chunked_array([np.arange(len(rows.columns[0]))])
    users, user = cells.encode_ids(ids, rows.place, table)
    if len(users) < np.count_nonzero(user >= 0):
        again = int(np.argmax(pd.Index(user).duplicated() & (user >= 0)))
        raise GossamerError(
            f"{rows.place(again)}: the user {shown(users[user[again]])} has a second row. A wide "
            f"table has one for each. Choose the column of users with "
            f"{formatted_option('user')}, or give {formatted_option('user', False)} if it has none."
        )
    labels = [table.names[at] for at in others]
    heading = pa.chunked_array([labels])
    items, item = cells.encode_ids(heading, lambda _: "the header", replace(table, from_file=True))
    if len(items) < len(labels):
        twice = labels[int(np.argmax((item < 0) | (np.bincount(item + 1)[item + 1] > 1)))]
        raise GossamerError(f"each item needs a heading of its own, and {shown(twice)} is not one.")
    kinds = {column.type for column in rows.columns}
    kind = kinds.pop() if len(kinds) == 1 else pa.string()
    stacked = pa.chunked_array([part for c in rows.columns for part in c.cast(kind).chunks], kind)
    filled = _filled(stacked)
    column, row = np.divmod(np.flatnonzero(filled.to_numpy()), len(user))

    def place(edge: int) -> str:
        return f"{rows.place(row[edge])}, column {shown(labels[column[edge]])}"

    edges = RawEdges(users, user[row], items, item[column], stacked.filter(filled), place)
    columns = {"user": table.names[key[0]] if key else False}
    return replace(edges, layout="wide", columns=columns, set_aside=rows.set_aside, matrix=True)


def _headless(table: TableSource, at: int) -> bool:
    """Values under a blank heading are a fault to report, unless they are the row numbers."""
    return not table.names[at] and any(table.sample[at]) and any(table.names[:at])


def _filled(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if not is_text(column):
        return pc.invert(column.is_null(nan_is_null=True))
    text = pc.ascii_lower(pc.utf8_trim_whitespace(column.fill_null("")))
    return pc.invert(pc.is_in(text, pa.array([*cells.BLANKS, "nan"])))


def _user_column(table: TableSource, options: Options) -> list[int]:
    """Return the position of the users' ids, or none if every column holds values."""
    given, everything = options.get("user"), range(len(table.names))
    if given is not None:
        return [] if given is False else [position(table, given)]
    earlier = (known_export(table.names).columns | schema_columns(table, options)).get("user")
    if isinstance(earlier, str) and (found := named(table, earlier, everything)):
        return found[:1]
    if earlier is False and not names.is_row_number(table.names[0]):
        return []
    if len(table.names) > 1 and names.is_row_number(table.names[0]):
        return [int(names.names_rows(table.names[1]))]
    sample = cells.filled(table.sample[0])
    if names.names_rows(table.names[0]) or not all(map(cells.is_value, sample)):
        return [0]
    if not all(map(str.isdecimal, table.sample[0])) or len(set(sample)) < len(sample):
        return []
    numbers = list(map(int, sample))
    scale = {cell for column in table.sample[1:] for cell in cells.filled(column)}
    if numbers == sorted(numbers) or (len(scale) <= _LONGEST_SCALE and not scale >= set(sample)):
        return [0]
    raise GossamerError(
        f"column {shown(table.names[0])} may hold the users' ids, or values like the others. Give "
        f"{formatted_option('user', table.names[0])}, or {formatted_option('user', False)}."
    )
