"""The record of how a source was read."""

from dataclasses import dataclass
from typing import Literal

from gossamer.data.options import Layout, Zero


@dataclass(frozen=True)
class Reading:
    """What was concluded about a source, and what became of its rows.

    `rows` is the sum of the edges, the merged rows and the rows set aside.

    Attributes
    ----------
    source : str or None
        The path of the file.
    format : str
        The format and dialect, in words.
    layout : {"edges", "wide", "lists"}
    columns : dict
        The column that served as user, item, value and time: its name, or its position from 0.
    kind_inferred : bool
        False if the kind was given.
    zero : {"pass", "down"} or None
        What a vote of 0 means, where the values show it or it was given. Pass it on when reading
        a short history of the same source, which may not show it.
    rows : int
        The rows of data, or the filled cells of a wide table, a list or a matrix.
    merged : int
        The rows that repeated a pair.
    merge_rule : str
        What was done with those.
    set_aside : dict
        The number of rows left out, by reason.
    notes : tuple of str
        Anything that may be a fault, but need not be.
    """

    source: str | None
    format: str
    layout: Layout
    columns: dict[str, str]
    kind_inferred: bool
    zero: Zero | None
    rows: int
    merged: int
    merge_rule: Literal["added up", "kept once", "the latest wins", "the last row wins"]
    set_aside: dict[str, int]
    notes: tuple[str, ...] = ()
