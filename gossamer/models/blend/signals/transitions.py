"""Which items follow which, in the order of each user's events."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, NamedTuple, Self

import numpy as np
from scipy import sparse

from gossamer.arrays import Array
from gossamer.data import Interactions
from gossamer.data.events import baskets, crawler_weights
from gossamer.inference.graph import Edges
from gossamer.inference.kernels.compiling import kernel
from gossamer.inference.kernels.simd import padded
from gossamer.models.graph_filter.spectrum import Spectrum
from gossamer.models.knn.similarity import Product
from gossamer.stored import Stored

RELATIONS = "next", "later", "earlier", "together"
LEAST_DEGREE = 5
"""Rarer items count as having this many users. In a k-core their degree gives away a holdout."""

_NEIGHBOURS, _RANK = 64, 128
_WINDOW, _GAP_DECAY = 8, 0.7  # an item is "later" within so many baskets, and less so with each
_MOST_TOGETHER = 128  # events that are paired with each other, which bounds a crawler's cost
_POPULARITY = 0.3  # a neighbour's count is divided by its degree to this power
_SPECTRUM_RIDGE = 5.0  # without it, each small island of the graph takes a singular vector


class Steps(NamedTuple):
    """Each edge's distinct times, with their `basket` and how many baskets came after (`back`)."""

    edge: Array
    time: Array
    basket: Array
    back: Array
    user: Array

    @property
    def weights(self) -> Array:
        return np.asarray(crawler_weights(np.bincount(self.user))[self.user])

    @classmethod
    def of(cls, data: Interactions) -> Self:
        edge, time = data.occasions(merged=False)
        return cls(edge, time, *baskets(user := data.user_codes[edge], time), user)


@dataclass(frozen=True, eq=False)
class Transitions(Stored):
    """Each item's `neighbours`, with about the chance of each, and their `strengths`.

    A strength is the count of one of the `RELATIONS`, over the root of both items' degrees.
    Counts are scaled to add up to the number of edges, so that they mean the same in a holdout.
    """

    neighbours: Annotated[Edges, {"rows": "items", "edges": "transitions"}]
    strengths: Annotated[Array, "transitions", None]
    spectrum: Spectrum

    @classmethod
    def of(cls, train: Interactions, steps: Steps, seed: int) -> Self:
        now, previous, window, together = _incidence(train, steps, seed)
        degrees, item = np.maximum(train.item_degrees, LEAST_DEGREE), np.arange(train.n_items)
        damped = sparse.diags_array(np.maximum(together.sum(axis=1), 1) ** -0.5) @ together
        first = sparse.vstack([window, now / 2, damped / 2])
        mixed = _counts(first, sparse.vstack([now, window, together]), len(train))
        itself = Edges.listed(item[:, None].astype(np.int32), np.ones((len(item), 1)), len(item))
        top = mixed.top(item, degrees ** (2 * _POPULARITY), itself, min(_NEIGHBOURS, len(item)))
        table = Edges.listed(top.codes, top.scores, len(item))
        rows = np.repeat(item, table.degrees)
        pairs = (previous, now), (window, now), (now, window), (damped, together)
        strengths = np.column_stack(
            [_counts(*pair, len(train)).entries(rows, table.ends) for pair in pairs]
        )
        strengths /= np.sqrt(degrees[rows] * degrees[table.ends])[:, None]
        chances = table.with_values(table.values / degrees[rows] ** (1 - _POPULARITY))
        return cls(chances, strengths.astype(np.float32), _spectrum(table, seed))

    @cached_property
    def vectors(self) -> tuple[Array, Array]:
        """The items' singular vectors, by their values and then with a length of 1."""
        values = self.spectrum.values
        weighted = self.spectrum.vectors * np.sqrt(values / values[0])
        lengths = np.linalg.norm(weighted, axis=1, keepdims=True)
        return padded(weighted), padded(weighted / np.maximum(lengths, 1e-9))

    def sums(self, history: Edges, weights: Array, user: Array, item: Array) -> Array:
        """Return each pair's strengths, summed over the user's history under each weighting.

        `weights` has a row for each edge of `history`. No pair comes twice, and each user's are
        together. The shape is (pairs, weightings, relations).
        """
        out = np.zeros((len(user), weights.shape[1], len(RELATIONS)), np.float32)
        table = self.neighbours.starts, self.neighbours.ends, self.strengths
        pairs, places = (
            (user.astype(np.int32), item.astype(np.int32)),
            np.zeros(table[0].size, "i4"),
        )
        _add_strengths((history.starts, history.ends, weights), table, *pairs, places, out)
        return out


@kernel
def _add_strengths(
    history: tuple[Array, Array, Array],
    table: tuple[Array, Array, Array],
    user: Array,
    item: Array,
    places: Array,
    out: Array,
) -> None:
    """`places` is zero before and after. In between it leads from an item to its pair, from 1."""
    starts, ends, weights = history
    firsts, neighbours, strengths = table
    first = 0
    for last in range(len(user)):
        places[item[last]] = last + 1
        if last + 1 < len(user) and user[last + 1] == user[last]:
            continue
        for edge in range(starts[user[last]], starts[user[last] + 1]):
            for far in range(firsts[ends[edge]], firsts[ends[edge] + 1]):
                pair = places[neighbours[far]] - 1
                for row in range(out.shape[1] if pair >= 0 else 0):
                    for column in range(out.shape[2]):
                        out[pair, row, column] += weights[edge, row] * strengths[far, column]
        for pair in range(first, last + 1):
            places[item[pair]] = 0
        first = last + 1


def _incidence(train: Interactions, steps: Steps, seed: int) -> tuple[sparse.csr_array, ...]:
    """Return the items in each basket, in the one before it, and in the window before it.

    Last come those of each stretch of one user's events.
    """
    sizes = np.bincount(steps.basket)
    chances = np.minimum(_MOST_TOGETHER / sizes[steps.basket], steps.weights)
    kept = np.random.default_rng(seed).random(len(chances)) < chances
    edge, basket = steps.edge[kept], steps.basket[kept]
    shape, user, item = (len(sizes), train.n_items), train.user_codes[edge], train.item_codes[edge]
    weights = np.minimum(sizes[basket], _MOST_TOGETHER) ** -0.5

    def moved(gap: int) -> sparse.csr_array:
        room = steps.back[kept] >= gap
        return sparse.csr_array((weights[room], (basket[room] + gap, item[room])), shape)

    window = sum(moved(gap) * _GAP_DECAY ** (gap - 1) for gap in range(1, _WINDOW + 1))
    first, order = user.searchsorted(user), np.argsort(basket, kind="stable")
    stretch = np.cumsum((np.arange(len(user)) - first) % _MOST_TOGETHER == 0) - 1
    together = sparse.csr_array((weights, (stretch, item[order])), (stretch[-1] + 1, shape[1]))
    together.data[:] = 1
    return moved(0), moved(1), window, together


def _counts(first: sparse.csr_array, second: sparse.csr_array, total: int) -> Product:
    """Return the items x items matrix ``first.T @ second``, scaled to a `total`."""
    scale = total / max(first.sum(axis=1) @ second.sum(axis=1), 1)
    return Product(Edges.of(first.T.tocsr() * scale), Edges.of(second.tocsr()))


def _spectrum(table: Edges, seed: int) -> Spectrum:
    counts = table.matrix()
    graph = (counts + counts.T + 1e-6 * sparse.eye_array(table.rows)).sqrt()
    scales = sparse.diags_array((graph.sum(axis=0) + _SPECTRUM_RIDGE) ** -0.5)
    rank = max(min(_RANK, table.rows // 4), 1)
    return Spectrum.of(Edges.of((scales @ graph @ scales).tocsr()), rank, seed)
