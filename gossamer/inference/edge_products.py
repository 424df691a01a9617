"""Products of a graph's edges with dense matrices that have the layout of `padded_zeros`."""

from collections.abc import Callable

import numpy as np

from gossamer.arrays import Array
from gossamer.inference.graph import Edges
from gossamer.inference.kernels.edges import row_dots, row_sums
from gossamer.inference.kernels.simd import padded_zeros
from gossamer.threads import each


def edge_dots(edges: Edges, own: Array, other: Array) -> Array:
    """Return the dot product across each edge."""
    return _by_blocks(row_dots, edges, own, other, np.empty(len(edges.ends), np.float32))


def edge_sums(edges: Edges, other: Array, weights: Array | None = None) -> Array:
    """Multiply the sparse matrix of the edges' values, or of other `weights`, by `other`."""
    weights = edges.values if weights is None else weights
    return _by_blocks(row_sums, edges, weights, other, padded_zeros(edges.rows, other.shape[1]))


def _by_blocks(
    kernel: Callable[..., None], edges: Edges, given: Array, other: Array, out: Array
) -> Array:
    each(
        lambda rows: kernel(edges.starts, edges.ends, rows.start, rows.stop, given, other, out),
        edges.blocks(other.shape[1]),
    )
    return out
