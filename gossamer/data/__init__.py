"""Interactions, and the ways to get them."""

from gossamer.data.ids import Ids
from gossamer.data.interactions import Interactions, Kind
from gossamer.data.options import Options
from gossamer.data.reader import read, read_attributes, read_pairs
from gossamer.data.reading import Reading
from gossamer.data.writer import write_table

__all__ = [
    "Ids",
    "Interactions",
    "Kind",
    "Options",
    "Reading",
    "read",
    "read_attributes",
    "read_pairs",
    "write_table",
]
