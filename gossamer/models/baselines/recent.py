"""Baselines for a log with times: what is popular now, and what each user had before."""

from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from gossamer.arrays import Array
from gossamer.data import Interactions, periods
from gossamer.data.events import DAY, as_seconds, as_text, in_words
from gossamer.inference.graph import Edges
from gossamer.inference.holdouts import last_periods
from gossamer.inference.ranking import Ranking, top_among, union
from gossamer.inference.recency import HALF_LIVES, Recency
from gossamer.inference.validation import LIST_LENGTH, Validation
from gossamer.models.baselines.scorer import ItemScorer
from gossamer.models.baselines.settings import Baseline
from gossamer.serving.scorer import Scorer

_TRENDING = 0.25  # the half-life of the items that fill up a short list of repeats


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RecentScorer(Scorer):
    """An item scores its share of the recent visits. With `own`, a user's items score 1 more.

    Those are ordered by the user's own recent visits, which are added to that.
    """

    seen: Interactions
    now: float
    half_life: float
    trend: ItemScorer
    own: bool
    repeating: bool
    dated: bool = True

    @property
    def repeats(self) -> bool:
        return self.own or self.repeating

    def facts(self) -> dict[str, Any]:
        length = in_words(self.half_life)
        length = length if self.dated else f"{self.half_life / DAY:.3g} baskets"
        return {"half_life": length, "repeats": self.repeats}

    def predict(self, user: Array, item: Array) -> dict[str, Array]:
        if not self.own:
            return self.trend.predict(user, item)
        edge = self.seen.edge_positions(user, item)
        return {"mean": np.where(edge >= 0, self._own_scores[edge], self.trend.scores[item])}

    @cached_property
    def _own_scores(self) -> Array:
        counts = Recency.of(self.seen, self.now, np.array([self.half_life])).counts
        return np.append(1 + counts[0].astype(float), 0)

    def top(self, user: Array, items: Array | None, seen: Edges, n: int) -> Ranking:
        popular = self.trend.top(user, items, seen, n)
        if not self.own:
            return popular
        offered = union(self.seen.matrix[user], [popular], items)
        return top_among(self.score, user, offered, seen, n)

    def fold(self, seen: Interactions, hidden: Array) -> Self:
        return replace(self, seen=periods.as_days(seen))


@dataclass(frozen=True, repr=False)
class Trending(Baseline):
    """Score an item by its share of the recent events.

    Parameters
    ----------
    half_life : str or timedelta, optional
        Such as "2d". By default, the one that would have served the log's last period best.
        Where times are positions, each of a user's baskets counts as a day.
    """

    half_life: str | timedelta | None = None

    name: ClassVar = "trending"
    timed: ClassVar = True
    _own: ClassVar = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "half_life", as_text(self.half_life))

    def _fitted(self, data: Interactions, seed: int) -> RecentScorer:
        dated, data = data.dated, periods.as_days(data)
        now, repeating = periods.span(data)[1], data.visits.repeating
        horizon = (periods.last_cutoffs(data, None, 0)[0] or 1.0) if dated else DAY
        half_life = as_seconds(self.half_life) if self.half_life else horizon
        for split in last_periods(data, horizon, int(not self.half_life)):
            if not len((period := Validation.of(split, repeats=repeating or self._own)).users):
                continue
            scorers = (
                self._scorer(period.train, now - horizon, h * horizon, horizon) for h in HALF_LIVES
            )
            lists = (one.top(*period.question(), LIST_LENGTH).codes for one in scorers)
            half_life = (
                horizon * HALF_LIVES[np.argmax([period.ndcg(period.hits(c)) for c in lists])]
            )
        return replace(
            self._scorer(data, now, half_life, horizon), repeating=repeating, dated=dated
        )

    def _scorer(
        self, data: Interactions, now: float, half_life: float, horizon: float
    ) -> RecentScorer:
        recency = Recency.of(data, now, np.array([_TRENDING * horizon if self._own else half_life]))
        visits = np.bincount(data.item_codes, recency.counts[0], data.n_items + 1)
        trend = ItemScorer(scores=visits / max(visits.sum(), 1e-300))
        return RecentScorer(
            seen=data, now=now, half_life=half_life, trend=trend, own=self._own, repeating=False
        )


class Repeat(Trending):
    """List a user's own items, by how often and how lately they had them, and then trending ones.

    Its `half_life` is as for `Trending`.
    """

    name: ClassVar = "repeat"
    _own: ClassVar = True
