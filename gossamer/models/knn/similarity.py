"""Exact sparse k-NN, with no items x items matrix."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from gossamer.arrays import Array, Graph, joined_ranges
from gossamer.inference.graph import Edges, cut
from gossamer.inference.ranking import Ranking
from gossamer.models.knn import kernels
from gossamer.threads import each_shown, spans

_BLOCK_WORK = 2**20
# The product with a candidate of so few edges is quicker to take when it is wanted than in advance.
_RARE_DEGREE = 8
_LEAST_HUB, _HUB_LEADS, _SPARE = 4096, 256, 8


@dataclass(frozen=True, eq=False)
class Product:
    """The sparse product ``queries @ index``, of which one row exists at a time."""

    queries: Edges
    index: Edges

    def _work(self, rows: Array) -> Array:
        return self._row_work[rows] if len(rows) > 64 else np.ones(len(rows))

    @cached_property
    def _row_work(self) -> Array:
        return self.queries.row_totals(self.index.degrees.astype(np.float32)[self.queries.ends])

    def run(self, rows: Array, extra: Array | int, block: Callable[..., None]) -> None:
        """Call `block(part, scratch)` on runs of `rows`, each entry costing `extra` more."""
        size = self.index.columns
        if len(rows) == 1:  # dealing out the work would take longer than doing it
            block(slice(0, 1), kernels.scratch_for(size))
            return
        fresh = np.diff(rows, prepend=-1) != 0
        work = np.append(0, np.cumsum(self._work(rows) * fresh + extra))
        parts = cut(work, _BLOCK_WORK + size) if len(rows) else []
        each_shown("neighbours", lambda part: block(part, kernels.scratch_for(size)), parts)

    def top(self, rows: Array, squares: Array, excluded: Edges, n: int) -> Ranking:
        """Rank the positive entries of `rows`, each over the root of its column's `squares`.

        A column with infinite squares is left out, and so are the entries of `excluded`, which
        has a row for each of `rows`.
        """
        result, rows = Ranking.empty(len(rows), n), rows.astype(np.int32)

        def block(part: slice, scratch: kernels.Scratch) -> None:
            left_out = excluded.starts[part.start :], excluded.ends, excluded.values
            given = self.queries.arrays, self.index.arrays, squares, rows[part], left_out
            kernels.best_sums(*given, result.scores[part], result.codes[part], scratch)
            scores = result.scores[part]
            np.sqrt(scores, out=scores, where=scores > 0)

        self.run(rows, 40 * n, block)
        return result

    def entries(self, rows: Array, columns: Array) -> Array:
        """Return the product's entries at some pairs."""
        order = _sorting(rows)
        rows, columns = rows[order].astype(np.int32), columns[order].astype(np.int32)
        found, result = np.empty((2, len(rows)))
        graphs = self.queries.arrays, self.index.arrays

        def block(part: slice, scratch: kernels.Scratch) -> None:
            kernels.pair_sums(*graphs, rows[part], columns[part], found[part], scratch)

        self.run(rows, 2, block)
        result[order] = found
        return result


@dataclass(frozen=True, eq=False)
class Cosine:
    """Cosine similarity between query vertices and candidates, through the other side.

    Attributes
    ----------
    queries : Edges
        A row for each query vertex.
    index : Edges
        For each vertex of the other side, its candidates.
    weights : ndarray
        How much each vertex of the other side counts in the inner product.
    shrinkage : float
        Each query and candidate counts as if it had this many more typical edges, shared with none.
    """

    queries: Edges
    index: Edges
    weights: Array
    shrinkage: float = 0.0

    @cached_property
    def _product(self) -> Product:
        values = self.queries.values * self.weights.astype(np.float32)[self.queries.ends]
        return Product(self.queries.with_values(values), self.index)

    @cached_property
    def _norms(self) -> Array:
        squares = self.queries.values.astype(float) * self._product.queries.values
        return np.sqrt(np.maximum(self.queries.row_totals(squares) + self._added(squares), 1e-300))

    @cached_property
    def _squares(self) -> Array:
        index = self.index
        squares = index.values.astype(float) ** 2 * np.repeat(self.weights, index.degrees)
        totals = np.bincount(index.ends, squares, index.columns)
        return np.asarray(np.maximum(totals + self._added(squares), 1e-300))

    @cached_property
    def _signed(self) -> bool:
        return bool((self.queries.values < 0).any() or (self.index.values < 0).any())

    @cached_property
    def _by_degree(self) -> tuple[Array, Edges, sparse.csr_array, Array]:
        """Number the candidates from the most edges down, so that most sums lie close together.

        Returns each one's new number and, under those: an index of the common candidates, the
        edges of the rare ones alone, and their squares.
        """
        flipped = self.index.matrix().T.tocsr()
        degrees = np.diff(flipped.indptr)
        order = np.argsort(-degrees, kind="stable")
        rows, count = flipped[order], np.count_nonzero(degrees > _RARE_DEGREE)
        blank = sparse.csr_array((count, rows.shape[1]), dtype=rows.dtype)
        rare = sparse.vstack([blank, rows[count:]], "csr")
        places = np.argsort(order).astype(np.int32)
        return places, Edges.of(rows[:count].T.tocsr()), rare, self._squares[order]

    @cached_property
    def _without_hubs(self) -> tuple[Product, Array, Array]:
        """Let a hub, such as a crawler, lead only to the few candidates that it counts most for.

        Every candidate would otherwise be compared with every other. A hub costs twice as much as
        all smaller vertices together. Returns the product that is left, and two dense factors,
        shape (queries, hubs) and (candidates, hubs), of the rest over the candidates' lengths.
        """
        index, degrees = self.index, np.sort(self.index.degrees).astype(float)
        large = degrees[(degrees > _LEAST_HUB) & (1.5 * degrees**2 > np.cumsum(degrees**2))]
        if not len(large):
            return self._product, np.zeros((0, 0)), np.zeros((0, 0))
        hubs, matrix = np.flatnonzero(index.degrees >= large[0]), index.matrix().copy()
        rest = np.zeros((index.columns, len(hubs)), np.float32)
        for at, hub in enumerate(hubs):
            edges = np.arange(*index.starts[hub : hub + 2])
            shares = index.values[edges] / np.sqrt(self._squares[index.ends[edges]])
            least = np.argsort(-np.abs(shares), kind="stable")[_HUB_LEADS:]
            rest[index.ends[edges[least]], at], matrix.data[edges[least]] = shares[least], 0
        matrix.eliminate_zeros()
        queries = self._product.queries
        return Product(queries, Edges.of(matrix)), queries.matrix()[:, hubs].toarray(), rest

    def _added(self, squares: Array) -> float:
        return self.shrinkage and self.shrinkage * float(squares.mean())

    def nearest(self, rows: Array, n: int, *, same: bool) -> Ranking:
        """Return the most similar candidates of positive cosine.

        If queries and candidates are the `same` vertices, none is its own neighbour.
        """
        starts, ones = np.arange(len(rows) + 1) * same, np.ones(len(rows), np.float32)
        itself = Edges(starts, rows.astype(np.int32), ones, self.queries.rows)
        product, hubs, rest = self._without_hubs
        found = product.top(rows, self._squares, itself, n + _SPARE * bool(hubs.shape[1]))
        if hubs.shape[1]:
            scores = found.scores + np.einsum("rh,rkh->rk", hubs[rows], rest[found.codes])
            order = np.argsort(-scores, axis=1, kind="stable")[:, :n]
            found = Ranking(*(np.take_along_axis(one, order, 1) for one in (found.codes, scores)))
        np.divide(found.scores, self._norms[rows, None], out=found.scores)
        return found

    def between(self, rows: Array, columns: Array) -> Array:
        """Return the cosines of some pairs of a query and a candidate."""
        lengths = self._norms[rows] * np.sqrt(self._squares[columns])
        return np.asarray(self._product.entries(rows, columns) / np.maximum(lengths, 1e-300))

    def among(
        self,
        voted: Edges,
        rows: Array,
        voters: Array,
        k: int,
        same: bool,
        use: Callable[[Array, Array, Array], None],
    ) -> None:
        """Find each row's `k` nearest candidates among those that its voter has in `voted`.

        Calls `use(pairs, edges, cosines)` for blocks of the pairs: their positions, and the
        neighbours' edges in `voted` with their cosines, shape (pairs, at most k), nearest first.
        Where there are fewer, the edge is -1 and the cosine 0.
        """
        order = _sorting(rows)
        rows, voters = rows[order].astype(np.int32), voters[order].astype(np.int32)
        k = max(min(k, int(voted.degrees[voters].max(initial=0))), 1)
        places, common, rare, squares = self._by_degree
        selves = places[rows] if same else np.full_like(rows, -1)
        voter, asked = pd.factorize(voters)
        own = _renumbered(voted, asked, places)
        graphs = self._product.queries.arrays, common.arrays, *_joined(own, rare), squares, own
        lengths = np.sqrt(np.maximum(squares, 1e-40)).astype(np.float32)[own[1]]
        norms, signed = self._norms, self._signed

        def block(whole: slice, scratch: kernels.Scratch) -> None:
            dense = np.zeros(common.columns, np.float32), np.zeros(common.rows, np.float32)
            for piece in spans(whole.stop - whole.start, 2**15 // k):
                part = slice(whole.start + piece.start, whole.start + piece.stop)
                edges, keys = Ranking.empty(part.stop - part.start, k)
                given = *graphs, lengths, rows[part], voter[part], selves[part], signed
                kernels.voted_neighbours(*given, keys, edges, *dense, scratch)
                filled = max(np.count_nonzero(edges.max(axis=0) >= 0), 1)
                edges = edges[:, :filled]
                keys = np.where(edges < 0, 0.0, keys[:, :filled])
                cosines = np.copysign(np.abs(keys) ** 0.5, keys) / norms[rows[part], None]
                use(order[part], edges, cosines)

        self._product.run(rows, 3 * voted.degrees[voters] + 40 * k, block)


def _sorting(codes: Array) -> Array:
    """Return a stable argsort of codes in linear time: NumPy sorts 16-bit keys by radix."""
    return np.lexsort((codes.astype(np.uint16), (codes >> 16).astype(np.uint16)))


def _renumbered(voted: Edges, rows: Array, places: Array) -> Graph:
    """Return some rows, each sorted by its ends' `places`, with the edges' positions as values."""
    degrees = voted.degrees[rows]
    starts = np.append(0, np.cumsum(degrees))
    edges = joined_ranges(voted.starts[rows].astype(np.int32), degrees)
    parts = edges, places[voted.ends[edges]], starts.astype(np.int32)
    matrix = sparse.csr_array(parts, (len(rows), len(places)))
    matrix.sort_indices()
    return starts, matrix.indices, matrix.data


def _joined(voted: Graph, rare: sparse.csr_array) -> tuple[Graph, Array]:
    """Join the `rare` rows of each voter's ends into one, and give each entry its end's place."""
    starts, ends, _ = voted
    rows, places = rare[ends], joined_ranges(np.zeros(len(starts) - 1, np.int32), np.diff(starts))
    indices = rows.indices.astype(np.int32, copy=False)
    graph = rows.indptr[starts].astype(np.int64), indices, rows.data
    return graph, np.repeat(places, np.diff(rows.indptr))
