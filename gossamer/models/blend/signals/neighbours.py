"""What the items near an item, and the users near a user, say about VBPCA's errors."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, NamedTuple, Self

import numpy as np
from scipy import sparse

from gossamer.arrays import Array
from gossamer.data import Interactions
from gossamer.data.sampling import edge_uniforms
from gossamer.inference.graph import cut
from gossamer.inference.kernels.simd import LANES
from gossamer.models.blend.signals import kernels
from gossamer.stored import Stored
from gossamer.threads import each_shown, spans

SIDES = "items", "users"
# All similarities take the sum of the voters' squared degrees in steps. Up to a few seconds' worth
# they are exact. Beyond, the busiest voters keep a sample of their edges, and the cost is linear.
_EXACT_STEPS, _STEPS_PER_EDGE, _SAMPLE_STREAM = 5e8, 50, 7
_SHRINKAGE = 3.0  # typical edges that each vertex counts as having, and shares with none
_BLOCK_STEPS, _PAIR_STEPS, _PAIRS_AT_ONCE = 2**20, 200, 2**12
# A weighted mean is shrunk: by a tenth of a typical sum of weights, and by a whole one.
_MEAN_SHRINKAGES = np.array([0.1, 1.0], np.float32)[:, None, None]


class Graph(NamedTuple):
    """Edges by row as in `Edges`, with standardised values and VBPCA's residuals."""

    starts: Array
    ends: Array
    values: Array
    residuals: Array

    @property
    def degrees(self) -> Array:
        return np.diff(self.starts)

    def matrix(self, entries: Array, columns: int) -> sparse.csr_array:
        return sparse.csr_array((entries, self.ends, self.starts), (len(self.starts) - 1, columns))

    def flipped(self, columns: int) -> "Graph":
        places = self.matrix(np.arange(len(self.ends)), columns).T.tocsr()
        layout = places.indptr.astype(np.int64), places.indices.astype(np.int32)
        return Graph(*layout, self.values[places.data], self.residuals[places.data])


@dataclass(frozen=True, eq=False)
class Residuals(Stored):
    """The `errors` of the `edges`, those of `seen` that are no pass: their values less VBPCA's."""

    seen: Interactions
    errors: Annotated[Array, None]

    @cached_property
    def edges(self) -> Interactions:
        return self.seen.without_passes(keep_ids=True)

    def check(self) -> None:
        if len(self.errors) not in (0, np.count_nonzero(self.seen.valued)):
            raise ValueError("the errors are those of other edges")

    def graph(self, center: float, scale: float, shares: Array | None) -> Graph:
        """Return the edges by user, each of which is kept with its chance in `shares`."""
        edges, errors = self.edges.without_times(), self.errors
        if shares is not None and (shares < 1).any():
            kept = edge_uniforms(edges, 0, _SAMPLE_STREAM) < shares
            edges, errors = edges.select(kept, keep_ids=True), errors[kept]
        layout = edges.matrix.indptr.astype(np.int64), edges.item_codes.astype(np.int32)
        values = (((edges.values - center) / scale), errors / scale)
        return Graph(*layout, *(part.astype(np.float32) for part in values))


def most_edges(degrees: Array) -> float:
    """Return how many edges a voter can keep within the budget, which is infinite if all can."""
    budget, ordered = max(_EXACT_STEPS, _STEPS_PER_EDGE * degrees.sum()), np.sort(degrees) * 1.0
    below, above = np.cumsum(ordered**2) - ordered**2, np.arange(len(ordered), 0, -1)
    over = np.flatnonzero(below + above * ordered**2 > budget)
    return float(np.sqrt((budget - below[over[0]]) / above[over[0]])) if len(over) else np.inf


def _squares(rows: Graph, damping: Array) -> Array:
    """Return each row's squared norm for each of the three cosines."""
    ones, squares = np.ones_like(damping), (rows.values**2, rows.residuals**2)
    met = rows.matrix(np.ones_like(rows.values), len(damping)) @ damping
    return np.column_stack([met, *(rows.matrix(one, len(ones)) @ ones for one in squares)])


@dataclass(frozen=True, eq=False)
class Neighbours:
    """One side's similarities, in the terms of `kernels`.

    Attributes
    ----------
    by_item : bool
    rows, index, voted : Graph
    itself : ndarray
        Each row's code among the candidates, or -1.
    damping : ndarray, shape (voters,)
    added : ndarray, shape (3,)
        What shrinkage adds to a squared norm.
    scales : ndarray, shape (candidates, 3)
    sample : callable
        Makes the graph of some users' edges, with the same limits as the training graph.
    """

    by_item: bool
    rows: Graph
    index: Graph
    voted: Graph
    itself: Array
    damping: Array
    added: Array
    scales: Array
    sample: Callable[[Residuals], Graph]

    @classmethod
    def of(cls, train: Residuals, side: str) -> Self:
        edges, by_item = train.edges, side == "items"
        center = 0.0 if edges.kind == "votes" else float(edges.values.mean())
        scale = float(np.sqrt(np.mean((edges.values - center) ** 2))) or 1.0
        most = most_edges(edges.user_degrees if by_item else edges.item_degrees)

        def sample(some: Residuals) -> Graph:
            if np.isinf(most):
                return some.graph(center, scale, None)
            if by_item:
                degrees = some.edges.user_degrees[some.edges.user_codes]
            else:
                degrees = edges.item_degrees[some.edges.item_codes]
            return some.graph(center, scale, most / np.maximum(degrees, 1))

        users = sample(train)
        items = users.flipped(edges.n_items)
        rows, index = (items, users) if by_item else (users, items)
        damping = np.maximum(index.degrees, 1).astype(np.float32) ** -0.5
        squares = _squares(rows, damping)
        added = _SHRINKAGE * squares.sum(axis=0, dtype=float) / len(rows.ends) + 1e-12
        scales, itself = ((squares + added) ** -0.5).astype(np.float32), np.arange(len(squares))
        return cls(by_item, rows, index, index, itself, damping, added, scales, sample)

    def fold(self, history: Residuals, earlier: Array) -> Self:
        """Return the neighbours of other users, whose codes in training are `earlier`."""
        if self.by_item:
            return replace(self, voted=self.sample(history))
        return replace(self, rows=self.sample(history), itself=earlier.astype(np.int64))

    @cached_property
    def _row_scales(self) -> Array:
        if self.by_item:
            return self.scales
        return np.asarray((_squares(self.rows, self.damping) + self.added) ** -0.5, np.float32)

    def _sums(self, rows: Array, firsts: Array, stops: Array, products: Array) -> Array:
        sums = np.empty((len(rows), 3, LANES), np.float32)
        graphs = tuple(self.rows), tuple(self.index), tuple(self.voted)
        given = (
            self.damping,
            (self._row_scales, self.scales),
            (rows, self.itself[rows], firsts, stops),
        )
        kernels.neighbour_sums(*graphs, *given, kernels.LANE_TABLE, products, sums)
        return sums

    def _scratch(self) -> Array:
        return np.zeros((len(self.scales), kernels.SIMILARITIES), np.float32)

    def sums(self, user: Array, item: Array, reduce: Callable[[Array], Array]) -> Array:
        """Return `reduce` of each pair's sums, which it gets in blocks of shape (pairs, 3, 16)."""
        rows, voters = (item, user) if self.by_item else (user, item)
        result = np.repeat(reduce(np.zeros((1, 3, LANES), np.float32)), len(rows), axis=0)
        known = np.flatnonzero((user >= 0) & (item >= 0))
        order = known[np.argsort(rows[known], kind="stable")]
        rows, voters = rows[order].astype(np.int64), voters[order]
        firsts, stops = self.voted.starts[voters], self.voted.starts[voters + 1]

        def block(whole: slice) -> None:
            products = self._scratch()
            for piece in spans(whole.stop - whole.start, _PAIRS_AT_ONCE):
                part = slice(whole.start + piece.start, whole.start + piece.stop)
                sums = self._sums(rows[part], firsts[part], stops[part], products)
                result[order[part]] = reduce(sums)

        fresh = np.diff(rows, prepend=-1) != 0
        row_steps = (self.rows.starts[rows + 1] - self.rows.starts[rows]) * _PAIR_STEPS * fresh
        steps = np.append(0, np.cumsum(row_steps + stops - firsts + _PAIR_STEPS))
        parts = cut(steps, _BLOCK_STEPS + len(self.scales)) if len(rows) else []
        each_shown("neighbours", block, parts)
        return result

    def terms(self, user: int, item: int) -> tuple[Array, Array]:
        """Return the neighbours of one pair, and what each adds to its sums."""
        row, voter = (item, user) if self.by_item else (user, item)
        edges = np.arange(self.voted.starts[voter], self.voted.starts[voter + 1])
        rows = np.full(len(edges), row, np.int64)
        return self.voted.ends[edges], self._sums(rows, edges, edges + 1, self._scratch())


def typical_sums(near: Neighbours, user: Array, item: Array) -> Array:
    """Return the typical sum of each weighting's sizes, over some pairs."""
    sizes = near.sums(user, item, np.asarray)[:, 0]
    # The mean keeps this positive where most pairs have no neighbour.
    return np.asarray(np.median(sizes, axis=0) + 1e-3 * sizes.mean(axis=0) + 1e-30)


def features_of(sums: Array, typical: Array) -> Array:
    """Return the weighted means of the residuals and the values, and how much weight there is."""
    sizes = sums[:, None, :1] + _MEAN_SHRINKAGES * typical
    means = (sums[:, None, 1:] / sizes).reshape(len(sums), -1)
    return np.hstack([means, np.log(sizes[:, 0, 0] / typical)])
