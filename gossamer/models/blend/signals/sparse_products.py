"""Chosen entries of a product of sparse matrices."""

import numpy as np
from scipy import sparse

from gossamer.arrays import Array, Graph
from gossamer.inference.graph import Edges
from gossamer.inference.kernels.compiling import kernel


@kernel
def _profile_dots(
    history: Graph,
    left: Graph,
    right: Graph,
    rows: Array,
    others: Array,
    profile: Array,
    out: Array,
) -> None:
    current = -1
    for pair in range(len(out)):
        if rows[pair] < 0 or others[pair] < 0:
            continue
        if rows[pair] != current:
            for row, kept in ((current, 0), (np.int64(rows[pair]), 1)):  # clear one, add up one
                for edge in range(history[0][row], history[0][row + 1]):
                    vertex, weight = history[1][edge], history[2][edge]
                    for at in range(left[0][vertex], left[0][vertex + 1]):
                        feature = left[1][at]
                        profile[feature] = kept * (profile[feature] + weight * left[2][at])
            current = rows[pair]
        total = np.float32(0)
        for at in range(np.uintp(right[0][others[pair]]), np.uintp(right[0][others[pair] + 1])):
            total += profile[np.uintp(right[1][at])] * right[2][at]
        out[pair] = total


def profile_dots(history: Edges, left: Edges, right: Edges, rows: Array, others: Array) -> Array:
    """Return ``(history @ left @ right.T)[rows, others]``, and 0 for a code of -1.

    It is quick if each row's pairs are together.
    """
    out, profile = np.zeros(len(rows), np.float32), np.zeros(left.columns, np.float32)
    matrices = (one.arrays for one in (history, left, right))
    _profile_dots(*matrices, rows.astype(np.int32), others.astype(np.int32), profile, out)
    return out


def identity(size: int) -> Edges:
    return Edges.listed(np.arange(size, dtype=np.int32)[:, None], np.ones((size, 1)), size)


def lengths(rows: sparse.csr_array) -> Array:
    return np.asarray(rows.power(2).sum(axis=1) ** 0.5)


def unit_rows(rows: sparse.csr_array, pivot: float = 1e-9) -> sparse.csr_array:
    """Divide each row by the hypotenuse of its length and a `pivot`."""
    return sparse.csr_array(rows * (1 / np.hypot(lengths(rows), pivot))[:, None])
