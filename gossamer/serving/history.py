"""The edges that a fold-in learns from."""

import warnings
from collections.abc import Sized
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from gossamer.arrays import Array
from gossamer.data import DataLike, Ids, IdsLike, Interactions
from gossamer.data.events import LATEST, Events
from gossamer.data.schema import Expected
from gossamer.data.tables.assembly import Original
from gossamer.data.tables.cells import LONGEST_ID
from gossamer.data.tables.frames import as_frame
from gossamer.data.tables.repeats import merge
from gossamer.errors import GossamerError
from gossamer.io import read_ids
from gossamer.io.formats import is_path
from gossamer.io.reader import as_interactions
from gossamer.serving.filling import codings_of
from gossamer.serving.lookup import matching_codes, some_of

_MOST_PLAIN_ROWS = 2000  # beyond this, reading a table is as quick as looking at each row
_LARGEST_PLAIN = 2**31  # of an id or a value that needs no check of its size


class _Rows(NamedTuple):
    """Edges in any order. An item's code is the model's, and -1 if it has none."""

    users: Ids
    user: Array
    item: Array
    value: Array
    events: Events | None = None
    original: Original | None = None


def hidden_mask(model: Interactions, hidden_items: IdsLike | None) -> Array:
    hidden = np.zeros(model.n_items, bool)
    if hidden_items is not None:
        items = read_ids(hidden_items, "item", model.items, schema=model.schema)
        codes = matching_codes(model.items, items, "hidden items")
        hidden[codes[codes >= 0]] = True
        if hidden.all():
            raise GossamerError("Every item is hidden, so no history can say anything.")
    return hidden


def read_history(
    model: Interactions, source: DataLike | None, hidden: Array, extra: IdsLike | None, forget: bool
) -> Interactions:
    """Return some users' edges over a `model`'s items. The `extra` users have no new ones.

    Users whom the model knows keep the edges that they have in it, unless it is to `forget` them.
    """
    has_rows = not is_path(source) and not sparse.issparse(source)
    if source is None or (has_rows and isinstance(source, Sized) and not len(source)):
        none = np.zeros(0, np.int32)
        rows = _Rows(Ids.encode(["new"] if extra is None else extra)[0], none, none, np.zeros(0))
        forget |= extra is None  # this "new" is nobody that the model may know by that name
    else:
        rows = _plain_rows(model, source) or _read_rows(model, source)
        if extra is not None:
            users, moved = rows.users.joined(extra)
            rows = rows._replace(users=users, user=moved[rows.user])
    forget |= bool(rows.original and rows.original.numbered)
    users, user, item, value, *_ = rows if forget else _after_earlier(model, rows)
    kept, shape = (item >= 0) & ~hidden[item], (len(users), model.n_items)
    matrix = _matrix(user[kept], item[kept], value[kept], shape, model.implicit)
    if model.kind == "binary":
        matrix.data[:] = 1
    events = model.events and _events(model, rows, forget)
    kind, schema = model.kind, model.schema
    return Interactions(users, model.items, matrix, kind, None, schema, events, rows.original)


def _matrix(
    user: Array, item: Array, value: Array, shape: tuple[int, int], add: bool
) -> sparse.csr_array:
    """Merge repeated pairs. One user without any, the usual request of a server, needs a sort."""
    if shape[0] == 1 and len(set(item.tolist())) == len(item):
        order, starts = item.argsort(), np.array([0, len(item)], np.int32)
        return sparse.csr_array((value[order].astype(float), item[order], starts), shape)
    return merge(user, item, value, shape, add, None)[0]


def _events(model: Interactions, rows: _Rows, forget: bool) -> Events:
    """Return the users' earlier events and then the new ones, which are now unless they are dated.

    Without times, rows are in their order, and the cells of a matrix are one basket.
    """
    known = rows.item >= 0
    cells = rows.user[known], rows.item[known], np.full(known.sum(), LATEST), rows.value[known]
    new = rows.events or Events(rows.users, model.items, *cells, None, False)
    returning = not forget and _codes(model, rows.users).max(initial=-1) >= 0
    earlier = model.events_of(rows.users) if returning else None
    last = -np.inf if earlier is None else earlier.time.max(initial=-np.inf)
    timed = np.isfinite(new.time)
    if not (new.dated and model.dated) or last >= LATEST:
        start = max(last, LATEST * model.dated, 0) + 1
        time = new.time + start * model.dated
        time = np.where(timed, time, time.max(initial=start) + 1 + np.arange(len(time)))
        new = replace(new, time=time, dated=model.dated)
    if earlier is None:
        return new
    return earlier.joined(new if model.dated or not timed.any() else new.following(earlier))


def _codes(model: Interactions, users: Ids) -> Array:
    return model.users.codes(list(users) if len(users) == 1 else users)


def _after_earlier(model: Interactions, rows: _Rows) -> _Rows:
    """Put the users' edges in the model first, so that a pair's new value wins."""
    codes = _codes(model, rows.users)
    if codes.max(initial=-1) < 0:
        return rows
    returning = np.flatnonzero(codes >= 0)
    earlier = model.matrix[codes[returning]]
    edges = np.repeat(returning, np.diff(earlier.indptr)), earlier.indices, earlier.data
    user, item, value = map(np.concatenate, zip(edges, rows[1:4], strict=True))
    return _Rows(rows.users, user, item, value)


def _unnamed_edges(model: Interactions, source: DataLike | None) -> bool:
    """Whether rows are (user, item) or (user, item, value), whose positions are no items' ids."""
    if isinstance(source, pd.DataFrame):
        return source.columns.tolist() in ([0, 1], [0, 1, 2]) and source.shape[1] != model.n_items
    return isinstance(source, list | tuple) and isinstance(source[0], list | tuple)


def _has_no_ids(model: Interactions, source: object) -> bool:
    """Whether rows in memory lack the column that held the ids in a model's wide table."""
    frame = as_frame(source)
    return frame is not None and model.schema.columns.get("user") not in set(map(str, frame))


def _read_rows(model: Interactions, source: DataLike | None) -> _Rows:
    options: dict[str, Any] = {"schema": model.schema}
    if model.schema.layout == "wide" and _unnamed_edges(model, source):
        options["layout"] = "edges"
    elif model.schema.layout == "wide" and not model.implicit and _has_no_ids(model, source):
        options["schema"] = replace(model.schema, codings=codings_of(model))
    expected: Expected = "events" if model.implicit else "values"
    history = as_interactions(source, model.items, expected, **options)
    if model.kind == "binary":
        history = history.binary()
    elif history.kind != model.kind and not (history.implicit and model.implicit):
        raise GossamerError(
            f"The model was fitted to {model.kind}, but the history holds {history.kind}. "
            f'It needs a column of values, read with kind="{model.kind}".'
        )
    codes = model.items.codes(history.items)
    if len(codes) and codes.max() < 0:
        warnings.warn(
            f"The model knows none of the history's items ({some_of(history.items)}), so it learns "
            f"nothing from them. Its items look like {some_of(model.items)}.",
            stacklevel=4,
        )
    edges = history.user_codes, codes[history.item_codes], history.values
    return _Rows(history.users, *edges, history.events or history.ledger.rows, history.original)


def _plain_rows(model: Interactions, source: DataLike | None) -> _Rows | None:
    """Take one user's rows as they are, if no rule of reading could give them another meaning.

    A server folds in one user at a time, and reading a table would take most of that time.
    """
    columns, schema = _plain_columns(model, source), model.schema
    if columns is None or schema.layout != "edges" or schema.codes or schema.weights:
        return None
    (users, items, *values), time = columns
    label, amounts = users[0], values[0] if values else [1] * len(users)
    if isinstance(label, str):
        plain_user = 0 < len(label.encode(errors="replace")) <= LONGEST_ID
    else:
        plain_user = type(label) in (int, np.int64) and abs(label) < _LARGEST_PLAIN
    numbers = not schema.missing and set(map(type, amounts)) <= {int, float, np.int64, np.float64}
    if not (plain_user and numbers and (values or model.implicit)) or len(set(users)) > 1:
        return None
    value, item = np.array(amounts, float), model.items.codes(items)
    sizes = np.abs(value) if model.kind == "votes" else value
    largest = 1 if model.kind in ("votes", "binary") else _LARGEST_PLAIN
    whole = model.kind in ("ratings", "weights") or (value == value.round()).all()
    if not (whole and item.min() >= 0 and sizes.min() > 0 and sizes.max() <= largest):
        return None
    if not values and model.kind != "binary" and len(set(item.tolist())) < len(item):
        return None  # whether rows without values are counted depends on how the model's were read
    ids = Ids(np.array([label], object if isinstance(label, str) else np.int64))
    user = np.zeros(len(item), np.int32)
    events = Events(ids, model.items, user, item, time, value, None, False)
    return _Rows(ids, user, item, value, events)


def _plain_columns(
    model: Interactions, source: DataLike | None
) -> tuple[list[list[Any]], Array] | None:
    """Return the users, the items and any values of a few rows, and apart their positions."""
    if not isinstance(source, list | pd.DataFrame) or len(source) > _MOST_PLAIN_ROWS:
        return None
    time = np.full(len(source), -np.inf)
    if isinstance(source, list):
        alike = {tuple} == set(map(type, source)) and set(map(len, source)) in ({2}, {3})
        return ([list(column) for column in zip(*source, strict=True)], time) if alike else None
    named = model.schema.columns if model.schema.named else {}
    *usual, position = [named.get(role, role) for role in ("user", "item", "value", "time")]
    columns = {name: column.tolist() for name, column in source.items()}
    if not model.dated and set(map(type, columns.get(position, [None]))) == {int}:
        time = np.array(columns.pop(position), float)
    plain = list(columns) in (usual, usual[:2]) and source.columns.is_unique
    return (list(columns.values()), time) if plain and source.index.names == [None] else None
