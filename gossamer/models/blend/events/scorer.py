"""A blend of events: one member's order is the base, and the output is the chance of an event."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd

from gossamer.arrays import Array
from gossamer.data import Ids, Interactions, periods
from gossamer.data.events import NEXT, as_date, in_words
from gossamer.inference.graph import Edges
from gossamer.inference.holdouts import HIDDEN_SHARE
from gossamer.inference.ranking import Ranking
from gossamer.models.blend.correction import sources_of
from gossamer.models.blend.events.horizon import HorizonModel
from gossamer.models.blend.events.members import Members, distinct
from gossamer.models.blend.network import Network
from gossamer.models.blend.scorer import SHORT_LIST, BlendScorer
from gossamer.models.blend.signals.content import Content
from gossamer.serving.scorer import Prediction, Scorer
from gossamer.serving.vectors import Vectors
from gossamer.threads import each, spans

_PAIRS_AT_ONCE = 2**13  # their hidden units stay in cache
_SUREST = 0.95  # no group of listed items was taken more often than about this
_FILTER_SHARE = 5  # a shortlist by order is this many times as long as what the filter adds
_MOST_REASONS = 100  # each costs a fold-in
_LEAST_TREND = 0.05  # of the log odds, below which an item is not called trending


@dataclass(frozen=True, eq=False)
class EventPrediction(Prediction):
    """The `odds` that the user has met the item, were the item hidden from us.

    With times, they are the odds that the user meets it in the next period, should they come back.
    By order, they are the odds that it is in the user's next basket.
    """

    scorer: "EventBlendScorer"
    odds: Array

    def score(self) -> Array:
        return self.odds

    def columns(self) -> dict[str, Array]:
        scorer, odds, nmf = self.scorer, self.odds, self.scorer.members.nmf
        columns = nmf.scorer.predict(*nmf.coded(self.user, self.item)) | {"score": odds}
        if scorer.lead is None:
            return columns
        if scorer.horizon_model is not None:
            return columns | self.within(None)
        if scorer.lead == "order":
            return columns | {"probability": odds / (1 + odds)}
        # For an item that was on offer and not taken, the chance is the hidden share of the odds,
        # up to 1. On validation splits it levelled off as tanh does.
        later = np.tanh(HIDDEN_SHARE * odds).clip(max=_SUREST)
        hidden = scorer.hidden[self.item] & (self.item >= 0)
        return columns | {"probability": np.where(hidden, odds / (1 + odds), later)}

    def within(self, horizon: float | None) -> dict[str, Array]:
        members, model = self.scorer.members, self.scorer.horizon_model
        if members.time is None or model is None:
            return super().within(horizon)
        length = members.time.periods_in(horizon or model.asked or members.time.recency.horizon)
        return {name: model.within(one, length) for name, one in self.in_one_period().items()}

    def in_one_period(self) -> dict[str, Array]:
        members, model = self.scorer.members, self.scorer.horizon_model
        assert members.time is not None
        assert model is not None
        # Nothing says when someone without a history will come, so they are taken to be here.
        active, known = np.ones(len(self.user)), members.user_degrees[self.user] > 0
        active[known] = model.active(members.time.recency, self.user[known])
        return {"probability": active * self.odds / (1 + self.odds), "active": active}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class EventBlendScorer(BlendScorer):
    """The log odds are those of the `base`, for the items that the member `lead` shortlists.

    Attributes
    ----------
    lead : str or None
        None if there was too little to learn from. All items are then scored, and not by odds.
    hidden : ndarray
        Masks the items that a fold-in hid.
    listed, listed_scores : ndarray or None
        Users' best items, with scores of 0 where the fit kept none.
    """

    members: Members
    base: Network
    lead: str | None
    hidden: Annotated[Array, int, "items"]
    horizon_model: HorizonModel | None = None
    listed: Annotated[Array | None, int, "users", "places"] = None
    listed_scores: Annotated[Array | None, "users", "places"] = None

    @property
    def signals(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(super().signals + self.base.signals))

    @property
    def repeats(self) -> bool:
        return self.members.repeats

    def holds_for(self, data: Interactions) -> bool:
        """A whole new period is a third of what there is to learn from."""
        if self.members.order:
            return periods.repeats_next(data) == self.repeats
        if self.members.time is None or self.horizon_model is None:
            return True
        due = self.horizon_model.learned_at + self.members.time.recency.horizon
        return periods.span(data)[1] <= due and data.visits.repeating == self.repeats

    def facts(self) -> dict[str, Any]:
        facts: dict[str, Any] = {"signals": ", ".join(sources_of(self.signals))}
        if (time := self.members.time) is not None:
            asked = self.horizon_model and self.horizon_model.asked
            now, horizon = as_date(time.recency.now), in_words(asked or time.recency.horizon)
            facts |= {"as_of": now, "horizon": horizon, "repeats": self.repeats}
        elif self.members.order:
            facts |= {"horizon": NEXT, "repeats": self.repeats}
        return facts | {"converged": self.members.nmf.fitted.converged}

    def uses(self) -> dict[str, bool]:
        order, time = self.members.order, self.members.time
        described = (
            "covariates" in sources_of(self.signals) or not self.members.item_shares[:-1].all()
        )
        columns = {name: used and described for name, used in self.members.content.facts().items()}
        return {"order": bool(order), "time": bool(time or (order and order.train.dated))} | columns

    def left_out(self, user: Array) -> Edges:
        """Return what stays out of the users' lists by default."""
        rows = np.full(len(user), -1) if self.repeats else user
        return Edges.of_rows(self.members.seen.matrix, rows)

    def prediction(self, user: Array, item: Array, time: Array | None = None) -> EventPrediction:
        keys = (user.astype(np.int64) + 1) * (len(self.hidden) + 1) + item + 1
        _, first, places = np.unique(keys, return_index=True, return_inverse=True)
        return EventPrediction(
            self, user, item, self.listed_score(user[first], item[first])[places]
        )

    def listed_score(self, user: Array, item: Array) -> Array:
        members, sources = self.members, sources_of(self.signals)
        cold = (members.user_degrees[user] == 0) | (members.item_shares[item] == 0)
        if self.lead is None and not any(self.covariates):
            cold[:] = False  # the NMF's prior answers, on the scale of the other scores
        odds, warm = np.empty(len(user)), np.flatnonzero(~cold)
        if cold.any():
            odds[cold] = members.cold_odds(user[cold], item[cold])

        def fill(part: slice) -> None:
            signals = members.measured(user[warm[part]], item[warm[part]], sources)
            shifts = (one.kept(one.learner(signals)) for one in self.corrections.values())
            odds[warm[part]] = np.exp(sum(shifts, self.base(signals)))

        parts = spans(len(warm), _PAIRS_AT_ONCE)
        # The first part builds what the members cache, with all threads at its disposal.
        each(fill, parts[:1])
        each(fill, parts[1:])
        if self.draw is not None:
            pairs = members.nmf.coded(user, item)
            odds *= self.draw.score(*pairs) / np.maximum(members.nmf.scorer.score(*pairs), 1e-30)
        return odds

    def sd(self, user: Array, item: Array) -> Array | None:
        """Only a geometric mean gives one: learned lists seldom ask the NMF at all."""
        return self.predict(user, item)["sd"] if self.lead is None else None

    def top(self, user: Array, items: Array | None, seen: Edges, n: int) -> Ranking:
        if self.lead is None:
            return Scorer.top(self, user, items, seen, n)
        if self.listed is not None and self.listed_scores is not None and items is None:
            scores = self.listed_scores[user, :n]
            as_stored = map(np.array_equal, seen.arrays[:2], self.left_out(user).arrays[:2])
            if n <= SHORT_LIST and scores[:, 0].all() and all(as_stored):
                return Ranking(self.listed[user, :n], scores.astype(float))
        return super().top(user, items, seen, n)

    def shortlist(self, user: Array, items: Array | None, seen: Edges, n: int) -> Ranking:
        """Return the lead's best items, and those that only covariates can find, without scores."""
        codes = self.members.rankers[str(self.lead)].top(user, items, seen, n).codes
        more = self.members.content.shortlists(user, items, seen, n)
        if self.lead == "order" and "filter.score" in self.signals:
            more.append(self.members.filter.top(user, items, seen, n // _FILTER_SHARE).codes)
        if more:
            codes = distinct(np.hstack([codes, *more]))
        return Ranking(codes, np.full(codes.shape, -np.inf))

    def with_lists(self, users: Array) -> Self:
        """Keep the lists of the `users` in a mask, so that asking for one is a look-up."""
        user, length = np.flatnonzero(users).astype(np.int32), min(SHORT_LIST, len(self.hidden))
        shape = len(users), length
        codes, scores = np.full(shape, -1, np.int32), np.zeros(shape, np.float32)
        codes[user], scores[user] = self.top(user, None, self.left_out(user), length)
        return replace(self, listed=codes, listed_scores=scores)

    def reasons(self, user: Array, item: Array) -> pd.DataFrame:
        members, seen = self.members, self.members.seen
        history = seen.matrix[user]
        cosines = members.knn.cosines(history.indices, item)
        nearest = np.argsort(-cosines, kind="stable")[:_MOST_REASONS]
        # One stand-in user lacks each of those items, and a last has the whole history.
        rows, kept = np.nonzero(np.append(nearest, -1)[:, None] != np.arange(history.nnz))
        ids = Ids(np.arange(len(nearest) + 1))
        edges = seen.with_edges(ids, seen.items, rows, history.indices[kept], history.data[kept])
        if seen.events is not None:
            log = seen.events_of(Ids(seen.users[user]))
            log = log.take(np.tile(np.arange(len(log.time)), len(ids)))
            stand_in = np.repeat(ids.values, len(log.time) // len(ids))
            edges = replace(edges, events=replace(log, users=ids, user=stand_in))
        stand_ins = self.fold_described(edges, self.hidden, None, np.repeat(user, len(ids)))
        log_odds = np.log(stand_ins.score(ids.values, np.repeat(item, len(ids))))
        near, falls = history.indices[nearest], log_odds[-1] - log_odds[:-1]
        table = pd.DataFrame(
            {"neighbour": seen.items[near], "similarity": cosines[nearest]}
            | {"value": history.data[nearest], "contribution": falls}
            | {"reason": np.where(near == item, "own", "neighbour")}
        )
        table = table[np.where(near == item, self.repeats, table["contribution"] != 0)]
        table = table.reset_index(drop=True)
        if (rise := stand_ins._trend_gain(ids.values[-1:], item)) > _LEAST_TREND:
            value = history[:, item].sum()
            table.loc[len(table)] = seen.items[item][0], 1.0, value, rise, "trending"
        return table.sort_values("contribution", ascending=False, kind="stable", ignore_index=True)

    def _trend_gain(self, user: Array, item: Array) -> float:
        """Return how far one pair's log odds would fall if its item were no more popular lately."""
        time, order = self.members.time, self.members.order
        steady = replace(
            self.members, time=time and time.without_trend(), order=order and order.without_trend()
        )
        without = replace(self, members=steady).score(user, item)
        return float(np.log(self.score(user, item) / without)[0])

    def similar(self, item: Array, n: int, shrinkage: float) -> Ranking:
        return self.members.content.similar(item, self.members.knn.similar(item, n, shrinkage))

    def embedding(self) -> Vectors:
        nmf = self.members.nmf
        vectors = nmf.scorer.vectors
        return Vectors(vectors.users[nmf.user_rows], vectors.items[nmf.item_rows])

    def drawn(self, seed: int) -> Self:
        return replace(self, listed=None, draw=self.members.nmf.scorer.drawn(seed))

    def fold(self, seen: Interactions, hidden: Array) -> Self:
        return self._folded(seen, hidden, self.members.content.fold(seen))

    @property
    def covariates(self) -> tuple[bool, bool]:
        return self.members.content.sides

    def fold_described(
        self, seen: Interactions, hidden: Array, table: pd.DataFrame | None, earlier: Array
    ) -> Self:
        return self._folded(seen, hidden, self.members.content.fold(seen, table, earlier))

    def _folded(self, seen: Interactions, hidden: Array, content: Content) -> Self:
        members = self.members.fold(seen, hidden, content)
        return replace(self, members=members, hidden=hidden, listed=None, listed_scores=None)
