"""Each user's best items, exactly, without a users x items array."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gossamer.arrays import Array
from gossamer.inference.graph import BLOCK_NUMBERS, Edges
from gossamer.inference.kernels import ranking as kernels
from gossamer.inference.kernels.edges import pair_dots
from gossamer.inference.kernels.simd import LANES, padded_zeros
from gossamer.progress import task
from gossamer.threads import each, each_shown, serial_blas, spans


class Ranking(NamedTuple):
    """Item codes and their scores, best first, shape (rows, n). Unused places have the code -1."""

    codes: Array
    scores: Array

    @classmethod
    def empty(cls, rows: int, n: int) -> "Ranking":
        return cls(np.full((rows, n), -1, np.int32), np.full((rows, n), -np.inf))


def dots(own: Array, rows: Array, other: Array, columns: Array) -> Array:
    """Return own[rows[p]] . other[columns[p]] for padded matrices. Negative codes count back."""
    out = np.empty(len(rows), np.float32)
    rows, columns = rows.astype(np.int64) % len(own), columns.astype(np.int64) % len(other)
    parts = spans(len(out), 2**21 // own.shape[1])
    each(lambda part: pair_dots(own, rows[part], other, columns[part], out[part]), parts)
    return out.astype(np.float64)


def top_of_pairs(
    score: Callable[[Array, Array], Array], users: Array, items: Array, seen: Edges, n: int
) -> Ranking:
    """Rank `items` for `users` by scoring every pair, a few million at a time."""
    result, blocks = Ranking.empty(len(users), n), spans(len(users), 2**22 // max(len(items), 1))
    with task("ranking", len(blocks)) as advance:
        for rows in blocks:
            some = users[rows]
            table = score(np.repeat(some, len(items)), np.tile(items, len(some)))
            table = table.astype(np.float64).reshape(len(some), len(items))
            out = result.scores[rows], result.codes[rows]
            kernels.top_of_rows(table, items, seen.starts[rows.start :], seen.ends, *out)
            advance()
    return result


def top_among(
    score: Callable[[Array, Array], Array], users: Array, offered: Edges, seen: Edges, n: int
) -> Ranking:
    """Rank each user's own row of `offered`, by scoring those pairs."""
    result = Ranking.empty(len(users), n)
    if len(offered.ends):
        values = score(np.repeat(users, offered.degrees), offered.ends).astype(np.float64)
        given = values, offered.starts, offered.ends, seen.starts, seen.ends
        kernels.top_of_edges(*given, result.scores, result.codes)
    return result


def union(rows: sparse.csr_array, lists: Sequence[Ranking], items: Array | None) -> Edges:
    """Return each row's entries and its listed codes, once each, and only those among `items`."""
    codes = np.hstack([ranking.codes for ranking in lists])
    listed = Edges.listed(codes, np.ones(codes.shape), rows.shape[1]).matrix()
    both = listed + sparse.csr_array((np.ones(rows.nnz), rows.indices, rows.indptr), rows.shape)
    if items is not None:
        both.data = np.isin(both.indices, items) * both.data
        both.eliminate_zeros()
    both.sum_duplicates()
    return Edges.of(both)


def reordered(codes: Array, scores: Array, n: int) -> Ranking:
    """Return the best `n` of each row. Of two equal scores, the lower code is the better."""
    result, starts = Ranking.empty(len(codes), n), np.arange(len(codes) + 1)
    given = scores.ravel(), starts * codes.shape[1], codes.ravel(), 0 * starts, codes[:0].ravel()
    kernels.top_of_edges(*given, result.scores, result.codes)
    return result


def _rescored(
    shortlist: Ranking, score: Callable[[Array, Array], Array], user: Array, n: int
) -> Ranking:
    """Return the best `n` of each user's listed items by another `score`."""
    codes, scores = shortlist
    rows, places = np.nonzero(codes >= 0)
    scores[rows, places] = score(user[rows], codes[rows, places])
    return reordered(codes, scores, n)


def top_rescored(
    top: Callable[[Array, Array | None, Edges, int], Ranking],
    score: Callable[[Array, Array], Array],
    user: Array,
    items: Array | None,
    seen: Edges,
    depth: int,
    n: int,
) -> Ranking:
    """Return the best `n` by `score` of the `depth` items that a quicker `top` proposes."""
    depth = min(depth, seen.columns if items is None else len(items))
    if len(blocks := spans(len(user), BLOCK_NUMBERS // depth)) == 1:
        return _rescored(top(user, items, seen, depth), score, user, n)
    result, history = Ranking.empty(len(user), n), seen.matrix()
    with task("ranking", len(blocks)) as advance:
        for rows in blocks:
            shortlist = top(user[rows], items, Edges.of(history[rows]), depth)
            result.codes[rows], result.scores[rows] = _rescored(shortlist, score, user[rows], n)
            advance()
    return result


class Catalogue:
    """Item vectors arranged for finding the largest dot products.

    Similar items share a panel of 16. The box around a panel bounds their dot products with any
    user, at a sixteenth of the cost of computing them, and most panels are then never opened.
    """

    def __init__(self, vectors: Array, items: Array) -> None:
        """Take the rows `items` of `vectors`."""
        self.width = -(-vectors.shape[1] // 4) * 4
        count, blocks = -(-len(items) // LANES), spans(len(items), 2**18 // self.width)
        keys = np.hstack(each(lambda rows: self._keys(vectors[items[rows]]), blocks))
        order = np.pad(items[np.lexsort(keys)], (0, count * LANES - len(items)), "edge")
        order = order.reshape(count, LANES).astype(np.int32)
        self.panels = padded_zeros(count * self.width, LANES).reshape(count, self.width, LANES)
        self.high, self.low = np.zeros((2, count, vectors.shape[1]), np.float32)

        def fill(rows: slice) -> None:
            members = vectors[order[rows]]
            self.panels[rows, : vectors.shape[1]] = members.transpose(0, 2, 1)
            high, low = members.max(axis=1), members.min(axis=1)
            slack = np.float32(1e-4) * np.maximum(high, -low)  # covers the rounding of either sum
            self.high[rows], self.low[rows] = high + slack, low - slack

        each(fill, spans(count, 2**14 // self.width))
        order.reshape(-1)[len(items) :] = -1
        self.items = order

    @staticmethod
    def _keys(vectors: Array) -> Array:
        """Sort by the largest coordinate, then by its value."""
        leading = np.abs(vectors).argmax(axis=1)
        return np.stack([-vectors[np.arange(len(vectors)), leading], leading])

    def top(self, vectors: Array, users: Array, seen: Edges, n: int) -> Ranking:
        """Rank the items for the rows `users` of `vectors`; `seen` has a row for each of them."""
        result = Ranking.empty(len(users), n)

        def block(rows: slice) -> None:
            some = vectors[users[rows]].astype(np.float32, copy=False)
            ceilings = self.high @ np.maximum(some, 0).T
            if some.min() < 0:
                ceilings += self.low @ np.minimum(some, 0).T
            if some.shape[1] < self.width:
                some = np.pad(some, ((0, 0), (0, self.width - some.shape[1])))
            given = some, self.panels, self.items, ceilings, seen.starts[rows.start :], seen.ends
            scratch = padded_zeros(3, len(some))
            kernels.top_of_panels(*given, result.scores[rows], result.codes[rows], scratch)

        blocks = spans(len(users), min(max(2**22 // len(self.panels), 16), 128))
        with serial_blas():
            each_shown("ranking", block, blocks)
        return result


def nearest(vectors: Array, catalogue: Catalogue, items: Array, n: int) -> Ranking:
    """Rank the other items for each of `items`."""
    itself = Edges.listed(items[:, None].astype(np.int32), np.ones((len(items), 1)), len(vectors))
    return catalogue.top(vectors, items, itself, n)


def filled_up(ranking: Ranking, items: Array, floors: Array, seen: Edges) -> Ranking:
    """Continue short lists with the other `items`, in the order of their `floors`."""
    if (ranking.codes[:, -1] < 0).any():
        order = items[np.argsort(-floors[items], kind="stable")]
        kernels.fill_up(order, floors, seen.starts, seen.ends, ranking.scores, ranking.codes)
    return ranking
