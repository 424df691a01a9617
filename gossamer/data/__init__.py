"""Interactions, their ids and their schema, and samples and splits of them."""

from importlib import import_module
from typing import Any

from gossamer.data.ids import Ids, IdsLike
from gossamer.data.interactions import DataLike, Interactions, TableLike
from gossamer.data.schema import Kind, Options, Reading, Schema

__all__ = [
    "DataLike",
    "Ids",
    "IdsLike",
    "Interactions",
    "Kind",
    "Options",
    "Reading",
    "Schema",
    "TableLike",
]


def __getattr__(name: str) -> Any:
    """Offer the functions of `gossamer.io` under this name too."""
    if name in ("read", "read_attributes", "read_pairs", "write_table"):
        return getattr(import_module("gossamer.io"), name)
    if name == "datasets":
        return import_module("gossamer.io.datasets")
    raise AttributeError(f"module 'gossamer.data' has no attribute {name!r}")
