"""Which items a user would meet, by the graph filter of the items that they liked.

VBPCA's few components of exposure take many edges to place a user, and a dislike counts there as
a like does. All of this follows from the training edges at the first list, so none of it is saved.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from gossamer.arrays import Array
from gossamer.inference.graph import Edges
from gossamer.inference.ranking import Ranking, top_rescored
from gossamer.models.graph_filter.kernels import pair_terms
from gossamer.models.graph_filter.spectrum import Spectrum, normalised
from gossamer.models.knn.similarity import Product
from gossamer.serving.scorer import ItemCache
from gossamer.serving.vectors import Vectors, side_by_side
from gossamer.threads import each, spans

# These were chosen on validation users of five sets, with histories of every length.
_RANK = 63  # with the prior, the vectors fill whole lanes
_HISTORY_POWER = -0.35  # of an item's degree: a like for a rare item says more
_LEAST_RIDGE, _FIRST_RIDGE = 1.0, 80.0  # the second fades with the length of the history
_PRIOR_LIKES = 0.5  # which everyone is taken to have, spread over the items by their degrees
_LEAST_SHARE = 0.01  # of the prior, which no dislike takes away
_SHRINKAGE = 5.0  # users, so that no item is listed on the word of one or two
# A value with a lower `positive_chance` counts against. The user chose the item, so a middling
# value still counts for it, and a dislike says less than a like.
_NEUTRAL_CHANCE = 0.15
_PEERS, _SPARE_PLACES, _PAIRS_AT_ONCE = 100, 40, 2**14


class ItemFilter(NamedTuple):
    """What all users share, with a last vertex on each side for an unknown id.

    The `history_scales` make a typical like's scores add up to about 1, and `lifts` multiply the
    scores. The `vectors` are the lifted `basis`, and the `prior`.
    """

    graph: Edges
    eigenvalues: Array
    basis: Array
    history_scales: Array
    lifts: Array
    prior: Array
    vectors: Array

    @classmethod
    def of(cls, met: Edges, lifts: Array) -> "ItemFilter":
        graph, rank = normalised(met).with_unknown(), min(met.rows // 4, met.columns // 4, _RANK)
        spectrum = Spectrum.of(graph, max(rank, 1), seed=0)
        basis, degrees = spectrum.vectors, graph.flipped.degrees + 0.5
        shares, scales, leading = degrees / degrees.sum(), degrees**_HISTORY_POWER, abs(basis[:, 0])
        scales /= (shares * scales) @ leading * leading.sum(dtype=float)
        prior = _PRIOR_LIKES * shares * lifts
        lifts = lifts * degrees / (degrees + _SHRINKAGE * lifts)  # a lift also magnifies noise
        vectors = side_by_side([basis * lifts[:, None].astype(np.float32), prior[:, None]])
        return cls(graph, spectrum.values.astype(np.float32), basis, scales, lifts, prior, vectors)


@dataclass(frozen=True, eq=False, kw_only=True)
class FilterExposure(Vectors):
    """The filter P / (P + ridge) of each `history`, as in `GraphFilter`, plus a prior.

    It is the user's slope times P, and the vectors add the rest. Each user has their own ridge: a
    short history is best followed along its paths, and a long one shows what broad tastes leave.
    """

    filter: ItemFilter
    history: Edges
    slopes: Array

    @classmethod
    def of(cls, shared: ItemFilter, chances: Edges, cache: ItemCache) -> Self:
        """Serve the users whose edges have these `chances` of a positive value."""
        weights = (chances.values - _NEUTRAL_CHANCE) / (1 - _NEUTRAL_CHANCE)
        likes, values = chances.with_values(weights).with_unknown(), shared.eigenvalues
        lengths = likes.row_totals(np.abs(likes.values)).astype(np.float32)[:, None]
        ridges = values[-1] * (_LEAST_RIDGE + _FIRST_RIDGE / (1 + lengths))
        whole = 1 + ridges / values[0]  # lets the leading vector pass unchanged
        slopes = whole / (ridges + values[-1] / 2)
        gains = whole * values / (values + ridges) - slopes * values
        history = likes.with_values(likes.values * shared.history_scales[likes.ends])
        users = side_by_side([history.matrix() @ shared.basis * gains, np.ones_like(slopes)])
        return cls(
            users, shared.vectors, cache, filter=shared, history=history, slopes=slopes[:, 0]
        )

    def _paths(self, user: Array, item: Array) -> Array:
        """Return the entries of P times the histories."""
        history, graph = self.history, self.filter.graph
        user, item = (user % history.rows).astype(np.int32), (item % graph.columns).astype(np.int32)
        none, ones = np.zeros((0, 0), np.float32), np.ones(graph.columns, np.float32)
        given = history.arrays, ones, graph.flipped.arrays, none, none, np.zeros(1, np.int64)
        paths = np.empty(len(user))

        def fill(part: slice) -> None:
            terms = np.empty((6, part.stop - part.start), np.float32)
            scratch = np.zeros(graph.rows, np.float32), none.ravel()
            pair_terms(*given, user[part], item[part], terms, *scratch)
            paths[part] = terms[0]

        each(fill, spans(len(user), _PAIRS_AT_ONCE))
        return paths

    def score(self, user: Array, item: Array) -> Array:
        local = self.slopes[user] * self._paths(user, item) * self.filter.lifts[item]
        least = _LEAST_SHARE * self.filter.prior[item]
        return np.asarray(np.maximum(local + super().score(user, item), least))

    def top(self, user: Array, items: Array | None, seen: Edges, n: int) -> Ranking:
        return top_rescored(self._shortlist, self.score, user, items, seen, n + _SPARE_PLACES, n)

    def _shortlist(self, user: Array, items: Array | None, seen: Edges, n: int) -> Ranking:
        """List the best by the vectors, which know little of rare items, and by close peers."""
        graph, squares = self.filter.graph, self.filter.lifts**-2.0
        if items is not None:
            squares[~np.isin(np.arange(len(squares)), items)] = np.inf
        nobody = Edges.listed(np.zeros((len(user), 0), np.int32), np.zeros((len(user), 0)), 0)
        own = Product(Edges.of_rows(self.history.matrix(), user), graph.flipped)
        peers = own.top(rows := np.arange(len(user)), np.ones(graph.rows), nobody, _PEERS)
        near = Product(Edges.listed(*peers, graph.rows), graph).top(rows, squares, seen, n)
        codes = np.sort(np.hstack([super().top(user, items, seen, n).codes, near.codes]), axis=1)
        codes[:, 1:][codes[:, 1:] == codes[:, :-1]] = -1
        return Ranking(codes, np.full(codes.shape, -np.inf))
