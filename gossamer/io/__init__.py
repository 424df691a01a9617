"""Files in and out."""

from gossamer.io.attributes import read_attributes, read_ids
from gossamer.io.reader import read, read_pairs
from gossamer.io.writer import write_table

__all__ = ["read", "read_attributes", "read_ids", "read_pairs", "write_table"]
