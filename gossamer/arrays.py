"""The array types used in annotations, and small helpers for what holds arrays."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import torch
    import xarray

Array: TypeAlias = NDArray[Any]
Graph: TypeAlias = tuple[Array, Array, Array]
"""Edges as kernels take them: the starts, ends and values of compressed sparse rows."""
# In quotes, so that an annotation loads neither library.
Tensor: TypeAlias = "torch.Tensor"
DataTree: TypeAlias = "xarray.DataTree"


def rows_among(present: Array) -> Array:
    """Return each entry's row among those that a mask keeps, or -1."""
    return np.where(present, np.cumsum(present) - 1, -1)


def joined_columns(parts: Sequence[dict[str, Array]]) -> dict[str, Array]:
    """Lay the arrays of the same name end to end."""
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def joined_ranges(firsts: Array, counts: Array) -> Array:
    """Lay ``range(first, first + count)`` of each pair end to end, in the type of `firsts`."""
    places = np.repeat(firsts - (np.cumsum(counts) - counts).astype(firsts.dtype), counts)
    places += np.arange(len(places), dtype=places.dtype)
    return places


def splitmix(bits: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Scramble uint64s one to one: the finaliser of SplitMix64 (Steele, Lea and Flood 2014)."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))
