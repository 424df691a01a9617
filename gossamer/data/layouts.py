"""Tables in each layout, brought to one form: coded rows of user, item and value."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from statistics import median
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gossamer.arrays import Array
from gossamer.data import cells, names
from gossamer.data.columns import OTHER_LAYOUTS, find_columns, position
from gossamer.data.frames import as_arrow
from gossamer.data.ids import Ids
from gossamer.data.matrices import Matrix
from gossamer.data.options import Options, spelled
from gossamer.data.parts import gather, thread_pool
from gossamer.data.strings import is_text
from gossamer.data.table import RowError, Table, shown
from gossamer.errors import GossamerError

_LIST_OF_IDS = re.compile(r"\[.*,.*\]|[^\s,;|]*\d([,;| ] ?[^\s,;|]*\d)+")


@dataclass
class Edges:
    """Rows with coded ids, whose values have not yet been given a meaning.

    Attributes
    ----------
    user, item : ndarray, shape (n_rows,)
        int32 codes into `users` and `items`, and -1 where the id is missing.
    value, time : pyarrow.ChunkedArray or None
    columns : dict
        The name of the column in each role.
    keep_ids : bool
        Whether ids without an edge stay, as the rows and columns of a matrix do.
    """

    users: Ids
    user: Array
    items: Ids
    item: Array
    value: pa.ChunkedArray | None
    place: Callable[[int], str]
    time: pa.ChunkedArray | None = None
    columns: dict[str, str] = field(default_factory=dict)
    set_aside: Counter[str] = field(default_factory=Counter)
    keep_ids: bool = False
    notes: list[str] = field(default_factory=list)


@contextmanager
def located(place: Callable[[int], str], codes: Array | None = None) -> Iterator[None]:
    """Add its line to a fault in a row or, given `codes`, in one of the distinct cells."""
    try:
        yield
    except RowError as error:
        row = error.row if codes is None else int(np.argmax(codes == error.row))
        raise GossamerError(f"{place(row)}: {error}") from None


def encode_ids(
    column: pa.ChunkedArray, place: Callable[[int], str], *, delimited: bool, from_file: bool
) -> tuple[Ids, Array]:
    """Return the ids in a column, and each row's code, which is -1 if it has no id."""
    with located(place):
        labels, codes = cells.distinct(column)
    with located(place, codes):
        labels = cells.id_labels(labels, delimited=delimited)
    ids, present = Ids.from_labels(labels.drop_null(), parse_integers=from_file)
    recoded = np.full(len(labels), -1, np.int32)
    recoded[np.asarray(labels.is_valid())] = present
    return ids, gather(recoded, codes)


def table_edges(table: Table, options: Options, *, from_file: bool) -> Edges:
    """Read a table in the layout that the options give."""

    def encode(column: pa.ChunkedArray, place: Callable[[int], str]) -> tuple[Ids, Array]:
        return encode_ids(column, place, delimited=table.sep is not None, from_file=from_file)

    layouts = {"edges": _edge_list, "wide": _wide, "lists": _lists}
    return layouts[options.get("layout") or "edges"](table, options, encode)


Encode = Callable[[pa.ChunkedArray, Callable[[int], str]], tuple[Ids, Array]]


def _edge_list(table: Table, options: Options, encode: Encode) -> Edges:
    found = find_columns(table, options)
    if options.get("layout") is None and options.get("item") is None:
        _refuse_other_layouts(table, found)
    columns = {role: table.names[at] for role, at in found.items()}
    plain = [names.plain(name) for name in table.names]
    dated = table.sep and "time" in found and plain[found["time"]] == "date"
    if dated and "time" in plain and plain.index("time") not in found.values():
        found["clock"] = plain.index("time")
    rows = table.load(list(found.values()), repeating=2 + ("value" in found))
    loaded = dict(zip(found, rows.columns, strict=True))
    rows.columns.clear()  # so that each column of text is freed once it is coded
    with thread_pool() as pool:
        sides = pool.map(lambda role: encode(loaded.pop(role), rows.place), ("user", "item"))
        (users, user), (items, item) = sides
    time = loaded.get("time")
    if "clock" in loaded:
        time = pc.binary_join_element_wise(time, loaded["clock"], " ")
    edges = Edges(users, user, items, item, loaded.get("value"), rows.place, time, columns)
    edges.set_aside = rows.set_aside
    if not table.named:  # a column with a name goes unused for a reason that anyone can see
        filled = [at for at, sample in enumerate(table.sample) if any(sample)]
        edges.notes = [f"column {at} not used" for at in filled if at not in found.values()]
    return edges


def _refuse_other_layouts(table: Table, found: dict[str, int]) -> None:
    """Stop at a narrow wide table, or at lists of items, which can pass for an edge list."""
    users, items = table.sample[found["user"]], table.sample[found["item"]]
    if len(users) < 2 or len(set(users)) < len(users):
        return
    name = table.names[found["item"]]
    lists = sum(bool(_LIST_OF_IDS.fullmatch(item[: cells.LONGEST_ID])) for item in items)
    suspect = lists > len(items) / 3
    if table.named and names.rank(name, "item"):
        suspect &= names.plain(name).endswith(("s", "list"))
    else:
        values = table.sample[found["value"]] if "value" in found else []
        suspect |= len(cells.filled(items)) < 0.8 * len(items) or _alike(items, values)
    if suspect:
        raise GossamerError(
            f"each user has one row, and column {shown(name)} does not look like the only item of "
            f"each. {OTHER_LAYOUTS} If it is, give --layout edges."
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


def _wide(table: Table, options: Options, encode: Encode) -> Edges:
    given = options.get("user")
    first = 0 if given is None else position(table, given)
    others = [
        at for at, name in enumerate(table.names) if at != first and (name or any(table.sample[at]))
    ]
    if not others:
        raise GossamerError("a wide table needs a column of users, and a column for each item.")
    rows = table.load([first, *others])
    users, user = encode(rows.columns[0], rows.place)
    if len(users) < np.count_nonzero(user >= 0):
        again = int(np.argmax(pd.Index(user).duplicated() & (user >= 0)))
        raise GossamerError(
            f"{rows.place(again)}: the user {shown(users[user[again]])} has a second row. A wide "
            f"table has one for each; choose the column of users with {spelled('user')}."
        )
    labels = [table.names[at] for at in others]
    items, item = encode_ids(
        as_arrow(labels), lambda _: "the header", delimited=bool(table.sep), from_file=True
    )
    if len(items) < len(labels):
        twice = labels[int(np.argmax((item < 0) | (np.bincount(item + 1)[item + 1] > 1)))]
        raise GossamerError(f"each item needs a heading of its own, and {shown(twice)} is not one.")
    same_type = len({column.type for column in rows.columns[1:]}) == 1
    gaps = pa.array([*cells.BLANKS, "nan"])
    stored, values = [], []
    for column in rows.columns[1:]:
        present = column.is_valid()
        if is_text(column):
            text = pc.ascii_lower(pc.utf8_trim_whitespace(column.fill_null("")))
            present = pc.invert(pc.is_in(text, gaps))
        elif pa.types.is_floating(column.type):
            present = pc.invert(column.is_null(nan_is_null=True))
        stored.append(np.flatnonzero(present.to_numpy()))
        values += (column if same_type else column.cast(pa.string())).filter(present).chunks
    row = np.concatenate(stored)
    heading = np.repeat(np.arange(len(labels)), [len(part) for part in stored])

    def place(edge: int) -> str:
        return f"{rows.place(row[edge])}, column {shown(labels[heading[edge]])}"

    value = pa.chunked_array(values, rows.columns[1].type if same_type else pa.string())
    edges = Edges(users, user[row], items, item[heading], value, place, keep_ids=True)
    edges.columns, edges.set_aside = {"user": table.names[first]}, rows.set_aside
    return edges


def _lists(table: Table, options: Options, encode: Encode) -> Edges:
    found = {"user": 0, "item": 1} if table.sep else find_columns(table, options, ("user", "item"))
    rows = table.load(list(found.values()))
    owners, lists = rows.columns
    if not pa.types.is_nested(lists.type):
        raise GossamerError(f"column {shown(table.names[found['item']])} does not hold lists.")
    row = np.repeat(np.arange(len(lists)), pc.list_value_length(lists).fill_null(0).to_numpy())

    def place(edge: int) -> str:
        return rows.place(row[edge])

    users, user = encode(owners, rows.place)
    items, item = encode(pc.list_flatten(lists), place)
    return Edges(users, user[row], items, item, None, place)


def matrix_edges(matrix: Matrix) -> Edges:
    """Code the entries of a matrix. Every row and column keeps its id, even an empty one."""
    users, user = _side(matrix.users, "row")
    items, item = _side(matrix.items, "column")

    def place(edge: int) -> str:
        row, column = users[user[matrix.row[edge]]], items[item[matrix.column[edge]]]
        return f"row {row}, column {column}"

    value = pa.chunked_array([pa.array(matrix.value)])
    return Edges(users, user[matrix.row], items, item[matrix.column], value, place, keep_ids=True)


def _side(labels: Any, side: str) -> tuple[Ids, Array]:
    ids, codes = Ids.encode(list(labels) if getattr(labels, "nlevels", 1) > 1 else labels)
    if len(ids) < len(codes):
        twice = ids[np.bincount(codes).argmax()]
        raise GossamerError(f"more than one {side} has the label {shown(twice)}.")
    return ids, codes
