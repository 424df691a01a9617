"""From coded rows to a matrix: the values' meaning, the rows set aside and the repeated pairs."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from gossamer.arrays import Array
from gossamer.data.events import Events
from gossamer.data.ids import Ids
from gossamer.data.ledger import NO_LEDGER, Ledger
from gossamer.data.schema import IMPLICIT_KINDS, Kind, Options, Reading, Schema, remembered
from gossamer.data.tables import cells, names, repeats, times
from gossamer.data.tables.exports import known_export
from gossamer.data.tables.factorize import gather
from gossamer.data.tables.meaning import interpret
from gossamer.data.tables.outliers import without_wild_cells
from gossamer.data.tables.recognition import has_own_scales
from gossamer.data.tables.source import RawEdges, TableSource, located
from gossamer.errors import GossamerError, NoRowsError
from gossamer.stored import UNSAVED, Stored, Tree

_MANY_ROWS = 1_000_000


@dataclass(frozen=True, eq=False)
class Original(Stored):
    """A table as it was given, so that it can be handed back with its gaps filled.

    `rows` has the users' ids in its order. The `table` itself is not saved: a model file is no
    place for the names and notes that the model never read. In a panel, `persons` has each row's
    id as text, and None for a gap.
    """

    rows: Array
    table: Annotated[Any, UNSAVED] = None
    persons: Array | None = None

    def state(self) -> Tree:
        """A file's array of text has no None, and no id is empty."""
        return {"rows": self.rows, "persons": _replaced(self.persons, None, "")}

    @classmethod
    def of_state(cls, state: Tree) -> Self:
        return cls(state["rows"], None, _replaced(state.get("persons"), "", None))

    def check(self) -> None:
        if self.persons is not None and self.persons.shape != self.rows.shape:
            raise ValueError("the persons are not those of the rows")

    def joined(self, rows: Array, persons: Array | None) -> "Original":
        """Add some rows. One that is here already keeps its place, and takes its new person."""
        every = np.append(self.rows, rows)
        if self.persons is None:
            return Original(pd.unique(every))
        both = np.append(self.persons, np.full(len(rows), None) if persons is None else persons)
        latest = pd.Series(both, dtype=object).groupby(every, sort=False).last()
        return Original(pd.unique(every), None, np.where(latest.notna(), latest, np.array(None)))

    @property
    def numbered(self) -> bool:
        """Whether the rows are only numbered from 0, as an array's are, and so name nobody."""
        return np.array_equal(self.rows, np.arange(len(self.rows)))


def _replaced(ids: Array | None, old: str | None, new: str | None) -> Array | None:
    return None if ids is None else np.array([new if one == old else one for one in ids], object)


class Assembled(NamedTuple):
    """The fields of `Interactions`."""

    users: Ids
    items: Ids
    matrix: sparse.csr_array
    kind: Kind
    reading: Reading
    schema: Schema
    events: Events | None
    original: Original | None = None
    ledger: Ledger = NO_LEDGER


def assemble(
    edges: RawEdges, options: Options, origin: TableSource | str, path: str | None
) -> Assembled:
    """Apply the rules of interaction data to the rows of a table, or of a matrix in some format."""
    table = origin if isinstance(origin, TableSource) else None
    n_rows = len(edges.user) + edges.set_aside.total()
    kept = (edges.user >= 0) & (edges.item >= 0)
    edges.set_aside["without an id"] += len(kept) - int(np.count_nonzero(kept))
    export = known_export(table.names if table else [])
    value, schema = _values(edges, kept, export_options(table, edges.columns, options))
    schema = with_source(schema, table, edges.columns, options)
    if len(kept) > _MANY_ROWS:
        pa.default_memory_pool().release_unused()  # what held the text can now hold the matrix
    rows: Any = slice(None) if kept.all() else np.flatnonzero(kept)
    implicit, usual = schema.kind in IMPLICIT_KINDS, remembered(options, "time_format")
    timed, shape = edges.time is not None, (len(edges.users), len(edges.items))
    used, read = (edges.user[rows], edges.item[rows], value[rows]), None
    with located(lambda row: edges.place(np.flatnonzero(kept)[row])):
        if edges.time is not None:
            column = edges.time if kept.all() else edges.time.filter(kept)
            form, counting = options.get("time_format"), _counts_events(edges)
            read = times.read_times(column, form or (times.ORDER if counting else None), usual)
    matrix, cancelled = repeats.merge(*used, shape, implicit, read and read.numbers)
    edges.set_aside["cancelled by returns"] += cancelled
    set_aside = dict(+edges.set_aside)
    if not matrix.nnz and not (cancelled and options.get("schema")):
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in set_aside.items())
        raise NoRowsError(f"there are no rows{f' to use ({reasons})' if reasons else ''}.")
    users, items = edges.users, edges.items
    if not edges.matrix and (set_aside or edges.layout == "lists"):
        users, items, matrix = ids_in_use(users, items, matrix, bool(table and table.from_file))
    for side, ids in (("user", users), ("item", items)):
        if oddity := cells.oddity(ids.last_texts(1000)):
            edges.notes.append(f"{side} ids {oddity}")
    rule = "added up" if implicit else "the latest wins" if timed else "the last row wins"
    if schema.kind == "binary":
        matrix.data[:], rule = 1, "kept once"
    follows = not edges.matrix and bool((remembered(options, "columns") or {}).get("time"))
    events, ledger = _log(edges, used, read, implicit, follows)
    schema = replace(schema, layout=edges.layout, time_format=(read and read.form) or usual)
    if edges.layout == "wide" and options.get("schema") is None:
        schema = replace(schema, own_scales=has_own_scales(schema.kind, matrix))
        filled, matrix = matrix.nnz, without_wild_cells(users, items, matrix, schema)
        set_aside |= {"wild": filled - matrix.nnz} if matrix.nnz < filled else {}
    if edges.layout == "wide" and not table:
        schema = replace(schema, header=edges.header or tuple(map(str, items)), named=True)
    reading = Reading(
        source=path,
        format=", ".join(filter(None, (export.name, table.form if table else str(origin)))),
        layout=edges.layout,
        columns={role: _joined(name) for role, name in edges.columns.items() if name is not False},
        kind_inferred=options.get("kind") is None and options.get("schema") is None,
        zero=schema.zero,
        rows=n_rows,
        merged=n_rows - sum(set_aside.values()) - int(matrix.nnz),
        merge_rule=rule,
        set_aside=set_aside,
        notes=tuple(edges.notes),
    )
    return Assembled(users, items, matrix, schema.kind, reading, schema, events, None, ledger)


def _log(
    edges: RawEdges,
    rows: tuple[Array, Array, Array],
    read: times.Times | None,
    implicit: bool,
    in_order: bool,
) -> tuple[Events | None, Ledger]:
    """Return the rows as events if they have times, and otherwise keep what the edges lose.

    Rows that follow a log are `in_order`, even without times.
    """
    user, item, value = rows
    ordered = read is not None and read.numbers.max() > -np.inf
    if read and not ordered:
        edges.notes.append("no row has a time")
    elif read and not (read.dated or _counts_events(edges)):
        edges.notes.append(f"the time gives only the order, as {times.UNDATED}")
    elif read and read.form == times.SERIAL:
        edges.notes.append("the times are taken for a spreadsheet's numbers of days")
    if not (ordered or in_order or (implicit and value.min() < 0)):
        return None, NO_LEDGER
    time, dated = read[:2] if read else (np.full(len(user), -np.inf), False)
    log = Events(edges.users, edges.items, user, item, time, value, None, ordered and dated)
    return (log, NO_LEDGER) if ordered else (None, Ledger(log))


def _counts_events(edges: RawEdges) -> bool:
    return names.plain(str(edges.columns.get("time"))) in names.ORDER_NAMES


def _joined(name: str | tuple[str, ...]) -> str:
    return name if isinstance(name, str) else " + ".join(name)


def export_options(table: TableSource | None, columns: dict[str, Any], options: Options) -> Options:
    """Add what a known export's values mean, unless the options say otherwise."""
    export = known_export(table.names if table else [])
    given: Any = {name: setting for name, setting in options.items() if setting is not None}
    used, usual = (names.plain(some.get("value") or "") for some in (columns, export.columns))
    if used != usual or "weights" in given:
        return options
    combined: Options = export.meaning | given
    return combined


def with_source(
    schema: Schema, table: TableSource | None, columns: dict[str, Any], options: Options
) -> Schema:
    """Add a table's columns and dialect to the schema of its values."""
    off = {role: False for role in ("value", "time") if options.get(role) is False}
    schema = replace(
        schema, columns=columns | off, decimal=options.get("decimal") or schema.decimal
    )
    if table is None:
        return schema
    header = tuple(table.names)
    return replace(schema, header=header, named=table.named, sep=table.sep, encoding=table.encoding)


def _values(edges: RawEdges, kept: Array, options: Options) -> tuple[Array, Schema]:
    """Return each row's value, and what the values mean. Rows without one leave `kept`."""
    kind, name = options.get("kind"), edges.columns.get("value", "")
    coded = any(options.get(option) for option in ("value", "codes", "missing"))
    if kind == "binary" and names.is_among(name, names.OPINION_NAMES) and not coded:
        edges.value = None
        del edges.columns["value"]
    if edges.value is None:
        if kind in ("votes", "ratings") or options.get("codes") or options.get("weights"):
            raise GossamerError(
                f"{kind or 'these options'} need a column of values; none was found."
            )
        return np.ones(len(kept), np.int8), Schema(kind or "binary")
    with located(edges.place):
        labels, codes = cells.distinct(edges.value)
    edges.value = None  # its text takes more memory than all that follows
    rows = np.zeros(len(labels), np.int64)
    np.add.at(rows, codes if kept.all() else codes[kept], 1)  # bincount would copy them to int64
    source = "sparse" if edges.matrix and edges.layout == "edges" else edges.layout
    shape = len(edges.users), len(edges.items)
    with located(edges.place, codes):
        values, schema = interpret(labels, rows, name, options, source, shape)
    blank, absent = np.isnan(values), (values == 0) & (schema.kind in IMPLICIT_KINDS)
    edges.set_aside["without a value"] += int(rows[blank].sum())
    edges.set_aside["with no event (a value of 0)"] += int(rows[absent].sum())
    if (blank | absent).any():
        kept &= ~(blank | absent)[codes]
    values = np.nan_to_num(values)
    if np.array_equal(values, values.clip(-127, 127).round()):
        values = values.astype(np.int8)  # an eighth of the memory to shuffle
    return gather(values, codes), schema


def ids_in_use(
    users: Ids, items: Ids, matrix: sparse.csr_array, parse_integers: bool
) -> tuple[Ids, Ids, sparse.csr_array]:
    """Drop the ids that only rows set aside had."""
    masks = np.diff(matrix.indptr) > 0, np.bincount(matrix.indices, minlength=len(items)) > 0
    # Encoded afresh, because without a row of totals the ids may all be integers.
    users, items = (
        ids if used.all() else Ids.encode(ids[used], parse_integers=parse_integers)[0]
        for ids, used in zip((users, items), masks, strict=True)
    )
    columns = (np.cumsum(masks[1], dtype=np.int32) - 1)[matrix.indices]
    parts = matrix.data, columns, np.unique(matrix.indptr)
    return users, items, sparse.csr_array(parts, (len(users), len(items)))
