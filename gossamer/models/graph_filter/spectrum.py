"""The normalised graph, and its leading singular vectors."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from gossamer.arrays import Array
from gossamer.inference.edge_products import edge_sums
from gossamer.inference.graph import Edges
from gossamer.inference.kernels.simd import padded, padded_zeros
from gossamer.progress import task
from gossamer.stored import Stored
from gossamer.threads import each, serial_blas, spans, summed

# An edge is divided by both its ends' degrees to this power. The usual 0.5 ranked worse on every
# validation split, and gives each small island of a graph the top singular value.
NORMALISATION = 0.25
# Subspace iteration: the filter needs the span of the vectors, and not each one exactly.
# The basis is made orthonormal after so many products with AA'. A last single one mends rounding.
_POWERS, _SPARE_VECTORS = (2, 2, 1), 32
_NEGLIGIBLE = 1e-6  # an eigenvalue this far below the largest is rounding error in float32
_BLOCK_ROWS, _BLOCK_COLUMNS = 4096, 32


def normalised(edges: Edges) -> Edges:
    """Return A, the binary users x items matrix with each edge scaled down by its ends' degrees."""
    item_degrees = np.bincount(edges.ends, minlength=edges.columns)
    products = np.repeat(edges.degrees, edges.degrees) * item_degrees[edges.ends].astype(float)
    return edges.with_values(products**-NORMALISATION)


def _product(factors: list[Edges], columns: Array) -> Array:
    """Apply sparse matrices in turn, to so few columns at a time that those stay in the cache."""
    out = padded_zeros(factors[-1].rows, columns.shape[1])
    for part in spans(columns.shape[1], _BLOCK_COLUMNS):
        some = padded(columns[:, part])
        for factor in factors:
            some = edge_sums(factor, some)
        out[:, part] = some
    return out


def _orthonormal(columns: Array, most: int, least: float = _NEGLIGIBLE) -> tuple[Array, Array]:
    """Return up to `most` squared singular values of a tall matrix, and their left vectors.

    Singular values below `least` times the largest are left out.
    """
    blocks = spans(len(columns), _BLOCK_ROWS)

    def gram(rows: slice) -> Array:
        part = columns[rows].astype(float)
        return np.asarray(part.T @ part)

    values, rotation = np.linalg.eigh(summed(each(gram, blocks)))
    kept = np.flatnonzero(values > least**2 * values[-1])[::-1][:most]
    rotation = (rotation[:, kept] / np.sqrt(values[kept])).astype(np.float32)
    out = padded_zeros(len(columns), len(kept))
    each(lambda rows: np.matmul(columns[rows], rotation, out=out[rows, : len(kept)]), blocks)
    return values[kept], out


@dataclass(frozen=True, eq=False)
class Spectrum(Stored):
    """The leading eigenvalues of A'A, largest first, and their vectors.

    The vectors are most of a saved model, so an item's row is kept as 16-bit `steps` of its own
    `step_size`. Subspace iteration is far less exact than that.
    """

    values: Annotated[Array, "rank"]
    steps: Annotated[Array, int, "items", "rank"]
    step_size: Annotated[Array, "items"]

    @property
    def vectors(self) -> Array:
        """Shape (items, rank)."""
        return np.asarray(self.steps * self.step_size[:, None])

    @classmethod
    def of(cls, graph: Edges, rank: int, seed: int) -> "Spectrum":
        """Find up to `rank` of them by randomised subspace iteration; fewer if A has no more."""
        width = min(rank + _SPARE_VECTORS, graph.rows, graph.columns)
        rng = np.random.default_rng(seed)
        basis = padded(rng.standard_normal((graph.rows, width), dtype=np.float32))
        with serial_blas(), task("singular vectors", len(_POWERS)) as advance:
            for power in _POWERS:
                basis = _product([graph.flipped, graph] * power, basis)
                basis = _orthonormal(basis, width, _NEGLIGIBLE**power)[1]
                advance()
            values, vectors = _orthonormal(_product([graph.flipped], basis), rank)
        count = np.count_nonzero(values > _NEGLIGIBLE * values[0])
        vectors = vectors[:, :count]
        step_size = np.maximum(np.abs(vectors).max(axis=1), 1e-30) / np.iinfo(np.int16).max
        steps = np.rint(vectors / step_size[:, None]).astype(np.int16)
        return cls(values[:count], steps, step_size)
