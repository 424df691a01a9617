"""Whether data is a table to fill in, a list of edges, or a matrix of events."""

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from scipy import sparse

from gossamer.data.codings import MOST_LABELS
from gossamer.data.schema import Expected, Kind, Options
from gossamer.data.tables import cells, names
from gossamer.data.tables.exports import known_export
from gossamer.data.tables.source import TableSource, shown
from gossamer.errors import GossamerError

MOSTLY_FILLED = 0.5
"""The share of its cells from which a matrix is no sparse graph."""

_EDGE_COLUMNS = 4  # user, item, value and time
_LOG_COLUMNS, _LOG_ROWS = 12, 500  # in more columns or fewer rows, whole numbers are likely values
_DISTINCT_PAIRS = 0.9  # of an edge list's rows, at least
_FEW = 20  # rows, cells or distinct numbers show nothing: they may be a sample, or a scale
_OPTIONS_OF_EDGES = "user", "item", "value", "time", "kind", "zero", "codes", "weights"


def holds_table(source: TableSource, options: Options, expected: Expected | None) -> bool:
    """Whether a frame or a file has a row for each case and a column for each measurement."""
    if layout := options.get("layout"):
        return layout == "table"
    if expected == "events" or any(options.get(name) is not None for name in _OPTIONS_OF_EDGES):
        return False
    if schema := options.get("schema"):
        shared = {coding.name for coding in schema.codings} & set(source.names)
        if not schema.codings or len(shared) == len(schema.codings) or _lists_edges(source):
            return 0 < len(shared) == len(schema.codings)
        if not shared:
            columns = ", ".join(shown(coding.name) for coding in schema.codings[:3])
            raise GossamerError(f"this needs a table with the fitted columns, such as {columns}.")
        return True
    if expected == "table":
        return not {"user", "item"} <= set(source.names)
    if is_roll_call(source) or _is_panel(source):
        return True
    few = len(source.sample[0]) < _FEW and len(source.names) < _FEW
    if source.from_file and (few or "user" in names.roles_of(source.names[0])):
        return False  # the reader of edges then asks what it is
    return source.layout in (None, "edges") and not _lists_edges(source)


def is_roll_call(source: TableSource) -> bool:
    """Whether several columns, and all but the first, hold words such as y and n."""
    columns = [cells.filled(set(column)) for column in source.sample[1:] if any(column)]
    signs = {cells.VOTE_WORDS.get(cell.lower()) for column in columns for cell in column}
    return len(columns) > 1 and signs - {0} == {-1, 1}


def _is_panel(source: TableSource) -> bool:
    """Whether the headings name a person and an occasion but no item, and there are gaps."""
    header = source.names
    if len(header) < _EDGE_COLUMNS or any("item" in names.roles_of(name) for name in header):
        return False
    occasions = any(names.plain(name) in names.OCCASION_NAMES for name in header)
    keys = sum(map(names.is_key, header))
    persons = keys < 2 and any(map(names.id_heading, header))
    return occasions and persons and not all(map(all, source.sample))


def _lists_edges(source: TableSource) -> bool:
    """Whether each row has a user and an item, by the headings or else by the cells."""
    header = source.names
    columns = [at for at, name in enumerate(header) if not names.is_row_number(name)]
    if known_export(header).name or len(columns) < 2:
        return len(columns) > 1 or source.from_file
    if names.names_ids(header):
        user = next(at for at in columns if "user" in names.roles_of(header[at]))
        small = len(columns) <= _EDGE_COLUMNS + 1 or len(source.sample[user]) < _FEW
        return small or _repeats(source, user)
    if len(columns) <= _LOG_COLUMNS and _begins_as_a_log(source, columns[:2]):
        return True
    named = [at for at in columns if names.roles_of(header[at]) & {"user", "item"}]
    others = [at for at in columns if not names.roles_of(header[at])]
    if len(columns) > _EDGE_COLUMNS and source.named:
        keys = [at for at in columns if at in named or names.is_key(header[at])]
        pair = [*keys, *(at for at in others if at not in keys and _has_many_labels(source, at))]
        return bool(keys) and _pairs_ids(source, pair[:2], _DISTINCT_PAIRS)
    pair = (named + others)[:2]
    if len(pair) < 2 or any(_has_fractions(source, at) for at in pair):
        return False
    whole = len(columns) <= _EDGE_COLUMNS and all(all(source.sample[at]) for at in pair)
    if header == list(map(str, range(len(header)))) or (whole and source.from_file):
        return whole or (source.from_file and not source.named)
    return (bool(named) and len(others) == 1) or _pairs_ids(
        source, pair, 0 if named else _DISTINCT_PAIRS
    )


def _begins_as_a_log(source: TableSource, pair: list[int]) -> bool:
    """Whether two columns could well be ids, in rows that have a time or else no gap to fill."""
    if not all(all(source.sample[at]) and not _has_fractions(source, at) for at in pair):
        return False
    dated = any(all(map(cells.is_time, column)) for column in source.sample[pair[1] + 1 :])
    if not (dated or all(map(all, source.sample))):
        return False
    users, items = source.load(pair).columns
    many = (
        MOST_LABELS < len(pc.unique(ids)) < _DISTINCT_PAIRS * len(ids) for ids in (users, items)
    )
    return (dated or len(users) >= _LOG_ROWS) and all(many)


def _repeats(source: TableSource, at: int) -> bool:
    if len(set(source.sample[at])) < len(source.sample[at]):
        return True
    column = source.load([at]).columns[0]
    return bool(len(pc.unique(column)) < len(column))


def _has_fractions(source: TableSource, at: int) -> bool:
    numbers = pd.to_numeric([cell.replace(",", ".") for cell in source.sample[at]], errors="coerce")
    return bool((numbers[np.isfinite(numbers)] % 1).any())


def _has_many_labels(source: TableSource, at: int) -> bool:
    labels = set(cells.filled(source.sample[at]))
    return len(labels) > MOST_LABELS and not all(map(cells.is_number, labels))


def _pairs_ids(source: TableSource, pair: list[int], least_distinct: float) -> bool:
    """Whether two columns are filled with ids that repeat, in pairs that mostly do not."""
    if len(pair) < 2 or not all(all(source.sample[at]) and _repeats(source, at) for at in pair):
        return False
    both = pd.DataFrame(dict(enumerate(one.to_pandas() for one in source.load(pair).columns)))
    return bool((~both.duplicated()).mean() >= least_distinct)


def refuse_edge_array(source: object) -> None:
    """Stop at a tall, narrow array that begins with two columns of ids, as `frame.values` does."""
    if not isinstance(source, np.ndarray) or source.ndim != 2 or source.dtype.kind not in "iuf":
        return
    if not 2 <= source.shape[1] <= 4 or not np.array_equal(ids := source[:, :2], ids.round()):
        return
    if all(_FEW <= len(np.unique(column)) <= len(column) / 2 for column in ids.T):
        raise GossamerError(
            "An array is taken for a matrix, with a row for each user and a column for each item, "
            "but this one seems to list a user and an item in each row. If so, pass "
            "Interactions.from_frame(array). If not, pass Interactions.from_matrix(array)."
        )


def may_count_events(matrix: sparse.csr_array) -> bool:
    """Whether a matrix's gaps, or else its zeros, could be the pairs without an event.

    They would be most cells, or the zeros of most columns. With gaps as well, a 0 is a value.
    """
    if not matrix.nnz or matrix.data.min() < 0:
        return False
    complete, zero = matrix.nnz == np.prod(matrix.shape), matrix.data == 0
    if (matrix.data % 1).any():
        return bool(complete and zero.mean() > 0.5)
    if not zero.any():
        return not _mostly_filled(matrix)
    return bool(complete and 2 * len(np.unique(matrix.indices[zero])) > matrix.shape[1])


def has_own_scales(kind: Kind, matrix: sparse.csr_array) -> bool:
    """Whether a matrix holds measurements, and is no sparse matrix of ratings on one scale."""
    if kind != "ratings" or not matrix.nnz or _mostly_filled(matrix):
        return kind == "ratings"
    degrees = np.bincount(matrix.indices)
    return bool(np.median(degrees[degrees > 0]) >= _FEW and len(np.unique(matrix.data)) > _FEW + 1)


def _mostly_filled(matrix: sparse.csr_array) -> bool:
    rows, columns = map(np.count_nonzero, (np.diff(matrix.indptr), np.bincount(matrix.indices)))
    return bool(matrix.nnz >= MOSTLY_FILLED * rows * columns)
