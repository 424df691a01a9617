"""What every source becomes before the rules of interaction data apply."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import psutil
import pyarrow as pa

from gossamer.errors import GossamerError

SAMPLE_ROWS = 300


class RowError(GossamerError):
    """A fault in one row, counted from 0. Whoever knows the source adds the line."""

    def __init__(self, message: str, row: int = 0) -> None:
        super().__init__(message)
        self.row = int(row)


@dataclass
class Rows:
    """Some columns of a table, in full.

    Attributes
    ----------
    columns : list of pyarrow.ChunkedArray
    place : callable
        Where a row is in the source, such as "line 12".
    set_aside : Counter
        The rows that were left out, by reason.
    """

    columns: list[pa.ChunkedArray]
    place: Callable[[int], str]
    set_aside: Counter[str] = field(default_factory=Counter)


class Load(Protocol):
    def __call__(self, wanted: Sequence[int], /, repeating: int = 0) -> Rows:
        """Read the columns at some positions. The first `repeating` may come dictionary-coded."""


@dataclass(frozen=True)
class Table:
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
        A stream can be loaded only once.
    sep : str or None
        The separator of delimited text, whose cells need trimming. None for a typed source.
    """

    form: str
    names: list[str]
    named: bool
    sample: list[list[str]]
    load: Load
    sep: str | None = None


def require_memory(size: int) -> None:
    """Refuse a file whose declared size, in bytes, cannot fit."""
    if size > psutil.virtual_memory().available:
        raise GossamerError(f"its declared size needs {size / 1e9:,.0f} GB, more than is free.")


def shown(cell: object) -> str:
    """Quote a user's text for a message: short, and with no control character."""
    text = str(cell)
    return repr(text if len(text) <= 40 else text[:37] + "...")
