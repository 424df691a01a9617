"""Whether VBPCA takes its data for a table, or for a list of edges."""

from dataclasses import replace
from typing import Any

import numpy as np

from gossamer.data import Interactions
from gossamer.errors import GossamerError
from gossamer.inference.inputs import as_interactions
from gossamer.models.likelihoods.ordinal import MOST_LEVELS
from gossamer.models.vbpca.tables.layout import TableLayout, as_frame, lists_edges

# A matrix with less than this share filled is a table only if its columns have enough cells to show
# their own scales, and do not share one.
_DENSE, _ENOUGH_CELLS = 0.5, 20


def read(source: Any, likelihood: str | None) -> tuple[Interactions, TableLayout | None]:
    """Return the data, and the layout of an array or of a frame that lists no edges."""
    frame, asked = as_frame(source), likelihood == "table"
    edges = frame is not None and not isinstance(source, np.ndarray) and lists_edges(frame)
    if frame is None or (edges and (not asked or {"user", "item"} <= set(frame.columns))):
        data = as_interactions(source)
        # Whole numbers pass for counts. Unless zeros stood for no event, they are values too.
        guessed = data.kind == "counts" and data.reading and data.reading.kind_inferred
        if guessed and data.reading and not data.reading.set_aside:
            values = replace(data, kind="ratings", schema=replace(data.schema, kind="ratings"))
            return values if is_table(values) else data, None
        return data, None
    layout, data = TableLayout.of_table(frame).read(source, frame)
    words = any(coding.labels for coding in layout.codings)
    if len(data) and not (asked or words) and np.isin(data.values, (-1, 0, 1)).all():
        zero: Any = "pass" if (data.values < 0).any() else "down"
        return as_votes(data, zero), layout
    return data, layout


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
    degrees = data.item_degrees[data.item_degrees > 0]
    if degrees.mean() >= _DENSE * np.count_nonzero(data.user_degrees):
        return True
    return bool(np.median(degrees) >= _ENOUGH_CELLS and len(np.unique(data.values)) > MOST_LEVELS)
