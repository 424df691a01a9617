"""Interactions, and the ways to get them."""

from gossamer.data.ids import Ids
from gossamer.data.interactions import Interactions, Kind

__all__ = ["Ids", "Interactions", "Kind"]
