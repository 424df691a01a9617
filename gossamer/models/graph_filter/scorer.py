"""The graph filter's answers for coded pairs."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np

from gossamer.arrays import Array, Graph
from gossamer.data import Interactions
from gossamer.inference.graph import Edges
from gossamer.inference.kernels.simd import LANES, padded, padded_zeros
from gossamer.inference.ranking import Ranking, filled_up
from gossamer.models.graph_filter.kernels import USERS, best_items, pair_terms
from gossamer.models.graph_filter.spectrum import NORMALISATION, Spectrum, normalised
from gossamer.models.likelihoods.events import weighted_history
from gossamer.serving.scorer import ItemCache, Scorer, all_unless
from gossamer.serving.vectors import by_cosine
from gossamer.stored import OTHER_USERS
from gossamer.threads import each, each_shown, spans

# An item of a history counts by its share of the users to this power: rare items say more.
_HISTORY_POWER = -0.3
# Where the vectors are cut into bands, from broad tastes to narrow ones; multiples of LANES.
_BANDS = {"broad": 16, "middle": 64, "narrow": np.inf}
_HEAD = 4 * LANES  # the vectors that are applied to every item of a catalogue
_PAIRS_AT_ONCE = 2**14


@dataclass(frozen=True, eq=False)
class Response:
    """The filter h(P) = P / (P + ridge), as ``slope * P + V diag(gains[0]) V'``.

    It is exact on the leading vectors V, where it is `gains[1]`, and a straight line on the rest.
    Arrays but `gains` have an entry for each item. For `tails`, see `best_items`.
    """

    slope: float
    gains: Array
    history_scales: Array
    item_scales: Array
    leverage: Array
    tails: Array
    user_scales: Array


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FilterScorer(Scorer):
    """The graph is that of `train`, and the users are those of `seen`."""

    train: Annotated[Interactions, OTHER_USERS]
    seen: Interactions
    spectrum: Spectrum
    ridge: float
    popularity: float

    def facts(self) -> dict[str, Any]:
        rank = len(self.spectrum.values)
        return {"rank": rank, "ridge": self.ridge, "popularity": self.popularity}

    def fold(self, seen: Interactions, hidden: Array) -> Self:
        return replace(self, seen=seen)

    @property
    def _graph(self) -> Edges:
        return self.cache.once("graph", lambda: normalised(Edges.of(self.train.matrix)))

    @property
    def _vectors(self) -> Array:
        return self.cache.once("vectors", lambda: padded(self.spectrum.vectors))

    @property
    def _shares(self) -> Array:
        """Each item's share of the users, which means the same in a sample of them."""
        degrees, users = self.train.item_degrees, self.train.n_users
        return self.cache.once("shares", lambda: np.maximum(degrees, 1) / users)

    @property
    def _response(self) -> Response:
        return self.cache.once((self.ridge, self.popularity), self._new_response)

    def _new_response(self) -> Response:
        values, by_item = self.spectrum.values, self._graph.flipped
        diagonal = by_item.value_sums[1]
        # The ridge is in units of the last eigenvalue, or of the mean one if the rank is high.
        unit = max(values[-1], diagonal.sum() / min(by_item.rows, by_item.columns))
        exact = values / (values + self.ridge * unit)
        slope = 1 / (self.ridge * unit + values[-1] / 2)
        gains = padded(np.stack([exact - slope * values, exact]))
        leverage = slope * diagonal + np.einsum("ik,ik,k->i", *[self._vectors] * 2, gains[0])
        rest = self._vectors[:, _HEAD:]
        return Response(
            slope,
            gains,
            history_scales=(self._shares**_HISTORY_POWER).astype(np.float32),
            item_scales=(self._shares**self.popularity).astype(np.float32),
            leverage=leverage,
            tails=np.sqrt(np.einsum("ik,ik,k->i", rest, rest, np.abs(gains[0, _HEAD:]))),
            user_scales=diagonal / np.sqrt(np.maximum(by_item.degrees, 1)),
        )

    @cached_property
    def _history(self) -> Edges:
        return weighted_history(self.seen, self.train, self.cache)

    @cached_property
    def _norms(self) -> Array:
        """The length of each user's scaled history."""
        scaled = self._history.values * self._response.history_scales[self._history.ends]
        return np.sqrt(np.maximum(self._history.row_totals(scaled**2), 1.0))

    def signals(self, user: Array, item: Array) -> dict[str, Array]:
        """Return the score and its parts, for known pairs in which each user's are together.

        Each is divided by the length of the user's history, so that users can be compared. The
        signals about `peers` are k-NN by user: how like this user the item's users are.
        """
        response, vectors, graph = self._response, self._vectors, self._graph
        bands = self.cache.once(
            "bands", lambda: np.minimum([0, *_BANDS.values()], vectors.shape[1]).astype(np.int64)
        )
        terms = np.empty((6 + len(_BANDS), len(user)), np.float32)
        given = self._history.arrays, response.history_scales, graph.flipped.arrays, vectors
        scratch = np.zeros(graph.rows, np.float32), np.empty(vectors.shape[1], np.float32)
        pairs = user.astype(np.int32, copy=False), item.astype(np.int32, copy=False)
        pair_terms(*given, response.gains, bands, *pairs, terms, *scratch)
        norms, users = self._norms[user], np.maximum(graph.flipped.degrees[item], 1)
        scales = response.item_scales[item] / norms
        local, spectral = response.slope * terms[0] * scales, terms[5:] * scales
        # Times this, a user's term is about a cosine, whatever the item and the size of the graph.
        to_cosine = (users * float(graph.rows)) ** NORMALISATION / norms
        return {
            "score": local + spectral[0],
            "local": local,
            **dict(zip(_BANDS, spectral[1:], strict=True)),
            "peers": terms[1] * to_cosine**2 / graph.rows,
            "close_peers": terms[2] * to_cosine**4 / graph.rows,
            "closest_peer": terms[3] * to_cosine,
            "share_of_peers": terms[4] / users,
            # How much of an item the filter explains by the item itself, and who its users are.
            "leverage": response.leverage[item],
            "light_users": response.user_scales[item],
            "rarity": norms**2 / np.maximum(self._history.degrees[user], 1),
        }

    def predict(self, user: Array, item: Array) -> dict[str, Array]:
        scores = np.where(item >= 0, self._shares[item], 0.0)  # for a user without history
        known = np.flatnonzero((user >= 0) & (item >= 0) & (self._history.degrees[user] > 0))
        known = known[np.argsort(user[known], kind="stable")]

        def fill(part: slice) -> None:
            scores[known[part]] = self.signals(user[known[part]], item[known[part]])["score"]

        each(fill, spans(len(known), _PAIRS_AT_ONCE))
        return {"mean": scores}

    def _arranged(self, items: Array) -> tuple[Array, Graph, Array]:
        """Put popular items first: they fill the lists, and then most others are soon ruled out."""
        by_item = self._graph.flipped
        order = items[np.argsort(-by_item.degrees[items], kind="stable")].astype(np.int32)
        return order, Edges.of(by_item.matrix()[order]).arrays, self._vectors[order, :_HEAD]

    def top(self, user: Array, items: Array | None, seen: Edges, n: int) -> Ranking:
        response, vectors, by_item = self._response, self._vectors, self._graph.flipped
        codes, result = all_unless(items, seen), Ranking.empty(len(user), n)
        order, *rows = self.cache.latest("arranged", codes.tobytes(), lambda: self._arranged(codes))
        catalogue = order, *rows, response.item_scales[order], response.tails[order]
        given = self._history.arrays, response.history_scales, by_item.arrays, vectors
        width = vectors.shape[1]
        shapes = (by_item.columns, USERS), (USERS, width), (width, USERS), (3, USERS)

        def block(part: slice) -> None:
            asked = user[part].astype(np.int32), (seen.starts[part.start :], seen.ends)
            zeros = tuple(padded_zeros(*shape) for shape in shapes)
            kept = np.empty((len(order), USERS), np.float32), np.empty_like(order)
            out = result.scores[part], result.codes[part], zeros, *kept
            best_items(*given, response.gains[0], response.slope, catalogue, *asked, *out)

        each_shown("ranking", block, spans(len(user), USERS))
        np.divide(result.scores, self._norms[user, None], out=result.scores)
        return filled_up(result, codes, self._shares, seen)

    def similar(self, item: Array, n: int, shrinkage: float) -> Ranking:
        def directions() -> Array:
            return np.asarray(self._vectors * np.sqrt(self._response.gains[1]))

        cache = self.cache.once("similar", ItemCache)
        return by_cosine(directions, lambda: self.train.item_degrees, cache, item, n, shrinkage)
