"""From coded rows to `Interactions`: the kind, the rows set aside and the repeated pairs."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from gossamer.arrays import Array
from gossamer.data import cells, kinds, names, repeats
from gossamer.data.ids import Ids
from gossamer.data.interactions import Interactions, Kind
from gossamer.data.layouts import Edges, located
from gossamer.data.options import Options, Zero
from gossamer.data.parts import gather
from gossamer.data.reading import Reading
from gossamer.errors import GossamerError, NoRowsError


def assemble(edges: Edges, options: Options, source: str | None, form: str) -> Interactions:
    """Apply the rules of interaction data to coded rows."""
    n_rows = len(edges.user) + edges.set_aside.total()
    kept = (edges.user >= 0) & (edges.item >= 0)
    edges.set_aside["without an id"] += len(kept) - int(np.count_nonzero(kept))
    value, kind, zero = _values(edges, kept, options)
    set_aside = dict(+edges.set_aside)
    if not kept.any():
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in set_aside.items())
        raise NoRowsError(f"there are no rows{f' to use ({reasons})' if reasons else ''}.")

    users, user, items, item = edges.users, edges.user, edges.items, edges.item
    rows = None if kept.all() else np.flatnonzero(kept)
    if rows is not None:
        user, item, value = user[rows], item[rows], value[rows]
    if not edges.keep_ids and (rows is not None or options.get("layout") == "lists"):
        users, user = _in_use(users, user, parse_integers=source is not None)
        items, item = _in_use(items, item, parse_integers=source is not None)
    for side, ids in (("user", users), ("item", items)):
        if oddity := cells.oddity(ids.last(1000)):
            edges.notes.append(f"{side} ids {oddity}")

    def times(some: Array) -> list[Array]:
        with located(edges.place):
            among_all = some if rows is None else rows[some]
            return repeats.time_readings(edges.time, among_all, options.get("time_format"))

    timed = edges.time is not None
    with located(lambda row: edges.place(row if rows is None else rows[row])):
        shape = (len(users), len(items))
        matrix = repeats.merge(user, item, value, shape, kind, times if timed else None)
    reading = Reading(
        source=source,
        format=form,
        layout=options.get("layout") or "edges",
        columns=edges.columns,
        kind_inferred=options.get("kind") is None,
        zero=zero,
        rows=n_rows,
        merged=len(value) - int(matrix.nnz),
        merge_rule="the latest wins" if timed else "the last row wins",
        set_aside=set_aside,
        notes=tuple(edges.notes),
    )
    if kind in ("counts", "binary"):
        reading = replace(reading, merge_rule="added up" if kind == "counts" else "kept once")
    return Interactions(users, items, matrix, kind, reading)


def _values(edges: Edges, kept: Array, options: Options) -> tuple[Array, Kind, Zero | None]:
    """Return each row's value, the kind, and what 0 means. Rows without a value leave `kept`."""
    kind = options.get("kind")
    name = edges.columns.get("value", "")
    opinions = names.is_among(name, names.VOTE_NAMES | names.RATING_NAMES)
    if kind == "binary" and opinions and options.get("value") is None:
        edges.value = None
        del edges.columns["value"]
    if edges.value is None:
        if kind in ("votes", "ratings"):
            raise GossamerError(f"{kind} need a column of values, and none was found.")
        return np.ones(len(kept), np.int8), kind or "binary", None

    with located(edges.place):
        labels, codes = cells.distinct(edges.value)
    edges.value = None
    rows = _tally(codes if kept.all() else codes[kept], len(labels))
    with located(edges.place, codes):
        stored, blank, absent, kind, zero = interpret(labels, rows, name, options)
    edges.set_aside["without a value"] += int(rows[blank].sum())
    edges.set_aside["with no event (a value of 0)"] += int(rows[absent].sum())
    if (blank | absent).any():
        kept &= ~(blank | absent)[codes]
    stored = np.nan_to_num(stored)
    if np.array_equal(stored, stored.clip(-127, 127).round()):
        stored = stored.astype(np.int8)  # an eighth of the memory to shuffle
    return gather(stored, codes), kind, zero


def interpret(
    labels: pa.Array, rows: Array, name: str, options: Options
) -> tuple[Array, Array, Array, Kind, Zero | None]:
    """Give a meaning to the distinct cells of a value column, given how many `rows` hold each.

    Returns what each is stored as, whether it is blank, and whether it says that nothing happened;
    then the kind, and what a vote of 0 means.
    """
    kind, zero = options.get("kind"), options.get("zero")
    whole = kind == "counts" or (kind is None and names.is_among(name, names.COUNT_NAMES))
    # The value in a row without an id, such as a row of totals, is never looked at.
    labels = labels.take(np.ma.array(np.arange(len(labels)), mask=rows == 0))
    numbers, worded = cells.numbers(labels, options.get("decimal"), whole=whole)
    blank = np.isnan(numbers)
    levels, level = np.unique(numbers[~blank], return_inverse=True)
    if kind is None and len(levels):
        kind = kinds.infer_kind(levels, np.bincount(level, rows[~blank]), name, worded=worded)
    kind = kind or "ratings"
    if kind != "votes" or worded:
        zero = None
    elif zero is None and (len(levels) > 1 or -1 in levels):
        zero = kinds.meaning_of_zero(levels)
    absent = kinds.no_event(numbers, kind, name, worded=worded)
    stored = kinds.as_kind(numbers, kind, zero)
    return stored, blank, absent, kind, zero


def _tally(codes: Array, size: int) -> Array:
    """Count each code. In parts, because `bincount` first copies its input to int64."""
    step, counts = max(size, 1 << 18), np.zeros(size, np.int64)
    for start in range(0, len(codes), step):
        counts += np.bincount(codes[start : start + step], minlength=size)
    return counts


def _in_use(ids: Ids, codes: Array, *, parse_integers: bool) -> tuple[Ids, Array]:
    """Drop the ids that only rows set aside had."""
    used = np.zeros(len(ids), bool)
    used[codes] = True
    if used.all():
        return ids, codes
    # Encoded afresh, because without a row of totals the ids may all be integers.
    ids, _ = Ids.encode(ids[used], parse_integers=parse_integers)
    return ids, (np.cumsum(used, dtype=np.int32) - 1)[codes]
