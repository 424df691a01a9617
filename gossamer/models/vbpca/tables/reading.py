"""Whether data is a table to fill in, a list of edges, or a matrix of events."""

from dataclasses import replace
from typing import Any

import numpy as np

from gossamer.data import Interactions
from gossamer.errors import GossamerError
from gossamer.inference.inputs import as_interactions, refuse_edge_array
from gossamer.models.likelihoods.ordinal import MOST_LEVELS
from gossamer.models.vbpca.tables.layout import TableLayout, as_frame, lists_edges

# A matrix with less than this share filled is a table only if its columns have enough cells to show
# their own scales, and do not share one.
_DENSE, _ENOUGH_CELLS = 0.5, 20


def read(
    source: Any, likelihood: str | None, *, events: bool = False
) -> tuple[Interactions, TableLayout | None]:
    """Return the data, and the layout of an array or of a frame that lists no edges.

    Whole numbers are values, unless the model also takes `events` and the matrix looks like those.
    """
    frame, asked = as_frame(source), likelihood == "table"
    if events := events and not asked:
        refuse_edge_array(source)
    edges = frame is not None and not isinstance(source, np.ndarray) and lists_edges(frame)
    if frame is None or (edges and (not asked or {"user", "item"} <= set(frame.columns))):
        data = as_interactions(source)
        return data if events else _as_values(data), None
    layout, data = TableLayout.of_table(frame).read(source, frame)
    words = any(coding.labels for coding in layout.codings)
    numbers_only = len(layout.codings) == frame.shape[1] and not words
    flags = all(dtype.kind == "b" for dtype in frame.dtypes)
    if events and (numbers_only or flags) and _may_count_events(data):
        counted = Interactions.from_matrix(frame)
        if counted.implicit or flags:
            return counted, None
    if len(data) and not (asked or words) and np.isin(data.values, (-1, 0, 1)).all():
        zero: Any = "pass" if (data.values < 0).any() else "down"
        return as_votes(data, zero), layout
    return data, layout


def _as_values(data: Interactions) -> Interactions:
    """Take a table for one, although its whole numbers were guessed to be counts."""
    reading = data.reading
    if data.kind != "counts" or not reading or not reading.kind_inferred or reading.set_aside:
        return data
    values = replace(data, kind="ratings", schema=replace(data.schema, kind="ratings"))
    return values if is_table(values) else data


def _may_count_events(cells: Interactions) -> bool:
    """Whether a matrix's gaps, or else its zeros, could be the pairs without an event.

    They would be most cells, or the zeros of most columns. With gaps as well, a 0 is a value.
    """
    if not len(cells) or cells.values.min() < 0:
        return False
    complete, zero = len(cells) == cells.n_users * cells.n_items, cells.values == 0
    if (cells.values % 1).any():
        return bool(complete and zero.mean() > 0.5)
    if not zero.any():
        return not _is_dense(cells)
    return complete and 2 * len(np.unique(cells.item_codes[zero])) > cells.n_items


def _is_dense(data: Interactions) -> bool:
    rows, columns = np.count_nonzero(data.user_degrees), np.count_nonzero(data.item_degrees)
    return bool(len(data) >= _DENSE * rows * columns)


def as_votes(data: Interactions, zero: Any) -> Interactions:
    if not np.isin(data.values, (-1, 0, 1)).all():
        raise GossamerError("The model was fitted to votes, and the table holds other values.")
    matrix = data.matrix.copy()
    matrix.data[matrix.data == 0] = -1 if zero == "down" else 0
    schema = replace(data.schema, kind="votes", zero=zero)
    return replace(data, matrix=matrix, kind="votes", schema=schema)


def is_table(data: Interactions) -> bool:
    """Whether data came with a column for each item, and is no sparse matrix of ratings."""
    if data.schema.layout != "wide" or data.kind != "ratings" or not len(data):
        return False
    if _is_dense(data):
        return True
    degrees = data.item_degrees[data.item_degrees > 0]
    return bool(np.median(degrees) >= _ENOUGH_CELLS and len(np.unique(data.values)) > MOST_LEVELS)
