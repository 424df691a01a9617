"""A blend of values: VBPCA is the base, and its likelihood turns the corrected f into answers."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.special import logit

from gossamer.arrays import Array, joined_ranges
from gossamer.data import Interactions, periods
from gossamer.data.events import LATEST, as_date
from gossamer.inference.draws import Draw
from gossamer.inference.graph import Edges
from gossamer.inference.kernels.simd import LANES
from gossamer.inference.ranking import Ranking
from gossamer.models.blend.correction import Correction
from gossamer.models.blend.ridge import Ridge
from gossamer.models.blend.scorer import BlendScorer
from gossamer.models.blend.signals.drift import DriftFeatures, arrival_gap, trend
from gossamer.models.blend.signals.neighbours import (
    SIDES,
    Graph,
    Neighbours,
    Residuals,
    features_of,
)
from gossamer.models.blend.values.columns import ColumnCorrection, corrected_cells
from gossamer.models.blend.values.exposure import FilterExposure, ItemFilter
from gossamer.models.knn.similarity import Cosine
from gossamer.models.likelihoods import Logistic, Table
from gossamer.models.vbpca.prediction import LatentPrediction
from gossamer.models.vbpca.propensity import chance_of
from gossamer.models.vbpca.scorer import VBPCAScorer
from gossamer.serving.scorer import Embedding, ItemCache, Propensity
from gossamer.stored import OTHER_USERS
from gossamer.threads import spans

_PAIRS_AT_ONCE = 2**20
_MOST_TIMED_GROWTH = 1.03  # of the edges: a quarter of a period, in which the drift may have turned

Reduce = Callable[[Array], Array]
"""Takes some pairs' features. Learning keeps them whole."""


class CorrectedPrediction(LatentPrediction):
    """Its score is that of `predict`: the log odds of an upvote, or else the mean."""

    def score(self) -> Array:
        columns = self.columns()
        return np.asarray(logit(columns["probability"]) if self._logistic else columns["mean"])

    def score_at(self, draw: Draw) -> Array:
        return np.clip(super().score_at(draw), *self.likelihood.limits)

    @property
    def _logistic(self) -> bool:
        return isinstance(self.likelihood, Logistic)


class Pairs(NamedTuple):
    """A `prediction` so far, the pairs' two `degrees`, and their seconds before a log's end."""

    prediction: LatentPrediction
    degrees: Array
    age: Array


class Learned(NamedTuple):
    """The fields of a scorer that hold for any fit of VBPCA to the same data."""

    corrections: dict[str, Correction[Ridge]] = {}  # noqa: RUF012
    typical: dict[str, Array] = {}  # noqa: RUF012
    lasting: float = 1.0
    arrivals: tuple[float, ...] = 0.0, 0.0
    learned_on: int = 0


def residuals_of(vbpca: VBPCAScorer, seen: Interactions) -> Residuals:
    edges = seen.without_passes(keep_ids=True)
    errors = np.empty(len(edges), np.float32)
    for part in spans(len(edges), _PAIRS_AT_ONCE):
        predicted = vbpca.predict(edges.user_codes[part], edges.item_codes[part])
        errors[part] = edges.values[part] - predicted["mean"]
    return Residuals(seen, errors)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ValueBlendScorer(BlendScorer):
    """Of the corrections, "static" serves all pairs. A log may also have one for times "within" it,
    and one for "later" times.

    Attributes
    ----------
    train : Residuals
        What the items were learned from.
    seen : Interactions
        The users' edges.
    typical : dict of ndarray
        Each side's typical sums of its neighbours' weights.
    lasting : float
        The share of the static correction that holds after a log's end.
    arrivals, arrival_gaps : (float, float)
        For a new user and for a new item, the share of its `arrival_gap` that holds then, and that.
    columns : tuple of ColumnCorrection
        A table has these in place of `corrections`.
    """

    vbpca: VBPCAScorer
    train: Annotated[Residuals, OTHER_USERS]
    seen: Interactions
    typical: Annotated[dict[str, Array], LANES] = field(default_factory=dict)
    lasting: float = 1.0
    arrivals: tuple[float, ...] = 0.0, 0.0
    arrival_gaps: tuple[float, ...] = 0.0, 0.0
    columns: tuple[ColumnCorrection, ...] = ()

    @classmethod
    def of(cls, vbpca: VBPCAScorer, seen: Interactions, learned: Learned) -> Self:
        train = (
            Residuals(seen, np.zeros(0))
            if isinstance(vbpca.observation, Table)
            else residuals_of(vbpca, seen)
        )
        scorer = cls(vbpca=vbpca, train=train, seen=seen, **learned._asdict())
        if not scorer.timed:
            return scorer
        gaps = (arrival_gap(vbpca, train.edges, scorer._ages(train), side) for side in (0, 1))
        return replace(scorer, arrival_gaps=tuple(gaps))

    @property
    def learned(self) -> Learned:
        return Learned(self.corrections, self.typical, self.lasting, self.arrivals, self.learned_on)

    @property
    def timed(self) -> bool:
        return self.train.seen.dated and self.vbpca.observation.shared_scale

    def holds_for(self, data: Interactions) -> bool:
        return not self.timed or len(data) <= _MOST_TIMED_GROWTH * self.learned_on

    @property
    def signals(self) -> tuple[str, ...]:
        return ("columns",) if self.columns else super().signals

    @property
    def sides(self) -> tuple[str, ...]:
        return tuple(side for side in SIDES if side in self.signals)

    def facts(self) -> dict[str, Any]:
        kept = {"neighbours": " and ".join(self.sides), "signals": ", ".join(self.signals)}
        time = {"as_of": as_date(self._now)} if self.timed else {}
        return {name: text or "none" for name, text in kept.items()} | time | self.vbpca.facts()

    @cached_property
    def _history(self) -> Residuals:
        return self.train if self.seen is self.train.seen else residuals_of(self.vbpca, self.seen)

    @cached_property
    def _user_degrees(self) -> Array:
        return np.bincount(self.seen.user_codes, self.seen.valued, self.seen.n_users)

    @cached_property
    def _now(self) -> float:
        return self.cache.once("now", lambda: periods.span(self.train.seen)[1])

    def pairs(self, user: Array, item: Array, time: Array | None) -> Pairs:
        """Return the base's prediction. A pair without a time is of the log's end."""
        degrees = self._user_degrees[user], self.train.edges.item_degrees[item]
        known = np.column_stack([user, item]) >= 0
        age = np.zeros(len(user))
        if self.timed and time is not None:
            age = np.where(time < LATEST, self._now - time, 0)
        return Pairs(self.vbpca.prediction(user, item), np.column_stack(degrees) * known, age)

    def corrected(self, pairs: Pairs) -> Pairs:
        prediction, within = pairs.prediction, pairs.age > 0
        if self.columns:
            return pairs._replace(
                prediction=corrected_cells(self.columns, self.vbpca, self.seen, prediction)
            )
        shift, stretch = np.zeros(len(within)), np.ones(len(within))
        static = np.where(within | (not self.timed), 1, self.lasting)
        shift += ~within * ((pairs.degrees == 0) @ np.multiply(self.arrivals, self.arrival_gaps))
        for stage, correction in self.corrections.items():
            applies = {"static": static, "within": within, "later": ~within}[stage]
            if np.any(applies):
                ridge = correction.learner
                total = np.sum(
                    [self.measure(name, pairs, part) for name, part in ridge.parts.items()], 0
                )
                support = ridge.support(pairs.degrees) * applies
                shift = shift + support * correction.kept(total)
                stretch *= np.sqrt(1 + support * (ridge.unexplained - 1))
        return pairs._replace(prediction=replace(prediction, shift=shift, stretch=stretch))

    def prediction(self, user: Array, item: Array, time: Array | None = None) -> LatentPrediction:
        return CorrectedPrediction(**vars(self.corrected(self.pairs(user, item, time)).prediction))

    def measure(self, source: str, pairs: Pairs, reduce: Reduce) -> Array:
        """Return `reduce` of the features that one source of signals has for each pair."""
        prediction = pairs.prediction
        user, item = prediction.user, prediction.item
        if source in SIDES:
            typical = self.typical[source]
            near = self.neighbours(source)
            return near.sums(user, item, lambda sums: reduce(features_of(sums, typical)))
        features = self._drift(pairs) if source == "drift" else _calibration(pairs)
        return reduce(np.column_stack(features).astype(np.float32))

    def neighbours(self, side: str) -> Neighbours:
        if side not in self._neighbours:
            near = self.cache.once(side, partial(Neighbours.of, self.train, side))
            if self._history is not self.train:
                near = near.fold(self._history, self.train.seen.users.codes(self.seen.users))
                near = _narrowed(near) if near.by_item else near
            self._neighbours[side] = near
        return self._neighbours[side]

    @cached_property
    def _neighbours(self) -> dict[str, Neighbours]:
        return {}

    def _ages(self, residuals: Residuals) -> Array:
        return np.asarray(np.maximum(self._now - residuals.edges.edge_times, 0))

    @cached_property
    def _drifts(self) -> tuple[DriftFeatures, DriftFeatures]:
        def of(residuals: Residuals, vertex: Array, count: int) -> DriftFeatures:
            errors = residuals.errors / self.vbpca.observation.scale
            return DriftFeatures.of(vertex, count, self._ages(residuals), errors)

        history, train = self._history, self.train
        items = self.cache.once(
            "drift", partial(of, train, train.edges.item_codes, self.seen.n_items)
        )
        return of(history, history.edges.user_codes, self.seen.n_users), items

    def _drift(self, pairs: Pairs) -> list[Array]:
        (users, items), prediction = self._drifts, pairs.prediction
        ends = users.features(prediction.user, pairs.age) + items.features(
            prediction.item, pairs.age
        )
        return [np.ones(len(pairs.age)), prediction.mean, *ends]

    def score(self, user: Array, item: Array) -> Array:
        score = super().score(user, item)
        if self.draw is None:
            return score
        return np.asarray(score + self.draw.score(user, item) - self.vbpca.score(user, item))

    def sd(self, user: Array, item: Array) -> Array:
        return self.predict(user, item)["sd"]

    def shortlist(self, user: Array, items: Array | None, seen: Edges, n: int) -> Ranking:
        # The vectors order items much as VBPCA does, unless each item has a scale of its own.
        by_f = self.vbpca.vectors if self.vbpca.observation.shared_scale else self.vbpca
        return (self.draw or by_f).top(user, items, seen, n)

    def _chances(self, data: Interactions) -> Array:
        """Return the `positive_chance` that goes with each edge's value."""
        votes = data.kind == "votes"
        return (1 + data.values) / 2 if votes else chance_of(self.vbpca.observation)(data.values)

    def _item_filter(self) -> ItemFilter:
        """In a log, the items that are being met now count for more."""
        lifts = np.ones(self.seen.n_items + 1)
        if self.timed:
            lifts = trend(self.train.edges.item_codes, self._ages(self.train), len(lifts))
        return ItemFilter.of(Edges.of(self.train.seen.matrix), lifts)

    @cached_property
    def _propensity(self) -> Propensity:
        shared, cache = self.cache.once("filter", lambda: (self._item_filter(), ItemCache()))
        chances = Edges.of(self.seen.matrix, self._chances(self.seen))
        return Propensity(
            FilterExposure.of(shared, chances, cache), chance_of(self.vbpca.observation)
        )

    def propensity(self) -> Propensity | None:
        return None if self.vbpca.exposure is None else self._propensity

    def similar(self, item: Array, n: int, shrinkage: float) -> Ranking:
        """Compare items by who liked them. VBPCA answers for one that shares no such user."""
        if self.vbpca.exposure is None:
            return self.vbpca.similar(item, n, shrinkage)

        def cosine() -> Cosine:
            likes = Edges.of(self.train.seen.matrix, self._chances(self.train.seen) ** 0.5)
            return Cosine(likes.flipped, likes, np.ones(likes.rows), shrinkage)

        found = self.cache.latest("cosine", shrinkage, cosine).nearest(item, n, same=True)
        if (lone := found.codes[:, 0] < 0).any():
            found.codes[lone], found.scores[lone] = self.vbpca.similar(item[lone], n, shrinkage)
        return found

    def embedding(self) -> Embedding | None:
        return self.vbpca.embedding()

    def drawn(self, seed: int) -> Self:
        return replace(self, draw=self.vbpca.drawn(seed))

    def fold(self, seen: Interactions, hidden: Array) -> Self:
        return replace(self, vbpca=self.vbpca.fold(seen, hidden), seen=seen)

    @property
    def covariates(self) -> tuple[bool, bool]:
        return self.vbpca.covariates

    def fold_described(
        self, seen: Interactions, hidden: Array, table: pd.DataFrame | None, earlier: Array
    ) -> Self:
        return replace(
            self, vbpca=self.vbpca.fold_described(seen, hidden, table, earlier), seen=seen
        )

    def reasons(self, user: Array, item: Array) -> pd.DataFrame:
        tables, train = [], self.train.edges
        for side in self.sides:
            correction, typical = self.corrections["static"], self.typical[side]
            codes, terms = self.neighbours(side).terms(user[0], item[0])
            rest = (whole := terms.sum(axis=0, keepdims=True)) - terms
            rest[:, 0] = np.maximum(rest[:, 0], 0)  # rounding can leave a sum of sizes below 0
            part, support = correction.learner.parts[side], correction.learner.support
            falls = part(features_of(whole, typical)) - part(features_of(rest, typical))
            falls *= correction.share * support(self.pairs(user, item, None).degrees)
            if side == "items":
                ids, values = train.items, self.seen.matrix[user].toarray()
            else:
                ids, values = train.users, train.matrix[:, item].toarray()
            columns = {"side": side, "neighbour": ids[codes], "value": values.ravel()[codes]}
            columns["contribution"] = falls * self.vbpca.observation.scale
            tables.append(pd.DataFrame(columns)[terms.any((1, 2))])
        if not tables:
            return pd.DataFrame(columns=["side", "neighbour", "value", "contribution"])
        by_size = {"key": np.abs, "ascending": False, "kind": "stable", "ignore_index": True}
        return pd.concat(tables).sort_values("contribution", **by_size)


def _narrowed(near: Neighbours) -> Neighbours:
    """Compare items only with those in the histories, which for a few users is far less work."""
    rows, wanted = near.rows, np.bincount(near.voted.ends, minlength=len(near.scales)) > 0
    degrees = rows.degrees * wanted
    edges = joined_ranges(rows.starts[:-1], degrees)
    kept = Graph(np.append(0, np.cumsum(degrees)), *(part[edges] for part in rows[1:]))
    return replace(near, index=kept.flipped(len(near.damping)))


def _calibration(pairs: Pairs) -> list[Array]:
    """Return the features that let a blend recalibrate VBPCA, by how much it had to go on."""
    prediction = pairs.prediction
    level, noise = prediction.mean, prediction.weights[:, 1] / prediction.weights[:, 0]
    plain = [np.ones(len(level)), np.abs(level), np.log(prediction.variance + 1e-6), np.log(noise)]
    plain += list(np.log1p(pairs.degrees).T)
    return plain + [feature * level for feature in plain]
