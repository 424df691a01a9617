"""The data that every model takes: ids and a sparse matrix."""

import os
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from html import escape
from typing import Annotated, Any, TypeAlias, Unpack, get_args

import numpy as np
import pandas as pd
from scipy import sparse

from gossamer.arrays import Array, joined_ranges
from gossamer.data import summary
from gossamer.data.events import Events, Visits, as_dates
from gossamer.data.ids import Ids
from gossamer.data.ledger import NO_LEDGER, Ledger
from gossamer.data.schema import (
    IMPLICIT_KINDS,
    Expected,
    Kind,
    Options,
    Reading,
    Schema,
    check_options,
)
from gossamer.data.tables import names
from gossamer.data.tables.assembly import Original, assemble
from gossamer.data.tables.frames import FrameLike, as_frame, frame_table, has_own_index
from gossamer.data.tables.layouts import layout_of, table_edges
from gossamer.data.tables.matrices import MatrixLike, matrix_edges
from gossamer.data.tables.measurements import table_cells
from gossamer.data.tables.recognition import holds_table
from gossamer.data.tables.source import error_context
from gossamer.errors import NoRowsError
from gossamer.stored import UNSAVED, Stored

_NO_SCHEMA: Any = None


@dataclass(frozen=True, eq=False, repr=False)
class Interactions(Stored):
    """A bipartite graph of users and items, with one value on each edge.

    Make one with `gossamer.read`, `from_frame` or `from_matrix`.

    Attributes
    ----------
    users, items : Ids
        The ids of the rows and of the columns.
    matrix : scipy.sparse.csr_array, shape (n_users, n_items)
        float64 values with sorted columns and no repeated pair. Every stored entry is an edge, a
        stored zero too. Votes are +1 and -1, and 0 for a pass; binary data is all ones.
    kind : {"votes", "ratings", "counts", "weights", "binary"}
    reading : Reading or None
        What was concluded about the source, and what was merged or set aside. Data that was
        derived or simulated has none.
    schema : Schema
        How the source was read. Derived data keeps it.
    events : Events or None
        Every row with its time, if the source had a column of dates or of positions.
    original : Original or None
        For a table, its rows' order and the table itself. Derived data has none.
    ledger : Ledger
        What `concat` and a refit need besides.
    """

    users: Ids
    items: Ids
    matrix: Annotated[sparse.csr_array, "users", "items"]
    kind: Kind
    reading: Annotated[Reading | None, UNSAVED] = None  # it would give away the path of a file
    schema: Schema = _NO_SCHEMA
    events: Events | None = None
    original: Original | None = None
    ledger: Ledger = NO_LEDGER

    def __post_init__(self) -> None:
        object.__setattr__(self, "schema", self.schema or Schema(self.kind))

    def check(self) -> None:
        if self.matrix.shape != (self.n_users, self.n_items) or self.kind not in get_args(Kind):
            raise ValueError(f"the edges are not those of {self.kind} among their ids")

    @classmethod
    def from_codes(
        cls, users: Ids, items: Ids, user: Array, item: Array, value: Array, kind: Kind
    ) -> "Interactions":
        """Build from coded edges, in any order. The values of a repeated pair add up."""
        entries = (np.asarray(value, np.float64), (user.astype(np.int32), item.astype(np.int32)))
        return cls(users, items, sparse.csr_array(entries, shape=(len(users), len(items))), kind)

    @classmethod
    def from_frame(cls, frame: FrameLike, **options: Unpack[Options]) -> "Interactions":
        """Build from a pandas, polars or Arrow table, by the rules and options of `read`.

        A dict of columns, or a list of (user, item) or (user, item, value) rows, serves as well.
        """
        return or_no_rows(lambda: frame_data(frame, options, None), options)

    @classmethod
    def from_matrix(cls, matrix: MatrixLike, **options: Unpack[Options]) -> "Interactions":
        """Build from a matrix with users in its rows.

        Parameters
        ----------
        matrix : sparse matrix, ndarray or pandas.DataFrame, shape (n_users, n_items)
            In a sparse matrix every stored entry is a value; in a dense one, all but NaN. The ids
            are a frame's labels, or else positions from 0. Empty rows and columns keep theirs.
        **options
            `kind`, `zero`, `codes`, `weights`, `missing` and `schema`, as for `read`.
        """
        check_options(options)
        with error_context("the matrix"):
            return cls(*assemble(matrix_edges(matrix), options, "matrix", None))

    @property
    def n_users(self) -> int:
        return len(self.users)

    @property
    def n_items(self) -> int:
        return len(self.items)

    @property
    def implicit(self) -> bool:
        """Whether the edges themselves are the signal, as in counts, weights and binary data."""
        return self.kind in IMPLICIT_KINDS

    @property
    def is_table(self) -> bool:
        """Whether each item is a column of measurements, with a scale of its own."""
        return self.schema.own_scales and self.kind == "ratings"

    @property
    def dated(self) -> bool:
        """Whether the events have dates, and not only an order."""
        return self.events is not None and self.events.dated

    @cached_property
    def user_codes(self) -> Array:
        """Each edge's row, in storage order."""
        return np.repeat(np.arange(self.n_users, dtype=np.int32), self.user_degrees)

    @property
    def item_codes(self) -> Array:
        """Each edge's column, in storage order."""
        return np.asarray(self.matrix.indices)

    @property
    def values(self) -> Array:
        """Each edge's value, in storage order."""
        return np.asarray(self.matrix.data)

    @property
    def valued(self) -> Array:
        """Whether each edge has a value, which a pass does not."""
        return np.asarray((self.values != 0) | (self.kind != "votes"))

    @property
    def user_degrees(self) -> Array:
        return np.asarray(np.diff(self.matrix.indptr))

    @cached_property
    def item_degrees(self) -> Array:
        return np.bincount(self.item_codes, minlength=self.n_items)

    def select(self, edges: Array, *, keep_ids: bool = False) -> "Interactions":
        """Keep the edges of a boolean mask; vertices left without one go, unless `keep_ids`."""
        item = self.item_codes[edges]
        degrees = np.bincount(self.user_codes[edges], minlength=self.n_users)
        users, items = self.users, self.items
        if not keep_ids:
            present = np.bincount(item, minlength=self.n_items) > 0
            users, items = Ids(users[degrees > 0]), Ids(items[present])
            item = (np.cumsum(present, dtype=np.int32) - 1)[item]
            degrees = degrees[degrees > 0]
        starts = np.append(0, np.cumsum(degrees)).astype(self.matrix.indptr.dtype)
        shape = (len(users), len(items))
        matrix = sparse.csr_array((self.values[edges], item, starts), shape=shape)
        events, ledger = self.events, self.ledger
        if not edges.all():
            events = events and events.take(np.append(edges, False)[self.event_edges])
            ledger = NO_LEDGER
        rest: Any = {"reading": None, "events": events, "original": None, "ledger": ledger}
        return replace(self, users=users, items=items, matrix=matrix, **rest)

    def edge_positions(self, user: Array, item: Array) -> Array:
        """Return where each coded pair is among the edges, or -1. A code of -1 has no edge."""
        wanted = user.astype(np.int64) * self.n_items + item
        edges = self._edge_keys
        found = np.searchsorted(edges[:-1], wanted)
        return np.where((edges[found] == wanted) & (item >= 0) & (user >= 0), found, -1)

    @cached_property
    def _edge_keys(self) -> Array:
        """A rising number for each edge, and last -1 for a pair that sorts after them all."""
        return np.append(self.user_codes.astype(np.int64) * self.n_items + self.item_codes, -1)

    @cached_property
    def event_edges(self) -> Array:
        """Each event's edge, or -1 if a return has cancelled that."""
        assert self.events is not None
        log = self.events
        user, item = (
            codes if ids is own else own.codes(ids)[codes]
            for own, ids, codes in (
                (self.users, log.users, log.user),
                (self.items, log.items, log.item),
            )
        )
        return self.edge_positions(user, item)

    @cached_property
    def visits(self) -> Visits:
        """The `occasions`, where those of one edge within half a day are one."""
        return self.occasions(merged=self.dated)

    def occasions(self, merged: bool = False) -> Visits:
        """Return the distinct times at which each edge was met. A return is none."""
        assert self.events is not None
        met = (self.event_edges >= 0) & ((self.events.value > 0) | (not self.implicit))
        return Visits.of(self.event_edges[met], self.events.clock[met], merged)

    def events_of(self, users: Ids) -> Events:
        """Return the events of some users' edges, in the codes of `users` and of `items`."""
        assert self.events is not None
        order, starts = self._events_by_user
        codes = self.users.codes(users)
        known = np.flatnonzero(codes >= 0)
        firsts, counts = starts[codes[known]], np.diff(starts)[codes[known]]
        rows = order[joined_ranges(firsts, counts)]
        log, item = self.events, self.item_codes[self.event_edges[rows]]
        user = np.repeat(known, counts)
        return Events(
            users, self.items, user, item, log.clock[rows], log.value[rows], None, log.dated
        )

    @cached_property
    def _events_by_user(self) -> tuple[Array, Array]:
        order = np.argsort(self.event_edges, kind="stable")
        return order, np.searchsorted(self.event_edges[order], self.matrix.indptr)

    @property
    def edge_times(self) -> Array:
        """The time of each edge's last event."""
        assert self.events is not None
        times = np.full(len(self) + 1, -np.inf)
        np.maximum.at(times, self.event_edges, self.events.clock)
        return times[:-1]

    def pairs(self) -> pd.DataFrame:
        """Return each edge's user and item and, if there are dates, that of its last event."""
        pairs = self.to_frame()[["user", "item"]]
        return pairs.assign(time=as_dates(self.edge_times)) if self.dated else pairs

    def without_times(self) -> "Interactions":
        return self if self.events is None else replace(self, events=None)

    def with_times_aside(self) -> "Interactions":
        """Hide the times from models, and keep them for `concat`."""
        ledger = replace(self.ledger, rows=self.events)
        return self if self.events is None else replace(self, events=None, ledger=ledger)

    def with_edges(
        self, users: Ids, items: Ids, user: Array, item: Array, value: Array
    ) -> "Interactions":
        """Return other edges of this kind and schema. The arguments are those of `from_codes`."""
        other = Interactions.from_codes(users, items, user, item, value, self.kind)
        return replace(other, schema=self.schema)

    def without_passes(self, *, keep_ids: bool = False) -> "Interactions":
        """Drop the passes of vote data. Other kinds have none."""
        if self.kind != "votes" or self.values.all():
            return self
        return self.select(self.values != 0, keep_ids=keep_ids)

    def binary(self) -> "Interactions":
        """Return who met what, without the values."""
        if self.kind == "binary":
            return self
        parts = (np.ones(len(self)), self.matrix.indices, self.matrix.indptr)
        matrix = sparse.csr_array(parts, shape=self.matrix.shape)
        events = self.events
        if events is not None and not self.implicit:  # an amount stays, as it may be returned
            events = replace(events, value=np.ones(len(events.time), np.int8))
        ledger = self.ledger if self.implicit else NO_LEDGER
        rest = None, self.schema, events, None, ledger
        return Interactions(self.users, self.items, matrix, "binary", *rest)

    def transpose(self) -> "Interactions":
        """Swap the roles of users and items."""
        other = {"user": "item", "item": "user"}
        # Columns that are called "user" and "item" go on meaning that, as in `to_frame`.
        swapped = {other.get(role, role): name for role, name in self.schema.columns.items()}
        columns = {role: name for role, name in swapped.items() if name not in ("user", "item")}
        schema = replace(self.schema, layout="edges", columns=columns, own_scales=False)
        matrix, events = self.matrix.T.tocsr(), self.events and self.events.transpose()
        return Interactions(self.items, self.users, matrix, self.kind, None, schema, events)

    def to_frame(self) -> pd.DataFrame:
        """Return one row for each edge, with the columns user, item and value."""
        user, item = self.users[self.user_codes], self.items[self.item_codes]
        return pd.DataFrame({"user": user, "item": item, "value": self.values})

    def describe(self) -> str:
        """Say in a line or two what the data is, and how it was read."""
        line = summary.contents(self.kind, self.values, (self.n_users, self.n_items), self.events)
        return f"{line}\n{summary.how_read(self.reading)}" if self.reading else line

    def summary(self) -> dict[str, Any]:
        """Return the sizes, density, values, degrees and reading, as a dict ready for JSON."""
        reading = self.reading
        return {
            "kind": self.kind,
            "users": self.n_users,
            "items": self.n_items,
            "edges": len(self),
            "density": len(self) / max(self.n_users * self.n_items, 1),
            "values": summary.value_figures(self.kind, self.values),
            "user_degrees": summary.degree_figures(self.user_degrees),
            "item_degrees": summary.degree_figures(self.item_degrees),
            "period": summary.period(self.events) if self.events and self.dated else None,
            "reading": reading and asdict(reading) | {"notes": list(reading.notes)},
        }

    def _repr_html_(self) -> str:
        lines = "<br>".join(map(escape, self.describe().splitlines()))
        degrees = summary.degree_table(self.user_degrees, self.item_degrees)
        return f"<p>{lines}</p>{degrees.to_html(border=0)}"

    def __len__(self) -> int:
        return int(self.matrix.nnz)

    def __repr__(self) -> str:
        sizes = f"{len(self):,} edges, {self.n_users:,} users x {self.n_items:,} items"
        return f"Interactions({self.kind}: {sizes})"


TableLike: TypeAlias = str | os.PathLike[str] | FrameLike
"""A table, or the path of one."""
DataLike: TypeAlias = Interactions | TableLike | MatrixLike
"""Interactions, or anything that they can be read from."""


def or_no_rows(read: Callable[[], Interactions], options: Options) -> Interactions:
    """Read some data. With a schema it is more of other data, and so may have no rows."""
    try:
        return read()
    except NoRowsError:
        if (schema := options.get("schema")) is None:
            raise
        none = Ids(np.zeros(0, np.int64))
        return Interactions(none, none, sparse.csr_array((0, 0)), schema.kind, None, schema)


def frame_data(frame: FrameLike, options: Options, expected: Expected | None) -> Interactions:
    """Do the work of `Interactions.from_frame`."""
    check_options(options)
    with error_context("the table"):
        source = frame_table(frame, with_index=_users_are_the_index(frame, options))
        if not isinstance(frame, np.ndarray) and holds_table(source, options, expected):
            table = pd.DataFrame(frame) if isinstance(frame, dict) else frame
            if as_frame(table) is not None:
                return Interactions(*table_cells(table, options, expected, "frame", None))
        return Interactions(*assemble(table_edges(source, options), options, source, None))


def _users_are_the_index(frame: FrameLike, options: Options) -> bool:
    """The users of a wide pandas frame are its index, unless its first column is plainly theirs."""
    if not isinstance(frame, pd.DataFrame) or frame.empty or options.get("user") is not None:
        return False
    header = list(map(str, frame.columns))
    if layout_of(header, options) != "wide" or names.names_rows(header[0]):
        return False
    return has_own_index(frame) or bool(pd.api.types.is_numeric_dtype(frame.iloc[:, 0]))
