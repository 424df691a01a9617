"""Adding new rows to data that has been read."""

import hashlib
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd

from gossamer.arrays import Array
from gossamer.data import periods
from gossamer.data.events import DAY, Events
from gossamer.data.ids import Ids
from gossamer.data.interactions import Interactions
from gossamer.data.ledger import Ledger
from gossamer.data.tables import kinds
from gossamer.data.tables.outliers import without_wild_cells
from gossamer.data.tables.source import RowError, error_context, shown
from gossamer.errors import GossamerError

_LEAST_ROWS = 50  # a shorter log is taken as it is
_CHANCE_ROWS = 2  # so few rows without times may well happen twice


def concat(earlier: Interactions, later: Interactions) -> Interactions:
    """Return the data that the rows of both would have given in one file.

    Amounts add up, a return cancels an earlier purchase, and a pair's latest vote or rating wins.
    The rows of a table without ids are numbered on. Rows that `earlier` has already are left out,
    so adding a file twice does no harm. If most returning users' positions start again, they
    follow each one's last.
    """
    later = later.binary() if earlier.kind == "binary" else later
    if later.kind != earlier.kind:
        raise GossamerError(
            f"The earlier data holds {earlier.kind}, and the later {later.kind}. Read the later "
            "with the schema of the earlier."
        )
    old, new, batches = _rows(earlier), _rows(later), earlier.ledger.batches
    if not len(new.time):
        return earlier
    timed = np.isfinite(new.time).any()
    again = _repeated(old, new) if timed else np.zeros(0, bool)
    afresh = timed and not old.dated and _start_again(old, new, again)
    if not (timed or batches) and (later.implicit or _numbered(later)):
        batches = (_digest(old),)
    if batches and len(new.time) > _CHANCE_ROWS and _digest(new) in batches:
        warnings.warn("These very rows were added before, and are left out.", stacklevel=2)
        return earlier
    if timed and not afresh:
        new = new.take(~again)
    elif later.implicit or _numbered(later):  # votes and ratings only replace themselves
        batches += (_digest(new),)
    untimed = later.events is None and not later.schema.columns.get("time")
    if old.dated and (later.events or (untimed and earlier.events)):
        periods.require_events(later)
    if untimed:
        steps = (not old.dated) * (1 + np.arange(len(new.time)))
        new = replace(new, time=old.time.max(initial=-np.inf) + steps)
    elif afresh:
        new = new.following(old)
    rows = later.original.rows if later.original else later.users.values
    if _numbered(later) and earlier.users.values.dtype == np.int64:
        first = earlier.users.values.max(initial=-1) + 1
        new, rows = replace(new, users=Ids(new.users.values + first)), rows + first
    log = old.joined(new)
    schema = replace(earlier.schema, missing=later.schema.missing or earlier.schema.missing)
    schema = replace(schema, vouched=earlier.schema.vouched or later.schema.vouched)
    both = periods.merged(replace(earlier, schema=schema), log, keep_ids=schema.layout == "wide")
    if both.is_table:
        with error_context("the rows together"):
            matrix = without_wild_cells(both.users, both.items, both.matrix, schema, later=True)
        both = replace(both, matrix=matrix)
    else:
        _refuse_outliers(both, new)
    persons = later.original.persons if later.original else None
    original = earlier.original and earlier.original.joined(rows, persons)
    if np.isfinite(old.time).any():
        return replace(both, ledger=Ledger(batches=batches))
    ledger = Ledger(log if both.implicit and (log.value < 0).any() else None, batches)
    return replace(both, events=None, original=original, ledger=ledger)


def _start_again(old: Events, new: Events, again: Array) -> bool:
    """Whether most returning users' positions start again, with rows that are not old ones `again`.

    A few late rows do not explain that, and neither do files that overlap.
    """
    user, last = old.users.codes(new.users)[new.user], np.full(len(old.users) + 1, -np.inf)
    np.maximum.at(last, old.user, old.time)
    clashing = ~again & (new.time <= last[user]) & (new.following(old).time != new.time)
    most = 2 * len(np.unique(user[clashing])) > len(np.unique(user[last[user] > -np.inf]))
    return most and len(old.time) >= _LEAST_ROWS


def _rows(data: Interactions) -> Events:
    blank = np.full(len(data), -np.inf)
    edges = data.users, data.items, data.user_codes, data.item_codes
    return data.events or data.ledger.rows or Events(*edges, blank, data.values, dated=False)


def _numbered(data: Interactions) -> bool:
    """Whether the users are only the numbers of a table's rows."""
    return data.original.numbered if data.original else data.schema.columns.get("user") is False


def _digest(rows: Events) -> str:
    table = rows.to_frame().astype({"user": str, "item": str}).drop(columns="time")
    hashes = np.sort(pd.util.hash_pandas_object(table, index=False).to_numpy())
    return hashlib.sha256(hashes.tobytes()).hexdigest()[:16]


def _repeated(old: Events, new: Events) -> Array:
    """Mark the `new` rows that are `old` ones again. Each old row accounts for one."""
    both = (some := old.take(np.isin(old.time, new.time))).joined(new)
    keys = {"user": both.user, "item": both.item, "time": both.time, "value": both.value}
    rows = pd.DataFrame(keys).assign(new=np.arange(len(both.time)) >= len(some.time))
    rows["occurrence"] = rows.groupby([*keys, "new"]).cumcount()
    again = rows.duplicated([*keys, "occurrence"]).to_numpy()[len(some.time) :]
    # With no time of day, a like row is a second event, unless the files plainly overlap.
    exact = np.isfinite(new.time) & (np.nan_to_num(new.time) % DAY != 0)
    overlap = np.count_nonzero(new.time <= old.time.max(initial=-np.inf))
    return np.asarray(again & (exact | (2 * again.sum() > overlap)))


def _refuse_outliers(both: Interactions, new: Events) -> None:
    """Stop at a new value at which the reading of all the rows would have stopped."""
    assert both.events is not None
    levels, rows = np.unique(both.events.value, return_counts=True)
    try:
        kinds.refuse_outliers(levels.astype(float), rows, both.schema)
    except RowError as error:
        if (odd := new.value == levels[error.row]).any():
            user, item = new.users[new.user[odd.argmax()]], new.items[new.item[odd.argmax()]]
            place = f"user {shown(user)}, item {shown(item)}"
            raise GossamerError(f"Cannot add the row of {place}: {error}") from None
