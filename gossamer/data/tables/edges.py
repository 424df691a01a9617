"""The one form to which every layout is brought: coded rows of user, item and value."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from gossamer.arrays import Array
from gossamer.data.ids import Ids
from gossamer.data.schema import Layout
from gossamer.data.tables.source import Place


@dataclass
class RawEdges:
    """Rows with coded ids, whose values have not yet been given a meaning.

    Attributes
    ----------
    user, item : ndarray, shape (n_rows,)
        int32 codes into `users` and `items`, and -1 where the id is missing.
    columns : dict
        The name, or the names, of the column in each role.
    matrix : bool
        Whether the source is a matrix or a wide table, whose ids stay even without an edge.
    header : tuple of str
        A dense matrix's items, in the order of its columns.
    """

    users: Ids
    user: Array
    items: Ids
    item: Array
    value: pa.ChunkedArray | None
    place: Place
    time: pa.ChunkedArray | None = None
    layout: Layout = "edges"
    columns: dict[str, Any] = field(default_factory=dict)
    set_aside: Counter[str] = field(default_factory=Counter)
    matrix: bool = False
    header: tuple[str, ...] = ()
    notes: list[str] = field(default_factory=list)
