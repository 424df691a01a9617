"""The sparse NMF and k-NN together."""

from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, Self

import numpy as np

from gossamer.arrays import Array
from gossamer.data import Interactions
from gossamer.errors import GossamerError
from gossamer.estimators.base import Fit
from gossamer.estimators.knn import ItemKNN
from gossamer.estimators.knn_implicit import ImplicitKNNFit
from gossamer.estimators.nmf_fit import NMFFit
from gossamer.estimators.sparse_nmf import SparseNMF
from gossamer.estimators.validation import LIST_LENGTH, Validation, sampled
from gossamer.inference.graph import Edges
from gossamer.inference.ranking import Ranking
from gossamer.progress import task
from gossamer.threads import serial_blas, spans

_WEIGHTS = np.linspace(0, 1, 11)
_CUSHIONS = (0.01, 0.1, 0.3, 1.0)  # times the typical k-NN score at the end of a list
_UNVALIDATED = 0.5, 0.01
_VALIDATION_EDGES, _VALIDATION_STARTS = 2_000_000, 2
_DEPTH = 4


def _combined(rates: Array, sums: Array, weight: float, cushion: float) -> Array:
    return np.asarray(np.maximum(rates, 1e-30) ** (1 - weight) * (sums + cushion) ** weight)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BlendFit(Fit):
    """A pair's score is ``rate ** (1 - weight) * (k-NN score + cushion) ** weight``.

    `predict` gives it as `score`, beside the sparse NMF's mean, sd and probability.
    """

    nmf: Any
    knn: ImplicitKNNFit
    weight: float
    cushion: float

    @property
    def converged(self) -> bool:
        return bool(self.nmf.converged)

    def to_datatree(self, *arguments: Any, **options: Any) -> Any:
        """Return the sparse NMF's posterior for ArviZ; see `NMFFit.to_datatree`."""
        return self.nmf.to_datatree(*arguments, **options)

    def _score(self, user: Array, item: Array) -> Array:
        parts = self.nmf._score(user, item), self.knn._score(user, item)
        return _combined(*parts, self.weight, self.cushion)

    def _score_sd(self, user: Array, item: Array) -> Array:
        rate, variance = self.nmf._rates(user, item)
        score = _combined(rate, self.knn._score(user, item), self.weight, self.cushion)
        return np.asarray(score * (1 - self.weight) * np.sqrt(variance) / np.maximum(rate, 1e-30))

    def _predict(self, user: Array, item: Array) -> dict[str, Array]:
        return {**self.nmf._predict(user, item), "score": self._score(user, item)}

    def _shortlist(
        self, user: Array, item: Array | None, seen: Edges, depth: int
    ) -> tuple[Array, Array, Array, Array]:
        """Return the items in either model's top `depth`, both scores, and a ceiling for the rest.

        The first three have the shape (users, 2 depth), with codes of -1 in the unused places.
        """
        lists = [part._top(user, item, seen, depth) for part in (self.nmf, self.knn)]
        codes = np.sort(np.hstack([each.codes for each in lists]), axis=1)
        codes[:, 1:][codes[:, 1:] == codes[:, :-1]] = -1
        rows, places = np.nonzero(codes >= 0)
        rates, sums = np.zeros((2, *codes.shape))
        rates[rows, places] = self.nmf._score(user[rows], codes[rows, places])
        sums[rows, places] = self.knn._score(user[rows], codes[rows, places])
        last = (np.maximum(each.scores[:, -1], 0) for each in lists)
        ceiling = _combined(next(last), next(last), self.weight, self.cushion)
        return codes, rates, sums, np.where(lists[0].codes[:, -1] >= 0, ceiling, -np.inf)

    def _top(self, user: Array, item: Array | None, seen: Edges, n: int) -> Ranking:
        """Deepen both lists until no item outside them can enter (Fagin's threshold rule)."""
        result, pending, depth = Ranking.empty(len(user), n), np.arange(len(user)), _DEPTH * n
        history, count = seen.matrix(), len(self._all_unless(item))
        while len(pending):
            depth, unsettled = min(depth, count + 1), []
            for part in spans(len(pending), 2**21 // depth):
                rows = pending[part]
                codes, rates, sums, ceiling = self._shortlist(
                    user[rows], item, Edges.of(history[rows]), depth
                )
                scores = _combined(rates, sums, self.weight, self.cushion)
                scores = np.where(codes >= 0, scores, -np.inf)
                best = np.argsort(-scores, axis=1, kind="stable")[:, :n]
                result.codes[rows] = np.take_along_axis(codes, best, axis=1)
                result.scores[rows] = np.take_along_axis(scores, best, axis=1)
                unsettled.append(rows[result.scores[rows, -1] < ceiling])
            pending, depth = np.concatenate(unsettled), depth * _DEPTH
        return result

    def _similar(self, item: Array, n: int) -> Ranking:
        return self.knn._similar(item, n)

    def _drawn(self, seed: int) -> Fit:
        return replace(self, nmf=self.nmf._drawn(seed))

    def _fold(self, seen: Interactions, hidden: Array) -> Self:
        parts = {"nmf": self.nmf._fold(seen, hidden), "knn": self.knn._fold(seen, hidden)}
        return replace(self, seen=seen, **parts)


@dataclass(frozen=True)
class Blend:
    """A weighted geometric mean of the sparse NMF's rate and k-NN's score.

    The weights, and whatever the two models leave open, are chosen on a lookup/heldout split inside
    the training data. Votes and ratings are fitted as binary data: who met what.

    Parameters
    ----------
    nmf : SparseNMF
    knn : ItemKNN
    """

    nmf: SparseNMF = field(default_factory=SparseNMF)
    knn: ItemKNN = field(default_factory=ItemKNN)

    def __post_init__(self) -> None:
        if not isinstance(self.nmf, SparseNMF) or not isinstance(self.knn, ItemKNN):
            raise GossamerError("Blend takes a SparseNMF and an ItemKNN, in that order.")

    def fit(
        self,
        data: Any,
        seed: int = 0,
        *,
        start: BlendFit | NMFFit | None = None,
        checkpoint: Any = None,
    ) -> BlendFit:
        """Fit both models and their weights. `start` and `checkpoint` serve the sparse NMF."""
        earlier = start.nmf if isinstance(start, BlendFit) else start
        return self.around(self.nmf.fit(data, seed, start=earlier, checkpoint=checkpoint), seed)

    def around(self, nmf: NMFFit, seed: int = 0) -> BlendFit:
        """Return the blend of a sparse NMF that is fitted already, on the same data."""
        data = nmf.seen if nmf.seen.implicit else nmf.seen.binary()
        check = Validation.of(sampled(data, _VALIDATION_EDGES / len(data), seed), seed)
        with serial_blas(), task("blending"):
            chosen = self.knn.validated(check, data)
            weight, cushion = self._weights(check, nmf, chosen, seed) if check else _UNVALIDATED
        knn = ImplicitKNNFit(settings=self.knn, seen=data, train=data, **chosen)
        return BlendFit(settings=self, seen=data, nmf=nmf, knn=knn, weight=weight, cushion=cushion)

    def _weights(
        self, check: Validation, nmf: NMFFit, chosen: dict[str, Any], seed: int
    ) -> tuple[float, float]:
        # The same settings, but none of the parameters: those have seen the validation users.
        users, items = nmf.posterior.users.prior, nmf.posterior.items.prior
        settings = replace(
            self.nmf,
            rank=nmf.rank,
            starts=min(len(nmf.posteriors), _VALIDATION_STARTS),
            sigma_users=users.sigma,
            sigma_items=items.sigma,
            shape_users=users.shape,
            shape_items=items.shape,
            likelihood="binary" if nmf.binary else "counts",
        )
        knn = ImplicitKNNFit(settings=self.knn, seen=check.train, train=check.train, **chosen)
        parts: dict[str, Any] = {"nmf": settings.solve(check.train, seed), "knn": knn}
        trial = BlendFit(settings=self, seen=check.train, weight=0.5, cushion=0.0, **parts)
        trial = trial._fold(check.lookup, check.hidden)
        codes, rates, sums, _ = trial._shortlist(*check.question(), 3 * LIST_LENGTH)
        hits, last = check.hits(codes), np.sort(sums, axis=1)[:, -LIST_LENGTH]
        typical = float(np.median(last[last > 1e-9])) if (last > 1e-9).any() else 0.01

        def score(weight: float, cushion: float) -> float:
            scores = np.where(codes >= 0, _combined(rates, sums, weight, cushion), -np.inf)
            best = np.argsort(-scores, axis=1)[:, :LIST_LENGTH]
            return check.ndcg(np.take_along_axis(hits, best, axis=1))

        grid = [(float(w), typical * c) for w, c in product(_WEIGHTS, _CUSHIONS)]
        table = np.reshape([score(*point) for point in grid], (len(_WEIGHTS), -1))
        # Averaging neighbouring weights keeps the noise of one validation split from deciding.
        padded = np.pad(table, ((1, 1), (0, 0)), "edge")
        return grid[int(np.argmax(padded[:-2] + 2 * table + padded[2:]))]
