"""The blend's answers for coded pairs."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from gossamer.arrays import Array
from gossamer.data import Ids, Interactions, periods
from gossamer.data.events import as_date, in_words
from gossamer.inference.graph import Edges
from gossamer.inference.ranking import Ranking, top_rescored
from gossamer.inference.validation import HIDDEN_SHARE
from gossamer.io.archive import Record, Tree
from gossamer.models.blend.combination import Combination
from gossamer.models.blend.habits import USER_TRAITS
from gossamer.models.blend.horizon import HorizonModel
from gossamer.models.blend.members import Members, distinct
from gossamer.models.blend.signals import measured, stacked
from gossamer.models.blend.timeline import Timeline
from gossamer.serving.scorer import Ranker, Scorer
from gossamer.serving.vectors import Vectors
from gossamer.threads import each, spans

# The shortlist's length. Lists of up to STORED_LENGTH share one, and so agree on their order.
STORED_LENGTH, _SHORTLIST_PER_PLACE = 20, 6
_PAIRS_AT_ONCE = 2**13  # their hidden units stay in cache
_SUREST = 0.95  # no group of listed items was taken more often than about this
_MOST_REASONS = 100  # each costs a fold-in


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BlendScorer(Scorer):
    """A score is the odds that the user has met the item, were the item hidden from us.

    `hidden` masks the items that were so, in a fold-in. `lists` holds users' best items, with
    scores of 0 where the fit kept none. `draw` is a draw from the NMF's posterior, in the scorer
    that explores.

    With times there is a `horizon_model`, and a score is the odds that the user meets the item in
    the next period, should they come back in it.
    """

    members: Members
    combination: Combination
    hidden: Array
    lists: Ranking | None = None
    draw: Ranker | None = None
    horizon_model: HorizonModel | None = None
    learned_on: int = 0  # edges

    @property
    def repeats(self) -> bool:
        return self.members.time is not None and self.members.time.repeat_share > 0

    def facts(self) -> dict[str, Any]:
        facts: dict[str, Any] = {"signals": ", ".join(self.combination.sources)}
        if (time := self.members.time) is not None:
            now = as_date(time.habits.now)
            facts |= {"as_of": now, "horizon": in_words(time.habits.ahead), "repeats": self.repeats}
        return facts | {"converged": self.members.nmf.fitted.converged}

    def left_out(self, user: Array) -> Edges:
        """Return what stays out of the users' lists by default."""
        return Edges.of_rows(
            self.members.seen.matrix, np.full(len(user), -1) if self.repeats else user
        )

    def _odds(self, user: Array, item: Array) -> Array:
        """Score pairs of which none comes twice, and each user's are together."""
        members, combination = self.members, self.combination
        cold = (members.user_degrees[user] == 0) | (members.item_shares[item] == 0)
        if combination.lead is None and not (members.users or members.items):
            cold[:] = False  # the NMF's prior answers, on the scale of the other scores
        odds, warm = np.empty(len(user)), np.flatnonzero(~cold)
        if cold.any():
            odds[cold] = members.cold_odds(user[cold], item[cold])

        def fill(part: slice) -> None:
            signals = measured(members, user[warm[part]], item[warm[part]], combination.sources)
            odds[warm[part]] = np.exp(
                combination.network.log_odds(stacked(signals, combination.signals))
            )

        parts = spans(len(warm), _PAIRS_AT_ONCE)
        # The first part builds what the members cache, with all threads at its disposal.
        each(fill, parts[:1])
        each(fill, parts[1:])
        if self.draw is not None:
            pairs = members.nmf.coded(user, item)
            odds *= self.draw.score(*pairs) / np.maximum(members.nmf.scorer.score(*pairs), 1e-30)
        return odds

    def score(self, user: Array, item: Array) -> Array:
        keys = (user.astype(np.int64) + 1) * (len(self.hidden) + 1) + item + 1
        _, first, places = np.unique(keys, return_index=True, return_inverse=True)
        return np.asarray(self._odds(user[first], item[first])[places])

    def predict(self, user: Array, item: Array) -> dict[str, Array]:
        nmf, odds = self.members.nmf, self.score(user, item)
        columns = nmf.scorer.predict(*nmf.coded(user, item)) | {"score": odds}
        if self.combination.lead is None:
            return columns
        if self.horizon_model is not None:
            return columns | self._chances(user, odds, None)
        # For an item that was on offer and not taken, the chance is the hidden share of the odds,
        # up to 1. On validation splits it levelled off as tanh does.
        later = np.tanh(HIDDEN_SHARE * odds).clip(max=_SUREST)
        hidden = self.hidden[item] & (item >= 0)
        return columns | {"probability": np.where(hidden, odds / (1 + odds), later)}

    def chances(self, user: Array, item: Array, horizon: float) -> dict[str, Array]:
        if self.horizon_model is None:
            return super().chances(user, item, horizon)
        return self._chances(user, self.score(user, item), horizon)

    def _chances(self, user: Array, odds: Array, horizon: float | None) -> dict[str, Array]:
        time, horizon_model = self.members.time, self.horizon_model
        assert time is not None
        assert horizon_model is not None
        # Nothing says when someone without a history will come, so they are taken to be here.
        active, known = np.ones(len(user)), self.members.user_degrees[user] > 0
        active[known] = horizon_model.active(time.habits.user_traits[:, user[known]])
        chances = {"probability": active * odds / (1 + odds), "active": active}
        length = horizon / time.habits.ahead if horizon else 1
        return {name: horizon_model.within(chance, length) for name, chance in chances.items()}

    def sd(self, user: Array, item: Array) -> Array | None:
        """Only a geometric mean gives one: learned lists seldom ask the NMF at all."""
        return self.predict(user, item)["sd"] if self.combination.lead is None else None

    def top(self, user: Array, items: Array | None, seen: Edges, n: int) -> Ranking:
        if self.combination.lead is None:
            return super().top(user, items, seen, n)
        if self.lists is not None and items is None and n <= STORED_LENGTH:
            codes, scores = self.lists.codes[user, :n], self.lists.scores[user, :n]
            as_stored = map(np.array_equal, seen.arrays[:2], self.left_out(user).arrays[:2])
            if scores[:, 0].all() and all(as_stored):
                return Ranking(codes, scores.astype(float))
        depth = _SHORTLIST_PER_PLACE * max(n, STORED_LENGTH)
        return top_rescored(self._shortlist, self._odds, user, items, seen, depth, n)

    def _shortlist(self, user: Array, items: Array | None, seen: Edges, depth: int) -> Ranking:
        """Return the lead's best items, and those that only covariates can find, without scores."""
        codes = self.members.rankers[str(self.combination.lead)].top(user, items, seen, depth).codes
        if more := self.members.cold_lists(user, items, seen, depth // _SHORTLIST_PER_PLACE + 1):
            codes = distinct(np.hstack([codes, *more]))
        return Ranking(codes, np.full(codes.shape, -np.inf))

    def continued(self, members: Members) -> Self:
        """Return the same combination of members that were fitted to more data."""
        if (time := self.members.time) is not None:
            now = periods.span(members.seen)[1]
            members = replace(
                members, time=Timeline.of(members.seen, now, time.habits.ahead, self.repeats)
            )
        hidden = np.zeros(members.seen.n_items, bool)
        return replace(self, members=members, hidden=hidden, lists=None)

    def with_lists(self, users: Array) -> Self:
        """Keep the lists of the `users` in a mask, so that asking for one is a look-up."""
        user, length = np.flatnonzero(users).astype(np.int32), min(STORED_LENGTH, len(self.hidden))
        shape = len(users), length
        lists = Ranking(np.full(shape, -1, np.int32), np.zeros(shape, np.float32))
        lists.codes[user], lists.scores[user] = self.top(user, None, self.left_out(user), length)
        return replace(self, lists=lists)

    def reasons(self, user: Array, item: Array) -> tuple[Array, Array, Array, Array]:
        """Return the columns of `BlendFit.explain`, with the neighbours as codes."""
        members, seen = self.members, self.members.seen
        history = seen.matrix[user]
        cosines = members.knn.cosines(history.indices, item)
        nearest = np.argsort(-cosines, kind="stable")[:_MOST_REASONS]
        # One stand-in user lacks each of those items, and a last has the whole history.
        rows, kept = np.nonzero(np.append(nearest, -1)[:, None] != np.arange(history.nnz))
        ids = Ids(np.arange(len(nearest) + 1))
        edges = seen.with_edges(ids, seen.items, rows, history.indices[kept], history.data[kept])
        described = members.users and members.users.taken(np.repeat(user, len(ids)))
        if seen.events is not None:
            log = seen.events_of(Ids(seen.users[user]))
            log = log.take(np.tile(np.arange(len(log.time)), len(ids)))
            stand_in = np.repeat(ids.values, len(log.time) // len(ids))
            edges = replace(edges, events=replace(log, users=ids, user=stand_in))
        stand_ins = replace(self, members=members.fold(edges, self.hidden, described), lists=None)
        log_odds = np.log(stand_ins.score(ids.values, np.repeat(item, len(ids))))
        order = np.argsort(log_odds[:-1], kind="stable")
        places, falls = nearest[order], log_odds[-1] - log_odds[order]
        return history.indices[places], cosines[places], history.data[places], falls

    def similar(self, item: Array, n: int, shrinkage: float) -> Ranking:
        return self.members.knn.similar(item, n, shrinkage)

    def embedding(self) -> Vectors:
        nmf = self.members.nmf
        vectors = nmf.scorer.vectors
        return Vectors(vectors.users[nmf.user_rows], vectors.items[nmf.item_rows])

    def drawn(self, seed: int) -> Self:
        return replace(self, lists=None, draw=self.members.nmf.scorer.drawn(seed))

    def fold(self, seen: Interactions, hidden: Array, table: pd.DataFrame | None = None) -> Self:
        """As `Scorer.fold`. A known user whom the covariates' `table` lacks keeps their own."""
        if (users := self.members.users_of(seen)) is not None and table is not None:
            given = users.encoded(table, seen.users)
            features = np.where(given.any(axis=1, keepdims=True), given, users.features)
            users = replace(users, features=features)
        members = self.members.fold(seen, hidden, users)
        return replace(self, members=members, hidden=hidden, lists=None)

    def saved(self) -> Tree:
        return self.members.saved() | {
            "combination": self.combination.saved(),
            "outlook": self.horizon_model and self.horizon_model.saved(),
            "learned_on": self.learned_on,
            "hidden": np.flatnonzero(self.hidden),
            "lists": self.lists and self.lists._asdict(),
        }

    @classmethod
    def restore(cls, record: Record, members: Members) -> Self:
        if record["combination"]:
            combination = Combination.restore(record.part("combination"))
        else:  # format 1
            combination = Combination.geometric(**record["geometric"], knn_unit=members.knn.unit)
        n_users, n_items = members.seen.matrix.shape
        lists, shape = record.part("lists"), (n_users, min(STORED_LENGTH, n_items))
        return cls(
            members=members,
            combination=combination,
            hidden=np.isin(np.arange(n_items), record.array("hidden", None, kinds="i")),
            horizon_model=record["outlook"]
            and HorizonModel.restore(record.part("outlook"), signals=USER_TRAITS),
            learned_on=record["learned_on"],
            lists=record["lists"]
            and Ranking(lists.array("codes", *shape, kinds="i"), lists.array("scores", *shape)),
        )
