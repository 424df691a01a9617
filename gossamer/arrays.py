"""The array type used in annotations, and small helpers for what holds arrays."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]


def rows_among(present: Array) -> Array:
    """Return each entry's row among those that a mask keeps, or -1."""
    return np.where(present, np.cumsum(present) - 1, -1)


def joined_columns(parts: Sequence[dict[str, Array]]) -> dict[str, Array]:
    """Lay the arrays of the same name end to end."""
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
