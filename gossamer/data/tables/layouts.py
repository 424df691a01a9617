"""Reading a table in its layout: a pair to a row, a list of items to a row, or wide."""

import re
from collections.abc import Sequence
from statistics import median

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gossamer.arrays import Array
from gossamer.data.ids import Ids
from gossamer.data.schema import Layout, Options, formatted_option
from gossamer.data.tables import cells, names, times
from gossamer.data.tables.columns import OTHER_LAYOUTS, Found, find_columns, named
from gossamer.data.tables.exports import known_export
from gossamer.data.tables.source import Place, RawEdges, TableSource, shown
from gossamer.data.tables.wide import wide_edges
from gossamer.errors import GossamerError

_LIST_OF_IDS = re.compile(r"\[.*,.*\]|[^\s,;|]*\d([,;| ] ?[^\s,;|]*\d)+")


def layout_of(header: Sequence[str] | None, options: Options) -> Layout:
    """Return the layout that was given, or else that of a known export or of a like table."""
    schema = options.get("schema")
    if given := options.get("layout"):
        return "wide" if given == "table" else given
    if header and known_export(header).not_items:
        return "wide"
    if schema and schema.layout == "wide" and header:
        shared = set(header[1:]) & set(schema.header)
        alike = 2 * len(shared) >= len(header) - 1 and not names.names_ids(header)
        return "wide" if alike else "edges"
    if schema and schema.layout == "lists" and (not header or tuple(header) == schema.header):
        return "lists"
    return "edges"


def table_edges(table: TableSource, options: Options) -> RawEdges:
    """Bring a table to coded rows."""
    layout = table.layout or layout_of(table.names, options)
    return {"edges": _edge_list, "wide": wide_edges, "lists": _lists}[layout](table, options)


def edge_columns(table: TableSource, options: Options) -> Found:
    """Find the columns of a table with a pair to a row."""
    found = find_columns(table, options)
    if all(options.get(name) is None for name in ("layout", "item", "schema")):
        _refuse_other_layouts(table, found)
    return found


def _edge_list(table: TableSource, options: Options) -> RawEdges:
    found = edge_columns(table, options)
    flags = known_export(table.names).flags if "value" in found else {}
    extra = {flags[name]: named(table, name, range(len(table.names))) for name in flags}
    rows = table.load([at for positions in (found | extra).values() for at in positions])
    loaded = {role: [rows.columns.pop(0) for _ in at] for role, at in (found | extra).items()}
    users, user = joint_ids(loaded.pop("user"), rows.place, table)
    items, item = joint_ids(loaded.pop("item"), rows.place, table)
    edges = RawEdges(users, user, items, item, loaded.get("value", [None])[0], rows.place)
    for label in filter(extra.get, extra):
        edges.value = _with_flag(edges.value, loaded[label][0], label)
    if time := loaded.get("time"):
        edges.time = times.joined(time)
    for role, positions in found.items():
        used = tuple(table.names[at] for at in positions)
        edges.columns[role] = used if len(used) > 1 else used[0]
    edges.set_aside, edges.notes = rows.set_aside, _unused(table, found)
    return edges


def _with_flag(value: pa.ChunkedArray, flag: pa.ChunkedArray, label: str) -> pa.ChunkedArray:
    """Put `label` where there is no value and the flag is 1."""
    value, flag = (column.cast(pa.string()).fill_null("") for column in (value, flag))
    return pc.if_else(pc.and_(pc.equal(value, ""), pc.equal(flag, "1")), label, value)


def joint_ids(
    columns: list[pa.ChunkedArray], place: Place, table: TableSource
) -> tuple[Ids, Array]:
    """Code the ids in one column, or those that several make together, such as 110-Senate-7."""
    ids, codes = cells.encode_ids(columns.pop(0), place, table)
    for more, further in (cells.encode_ids(column, place, table) for column in columns):
        whole = (codes >= 0) & (further >= 0)
        pairs, at = np.unique(
            np.int64(len(more)) * codes[whole] + further[whole], return_inverse=True
        )
        parts = zip(ids[pairs // len(more)], more[pairs % len(more)], strict=True)
        ids, joined = Ids.encode([f"{first}-{second}" for first, second in parts])
        codes = np.full(len(codes), -1, np.int32)
        codes[whole] = joined[at]
    return ids, codes


def _unused(table: TableSource, found: Found) -> list[str]:
    """Remark on unused columns, unless their names show why they went unused."""
    used = {at for positions in found.values() for at in positions}
    spare = [at for at, sample in enumerate(table.sample) if any(sample) and at not in used]
    if not table.named:
        return [f"column {at} not used" for at in spare]
    events = [table.names[at] for at in spare if names.plain(table.names[at]) in names.ACTION_NAMES]
    option = formatted_option("weights")
    notes = [f"every {shown(one)} counts alike; see {option}" for one in events]
    if "time" not in found:
        dated = [table.names[at] for at in spare if all(map(cells.is_time, table.sample[at][:20]))]
        notes += [f"{shown(one)} may hold times; see {formatted_option('time')}" for one in dated]
    return notes


def _refuse_other_layouts(table: TableSource, found: Found) -> None:
    """Stop at a narrow wide table, or at lists of items, which can pass for an edge list."""
    users, items = table.sample[found["user"][0]], table.sample[found["item"][0]]
    if len(users) < 2 or len(set(users)) < len(users):
        return
    name = table.names[found["item"][0]]
    lists = sum(bool(_LIST_OF_IDS.fullmatch(item[: cells.LONGEST_ID])) for item in items)
    suspect = lists > len(items) / 3
    if table.named and names.rank(name, "item"):
        suspect &= names.plain(name).endswith(("s", "list"))
    else:
        values = table.sample[found["value"][0]] if "value" in found else []
        suspect |= len(cells.filled(items)) < 0.8 * len(items) or _alike(items, values)
    if suspect:
        raise GossamerError(
            f"each user has one row, and column {shown(name)} does not look like the only item of "
            f"each. {OTHER_LAYOUTS} If it is, give {formatted_option('layout', 'edges')}."
        )


def _alike(items: list[str], values: list[str]) -> bool:
    """Whether two columns hold the same sort of thing: both ratings, or both item ids."""
    items, values = cells.filled(items), cells.filled(values)
    if not items or not values:
        return False
    if not any(map(cells.is_value, values)):
        return {item[0] for item in items} >= {value[0] for value in values}
    if len(items) > 20 and len(set(items)) <= 11:
        return set(items) == set(values)
    if len(items) < 3 or not all(cell.isdecimal() and len(cell) < 19 for cell in items + values):
        return False
    item, value = (median(map(int, column)) for column in (items, values))
    return value > 10 and item / 2 < value < 2 * item


def _lists(table: TableSource, options: Options) -> RawEdges:
    found = (
        {"user": [0], "item": [1]} if table.sep else find_columns(table, options, ("user", "item"))
    )
    rows = table.load([*found["user"], *found["item"]])
    owners, lists = rows.columns
    if not pa.types.is_nested(lists.type):
        raise GossamerError(f"column {shown(table.names[found['item'][0]])} does not hold lists.")
    row = np.repeat(np.arange(len(lists)), pc.list_value_length(lists).fill_null(0).to_numpy())

    def place(edge: int) -> str:
        return rows.place(row[edge])

    users, user = cells.encode_ids(owners, rows.place, table)
    items, item = cells.encode_ids(pc.list_flatten(lists), place, table)
    return RawEdges(users, user[row], items, item, None, place, layout="lists")
