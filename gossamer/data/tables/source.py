"""What every source becomes before the rules of interaction data apply."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, SupportsInt

import numpy as np
import pyarrow as pa

from gossamer.arrays import Array
from gossamer.data.ids import Ids
from gossamer.data.schema import Layout
from gossamer.errors import GossamerError

SAMPLE_ROWS = 300

Place = Callable[[int], str]


class RowError(GossamerError):
    """A fault in one row, counted from 0. Whoever knows the source adds the line."""

    def __init__(self, message: str, row: SupportsInt = 0) -> None:
        super().__init__(message)
        self.row = int(row)


@dataclass
class Rows:
    """Some columns of a table, in full. `place` says where a row is, such as "line 12"."""

    columns: list[pa.ChunkedArray]
    place: Place
    set_aside: Counter[str] = field(default_factory=Counter)


@dataclass(frozen=True)
class TableSource:
    """A source whose first rows have been looked at.

    Attributes
    ----------
    form : str
        The format and dialect, in words.
    names : list of str
        The columns' names, or their positions if the table is not `named`.
    sample : list of list of str
        The first cells of each column, as text.
    load : callable
        Reads the columns at some positions.
    sep, encoding : str or None
        Those of delimited text, whose cells need trimming. None for a typed source.
    layout : str or None
        That of delimited text, which has to be settled before its lines are split.
    """

    form: str
    names: list[str]
    named: bool
    sample: list[list[str]]
    load: Callable[[Sequence[int]], Rows]
    from_file: bool = False
    sep: str | None = None
    encoding: str | None = None
    layout: Layout | None = None


@dataclass
class RawEdges:
    """The one form to which every layout is brought: coded rows, whose values have no meaning yet.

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


def in_column(place: Place, name: str) -> Place:
    return lambda row: f"{place(row)}, column {shown(name)}"


@contextmanager
def located(place: Place, codes: Array | None = None) -> Iterator[None]:
    """Add its line to a fault in a row or, given `codes`, in one of the distinct cells."""
    try:
        yield
    except RowError as error:
        row = error.row if codes is None else int(np.argmax(codes == error.row))
        raise GossamerError(f"{place(row)}: {error}") from None


@contextmanager
def error_context(name: str) -> Iterator[None]:
    """Name the source in the message of whatever goes wrong in reading it."""
    try:
        yield
    except GossamerError as error:
        raise type(error)(f"Cannot read {name}: {error}") from None
    except MemoryError:
        raise GossamerError(f"Cannot read {name}: it does not fit in memory.") from None
    except pa.ArrowException as error:
        raise GossamerError(f"Cannot read {name}: {str(error).splitlines()[0]}") from None


def shown(cell: object) -> str:
    """Quote a user's text for a message: short, and with no control character."""
    text = str(cell)
    return repr(text if len(text) <= 40 else text[:37] + "...")
