"""Edges as kernels read them."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Annotated

import numpy as np
from scipy import sparse

from gossamer.arrays import Array, Graph
from gossamer.stored import Stored

# A block of work touches about this many numbers: a millisecond, which outweighs the call.
BLOCK_NUMBERS = 1 << 21
_EDGE_OVERHEAD = 16  # what an edge costs apart from its width, in numbers


@dataclass(frozen=True, eq=False)
class Edges(Stored):
    """Edges grouped by the vertex at one end.

    Attributes
    ----------
    starts : ndarray of int64, shape (rows + 1,)
        Row i has the edges from `starts[i]` to `starts[i + 1]`.
    ends : ndarray of int32, shape (edges,)
        The vertex at each edge's other end.
    values : ndarray of float32, shape (edges,)
    columns : int
        The number of vertices on the other side.
    """

    starts: Annotated[Array, int, "rows+1"]
    ends: Annotated[Array, int, "edges"]
    values: Annotated[Array, "edges"]
    columns: int

    def check(self) -> None:
        self.matrix().check_format(full_check=True)

    @classmethod
    def of(cls, matrix: sparse.csr_array, values: Array | None = None) -> "Edges":
        """Take the stored entries of a matrix, with other values if they are given."""
        return cls(
            matrix.indptr.astype(np.int64),
            np.require(matrix.indices, np.int32, ["C", "W"]),
            np.require(matrix.data if values is None else values, np.float32, ["C", "W"]),
            matrix.shape[1],
        )

    @classmethod
    def of_rows(cls, matrix: sparse.csr_array, rows: Array) -> "Edges":
        """Take the stored entries of some rows of a matrix, where the row -1 is empty."""
        if len(rows) == 1 and rows[0] >= 0:  # a tenth of the time of SciPy's indexing
            first, stop = matrix.indptr[rows[0] : rows[0] + 2]
            ends = matrix.indices[first:stop].astype(np.int32)
            values = matrix.data[first:stop].astype(np.float32)
            return cls(np.array([0, len(ends)]), ends, values, matrix.shape[1])
        some = cls.of(matrix[rows[rows >= 0]])
        starts = some.starts[np.append(0, np.cumsum(rows >= 0))]
        return cls(starts, some.ends, some.values, some.columns)

    @classmethod
    def listed(cls, codes: Array, values: Array, columns: int) -> "Edges":
        """Take a table with a row for each vertex, in which the code -1 is an empty place."""
        filled = codes >= 0
        starts = np.append(0, np.cumsum(filled.sum(axis=1)))
        return cls(starts, codes[filled], values[filled].astype(np.float32), columns)

    @property
    def rows(self) -> int:
        return len(self.starts) - 1

    @cached_property
    def degrees(self) -> Array:
        return np.diff(self.starts)

    def row_totals(self, terms: Array) -> Array:
        """Add up one number for each edge by row, in float64."""
        totals, filled = np.zeros(self.rows), self.degrees > 0
        totals[filled] = np.add.reduceat(terms, self.starts[:-1][filled], dtype=np.float64)
        return totals

    @cached_property
    def value_sums(self) -> tuple[Array, Array]:
        """Each row's sum of values, and of their squares."""
        return self.row_totals(self.values), self.row_totals(self.values**2)

    @property
    def arrays(self) -> Graph:
        return self.starts, self.ends, self.values

    def matrix(self) -> sparse.csr_array:
        """Return the edges as a SciPy matrix that shares their memory."""
        starts = self.starts.astype(np.int32) if len(self.ends) < 2**31 else self.starts
        return sparse.csr_array((self.values, self.ends, starts), (self.rows, self.columns))

    @cached_property
    def flipped(self) -> "Edges":
        """The same edges, grouped by their other end."""
        return Edges.of(self.matrix().T.tocsr())

    def with_values(self, values: Array) -> "Edges":
        edges = Edges(self.starts, self.ends, values.astype(np.float32, copy=False), self.columns)
        vars(edges)["_blocks"] = self._blocks  # they depend on the graph alone
        return edges

    def with_unknown(self) -> "Edges":
        """Return the same edges, with one more vertex on each side that has none."""
        starts = np.append(self.starts, self.starts[-1])
        return Edges(starts, self.ends, self.values, self.columns + 1)

    def compact(self) -> tuple["Edges", Array]:
        """Renumber the other side to the vertices that have an edge; return those too."""
        used, ends = np.unique(self.ends, return_inverse=True)
        return Edges(self.starts, ends.astype(np.int32), self.values, len(used)), used

    def blocks(self, width: int) -> list[slice]:
        """Cut the rows into runs of about equal work, when an edge touches `width` numbers."""
        if width not in self._blocks:
            work = self.starts + 2 * np.arange(self.rows + 1)
            self._blocks[width] = cut(work, BLOCK_NUMBERS // (width + _EDGE_OVERHEAD))
        return self._blocks[width]

    @cached_property
    def _blocks(self) -> dict[int, list[slice]]:
        return {}


def cut(work: Array, least: int) -> list[slice]:
    """Cut rows into runs, given their cumulative `work` from 0. A run has about `least` or more."""
    # Runs shrink towards the end: few calls, yet the threads finish together.
    count = int(np.clip(work[-1] // max(least, 1), 1, max(24, work[-1] // (64 * max(least, 1)))))
    marks = work[-1] * (1 - np.linspace(1, 0, count + 1)[:-1] ** 1.5)
    bounds = np.unique(np.append(np.searchsorted(work, marks.astype(work.dtype)), len(work) - 1))
    return [slice(first, stop) for first, stop in pairwise(bounds.tolist())]
